"""What an AG-UI request asks for."""

from typing import Any

from attrs import frozen

from lanework.lanes import Pending
from lanework.providers import UsageError
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.bodies import member, optional_member
from lanework.runtime.web.chat.options import ChatOptions
from lanework.runtime.web.chat.thread import Step

_PAYLOADS = {
    "approval": '{"approved": true}, with "editedArgs" if you like, or {"approved": false} with a "reason"',
    "question": '{"answer": ...}',
}


@frozen(kw_only=True)
class RunInput:
    """A request, read whole before anything is done, so that a bad one makes no session.

    Attributes:
        message_ids: Those of all the messages that the client has, in order.
        question: The id and the content of the last user message. Beside a resume, only if it comes last.
        ends_in_question: Whether that is the last message of all.
        results: By call, the tool messages that the client has.
        tools: The client's tools that the host allows, as the arguments of `client_tool`.
        context: The client's context as text for the model, if the host allows it.
    """

    thread_id: str
    run_id: str
    resume: list[Any]
    message_ids: list[str]
    question: tuple[str, str | list[Json]] | None
    ends_in_question: bool
    results: dict[str, Json]
    tools: list[Json]
    context: str


def read_input(body: Any, options: ChatOptions) -> RunInput:
    thread_id = member(body, "threadId", str, "The body")
    run_id = member(body, "runId", str, "The body")
    resume = optional_member(body, "resume", list, "The body") or []
    messages = [] if resume and not body.get("messages") else member(body, "messages", list, "The body")
    asked = [message for message in messages if member(message, "role", str, "A message") == "user"]
    question = None
    if asked and (not resume or messages[-1] is asked[-1]):
        question = member(asked[-1], "id", str, "A message"), _content(asked[-1])
    return RunInput(
        thread_id=thread_id,
        run_id=run_id,
        resume=resume,
        message_ids=[message["id"] for message in messages if isinstance(message.get("id"), str)],
        question=question,
        ends_in_question=question is not None and messages[-1]["role"] == "user",
        results={each["toolCallId"]: each for each in messages if _is_result(each)},
        tools=_tools(body, options) if options.client_tools else [],
        context=_context(body) if options.client_context else "",
    )


def _is_result(message: Json) -> bool:
    has_ids = isinstance(message.get("id"), str) and isinstance(message.get("toolCallId"), str)
    return message["role"] == "tool" and has_ids


def _content(message: Json) -> str | list[Json]:
    if isinstance(message.get("content"), str):
        return str(message["content"])
    return [_block(part) for part in member(message, "content", list, "A message")]


def _block(part: Any) -> Json:
    if (kind := member(part, "type", str, "A content part")) == "text":
        return {"type": "text", "text": member(part, "text", str, "A text part")}
    source = part.get("source")
    what = "An image's source" if kind == "image" else "A document's source"
    if kind not in ("image", "document") or member(source, "type", str, what) != "data":
        raise UsageError(
            "Only text and inline images or documents are taken. The server fetches no URL and opens no file."
        )
    data, media_type = (member(source, name, str, what) for name in ("value", "mimeType"))
    if kind == "image":
        return {"type": "image", "data": data, "media_type": media_type}
    # The protocol has no field for a name, and leaves the form of `metadata` to the client.
    name = metadata.get("filename") if isinstance(metadata := part.get("metadata"), dict) else None
    return {"type": "file", "data": data, "media_type": media_type, "name": name or ""}


def _tools(body: Json, options: ChatOptions) -> list[Json]:
    declared = optional_member(body, "tools", list, "The body") or []
    return [
        {
            "name": tool["name"],
            "description": optional_member(tool, "description", str, "A tool") or "",
            "parameters": optional_member(tool, "parameters", dict, "A tool"),
            "timeout": options.client_tool_timeout,
        }
        for tool in declared
        if options.allows_tool(member(tool, "name", str, "A tool"))
    ]


def _context(body: Json) -> str:
    items = []
    for item in optional_member(body, "context", list, "The body") or []:
        description, value = (member(item, name, str, "A context item") for name in ("description", "value"))
        items.append(f"{description}:\n{value}")
    if not items:
        return ""
    return "\n\n".join(["Context from the user's app:", *items])


def provided(asked: RunInput, pending: list[Pending]) -> list[Step]:
    """Return the results for the client tools that wait. Any other tool message is only history."""
    steps: list[Step] = []
    for request in pending:
        if request.kind == "tool" and (message := asked.results.get(request.call_id)):
            error = optional_member(message, "error", str, "A tool message")
            result = error or _result(message)
            steps.append(("lane.provide", {"id": request.id, "result": result, "is_error": bool(error)}))
    return steps


def _result(message: Json) -> str:
    content = _content(message)
    if isinstance(content, str):
        return content
    if any(block["type"] != "text" for block in content):
        raise UsageError("A client tool's result must be text.")
    return "\n".join(block["text"] for block in content)


def decisions(asked: RunInput, pending: list[Pending]) -> list[Step]:
    kinds = {request.id: request.kind for request in pending}
    ids = [member(entry, "interruptId", str, "A resume entry") for entry in asked.resume]
    if len(set(ids)) < len(ids):
        raise UsageError("The resume has two entries for one interrupt.")
    steps = [_decision(id, entry, kinds.get(id)) for id, entry in zip(ids, asked.resume, strict=True)]
    return [step for step in steps if step is not None]


def _decision(id: str, entry: Json, kind: str | None) -> Step | None:
    """`kind` is None for an interrupt that is closed, and then the engine tells a repeat from a conflict."""
    status, payload = member(entry, "status", str, "A resume entry"), entry.get("payload")
    if status == "cancelled":
        if kind is None:
            return None
        return ("lane.deny", {"id": id}) if kind == "approval" else ("lane.abort", {})
    if status != "resolved":
        raise UsageError('A resume entry\'s status is "resolved" or "cancelled".')
    if kind not in _PAYLOADS and payload in (None, {}):
        return None
    # A member that is not understood may be a condition of the decision, so it is never passed over.
    members = payload.items() if isinstance(payload, dict) else ()
    given = {name: value for name, value in members if value is not None}
    if kind in ("approval", None):
        edit = given.get("editedArgs")
        is_plain = given.keys() <= {"approved", "reason", "editedArgs"} and isinstance(
            given.get("reason", ""), str
        )
        if is_plain and given.get("approved") is True and edit is None:
            return "lane.approve", {"id": id}
        if is_plain and given.get("approved") is True and isinstance(edit, dict):
            return "lane.approve", {"id": id, "args": edit}
        if is_plain and given.get("approved") is False and edit is None:
            return "lane.deny", {"id": id, "reason": given.get("reason")}
    if kind in ("question", None) and given.keys() == {"answer"}:
        return "lane.answer", {"id": id, "answer": given["answer"]}
    expected = f"Send {_PAYLOADS[kind]}." if kind in _PAYLOADS else "Nothing waits for it."
    raise UsageError(f"The payload for {id:.80} does not fit its interrupt's responseSchema. {expected}")
