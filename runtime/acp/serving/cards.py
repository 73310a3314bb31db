"""A tool call and its result, as the fields of ACP's tool call."""

import os

from lanework.providers import ToolResultMessage
from lanework.runtime._protocol.messages import Json
from lanework.runtime.acp.content import text_block, to_acp
from lanework.runtime.acp.driving.calls import KINDS
from lanework.runtime.toolkit import FileDiff, result_diff

_KINDS = {kind: kind for kind in KINDS} | {
    "ls": "read",
    "write": "edit",
    "grep": "search",
    "find": "search",
    "bash": "execute",
    "bash_background": "execute",
    "run_code": "execute",
}
# The arguments that say most about a call, the most telling first.
_SUBJECTS = ("command", "pattern", "path", "url", "query", "question", "title")


def card(call_id: str, name: str, args: Json, cwd: str) -> Json:
    fields: Json = {"toolCallId": call_id, "title": _title(name, args), "kind": _KINDS.get(name, "other")}
    if isinstance(path := args.get("path"), str):
        fields["locations"] = [{"path": os.path.normpath(os.path.join(cwd, path))}]
    return fields | {"rawInput": args}


def outcome(result: ToolResultMessage) -> Json:
    fields: Json = {"toolCallId": result.call_id, "status": "failed" if result.is_error else "completed"}
    if not result.is_error and (diff := result_diff(result)) is not None:
        return fields | diff_fields(diff)
    return fields | {"content": [{"type": "content", "content": to_acp(block)} for block in result.content]}


def diff_fields(diff: FileDiff) -> Json:
    content = {"type": "diff", "path": diff.path, "oldText": diff.old_text, "newText": diff.new_text}
    return {"content": [content], "locations": [{"path": diff.path, "line": diff.line}]}


def text_content(text: str) -> list[Json]:
    return [{"type": "content", "content": text_block(text)}]


def _title(name: str, args: Json) -> str:
    """A command is not cut short, since an editor may show nothing else when it asks for permission."""
    subject = next((args[key] for key in _SUBJECTS if isinstance(args.get(key), str)), None)
    if subject is None:
        return name
    return str(subject) if name == "bash" else f"{name} {subject}"
