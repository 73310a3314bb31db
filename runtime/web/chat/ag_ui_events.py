"""A run as AG-UI's events."""

import datetime
from collections.abc import Iterable, Iterator
from typing import Any

from lanework.lanes import Entry, MessageEntry, Pending, RunResult
from lanework.providers import ToolResultMessage, to_json
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.ag_ui_input import RunInput
from lanework.runtime.web.chat.ag_ui_messages import (
    PROTOCOL,
    as_messages,
    reasoning_id,
    tool_call,
    tool_calls,
)
from lanework.runtime.web.chat.replies import Prose, Reply, is_shown


class AgUiEncoder:
    """AG-UI cannot take back text. When the client holds something wrong, a snapshot puts it right."""

    protocol = PROTOCOL

    def __init__(self, asked: RunInput, provided: set[str]) -> None:
        self._ids = {"threadId": asked.thread_id, "runId": asked.run_id}
        # The calls whose results the client has just sent, and so must not get a second time.
        self._provided = provided
        self._result_ids = {call: each["id"] for call, each in asked.results.items()}
        # The ids of the client's messages, in its order.
        self._held = dict.fromkeys(asked.message_ids)
        self._open: dict[Prose, str] = {}
        self.needs_snapshot = False

    def start(self) -> Iterator[Json]:
        yield {"type": "RUN_STARTED", **self._ids}

    def begin(self, reply_id: str) -> Iterable[Json]:
        return ()

    def prose(self, reply_id: str, kind: Prose, text: str) -> Iterator[Json]:
        is_new = kind not in self._open
        id = self._open[kind] = reply_id if kind == "text" else reasoning_id(reply_id)
        self._held[id] = None
        if kind == "text":
            if is_new:
                yield {"type": "TEXT_MESSAGE_START", "messageId": id, "role": "assistant"}
            yield {"type": "TEXT_MESSAGE_CONTENT", "messageId": id, "delta": text}
        else:
            if is_new:
                yield {"type": "REASONING_START", "messageId": id}
                yield {"type": "REASONING_MESSAGE_START", "messageId": id, "role": "reasoning"}
            yield {"type": "REASONING_MESSAGE_CONTENT", "messageId": id, "delta": text}

    def close(self) -> Iterator[Json]:
        if id := self._open.pop("thinking", None):
            yield {"type": "REASONING_MESSAGE_END", "messageId": id}
            yield {"type": "REASONING_END", "messageId": id}
        if id := self._open.pop("text", None):
            yield {"type": "TEXT_MESSAGE_END", "messageId": id}

    def void(self) -> Iterator[Json]:
        self.needs_snapshot = True
        return self.close()

    def reply(self, reply: Reply) -> Iterator[Json]:
        yield from self.close()
        # Calls are sent only now, because the ids that their results will carry are given at the commit.
        for call in tool_calls(reply):
            yield from self._call(call, reply.id)
        for id, block in reply.provider_calls.items():
            yield self._result(f"{id}-result", id, block.result)
        if reply.citations:
            value = {"messageId": reply.id, "citations": to_json(reply.citations)}
            yield {"type": "CUSTOM", "name": "citations", "value": value}

    def call_began(self, call_id: str) -> Iterable[Json]:
        return ()

    def result(self, entry_id: str | None, result: ToolResultMessage) -> Iterator[Json]:
        if entry_id is None or (result.call_id in self._provided and not result.is_error):
            return
        # Under the client's own id, this takes the place of a result that did not stand.
        yield self._result(self._result_ids.get(result.call_id, entry_id), result.call_id, result.text)

    def missed(self, entry: MessageEntry) -> Iterable[Json]:
        self.needs_snapshot = self.needs_snapshot or is_shown(entry)
        return ()

    def handoff(self, source: str, target: str) -> Iterator[Json]:
        yield {"type": "CUSTOM", "name": "handoff", "value": {"source": source, "target": target}}

    def documents(self, values: dict[str, Any]) -> Iterator[Json]:
        yield {"type": "STATE_SNAPSHOT", "snapshot": values}

    def snapshot(self, entries: list[Entry], *, unless_held: bool = False) -> Iterator[Json]:
        # Reasoning is long and seldom read again, so a snapshot only corrects what the client has of it.
        messages = [
            message
            for message in as_messages(entries, self._result_ids)
            if message["role"] != "reasoning" or message["id"] in self._held
        ]
        ids = dict.fromkeys(message["id"] for message in messages)
        if unless_held and list(ids) == list(self._held):
            return
        # A client keeps the messages that it has where they are, and adds the others at the end. So if it
        # lacks one in the middle, it is first cut back to before that one.
        kept = [id for id in self._held if id in ids]
        for count, (held, wanted) in enumerate(zip(kept, ids, strict=False)):
            if held != wanted:
                yield {"type": "MESSAGES_SNAPSHOT", "messages": messages[:count]}
                break
        yield {"type": "MESSAGES_SNAPSHOT", "messages": messages}
        self._held = ids

    def end(self, result: RunResult, own_calls: set[str]) -> Iterator[Json]:
        """`own_calls` are those of the lane's last reply. A client tool may also be a sub-agent's call."""
        if result.failure is not None:
            yield failure(result.failure.message, result.failure.kind)
            return
        finished: Json = {"type": "RUN_FINISHED", **self._ids, "outcome": {"type": "success"}}
        for_client = [request for request in result.pending if request.kind == "tool"]
        interrupts = [_interrupt(request) for request in result.pending if request.kind != "tool"]
        for request in for_client:
            parent = f"{request.call_id}-message"
            if request.call_id not in own_calls and parent not in self._held:
                yield from self._call(tool_call(request.call_id, request.tool, request.args), parent)
        if interrupts:
            finished["outcome"] = {"type": "interrupt", "interrupts": interrupts}
        elif for_client:
            finished["outcome"]["pendingToolCallIds"] = [request.call_id for request in for_client]
        elif result.status != "completed":
            finished["outcome"] = {"type": "cancelled"}
        elif result.output is not None:
            finished["result"] = to_json(result)["output"]
        yield finished

    def _call(self, call: Json, message_id: str) -> Iterator[Json]:
        self._held[message_id] = None
        named, name = {"toolCallId": call["id"]}, call["function"]["name"]
        yield {"type": "TOOL_CALL_START", **named, "toolCallName": name, "parentMessageId": message_id}
        yield {"type": "TOOL_CALL_ARGS", **named, "delta": call["function"]["arguments"]}
        yield {"type": "TOOL_CALL_END", **named}

    def _result(self, id: str, call_id: str, text: str) -> Json:
        self._held[id] = None
        return {
            "type": "TOOL_CALL_RESULT",
            "messageId": id,
            "toolCallId": call_id,
            "content": text,
            "role": "tool",
        }


def failure(message: str, code: str) -> Json:
    return {"type": "RUN_ERROR", "message": message, "code": code}


def _interrupt(pending: Pending) -> Json:
    interrupt: Json = {
        "id": pending.id,
        "reason": {"approval": "tool_call", "question": "input_required"}.get(pending.kind, pending.kind),
        "message": pending.text or f"{pending.tool} is waiting.",
        "toolCallId": pending.call_id,
        "metadata": {"tool": pending.tool, "args": pending.args},
    }
    if pending.kind == "approval":
        properties: Json = {
            "approved": {"type": "boolean"},
            "reason": {"type": "string"},
            "editedArgs": {"type": "object", "description": "Replaces all of the call's arguments."},
        }
        interrupt["responseSchema"] = _schema(properties, "approved")
    if pending.kind == "question":
        listed = "examples" if pending.free_text else "enum"
        choice: Json = {"type": "string"} | ({listed: list(pending.options)} if pending.options else {})
        properties = {"answer": {"type": "array", "items": choice} if pending.multiple else choice}
        interrupt["responseSchema"] = _schema(properties, "answer")
    if pending.deadline is not None:
        # Past the year 9999 there is no date to give.
        when = datetime.datetime.fromtimestamp(min(pending.deadline, 2.5e11), datetime.UTC)
        interrupt["expiresAt"] = when.isoformat()
    return interrupt


def _schema(properties: Json, required: str) -> Json:
    return {"type": "object", "properties": properties, "required": [required], "additionalProperties": False}
