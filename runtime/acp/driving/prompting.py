"""Sending a prompt: at most once, to a process that has the lane's outside session."""

import hashlib

from attrs import evolve

from lanework.providers import ModelError, Request, ToolCall, ToolResultMessage
from lanework.runtime.acp.content import text_block
from lanework.runtime.acp.driving.briefing import briefing, without_own
from lanework.runtime.acp.driving.calls import essence
from lanework.runtime.acp.driving.child import Child
from lanework.runtime.acp.driving.children import Children
from lanework.runtime.acp.driving.failures import failure_of, named
from lanework.runtime.acp.driving.process import Launch
from lanework.runtime.acp.driving.record import Conversation, Prompt
from lanework.runtime.acp.driving.site import Site
from lanework.runtime.acp.driving.stand_ins import DEFERRED
from lanework.runtime.acp.peer import AcpError, as_object

_START_SECONDS = 60.0


async def send_prompt(site: Site, launch: Launch, request: Request) -> Child:
    """Return the child, with its new turn. Raises `ModelError` if nothing was sent."""
    name, stood_at = launch.name, await site.last_request()
    if (await site.session.approval_policy()).read_only:
        raise ModelError("invalid_request", f"This session is read-only, which {name} cannot be held to.")
    place = [*site.job.place, launch.cwd]
    known = site.record.conversations.get(name)
    if known is not None and (known.place != place or await site.job.has_navigated(known.event)):
        known = None
    child = await _child_for(site, launch, known, request)
    try:
        unheard = await site.job.messages_after(None if known is None else known.told)
        unsent = await site.since_prompt()
        if known is not None:
            unheard, unsent = without_own(unheard, name), without_own(unsent, name)
        takes = as_object(child.capabilities.get("promptCapabilities"))
        blocks = briefing(unheard, len(unsent), takes, stood_at and _verdict_on(*stood_at))
        tip, info = (await site.lane.state()).tip, await site.session.info()
        assert child.session_id is not None
        child.before = site.record
        conversation = known or Conversation(id=child.session_id, place=place)
        instructions = hashlib.sha256(request.system_prompt.encode()).hexdigest()[:16]
        if request.system_prompt and instructions != conversation.instructions:
            blocks.insert(0, text_block(request.system_prompt + "\n\n"))
        await site.store(
            prompt=Prompt(run=site.job.run_id, child=child.id, after=tip),
            conversations={
                name: evolve(conversation, told=tip, event=info.last_event, instructions=instructions)
            },
        )
    except BaseException:
        child.stop()
        raise
    child.prompt(site.job.run_id, blocks, request.options.stall_timeout)
    if stood_at is not None and stood_at[1].details == DEFERRED:
        child.granted = essence(stood_at[0].name, stood_at[0].args)
    return child


def _verdict_on(call: ToolCall, result: ToolResultMessage) -> str:
    stopped = f"You were stopped while you asked for permission for: {call.args.get('title')}\n"
    if result.details == DEFERRED:
        return f"{stopped}It has not run, and is now allowed. Make exactly the same call again, and go on."
    return f"{stopped}It has not run, and was not allowed. {result.text}"


async def _child_for(site: Site, launch: Launch, known: Conversation | None, request: Request) -> Child:
    child = site.child
    if child is not None and child.is_alive:
        await child.interrupt()
        if child.is_alive and known and (child.launch, child.session_id) == (launch, known.id):
            child.wake()
            return child
    child = Child(launch, site.session, site.lane)
    seconds = min(_START_SECONDS, request.options.stall_timeout or _START_SECONDS)
    await Children.of(site.job).start(site.job, child)
    try:
        await child.initialize(seconds)
        if known is None:
            await _begin_session(child, seconds)
        else:
            await _load_session(site, child, known, seconds)
    except BaseException as error:
        child.stop()
        if isinstance(error, AcpError):
            raise named(failure_of(error), child.launch) from None
        if isinstance(error, ModelError):
            raise named(error, child.launch) from None
        raise
    return child


async def _begin_session(child: Child, seconds: float) -> None:
    made = await child.ask("session/new", {"cwd": child.launch.cwd, "mcpServers": []}, seconds)
    if not isinstance(made.get("sessionId"), str):
        raise ModelError("unknown", "made a session that has no id.")
    child.session_id = made["sessionId"]


async def _load_session(site: Site, child: Child, known: Conversation, seconds: float) -> None:
    why = "it cannot load sessions"
    if child.method_to_load is not None:
        params = {"sessionId": known.id, "cwd": child.launch.cwd, "mcpServers": []}
        try:
            await child.ask(child.method_to_load, params, seconds)
        except AcpError as error:
            if failure_of(error).kind == "auth":
                raise
            why = f"{error!s:.300}"
        else:
            child.session_id, child.billed = known.id, known.cost
            return
    await site.store(prompt=site.record.prompt, conversations={child.name: None})
    raise ModelError(
        "invalid_request",
        f"no longer has this lane's session: {known.id} is gone ({why}). Nothing was sent. Continue the run, "
        "and it begins a new session with a transcript of the lane.",
    )
