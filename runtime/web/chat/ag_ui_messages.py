"""A branch as AG-UI's messages."""

import itertools
import json
from collections.abc import Iterator, Mapping
from typing import Any

from lanework.lanes import Entry, MessageEntry
from lanework.providers import AssistantMessage, File, Image, Text, ToolResultMessage, to_json
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.replies import Reply, client_id, is_shown, messages_of, reply_id

PROTOCOL = "ag-ui"


def as_messages(entries: list[Entry], result_ids: Mapping[str, str]) -> list[Json]:
    """`result_ids` has, by call, the ids that the client gave to the results that it made itself."""
    messages: list[Json] = []
    for last, entry in itertools.pairwise([None, *messages_of(entries)]):
        if entry is None or not is_shown(entry):
            continue
        message = entry.message
        if isinstance(message, AssistantMessage):
            messages += _reply(Reply(reply_id(last), message, entry.agent))
        elif isinstance(message, ToolResultMessage):
            messages.append(_result(result_ids.get(message.call_id, entry.id), message))
        else:
            messages.append({"id": _user_id(entry), "role": "user", "content": user_content(entry)})
    return messages


def reasoning_id(reply_id: str) -> str:
    return f"{reply_id}-reasoning"


def tool_call(id: str, name: str, args: Mapping[str, Any]) -> Json:
    return {"id": id, "type": "function", "function": {"name": name, "arguments": json.dumps(args)}}


def tool_calls(reply: Reply) -> list[Json]:
    calls = [tool_call(id, call.name, call.args) for id, call in reply.provider_calls.items()]
    return calls + [tool_call(call.id, call.name, call.args) for call in reply.calls]


def _reply(reply: Reply) -> Iterator[Json]:
    if thinking := reply.prose("thinking"):
        yield {"id": reasoning_id(reply.id), "role": "reasoning", "content": thinking}
    message: Json = {"id": reply.id, "role": "assistant", "content": reply.prose("text")}
    if calls := tool_calls(reply):
        message["toolCalls"] = calls
    if reply.citations:
        message["metadata"] = {"citations": to_json(reply.citations)}
    # A reply with nothing to show is never streamed.
    if message["content"] or calls:
        yield message
    for id, call in reply.provider_calls.items():
        yield {"id": f"{id}-result", "role": "tool", "content": call.result, "toolCallId": id}


def _result(id: str, result: ToolResultMessage) -> Json:
    message = {"id": id, "role": "tool", "content": result.text, "toolCallId": result.call_id}
    if result.is_error:
        message["error"] = result.text
    return message


def _user_id(entry: MessageEntry) -> str:
    return client_id(entry, PROTOCOL) or entry.id


def user_content(entry: MessageEntry) -> str | list[Json]:
    blocks = [block for block in entry.message.content if isinstance(block, Text | Image | File)]
    if all(isinstance(block, Text) for block in blocks):
        return entry.message.text
    return [_part(block) for block in blocks]


def _part(block: Text | Image | File) -> Json:
    if isinstance(block, Text):
        return {"type": "text", "text": block.text}
    source = {"type": "data", "value": block.data, "mimeType": block.media_type}
    if isinstance(block, Image):
        return {"type": "image", "source": source}
    return {"type": "document", "source": source, "metadata": {"filename": block.name}}
