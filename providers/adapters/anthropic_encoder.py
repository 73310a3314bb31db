"""Messages in the form that the Messages API takes."""

import base64

from lanework.providers.adapters.body import Json, Part
from lanework.providers.loaded_tools import LateTools
from lanework.providers.messages import (
    AssistantMessage,
    File,
    Image,
    InputBlock,
    ProviderToolCall,
    ReplyBlock,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    UserMessage,
)

_LONGEST_TITLE = 500


def encode(part: Part, late: LateTools) -> list[Json]:
    if isinstance(part, UserMessage):
        return [{"role": "user", "content": [_content(block) for block in part.content]}]
    if isinstance(part, AssistantMessage):
        blocks = [wire for block in part.content for wire in said(block)]
        return [{"role": "assistant", "content": blocks}] if blocks else []
    return [{"role": "user", "content": _results(part, late)}]


def said(block: ReplyBlock) -> list[Json]:
    if isinstance(block, ToolCall):
        return [{"type": "tool_use", "id": block.id, "name": block.name, "input": block.args}]
    opaque = block.opaque or {}
    if isinstance(block, Thinking):
        if "signature" in opaque:
            return [{"type": "thinking", "thinking": block.text, "signature": opaque["signature"]}]
        # Databases of version 0.2 hold the blocks of server tools in this form too.
        return [opaque["block"]] if "block" in opaque else []
    blocks: list[Json] = opaque.get("blocks", [])
    if isinstance(block, ProviderToolCall) and blocks:
        return blocks
    # Citations belong to the words that the server wrote, so a text that was changed goes without them.
    if blocks and "".join([piece["text"] for piece in blocks]) == block.text:
        return blocks
    return [_text(block.text)]


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(block: InputBlock) -> Json:
    if isinstance(block, Text):
        return _text(block.text)
    source = {"type": "base64", "media_type": block.media_type, "data": block.data}
    if isinstance(block, Image):
        return {"type": "image", "source": source}
    if block.media_type != "application/pdf":
        text = base64.b64decode(block.data).decode(errors="replace")
        source = {"type": "text", "media_type": "text/plain", "data": text if text.strip() else "(empty)"}
    document: Json = {"type": "document", "source": source}
    if block.name.strip():
        document["title"] = block.name[:_LONGEST_TITLE]
    return document


def _results(results: list[ToolResultMessage], late: LateTools) -> list[Json]:
    blocks: list[Json] = []
    after: list[Json] = []
    for result in results:
        block: Json = {"type": "tool_result", "tool_use_id": result.call_id}
        if result.is_error:  # may hold only text
            block |= {"is_error": True, "content": [_text(result.text or "The call failed.")]}
            after += [_content(item) for item in result.content if isinstance(item, Image | File)]
        elif loaded := late.loaded_by(result):  # may hold nothing but references
            block["content"] = [{"type": "tool_reference", "tool_name": tool.name} for tool in loaded]
        else:
            block["content"] = [_content(item) for item in result.content]
        blocks.append(block)
    return blocks + after
