"""A chat through a pipe, where each line is sent once the one before it has been dealt with."""

from lanework.runtime.cli.chat.talk import Talk
from lanework.runtime.cli.driving import settle
from lanework.runtime.cli.errors import COMPLETED, FAILED, WAITING
from lanework.runtime.cli.live import snapshot
from lanework.runtime.cli.stdin_lines import read_line
from lanework.runtime.cli.transcript import Narrator
from lanework.runtime.cli.waiting import pending_lines, request_lines


async def chat_line_by_line(talk: Talk, first: str | None) -> int:
    seat, out = talk.seat, talk.seat.call.out
    transcript = await _from_now_on(talk)
    await _catch_up(talk, transcript)
    with talk.leaving:
        line = first or await read_line()
        while line is not None:
            await talk.guarded(talk.take, line)
            if seat.take_move() is not None:
                out.note(f"[Session {seat.session.id}]")
                transcript = await _from_now_on(talk)
            await _catch_up(talk, transcript)
            line = await read_line()
    if pending := await seat.lane.pending():
        out.note(*pending_lines(seat.call, seat.session.id, pending))
        return WAITING
    return FAILED if talk.failed else COMPLETED


async def _from_now_on(talk: Talk) -> Narrator:
    view = (await snapshot(talk.seat.lane, 1))["view"]
    talk.skip_ending(view)
    return Narrator(after=view["entries"][-1]["seq"] if view["entries"] else 0)


async def _catch_up(talk: Talk, transcript: Narrator) -> None:
    lane = talk.seat.lane
    await talk.guarded(settle, lane)
    lines = transcript.fold(await snapshot(lane)) + talk.ending(transcript.view)
    if request := talk.next_request(transcript.view):
        lines += request_lines(request)
        talk.asking = request
    talk.seat.call.out.say(*lines)
