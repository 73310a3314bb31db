from pathlib import Path
from typing import get_args

import pytest

from lanework.hooks import Refuse, before_request
from lanework.lanes import fold_frame
from lanework.providers import (
    ModelError,
    RetryPolicy,
    ScriptedModel,
    ScriptedReply,
    ToolCall,
    Usage,
)
from lanework.providers.errors import FailureKind
from lanework.runtime import Agent, RunFailed, open_runtime, tool
from tests.runtime.cli.conftest import on_terminal, own_folder, spawn  # noqa: F401
from tests.strict_server import Call, Cut, Failure, StrictServer, Think
from tests.support import both_loops, die, open_lane, run_until_killed

TWICE = RetryPolicy(attempts=2, initial_delay=0)
INCURABLE = ("outcome_unknown", "context_overflow", "invalid_request", "refusal")


@tool
async def look() -> str:
    return "seen"


def down(name, kind="overloaded"):
    return ScriptedModel(lambda request: ModelError(kind), name=name)


def saying(name, **options):
    return ScriptedModel(lambda request: f"From {name}.", name=name, **options)


def chain(first, *others, **options):
    return Agent(**{"model": first, "fallbacks": others, "tools": [look], "retry": TWICE, **options})


def switches(seen):
    return [(each.failed, each.model, each.failure.kind) for each in seen if each.type == "model_fallback"]


def tries(seen):
    return [(each.purpose, each.model) for each in seen if each.type == "usage"]


@pytest.mark.parametrize("kind", get_args(FailureKind))
@both_loops
async def test_only_what_another_model_may_cure_is_handed_on(kind):
    seen = []
    async with open_lane(
        ":memory:", chain(down("main", kind), saying("spare")), listeners=[seen.append]
    ) as lane:
        if kind in INCURABLE:
            with pytest.raises(RunFailed) as caught:
                await lane.prompt("Go.")
            assert (caught.value.kind, switches(seen), tries(seen)) == (kind, [], [("turn", "main")])
            return
        assert (await lane.prompt("Go.")).text == "From spare."
    assert switches(seen) == [("main", "spare", kind)]
    assert tries(seen) == [("turn", "main")] * (1 + ModelError(kind).retryable) + [("turn", "spare")]


@both_loops
async def test_each_model_gets_its_retries_and_keeps_the_run_but_not_the_next():
    last = ScriptedModel([ToolCall("look"), "Done.", ModelError("quota", "The last is spent.")], name="last")
    seen = []
    async with open_lane(
        ":memory:", chain(down("main"), down("spare"), last), listeners=[seen.append]
    ) as lane:
        assert (await lane.prompt("Go.")).text == "Done."
        assert [model for _, model in tries(seen)] == ["main", "main", "spare", "spare", "last", "last"]
        kinds = [each.type for each in seen if each.type in ("retry_start", "retry_end", "model_fallback")]
        assert kinds == ["retry_start", "retry_end", "model_fallback"] * 2
        with pytest.raises(RunFailed, match="The last is spent"):
            await lane.prompt("Again.")
    assert switches(seen) == [("main", "spare", "overloaded"), ("spare", "last", "overloaded")] * 2


@both_loops
async def test_a_fallback_that_is_the_lanes_own_model_is_passed_over():
    seen = []
    agent = chain(saying("main"), down("spare"), saying("last"))
    async with open_lane(":memory:", agent, listeners=[seen.append]) as lane:
        await lane.configure(model="spare")
        assert (await lane.prompt("Go.")).text == "From last."
    assert switches(seen) == [("spare", "last", "overloaded")]


@both_loops
async def test_guards_and_the_key_callback_see_the_fallback_and_a_refusal_is_final():
    keys, seen = [], []
    guard = before_request(lambda request: Refuse("Too dear.") if request.model == "dear" else None)
    models = down("main", "auth"), down("spare", "quota"), saying("dear"), saying("last")
    agent = chain(*models, hooks=[guard], api_key=lambda _, model: keys.append(model))
    async with open_lane(":memory:", agent, listeners=[seen.append]) as lane:
        with pytest.raises(RunFailed, match="Too dear"):
            await lane.prompt("Go.")
    assert (keys, len(switches(seen))) == (["main", "spare"], 2)


async def test_frames_drop_the_void_text_and_the_ledger_keeps_its_cost(autojump_clock):
    cut = ScriptedReply("Void words here", pace=1, usage=Usage(output=3, cost=0.5), fail=ModelError("quota"))
    whole = ScriptedReply("Real words", delay=1, pace=1, usage=Usage(output=2, cost=0.25))
    agent = chain(ScriptedModel([cut], name="main"), ScriptedModel([whole], name="spare"))
    shown, view = [], None
    async with open_runtime(":memory:", agent) as runtime:
        session = await runtime.session()
        lane = await session.lane()
        async with lane.frames() as frames:
            submission = await lane.submit("Go.")
            async for frame in frames:
                view = fold_frame(view, frame)
                shown.append((view["model"], "".join(block["text"] for block in view["partial"])))
                if view["status"] == "idle" and view["entries"]:
                    break
        assert (await submission.result()).usage.cost == 0.75
        assert [(line.model, line.usage.cost) for line in await session.ledger()] == [
            ("main", 0.5),
            ("spare", 0.25),
        ]
        assert [entry.message.text for entry in await lane.entries()] == ["Go.", "Real words"]
        assert (await lane.entries())[-1].message.model == "spare"
    assert ("main", "Void words ") in shown
    assert [text for model, text in shown if model == "spare"] == ["", "Real "]
    assert shown[-1] == ("main", "")


@both_loops
async def test_summaries_and_side_completions_fall_back_too():
    main = ScriptedModel(
        lambda request: "Long. " * 50 if request.purpose == "turn" else ModelError("quota"), name="main"
    )
    seen = []
    async with open_lane(":memory:", chain(main, saying("spare")), listeners=[seen.append]) as lane:
        for prompt in ("One.", "Two.", "Three."):
            await lane.prompt(prompt)
        seen.clear()
        assert (await lane.complete("A title?")).model == "spare"
        assert (await lane.compact()).summary == "From spare."
        assert (await lane.navigate(None, summarize=True)).summary == "From spare."
        await lane.prompt("Four.")
    purposes = ("side", "summary", "summary")
    assert tries(seen) == [
        *[(each, model) for each in purposes for model in ("main", "spare")],
        ("turn", "main"),
    ]
    assert switches(seen) == [("main", "spare", "quota")] * 2


@pytest.mark.parametrize("overflows_first", [False, True])
@both_loops
async def test_a_fallback_with_a_smaller_window_gets_its_own_compaction(overflows_first):
    def script(request):
        if request.purpose != "turn" or request.turn < 8:
            return "Words. " * (100 if request.purpose == "turn" else 1)
        return ModelError("context_overflow" if overflows_first and request.attempt == 1 else "quota")

    agent = chain(ScriptedModel(script, name="main"), saying("spare", context_window=400))
    async with open_lane(":memory:", agent) as lane:
        answers = [(await lane.prompt(f"Question {number}.")).text for number in range(9)]
    assert answers[-1] == "From spare."


@pytest.mark.parametrize(
    ("first", "second"), [("anthropic", "openai"), ("openai", "openai-chat"), ("anthropic", "anthropic")]
)
@both_loops
async def test_signed_thinking_goes_only_to_its_own_model_across_a_switch_and_back(first, second):
    script = [
        [Think("First's plan."), Call("look")],
        [Think("Void."), "Half", Cut()],
        Failure("overloaded"),
        [Think("Second's plan."), Call("look")],
        "Done.",
        "Back.",
    ]
    with StrictServer(script) as server:
        agent = chain(server.model(first, "one"), server.model(second, "two"), thinking="high")
        async with open_lane(":memory:", agent) as lane:
            assert [(await lane.prompt(text)).text for text in ("Go.", "More.")] == ["Done.", "Back."]
    assert [request.body["model"] for request in server.requests] == ["one"] * 3 + ["two"] * 2 + ["one"]
    for request in server.requests[1:]:
        is_first = request.body["model"] == "one"
        assert (b"First's plan" in request.raw) == is_first
        assert b"Void" not in request.raw
        assert not (is_first and b"Second's plan" in request.raw)
    assert server.requests[-1].results == ["seen", "seen"]


def survivor(effects, *, dying):
    def main(request):
        effects.add("main")
        return ModelError("quota")

    def spare(request):
        return (die() if dying else "Done.") if request.turn else ToolCall("charge")

    return chain(
        ScriptedModel(main, name="main"), ScriptedModel(spare, name="spare"), tools=[effects.charge()]
    )


async def first_life(db, effects):
    async with open_lane(db, survivor(effects, dying=True)) as lane:
        await lane.prompt("Pay.")


@pytest.mark.parametrize("still_listed", [True, False])
@both_loops
async def test_after_a_kill_the_fallback_carries_on(db, effects, still_listed):
    await run_until_killed(first_life, db, effects)
    agent = survivor(effects, dying=False)
    agent = agent if still_listed else agent.replace(model=ScriptedModel(["", "Done."]), fallbacks=[])
    async with open_runtime(db, agent) as runtime:
        session = await runtime.session("s")
        assert (await (await session.lane()).resume()).text == "Done."
        assert switches(await session.past_events()) == [("main", "spare", "quota")]
        assert await runtime.check() == []
    assert effects.lines == ["main", "charge"]


STUMBLING = """
import os, anyio
from lanework.providers import Delta, Model, ModelError, ScriptedModel
from lanework.runtime import Agent

class Stumbling(Model):
    name = "main"

    async def generate(self, request, exchange):
        exchange.on_delta(Delta("text", 0, "void words"))
        while not os.path.exists("gate"):
            await anyio.sleep(0.01)
        raise ModelError("quota", "No credit.")

agent = Agent(model=Stumbling(), fallbacks=[ScriptedModel(["The answer."], name="spare")])
"""


def test_the_terminal_takes_back_the_void_text_and_says_who_took_over(on_terminal):  # noqa: F811
    Path("stumbling.py").write_text(STUMBLING)
    terminal = on_terminal("run", "Go.", "--session", "s", "--agent", "stumbling.py")
    terminal.shows("void words")
    Path("gate").touch()
    assert terminal.exit_status() == 0
    lines = [line for line in terminal.text().splitlines() if line != "> Go."]
    assert lines == ["[spare takes over from main (quota): No credit.]", "The answer."]
