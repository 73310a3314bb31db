"""Who said what in which order, and who has the floor. Nothing here awaits, so audio waits for nothing."""

from collections import deque
from collections.abc import Callable
from typing import Literal

import anyio
from attrs import frozen

from lanework.lanes import Failure
from lanework.providers import ModelError, Usage
from lanework.providers.encoding import checked_usage, without_surrogates
from lanework.runtime._core.voice_access import Seat
from lanework.runtime.voice import reports
from lanework.runtime.voice.audio_queues import SAMPLE_BYTES, Speaker, VoiceEvent
from lanework.runtime.voice.line import Command
from lanework.runtime.voice.model import Abilities
from lanework.runtime.voice.recording import Recorder
from lanework.runtime.voice.turns import Correction, Reply, Speech, Turn

MOST_UNSTORED = 1000
MOST_TURN_CHARACTERS = 100_000


@frozen
class Bill:
    """A line for the ledger. Without `usage`, the provider never said what the reply cost."""

    usage: Usage | None
    model: str
    settles: bool
    duration: float | None = None
    first_token: float | None = None
    error: str | None = None


class Conversation:
    def __init__(
        self,
        seat: Seat,
        abilities: Abilities,
        speaker: Speaker,
        recorder: Recorder | None,
        sample_rate: int,
        text_only: bool,
    ) -> None:
        self._seat = seat
        self._abilities = abilities
        self._speaker = speaker
        self._recorder = recorder
        self._sample_rate = sample_rate
        self._is_played = abilities.uses_playout and not text_only
        self.send: Callable[[Command], None] = lambda command: None
        # It hears of each report that concerns the floor, after this object has.
        self.on_report: Callable[[reports.Report], None] = lambda report: None
        self.unstored: deque[Turn] = deque()
        self.bills: deque[Bill] = deque()
        # The replies that are being made, and those that may still be playing, oldest first.
        self.making: dict[str, Reply] = {}
        self.audible: dict[str, Reply] = {}
        self.is_caller_speaking = False
        # The caller has gone, so nothing more is heard and no tool may start.
        self.is_closing = False
        self._has_positions = False
        self._recent: deque[str] = deque(maxlen=100)

    def take(self, report: reports.Report) -> None:
        if isinstance(report, reports.Audio):
            self._on_audio(report)
            return
        if len(self.unstored) + len(self.bills) + len(self.making) > MOST_UNSTORED:
            raise ModelError("reply_limit", f"The provider is {MOST_UNSTORED:,} turns ahead of the store.")
        match report:
            case reports.ReplyText():
                self._on_text(report)
                return
            case reports.SpeechStarted():
                self.is_caller_speaking = True
                self._speaker.put(VoiceEvent("speech_started", stream=report.id))
                self.interrupt(cancels=False)
                self._speech(report.id)
            case reports.SpeechEnded():
                self.is_caller_speaking = False
                self._speech(report.id).ended_at = anyio.current_time()
            case reports.Transcript():
                self._on_transcript(report)
            case reports.ReplyStarted():
                if report.id in self._recent:
                    return
                self._recent.append(report.id)
                reply = Reply(report.id, self._sample_rate, anyio.current_time(), self._is_played)
                self.making[reply.id] = self.audible[reply.id] = reply
                self.unstored.append(reply)
                if self.is_closing:
                    self.interrupt(cancels=True)
            case reports.ReplyEnded():
                if report.id not in self.making:
                    return
                self._on_reply_end(report)
            case reports.Spent():
                usage, is_time = checked_usage(report.usage), self._abilities.manages_floor
                self.bills.append(Bill(usage, report.model or self._seat.model, settles=is_time))
        self.on_report(report)
        self._seat.ring()

    def _on_audio(self, report: reports.Audio) -> None:
        if len(report.pcm) % SAMPLE_BYTES:
            raise ModelError("network", "The provider sent audio with an odd number of bytes.")
        reply, start = self.making.get(report.id), 0
        if self._is_played:
            if reply is None or reply.cut_to is not None:
                return
            now, start, samples = anyio.current_time(), reply.received, len(report.pcm) // SAMPLE_BYTES
            reply.first_at = reply.first_at or now
            reply.received += samples
            reply.over_at = max(reply.over_at, now) + samples / self._sample_rate
        if self._recorder is not None:
            self._recorder.add_reply(report.id, start, report.pcm)
        self._speaker.put(VoiceEvent("audio", stream=report.id, pcm=report.pcm))

    def _on_text(self, report: reports.ReplyText) -> None:
        reply = self.making.get(report.id)
        if reply is None or reply.cut_to is not None:
            return
        text = _checked(report.text if report.whole else reply.text + report.text)
        if text != reply.text:
            reply.first_at = reply.first_at or anyio.current_time()
            self._seat.show(text[len(reply.text) :])
            reply.text = text
            self._tell("assistant", reply.id, text, final=False)

    def _on_transcript(self, report: reports.Transcript) -> None:
        speech = self._speech(report.id, report.ahead_of)
        if report.text is None:
            speech.is_lost = True
            return
        speech.text = _checked(report.text if report.final else speech.text + report.text)
        speech.is_final = report.final
        self._tell("user", speech.id, speech.text, final=report.final)

    def _speech(self, speech_id: str, ahead_of: str | None = None) -> Speech:
        place = len(self.unstored)
        for index, turn in enumerate(self.unstored):
            if isinstance(turn, Speech) and turn.id == speech_id:
                return turn
            if isinstance(turn, Reply) and turn.id == ahead_of:
                place = index
        self.unstored.insert(place, speech := Speech(speech_id))
        return speech

    def _on_reply_end(self, report: reports.ReplyEnded) -> None:
        reply = self.making.pop(report.id)
        reply.is_done, reply.is_whole, reply.calls = True, report.error is None, report.calls
        if report.usage is not None:
            reply.usage = checked_usage(report.usage)
            self._bill(reply, report.error.kind if report.error else None)
        if reply.cut_to is None and reply.text:
            self._tell("assistant", reply.id, reply.text, final=True)
        if reply.calls and reply.stored_as is not None:
            # The caller broke in too late to stop the provider, so the calls follow by themselves.
            self.unstored.append(
                Reply(reply.id, self._sample_rate, reply.began_at, False, is_done=True, calls=reply.calls)
            )

    def _bill(self, reply: Reply, error: str | None) -> None:
        duration = round(anyio.current_time() - reply.began_at, 3)
        first = None if reply.first_at is None else round(reply.first_at - reply.began_at, 3)
        self.bills.append(Bill(reply.usage, self._seat.model, True, duration, first, error))

    def _tell(self, role: Literal["user", "assistant"], stream: str, text: str, *, final: bool) -> None:
        self._speaker.put(VoiceEvent("transcript", stream=stream, role=role, text=text, final=final))

    def tell_error(self, error: ModelError) -> None:
        self._speaker.put(VoiceEvent("error", failure=Failure(error.kind, str(error))))

    def handed_out(self, event: VoiceEvent) -> None:
        if (reply := self.audible.get(event.stream)) is not None:
            reply.handed_out += len(event.pcm) // SAMPLE_BYTES

    def played(self, stream: str, samples: int) -> None:
        self._has_positions = True
        if (reply := self.audible.get(stream)) is None:
            return
        reply.played = max(reply.played, min(samples, reply.received))
        for earlier in self.audible.values():
            if earlier is reply or not samples:
                break
            earlier.played = earlier.received
        if any(each.is_played_out for each in self.audible.values()):
            self._seat.ring()

    def position(self, reply: Reply) -> int:
        """A caller that has never reported is taken to play all that it is given."""
        return reply.played if self._has_positions else reply.handed_out

    def is_heard(self, reply: Reply) -> bool:
        """Whether nothing can cut the reply any more."""
        if reply.id not in self.audible or reply.is_played_out:
            return True
        if self._has_positions or not reply.is_done:
            return False
        if reply.handed_out < reply.received:
            return False
        is_followed = reply in self.unstored and self.unstored[-1] is not reply
        return is_followed or anyio.current_time() >= reply.over_at

    def forget_what_is_heard(self) -> None:
        for reply in [each for each in self.audible.values() if self.is_heard(each)]:
            del self.audible[reply.id]

    def interrupt(self, *, cancels: bool) -> None:
        """Cut each reply at the point that the caller has heard."""
        if self._abilities.manages_floor:
            return
        if cancels and any(reply.cut_to is None for reply in self.making.values()):
            self.send(lambda connection: connection.cancel())
        replies, self.audible = self.audible, {}
        for reply in replies.values():
            is_all_given = reply.is_done and reply.handed_out >= reply.received
            if not (reply.is_played_out or (is_all_given and not self._has_positions)):
                self._cut(reply)

    def _cut(self, reply: Reply) -> None:
        position = self.position(reply)
        heard = reply.cut_to = reply.text_up_to(position)
        self._speaker.drop_audio({reply.id})
        self._speaker.put(VoiceEvent("interrupted", stream=reply.id, role="assistant", text=heard))
        if reply.is_played:
            self.send(lambda connection: connection.truncate(reply.id, position))
        if self._recorder is not None:
            self._recorder.cut(reply.id, position)
        if reply.stored_as is not None and reply.stored_as != heard:
            self.unstored.append(Correction(heard, reply.is_orphan))

    def lose_connection(self, error: str) -> None:
        """Nothing more will come of the turns that are open."""
        self.is_caller_speaking = False
        self._recent.clear()
        for turn in self.unstored:
            if isinstance(turn, Speech) and not turn.is_final:
                turn.is_lost = True
        for reply in self.audible.values():
            reply.is_orphan = True
        making, self.making = self.making, {}
        for reply in making.values():
            reply.text = reply.text_up_to(reply.received)
            reply.is_done = reply.is_whole = True
            if not self._abilities.manages_floor:
                self._bill(reply, error)


def _checked(text: str) -> str:
    if len(text) > MOST_TURN_CHARACTERS:
        raise ModelError("reply_limit", f"A turn is longer than {MOST_TURN_CHARACTERS:,} characters.")
    return without_surrogates(text)
