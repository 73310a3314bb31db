"""Storing a call's turns in the order spoken, each as soon as its words are certain."""

import math

import anyio
from attrs import asdict

from lanework.lanes import InputRefused
from lanework.providers import AssistantMessage, Text, Usage, UserMessage
from lanework.runtime._core.voice_access import Requests, Seat
from lanework.runtime.voice.audio_queues import Speaker, VoiceEvent
from lanework.runtime.voice.conversation import Conversation
from lanework.runtime.voice.prompter import Prompter
from lanework.runtime.voice.turns import Correction, Queued, Reply, Speech, Turn

NOT_TRANSCRIBED = "[The caller said something that was not transcribed.]"
# How long a transcript is waited for: in any case, and while it holds up a tool call.
_TRANSCRIPT_SECONDS = 30.0
_URGENT_TRANSCRIPT_SECONDS = 5.0
_SAVE_SECONDS = 1.0


class Scribe:
    def __init__(
        self, seat: Seat, requests: Requests, conversation: Conversation, prompter: Prompter, speaker: Speaker
    ) -> None:
        self._seat = seat
        self._requests = requests
        self._conversation = conversation
        self._prompter = prompter
        self._speaker = speaker
        self._saved_at = 0.0
        # The seconds that `before_input` hooks have left, in all. Speech that they miss is not kept.
        self.patience_with_guards = math.inf

    async def catch_up(self, *, everything: bool = False) -> None:
        """With `everything`, nothing is waited for: a reply counts as heard unless it has been cut."""
        conversation = self._conversation
        while conversation.bills:
            await self._seat.record(**asdict(conversation.bills.popleft(), recurse=False))
        await self._prompter.note_arrivals()
        conversation.forget_what_is_heard()
        while conversation.unstored and (everything or self._is_certain(conversation.unstored[0])):
            turn = conversation.unstored[0]
            await self._store(turn)
            conversation.unstored.remove(turn)
        await self._save_what_is_heard()

    def _is_certain(self, turn: Turn) -> bool:
        holds_up_a_call = any(isinstance(each, Reply) and each.calls for each in self._conversation.unstored)
        if isinstance(turn, Reply):
            is_settled = holds_up_a_call or self._conversation.is_heard(turn)
            return turn.cut_to is not None or (turn.is_done and is_settled)
        if isinstance(turn, Speech) and not (turn.is_final or turn.is_lost):
            patience = _URGENT_TRANSCRIPT_SECONDS if holds_up_a_call else _TRANSCRIPT_SECONDS
            return turn.ended_at is not None and anyio.current_time() - turn.ended_at > patience
        return True

    async def _store(self, turn: Turn) -> None:
        match turn:
            case Speech():
                await self._store_speech(turn)
            case Reply():
                await self._store_reply(turn)
            case Queued():
                await self._seat.store_input(turn.id)
            case Correction():
                heard = f"only this of it: {turn.heard}" if turn.heard else "none of it."
                note = UserMessage(f"The caller interrupted your last words and heard {heard}")
                await self._seat.store_message(note, "correction")
                if turn.is_news:
                    self._prompter.add(note, aloud=False)

    async def _store_speech(self, speech: Speech) -> None:
        # The rest of a transcript may come while this waits, and then makes a turn of its own.
        text, is_whole = speech.text.strip(), speech.is_final
        speech_id, speech.id = speech.id, speech.id if is_whole else ""
        if not text:
            if not is_whole and speech.ended_at is not None:
                await self._seat.store_message(UserMessage(NOT_TRANSCRIBED))
            self._prompter.on_checked(speech_id, None)
            return
        try:
            message = await self._guarded(text)
        except InputRefused as refusal:
            self._speaker.put(VoiceEvent("refused", stream=speech_id, role="user", text=str(refusal)))
            self._prompter.on_checked(speech_id, None)
            return
        await self._seat.store_message(message)
        self._prompter.on_checked(speech_id, message, is_as_spoken=is_whole and message == UserMessage(text))

    async def _guarded(self, text: str) -> UserMessage:
        if not self._requests.guards_input:
            return await self._seat.guarded(text)
        began = anyio.current_time()
        with anyio.move_on_after(self.patience_with_guards) as waiting:
            message = await self._seat.guarded(text)
        self.patience_with_guards = max(0.0, self.patience_with_guards - (anyio.current_time() - began))
        return UserMessage(NOT_TRANSCRIBED) if waiting.cancelled_caught else message

    async def _store_reply(self, reply: Reply) -> None:
        text = reply.text if reply.cut_to is None else reply.cut_to
        calls = () if self._conversation.is_closing else reply.calls
        content = [Text(text), *calls] if text.strip() else [*calls]
        message = AssistantMessage(content, model=self._seat.model, usage=reply.usage or Usage())
        # It is marked first, so that what happens to it during the commit is stored after it.
        reply.stored_as = text
        if content or (self._seat.state and self._seat.state.heard):
            self._prompter.on_stored(message, await self._seat.store_reply(message))

    async def _save_what_is_heard(self) -> None:
        """Keep the start of a reply that is playing, for other processes' screens and for a crash."""
        conversation, state = self._conversation, self._seat.state
        reply = conversation.unstored[0] if conversation.unstored else None
        if isinstance(reply, Reply) and state and anyio.current_time() - self._saved_at >= _SAVE_SECONDS:
            heard = reply.text_up_to(conversation.position(reply))
            if heard != state.heard and anyio.current_time() - reply.began_at >= _SAVE_SECONDS:
                self._saved_at = anyio.current_time()
                await self._seat.save_heard(heard)
