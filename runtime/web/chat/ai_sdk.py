"""The endpoints for the AI SDK's `useChat`."""

import contextlib
import secrets
from collections.abc import Iterable
from urllib.parse import quote, unquote

from attrs import evolve

from lanework.lanes import MessageEntry, NotFound, RequestConflict, SessionNotFound
from lanework.providers import AssistantMessage, ToolCall, UsageError, to_json
from lanework.runtime._protocol.caller import Caller
from lanework.runtime._protocol.messages import Json
from lanework.runtime.web.chat.ai_sdk_events import PROTOCOL, AiSdkEncoder, failure
from lanework.runtime.web.chat.ai_sdk_input import Answers, Question, decisions, read_answers, read_input
from lanework.runtime.web.chat.ai_sdk_messages import as_messages, user_id
from lanework.runtime.web.chat.options import ChatOptions
from lanework.runtime.web.chat.reader import follow
from lanework.runtime.web.chat.replies import client_id, is_from_user, opens_turn
from lanework.runtime.web.chat.streaming import Send, stream
from lanework.runtime.web.chat.thread import Plan, Thread
from lanework.runtime.web.gate import Gate, Refusal
from lanework.runtime.web.visit import Visit


async def serve(options: ChatOptions, gate: Gate, visit: Visit) -> None:
    """Only the end of the path is read, since the host chooses the rest."""
    # The page shows the body of a refusal as its error's message.
    visit.fails_as_text = True
    request = visit.request
    caller, encoder = gate.caller(request), _encoder(visit)
    if request.method == "POST":
        await _post(caller, options, await gate.read_json(request), encoder, visit)
        return
    # The path is split before it is decoded, since a chat's id may hold a slash.
    path = (request.scope.get("raw_path") or quote(request.scope["path"]).encode()).decode("latin-1")
    before, _, action = path.rpartition("/")
    chat_id = unquote(before.rpartition("/")[2])
    if (request.method, action) not in (("GET", "messages"), ("GET", "stream"), ("DELETE", "stream")):
        raise Refusal(404, "not_found", "A chat has GET ID/messages, GET ID/stream and DELETE ID/stream.")
    caller = evolve(caller, method="ai_sdk.read", params={"id": chat_id})
    thread = await _existing(caller, options, chat_id)
    if action == "messages":
        await visit.respond_json(await _history(thread) if thread else [])
    elif thread is not None and request.method == "DELETE":
        await visit.respond_json(await thread.call("lane.abort", {}))
    elif thread is not None and await _has_run(thread):
        thread.require_may_wait()
        await _stream(visit, thread, await _rejoin(thread), encoder)
    else:
        await visit.respond(b"", None, 204)


def _encoder(visit: Visit) -> AiSdkEncoder:
    version = visit.request.query_params.get("sdk", "6")
    if version not in ("6", "7"):
        raise UsageError(f"sdk is the major version of the package ai, 6 or 7, not {version!r:.80}.")
    return AiSdkEncoder(resets_steps=version == "7", splits=visit.request.method == "GET")


async def _rejoin(thread: Thread) -> Plan:
    """Go back past any steering, since a page that streamed through it has one message for both sides."""
    plan = await thread.join(lambda entry: client_id(entry, PROTOCOL) is not None)
    return plan if plan.backlog else await thread.join(opens_turn)


async def _existing(caller: Caller, options: ChatOptions, chat_id: str) -> Thread | None:
    """A page asks about a chat before its first message, so the host is asked as if it were being made."""
    try:
        await caller.runtime.session(chat_id, create=False)
        return await Thread.open(caller, options, chat_id, writes=False)
    except (SessionNotFound, NotFound):
        await caller.require(chat_id, options.owner, writes=False)
        return None


async def _has_run(thread: Thread) -> bool:
    operation = (await thread.lane.lifecycle()).operation
    return operation is not None and operation.kind == "run"


async def _history(thread: Thread) -> list[Json]:
    view = await thread.view()
    # What an idle lane's calls wait for belongs to no reply. They are the host's, or in the background.
    pending = [] if view["status"] == "idle" else await thread.lane.pending()
    entries = await thread.lane.entries()
    if [entry.id for entry in entries[-1:]] != [entry["id"] for entry in view["entries"]]:
        # The lane moved on between the reads, so those requests may be closed. The stream has the rest.
        pending = []
    return as_messages(entries, view, pending)


async def _post(
    caller: Caller, options: ChatOptions, body: Json, encoder: AiSdkEncoder, visit: Visit
) -> None:
    chat_id, asked = read_input(body)
    caller = evolve(caller, method="ai_sdk.run", params=body)
    thread = await Thread.open(caller, options, chat_id, create=isinstance(asked, Question))
    if isinstance(asked, Question):
        await _stream(visit, thread, await _ask(thread, asked), encoder)
        return
    plan, opening = await _answer(thread, asked, encoder)
    await _stream(visit, thread, plan, encoder, opening)


async def _answer(thread: Thread, answers: Answers, encoder: AiSdkEncoder) -> tuple[Plan, list[Json]]:
    """An answer that comes too late changes nothing, and the client is told what happened instead."""
    plan = await thread.join(lambda entry: any(call.id in answers.parts for call in _calls(entry)))
    if not plan.backlog:
        raise RequestConflict("The calls of the last message are not in this conversation. Reload it.")
    steps = decisions(answers, await thread.lane.pending())
    plan.follows = await thread.decide(steps.values()) or plan.follows
    return plan, [*encoder.acknowledge(answers, steps, _calls(plan.backlog[0]))]


def _calls(entry: MessageEntry) -> list[ToolCall]:
    return entry.message.tool_calls if isinstance(entry.message, AssistantMessage) else []


async def _ask(thread: Thread, asked: Question) -> Plan:
    if not (asked.edits or asked.regenerates):
        answers = {}
        if asked.follows is not None and (pending := await thread.lane.pending()):
            answers = decisions(read_answers(asked.follows), pending)
        return await thread.submit(asked.content, f"{PROTOCOL}/{asked.id}", with_answers=answers.values())
    for item in (await thread.lane.lifecycle()).queued:
        if item.request_id == f"{PROTOCOL}/{asked.id}":
            return await thread.submit(asked.content, item.request_id)

    def is_it(entry: MessageEntry) -> bool:
        return is_from_user(entry) and user_id(entry) == asked.id

    # Each version of a message has a request id of its own, which still ends in the client's id.
    request_id = f"{PROTOCOL}@{secrets.token_hex(6)}/{asked.id}"
    since = await thread.messages_from(is_it)
    if not since:
        # The message was refused or never arrived, and this is the page's way to try again.
        return await thread.submit(asked.content, request_id)
    original = since[0]
    # Messages from other doors do not count, since the page may not have them.
    is_last = not any(client_id(entry, PROTOCOL) for entry in since[1:])
    if not asked.regenerates:
        if is_last and original.request_id is not None:
            # An edit that changes nothing is a repeat.
            with contextlib.suppress(RequestConflict):
                return await thread.submit(asked.content, original.request_id)
        return await _branch(thread, original, asked.content, request_id)
    run = (await thread.view())["run"]
    if is_last and run is not None and run["status"] == "failed":
        # Pages retry an error by regenerating. Starting afresh would run the finished calls a second time.
        plan = await thread.join(is_it)
        plan.follows = (await thread.call("lane.continue_run", {}))["id"]
        return plan
    return await _branch(thread, original, to_json(original.message)["content"], request_id)


async def _branch(thread: Thread, original: MessageEntry, content: list[Json], request_id: str) -> Plan:
    """Send a message in place of `original`, which stays in the tree with all that followed it."""
    if await _has_run(thread):
        await thread.call("lane.abort", {"reason": "replaced"})
    tip = (await thread.lane.state()).tip
    await thread.call("lane.navigate", {"entry_id": original.parent_id})
    try:
        return await thread.submit(content, request_id)
    except Exception:
        # The new message was refused, so the conversation goes back to what it was.
        if (await thread.lane.state()).tip == original.parent_id:
            await thread.lane.navigate(tip)
        raise


async def _stream(
    visit: Visit, thread: Thread, plan: Plan, encoder: AiSdkEncoder, opening: Iterable[Json] = ()
) -> None:
    async def work(send: Send) -> None:
        await send(opening)
        result = await follow(thread, plan, encoder, send)
        await send(encoder.end(result))

    await stream(visit, thread, work, failure, {"x-vercel-ai-ui-message-stream": "v1"})
    await visit.send_text("[DONE]")
