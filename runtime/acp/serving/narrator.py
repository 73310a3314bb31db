"""A lane's history and its events, as `session/update` notifications."""

from collections.abc import Sequence

from lanework.lanes import Entry, MessageEntry, events
from lanework.providers import AssistantMessage, Text, Thinking, ToolResultMessage, UserMessage
from lanework.providers.encoding import dumps
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.content import text_block, to_acp
from lanework.runtime.acp.peer import Peer
from lanework.runtime.acp.serving import cards

_CHUNKS = {"text": "agent_message_chunk", "thinking": "agent_thought_chunk"}


class Narrator:
    def __init__(self, peer: Peer, session_id: str, cwd: str) -> None:
        self.cwd = cwd
        # The `request_id` of each input that came from this editor, which shows it by itself.
        self.own_inputs: set[str] = set()
        # The calls that the editor has been told of, and whose result it has not.
        self.open_calls: set[str] = set()
        # This is as it was stored, so a guard has taken out what must not be kept.
        self.first_words = ""
        self._peer = peer
        self._session_id = session_id
        self._streamed: dict[str, list[str]] = {}

    def update(self, what: str, /, **fields: object) -> None:
        update = {"sessionUpdate": what, **fields}
        self._peer.notify("session/update", {"sessionId": self._session_id, "update": update})

    def say(self, text: str, kind: str = "text") -> None:
        if text:
            self.update(_CHUNKS[kind], content=text_block(text))

    def announce(self, call_id: str, name: str, args: Json, *, is_undo: bool = False) -> None:
        if call_id not in self.open_calls:
            self.open_calls.add(call_id)
            card = cards.card(call_id, name, args, self.cwd)
            if is_undo:
                card["title"] = f"Undo: {card['title']}"
            self.update("tool_call", **card, status="pending")

    def replay(self, entries: Sequence[Entry]) -> None:
        for entry in entries:
            match entry:
                case MessageEntry(message=UserMessage() as message):
                    self._tell_input(message, entry.source)
                case MessageEntry(message=AssistantMessage() as reply):
                    self._tell_reply(reply)
                case MessageEntry(message=ToolResultMessage() as result):
                    self._tell_result(result)

    def tell(self, event: events.AnyEvent) -> None:
        match event:
            case events.MessageUpdate(delta=delta) if delta.kind in _CHUNKS:
                self._streamed.setdefault(delta.kind, []).append(delta.text)
                self.say(delta.text, delta.kind)
            case events.MessageEnd(message=AssistantMessage() as reply):
                self._tell_reply(reply)
            case events.EntryAdded(entry=MessageEntry(message=UserMessage() as message) as entry):
                if entry.source is None:
                    self.first_words = self.first_words or message.text.strip()[:1000]
                if entry.request_id not in self.own_inputs:
                    self._tell_input(message, entry.source)
            case events.ToolStart():
                self.announce(event.call_id, event.name, event.args, is_undo=event.undoes is not None)
                self.update("tool_call_update", toolCallId=event.call_id, status="in_progress")
            case events.ToolUpdate(progress=progress):
                content = cards.text_content(progress if isinstance(progress, str) else dumps(progress))
                self.update("tool_call_update", toolCallId=event.call_id, content=content)
            case events.ToolEnd() if event.undoes is None or event.result.call_id in self.open_calls:
                # A step of an undo that never began is only in the report.
                self._tell_result(event.result)
            case events.RetryStart():
                self._start_again(f"{event.failure.message} Trying again.")
            case events.ModelFallback():
                self._start_again(f"{event.failure.message} Going on with {event.model}.")
            case events.RunEnd():
                self._streamed = {}

    def end_foreign_call(self, event: events.ToolEnd) -> None:
        """A sub-agent's call is shown only if it has asked for something."""
        if event.result.call_id in self.open_calls:
            self._tell_result(event.result)

    def _start_again(self, why: str) -> None:
        """The protocol cannot take text back, so the user is told that it is void."""
        self.say(f"\n\n[{why}]\n\n", "text" if "text" in self._streamed else "thinking")
        self._streamed = {}

    def _tell_input(self, message: UserMessage, source: str | None) -> None:
        """One that has a source was not typed by anyone. Of those, only an undo's report is for the user."""
        if source is None:
            for block in message.content:
                self.update("user_message_chunk", content=to_acp(block))
        else:
            self.say(f"\n\n{message.text}\n\n", "text" if source == "undo" else "thinking")

    def _tell_reply(self, reply: AssistantMessage) -> None:
        """Send what was not streamed, which is all of it if a guard held it or another process drives."""
        streamed, self._streamed = self._streamed, {}
        for kind, block_type in (("thinking", Thinking), ("text", Text)):
            whole = "".join([block.text for block in reply.content if isinstance(block, block_type)])
            sent = "".join(streamed.get(kind, ()))
            if whole.startswith(sent):
                self.say(whole[len(sent) :], kind)
            elif kind == "text" and not reply.is_fragment and whole.strip() != sent.strip():
                self.say(f"\n\n{whole}")
        for call in [] if reply.is_fragment else reply.tool_calls:
            self.announce(call.id, call.name, call.args)

    def _tell_result(self, result: ToolResultMessage) -> None:
        self.announce(result.call_id, result.name, {})
        self.open_calls.discard(result.call_id)
        self.update("tool_call_update", **cards.outcome(result))
