"""A branch as the AI SDK's UI messages, for a page that loads a chat.

Each reply is put together from the chunks that would stream it, so a reload shows what the stream showed.
"""

from collections.abc import Iterable

from lanework.lanes import Entry, MessageEntry, Pending
from lanework.providers import File, Image, Text
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.ai_sdk_events import PROTOCOL, AiSdkEncoder, file_part
from lanework.runtime.web.chat.reader import Reader
from lanework.runtime.web.chat.replies import client_id, is_from_user, messages_of, opens_turn, reply_id

_TOOL_STATES = {
    "tool-input-available": "input-available",
    "tool-output-available": "output-available",
    "tool-output-error": "output-error",
}


def user_id(entry: MessageEntry) -> str:
    return client_id(entry, PROTOCOL) or entry.id


def as_messages(entries: list[Entry], view: Json, pending: list[Pending]) -> list[Json]:
    """`view` and `pending` say how the last reply stands."""
    turns: list[list[MessageEntry]] = []
    for entry in messages_of(entries):
        if opens_turn(entry) or not turns:
            turns.append([])
        turns[-1].append(entry)
    messages = []
    for turn in turns:
        encoder = AiSdkEncoder()
        reader = Reader(encoder)
        if is_from_user(turn[0]):
            messages.append(_user_message(turn[0]))
        if opens_turn(turn[0]):
            id, chunks = reply_id(turn[0]), [*reader.replay(turn)]
        else:
            # The branch opens with a reply, such as a greeting that the host appended.
            id, chunks = reply_id(None), [*reader.tell(turn)]
        if turn is turns[-1]:
            chunks += [*reader.view(view | {"partial": []}), *encoder.ask(pending)]
        reply = _assembled(id, chunks)
        if reply["parts"]:
            messages.append(reply)
    run = view["run"]
    if messages and run is not None and run["status"] == "failed":
        messages[-1].setdefault("metadata", {}).update(status="failed", error=run["error"])
    return messages


def _user_message(entry: MessageEntry) -> Json:
    parts = []
    for block in entry.message.content:
        if isinstance(block, Text):
            parts.append({"type": "text", "text": block.text})
        elif isinstance(block, Image | File):
            parts.append(file_part(block))
    return {"id": user_id(entry), "role": "user", "parts": parts}


def _assembled(id: str, chunks: Iterable[Json]) -> Json:
    parts: list[Json] = []
    message: Json = {"id": id, "role": "assistant", "parts": parts}
    calls: dict[str, Json] = {}
    for chunk in chunks:
        fields = dict(chunk)
        type = fields.pop("type")
        if type == "start-step":
            parts.append({"type": "step-start"})
        elif type in ("text-delta", "reasoning-delta"):
            parts.append({"type": type.removesuffix("-delta"), "text": chunk["delta"], "state": "done"})
        elif type in _TOOL_STATES:
            name = fields.pop("toolName", None)
            if chunk["toolCallId"] not in calls:
                calls[chunk["toolCallId"]] = {"type": f"tool-{name}"}
                parts.append(calls[chunk["toolCallId"]])
            calls[chunk["toolCallId"]].update(fields, state=_TOOL_STATES[type])
        elif type == "tool-approval-request":
            approval = {"id": chunk["approvalId"]}
            if "reason" in chunk:
                approval["requestReason"] = chunk["reason"]
            calls[chunk["toolCallId"]].update(state="approval-requested", approval=approval)
        elif type == "message-metadata":
            message["metadata"] = chunk["messageMetadata"]
        elif type.startswith(("file", "source-", "data-")):
            parts.append(chunk)
    return message
