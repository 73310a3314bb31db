"""The AG-UI endpoint."""

import contextlib

from attrs import asdict, evolve

from lanework.lanes import CompactionEntry, MessageEntry, NotFound, RequestConflict, SessionNotFound
from lanework.providers import AssistantMessage, UsageError
from lanework.runtime._protocol.caller import Caller
from lanework.runtime.web.chat.ag_ui_events import AgUiEncoder, failure
from lanework.runtime.web.chat.ag_ui_input import RunInput, decisions, provided, read_input
from lanework.runtime.web.chat.ag_ui_messages import PROTOCOL, user_content
from lanework.runtime.web.chat.options import ChatOptions
from lanework.runtime.web.chat.reader import follow
from lanework.runtime.web.chat.replies import CONTEXT, client_id, is_from_user
from lanework.runtime.web.chat.streaming import Send, stream
from lanework.runtime.web.chat.thread import NotOnBranch, Plan, Step, Thread
from lanework.runtime.web.gate import Gate
from lanework.runtime.web.visit import Visit

# A context that is the same as one within this many entries is not said again.
_CONTEXT_REACH = 50


async def run_agent(options: ChatOptions, gate: Gate, visit: Visit) -> None:
    caller = gate.caller(visit.request)
    body = await gate.read_json(visit.request)
    asked = read_input(body, options)
    thread = await _open(evolve(caller, method="ag_ui.run", params=body), options, asked)
    pending = await thread.lane.pending()
    steps = provided(asked, pending) + decisions(asked, pending)
    answered = {request.call_id for request in pending if request.kind == "tool"} & asked.results.keys()
    encoder = AgUiEncoder(asked, answered)

    plan = None
    if asked.question is not None and (asked.ends_in_question or not steps):
        plan = await _submit(thread, asked, steps)
    if plan is None and steps:
        plan = await thread.join()
        # If all that it answers is closed, the client has missed how the run went on.
        decided = {params.get("id") for _, params in steps}
        encoder.needs_snapshot = decided.isdisjoint(request.id for request in pending)
        await _declare_tools(thread, asked, is_mid_run=True)
        plan.follows = await thread.decide(steps) or plan.follows

    async def work(send: Send) -> None:
        await send(encoder.start())
        followed = plan or await _rejoin(thread, encoder, send)
        result = await follow(thread, followed, encoder, send)
        await send(encoder.close())
        if encoder.needs_snapshot:
            await send(encoder.snapshot(await thread.lane.entries()))
        await send(encoder.end(result, await _last_calls(thread) if result.pending else set()))

    await stream(visit, thread, work, failure)


async def _open(caller: Caller, options: ChatOptions, asked: RunInput) -> Thread:
    may_be_new = asked.question is not None and not asked.resume
    try:
        return await Thread.open(caller, options, asked.thread_id, create=may_be_new)
    except (SessionNotFound, NotFound):
        if asked.resume:
            raise
        raise UsageError("The thread is new, and the body has no user message.") from None


async def _submit(thread: Thread, asked: RunInput, answers: list[Step]) -> Plan | None:
    """Send the last user message. Return None if the thread had it already."""
    assert asked.question is not None
    id, content = asked.question
    with contextlib.suppress(NotFound):
        # A snapshot shows a message from another door under its entry's id.
        entry = await thread.session.entry(id)
        if is_from_user(entry) and (isinstance(content, list) or content == entry.message.text):
            return None
    # A message that will be refused as busy must not change the tools or the context of the run in its way.
    operation = (await thread.lane.lifecycle()).operation
    if operation is None or operation.interrupted or answers:
        await _declare_tools(thread, asked, is_mid_run=operation is not None)
        await _add_context(thread, asked.context, id)
    request_id = f"{PROTOCOL}/{id}"
    try:
        plan = await thread.submit(content, request_id, with_answers=answers)
    except NotOnBranch:
        return None
    except RequestConflict:
        # A snapshot gives the client its message as it was stored, which a guard may have changed.
        since = await thread.messages_from(lambda entry: entry.request_id == request_id)
        if asked.resume or (since and user_content(since[0]) == content):
            return None
        raise
    return plan if plan.awaits else None


async def _rejoin(thread: Thread, encoder: AgUiEncoder, send: Send) -> Plan:
    """Bring a client that has been away up to date, so that what is streamed next fits on to what it has."""
    encoder.needs_snapshot = True
    plan = await thread.join()
    operation = (await thread.lane.lifecycle()).operation
    if plan.backlog and operation is not None and not operation.waiting:
        earlier = await thread.lane.entries(before=plan.backlog[0].id)
        await send(encoder.snapshot([*earlier, plan.backlog[0]], unless_held=True))
    return plan


async def _declare_tools(thread: Thread, asked: RunInput, *, is_mid_run: bool = False) -> None:
    if not thread.options.client_tools:
        return
    state = await thread.lane.state()
    stored = {spec.name: asdict(spec) for spec in state.client_tools or ()}
    # Clients also list a tool that the agent has as a `client_tool`, and then the agent's is the one to use.
    agent = thread.caller.runtime.agents.get(state.agent)
    taken = {each.name for each in agent.tools} if agent and not callable(agent.tools) else set()
    tools = {each["name"]: each for each in asked.tools if each["name"] not in taken}
    if is_mid_run:
        # A call that is open needs its tool, whether or not the client still declares it.
        tools = stored | tools
    if tools != stored:
        await thread.lane.configure(client_tools=list(tools.values()) or None)


async def _add_context(thread: Thread, context: str, message_id: str) -> None:
    """The context goes in as a message, so it has a user's authority and leaves the cached prefix alone."""
    if not context:
        return
    for entry in reversed(await thread.lane.entries(limit=_CONTEXT_REACH)):
        if isinstance(entry, CompactionEntry):
            break
        if isinstance(entry, MessageEntry) and client_id(entry, CONTEXT) is not None:
            if entry.message.text == context:
                return
            break
    # A repeat of the request may bring a newer context, and its run has already had the older one.
    with contextlib.suppress(RequestConflict):
        request_id = f"{CONTEXT}/{message_id}"
        await thread.lane.append_message(context, request_id=request_id, metadata=thread.options.metadata)


async def _last_calls(thread: Thread) -> set[str]:
    since = await thread.messages_from(lambda entry: isinstance(entry.message, AssistantMessage))
    replies = [entry.message for entry in since if isinstance(entry.message, AssistantMessage)]
    return {call.id for reply in replies for call in reply.tool_calls}
