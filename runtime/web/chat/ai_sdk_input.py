"""What a request of the AI SDK's `useChat` asks for."""

import urllib.request
from typing import Any

from attrs import frozen

from lanework.lanes import Pending
from lanework.providers import File, Image, UsageError, to_json
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.bodies import member, optional_member
from lanework.runtime.web.chat.thread import Step


@frozen(kw_only=True)
class Answers:
    """A reply as the client has it, with what the user or the page has filled in.

    Attributes:
        parts: Its tool parts, by call.
        last_step: The calls of its last step.
    """

    parts: dict[str, Json]
    last_step: set[str]


@frozen(kw_only=True)
class Question:
    """A user's message: a new one, an edit of one, or one whose reply is to be made again.

    Attributes:
        follows: The reply ahead of it, which may hold answers that were not sent yet.
    """

    id: str
    content: list[Json]
    edits: bool
    regenerates: bool
    follows: Json | None


def read_input(body: Any) -> tuple[str, Question | Answers]:
    """Return the chat's id, and what is asked."""
    chat_id = member(body, "id", str, "The body")
    trigger = optional_member(body, "trigger", str, "The body") or "submit-message"
    if trigger not in ("submit-message", "regenerate-message"):
        raise UsageError(f'The trigger is "submit-message" or "regenerate-message", not {trigger!r:.80}.')
    regenerates = trigger == "regenerate-message"
    named = optional_member(body, "messageId", str, "The body")
    messages = member(body, "messages", list, "The body")
    replies = [each for each in messages if member(each, "role", str, "A message") == "assistant"]
    if not messages:
        raise UsageError("The body has no message.")
    last = messages[-1]
    # A reply that is being answered need not be last: a message that was refused as busy stays in the page.
    if replies and not regenerates and (last is replies[-1] or (named and named == replies[-1].get("id"))):
        answers = read_answers(replies[-1])
        if not answers.last_step:
            raise UsageError("The last reply has nothing to answer. Send a user's message.")
        return chat_id, answers
    if regenerates:
        # Steering or a task's outcome may have split the reply, and the page has cut off only the last piece.
        last = next((each for each in reversed(messages) if each["role"] != "assistant"), last)
    if last["role"] != "user":
        raise UsageError(f"The last message must be a user's, and its role is {last['role']!r:.80}.")
    id = member(last, "id", str, "A message")
    content = [_block(part) for part in _parts(last)]
    if not any(block.get("data") or block.get("text", "").strip() for block in content):
        raise UsageError("The message is empty. Give some text or a file.")
    follows = replies[-1] if replies else None
    return chat_id, Question(
        id=id, content=content, edits=named == id, regenerates=regenerates, follows=follows
    )


def _parts(message: Json) -> list[Json]:
    parts: list[Json] = member(message, "parts", list, "A message")
    for part in parts:
        member(part, "type", str, "A part")
    return parts


def _block(part: Json) -> Json:
    if part["type"] == "text":
        return {"type": "text", "text": member(part, "text", str, "A text part")}
    if part["type"] != "file":
        raise UsageError(f'A user\'s message may have "text" and "file" parts, not {part["type"]!r:.80}.')
    data = _inline_bytes(member(part, "url", str, "A file part"))
    media_type = member(part, "mediaType", str, "A file part")
    name = optional_member(part, "filename", str, "A file part") or ""
    if media_type.startswith("image/") and media_type != "image/svg+xml":
        return dict(to_json(Image.from_bytes(data)))
    # Browsers know no type for many text files, and the bytes and the name then tell it.
    is_known = media_type not in ("", "application/octet-stream")
    return dict(to_json(File.from_bytes(data, media_type if is_known else None, name=name)))


def _inline_bytes(url: str) -> bytes:
    if not url.startswith("data:"):
        raise UsageError("A file's url must be a data: URL. The server fetches no URL and opens no file.")
    try:
        with urllib.request.DataHandler().data_open(urllib.request.Request(url)) as file:
            data: bytes = file.read()
    except ValueError as error:
        raise UsageError(f"A file's data: URL cannot be read: {error!s:.200}") from None
    return data


def read_answers(reply: Json) -> Answers:
    answers = Answers(parts={}, last_step=set())
    for part in _parts(reply):
        if part["type"] == "step-start":
            answers.last_step.clear()
        elif part["type"].startswith("tool-"):
            member(part, "state", str, "A tool part")
            call_id = member(part, "toolCallId", str, "A tool part")
            answers.parts[call_id] = part
            answers.last_step.add(call_id)
    return answers


def part_id(request: Pending) -> str:
    """A question gets a tool part of its own, since one call may ask several."""
    return request.id if request.kind == "question" else request.call_id


def decisions(answers: Answers, pending: list[Pending]) -> dict[str, Step]:
    """Return, by part, what the client has answered of what still waits. The rest is only history."""
    steps = {part_id(each): _decision(each, answers.parts.get(part_id(each), {})) for each in pending}
    return {id: step for id, step in steps.items() if step is not None}


def _decision(request: Pending, part: Json) -> Step | None:
    match request.kind, part.get("state"):
        case "approval", "approval-responded":
            approval = member(part, "approval", dict, "An answered tool part")
            if member(approval, "id", str, "An approval") != request.id:
                return None
            if member(approval, "approved", bool, "An approval"):
                return "lane.approve", {"id": request.id}
            return "lane.deny", {
                "id": request.id,
                "reason": optional_member(approval, "reason", str, "An approval"),
            }
        case "tool", "output-available":
            return "lane.provide", {"id": request.id, "result": part.get("output")}
        case "tool", "output-error":
            error = member(part, "errorText", str, "A failed tool part")
            return "lane.provide", {"id": request.id, "result": error, "is_error": True}
        case "question", "output-available":
            return "lane.answer", {"id": request.id, "answer": part.get("output")}
        case "question", "output-error":
            return "lane.abort", {}
    return None
