"""The ready-made listener for standard logging."""

import logging
import re

import pytest

from lanework.hooks import after_turn
from lanework.lanes import events
from lanework.providers import ModelError, RequestOptions, ScriptedModel, ToolCall
from lanework.runtime import Agent, RunFailed, ToolContext, open_runtime, tool
from lanework.runtime.logs import log_event

SECRET = "hunter2"


def lines(caplog):
    return [record for record in caplog.records if record.name == "lanework.events"]


async def test_each_stored_event_is_one_line_without_content_or_keys(caplog, autojump_clock):
    @tool(approval=True)
    async def ask(text: str, context: ToolContext) -> str:
        context.progress(SECRET)
        return await context.ask(SECRET)

    @tool(background=True)
    async def later() -> str:
        return SECRET

    @after_turn
    def broken(turn):
        raise ValueError(SECRET)

    busy = ModelError("overloaded", SECRET, retry_after=1)
    script = [busy, [ToolCall("later"), ToolCall("ask", {"text": SECRET})], SECRET, SECRET]
    agent = Agent(
        model=ScriptedModel([ModelError("model_not_found", SECRET)] * 2, name="gone", summary=SECRET),
        fallbacks=[
            ScriptedModel(
                lambda request: script[min(request.turn + (request.attempt > 2 or request.turn > 0), 3)]
            )
        ],
        system_prompt=SECRET,
        tools=[ask, later],
        hooks=[broken],
        api_key=lambda context, model: SECRET,
    )
    caplog.set_level(logging.DEBUG, "lanework.events")
    async with open_runtime(":memory:", agent, listeners=[log_event]) as runtime:
        session = await runtime.session("s", metadata={"token": SECRET})
        lane = await session.lane()
        await session.set_name(SECRET)
        await lane.configure(request_options=RequestOptions(headers={"x-key": SECRET}))
        [approval] = (await lane.prompt(SECRET, metadata={"token": SECRET})).pending
        [question] = (await (await lane.approve(approval.id, by=SECRET)).result()).pending
        await (await lane.answer(question.id, SECRET)).result()
        await lane.wait()
        await lane.compact(instructions=SECRET)
        await lane.navigate(None)
        [approval] = (await lane.prompt(SECRET)).pending
        await lane.abort(reason=SECRET)
        await lane.wait()
        runtime.set_agent(agent.replace(fallbacks=()))
        with pytest.raises(RunFailed):
            await lane.prompt(SECRET)
        stored = await session.past_events()

    logged = lines(caplog)
    assert [(each.lanework["seq"], each.lanework["type"]) for each in logged] == [
        (e.seq, e.type) for e in stored
    ]
    unseen = events.EVENT_TYPES.keys() - {event.type for event in stored}
    live_only = {"message_update", "output_update", "tool_update", "task_update"}
    of_outcomes = {"outcome_requested", "outcome_settled", "undo_start", "undo_end"}
    elsewhere = {"operation_abort", "request_healed", "account_status", "handoff", "client_tool_requested"}
    of_voice = {"voice_start", "voice_reconnect", "voice_delivery", "voice_end"}
    assert unseen == {*live_only, *of_outcomes, *of_voice, *elsewhere}
    assert SECRET not in repr([(each.getMessage(), each.lanework) for each in logged])
    first = {each.lanework["type"]: each for each in reversed(logged)}
    retry = r"retry_start session=s lane=main run=run_\w+ seq=\d+ attempt=1 delay=[\d.]+ error=overloaded"
    assert re.fullmatch(retry, first["retry_start"].getMessage())
    levels = [first[kind].levelname for kind in ("turn_start", "run_end", "retry_start", "error")]
    assert levels == ["DEBUG", "INFO", "WARNING", "ERROR"]


@pytest.mark.parametrize(
    "name", ["a\nERROR forged", "a\r\x1b[2J", "a\u2028b\x85\x7f", 'a" status=failed', "%s"]
)
async def test_odd_names_stay_inside_their_field(name, caplog):
    caplog.set_level(logging.INFO, "lanework.events")
    agent = Agent(model=ScriptedModel([ToolCall(name), "Done."]))
    async with open_runtime(":memory:", agent, listeners=[log_event]) as runtime:
        await (await (await runtime.session(name)).lane(name)).prompt("a")
    assert name in [each.lanework.get("tool") for each in lines(caplog)]
    for record in lines(caplog):
        line = record.getMessage()
        assert line.isascii() and line.isprintable()
        names = re.findall(r' (\w+)=(?:"(?:[^"\\]|\\.)*"|\S+)', line)
        assert ["type", *names] == list(record.lanework)


async def test_a_healed_request_is_a_warning_that_says_what_was_left_out(caplog):
    model = ScriptedModel([ModelError("invalid_request", SECRET, refused="seed"), "Hi."])
    agent = Agent(model=model, request_options=RequestOptions(seed=1))
    async with open_runtime(":memory:", agent, listeners=[log_event]) as runtime:
        await (await (await runtime.session("s")).lane()).prompt("Hello")
    [warning] = [record.getMessage() for record in lines(caplog) if record.levelno == logging.WARNING]
    assert re.fullmatch("request_healed .* model=scripted left_out=seed error=invalid_request", warning)
