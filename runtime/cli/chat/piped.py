"""A chat through a pipe, where each line is sent once the one before it has been dealt with."""

from lanework.runtime.cli.chat.inner_calls import InnerCalls
from lanework.runtime.cli.chat.talk import Talk
from lanework.runtime.cli.driving import settle
from lanework.runtime.cli.errors import COMPLETED, FAILED, WAITING
from lanework.runtime.cli.live import snapshot
from lanework.runtime.cli.stdin_lines import read_line
from lanework.runtime.cli.transcript import Narrator
from lanework.runtime.cli.waiting import pending_lines, request_lines


async def chat_line_by_line(talk: Talk, first: str | None) -> int:
    seat, out = talk.seat, talk.seat.call.out
    transcript, inner_calls = await _from_now_on(talk)
    await _catch_up(talk, transcript, inner_calls)
    with talk.leaving:
        line = first or await read_line()
        while line is not None:
            await talk.guarded(talk.take, line)
            if seat.take_move() is not None:
                out.note(f"[Session {seat.session.id}]")
                transcript, inner_calls = await _from_now_on(talk)
            await _catch_up(talk, transcript, inner_calls)
            line = await read_line()
    if pending := await seat.lane.pending():
        out.note(*pending_lines(seat.call, seat.session.id, pending))
        return WAITING
    return FAILED if talk.failed else COMPLETED


async def _from_now_on(talk: Talk) -> tuple[Narrator, InnerCalls]:
    view = (await snapshot(talk.seat.lane, 1))["view"]
    talk.skip_ending(view)
    transcript = Narrator(after=view["entries"][-1]["seq"] if view["entries"] else 0)
    return transcript, InnerCalls(talk.seat.session, (await talk.seat.session.info()).last_event)


async def _catch_up(talk: Talk, transcript: Narrator, inner_calls: InnerCalls) -> None:
    lane = talk.seat.lane
    await talk.guarded(settle, lane)
    frame = await snapshot(lane)
    await inner_calls.tell(transcript, frame)
    lines = transcript.fold(frame) + talk.ending(transcript.view)
    if request := talk.next_request(transcript.view):
        lines += request_lines(request)
        talk.asking = request
    talk.seat.call.out.say(*lines)
