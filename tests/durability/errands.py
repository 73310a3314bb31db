"""A host's day of work that can be started over, and that logs all that it was promised or did."""

from collections import Counter

from lanework.lanes import NotFound
from lanework.providers import ScriptedModel, ToolCall, UserMessage
from lanework.runtime import Agent, open_runtime, tool

ERRANDS = ("charge rent", "refund deposit", "look around", "charge water")


def clerk(log):
    """An agent that answers "TOOL WHAT" by calling that tool."""

    def reply(request):
        log.append(("request",))
        last = request.messages[-1]
        if isinstance(last, UserMessage):
            name, what = last.text.split()[:2]
            return ToolCall(name, {"what": what})
        return "Done."

    async def pay(what: str) -> str:
        """Move money."""
        log.append(("effect", what))
        return "paid"

    async def look(what: str) -> str:
        """Look at something."""
        log.append(("look", what))
        return "seen"

    tools = [tool(pay, name="charge"), tool(pay, name="refund", approval=True), tool(look, replay="safe")]
    return Agent(model=ScriptedModel(reply), tools=tools)


async def run_errands(runtime, log, errands=ERRANDS):
    lane = await (await runtime.session("s")).lane()
    await lane.configure(thinking="low")
    log.append(("acknowledged", "setting", "low"))
    for errand in errands:
        submission = await lane.submit(errand, request_id=errand)
        log.append(("acknowledged", "input", errand))
        result = await submission.result()
        if result.status == "waiting":
            await lane.approve(result.pending[0].id)
            log.append(("acknowledged", "decision", result.pending[0].id))
            result = await submission.result()
        assert (result.status, result.text) == ("completed", "Done.")
        log.append(("acknowledged", "result", result.run_id))


async def stored_facts(runtime):
    try:
        session = await runtime.session("s", create=False)
        lane = await session.lane(create=False)
    except NotFound:
        return set()
    return {
        ("setting", (await lane.state()).thinking),
        *(("input", text) for text in await prompts(lane)),
        *(("decision", each.id) for each in await session.past_events() if each.type == "approval_resolved"),
        *(("result", run.id) for run in await runtime.runs(status="completed")),
    }


async def prompts(lane):
    return [message.text for message in await lane.context_messages() if isinstance(message, UserMessage)]


async def recover(db, log):
    """Reopen after `log` and start over. Return the acknowledgements lost and the effects repeated."""
    log = list(log)
    async with open_runtime(db, clerk(log), durability="process") as runtime:
        assert await runtime.check() == []
        lost = {item[1:] for item in log if item[0] == "acknowledged"} - await stored_facts(runtime)
        await run_errands(runtime, log)
        assert await prompts(await (await runtime.session("s")).lane()) == list(ERRANDS)
    effects = Counter(item[1] for item in log if item[0] == "effect")
    return sorted(lost), sorted(what for what, count in effects.items() if count > 1)
