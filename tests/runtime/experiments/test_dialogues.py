"""Cases of several turns, documents in scorers, and agents that hand off or vary by run."""

import json
import signal

import pytest

from lanework.providers import AssistantMessage, ModelError, ScriptedModel, Usage, UsageError
from lanework.runtime import Agent, Handoff, tool
from lanework.runtime.experiments import Case, Experiment, judge, read_cases
from tests.lanes.blocks.test_documents import CART, shop
from tests.lanes.blocks.test_guards import SAID, refuse
from tests.lanes.blocks.test_handoffs import TRANSFER, echoing, lookup, users_only
from tests.lanes.transitions.waits.scripts import calling
from tests.runtime.experiments.scripts import echo, run
from tests.support import both_loops, run_in_child, run_until_killed


def customer(effects, *, dying=False):
    """Plays a user who says the words of the brief in turn."""

    def reply(request):
        asked = json.loads(request.messages[-1].text)
        said = [each for each in asked["conversation"] if "user" in each]
        if len(said) == 2 and dying and "died" not in effects.lines:
            effects.add("died")
            signal.raise_signal(signal.SIGKILL)
        effects.add("user")
        text = [*asked["brief"].split(), "Thanks. [END]"][len(said) - 1]
        return AssistantMessage(text, usage=Usage(output=1, cost=0.0))

    return ScriptedModel(reply)


def played(effects, *, dying=False, cost=0.0, **options):
    cases, variants = [Case("a", user_brief="b c")], {"echo": echo(effects, cost=cost)}
    return Experiment(cases=cases, variants=variants, user_model=customer(effects, dying=dying), **options)


@both_loops
async def test_scripted_replies_are_given_in_turn_and_scorers_read_the_documents(db):
    def has_both(answer):
        return answer.read(CART).items == answer.documents["cart"]["items"] == ["tea", "jam"]

    def verdict(request):
        return "PASS" if '"user": "jam"' in request.messages[0].text else "FAIL"

    saw_all = judge(ScriptedModel(verdict), "Polite?")
    cases = [Case("tea", user_replies=["jam"]), Case("tea")]
    experiment = Experiment(cases=cases, variants={"shop": shop()}, scorers=[has_both, saw_all])
    for reused in (False, True):
        report = await run(experiment, db)
        assert [(*cell.scores.values(), cell.reused) for cell in report.cells] == [
            (1, 1, reused),
            (0, 0, reused),
        ]


@both_loops
async def test_a_model_plays_the_user_until_it_leaves_and_is_paid_once(db, effects):
    for _ in range(2):
        [cell] = (await run(played(effects), db)).cells
        assert (cell.status, cell.text, cell.judge_usage.output) == ("completed", "c", 3)
        assert effects.lines == ["echo a", "user", "echo b", "user", "echo c", "user"]
    [cell] = (await run(played(effects, max_user_replies=1), db)).cells
    assert (cell.text, cell.reused) == ("b", False)


async def sweep_that_dies_once(db, effects):
    """Both lives are children, since pytest rewrites code in its own process, and so changes the ids."""
    return (await run(played(effects, dying=True), db)).cells[0].text


@both_loops
async def test_a_killed_dialogue_goes_on_from_its_turn(db, effects):
    await run_until_killed(sweep_that_dies_once, db, effects)
    assert await run_in_child(sweep_that_dies_once, db, effects) == "c"
    assert effects.lines == ["echo a", "user", "echo b", "died", "user", "echo c", "user"]


@both_loops
async def test_a_dialogue_that_the_cost_cap_cuts_short_is_not_scored(db, effects):
    experiment = played(effects, cost=1.0, scorers=[lambda answer: True])
    [cell] = (await run(experiment, db, max_cost=2)).cells
    assert (cell.status, cell.scores) == ("skipped", {"score": None})
    [cell] = (await run(experiment, db, max_cost=9)).cells
    assert (cell.text, effects.lines.count("echo b")) == ("c", 1)


@both_loops
async def test_refused_input_and_a_failing_user_fail_only_their_cells(db, effects):
    cases = [Case(SAID), Case("a", user_replies=[SAID, "b"]), Case("a", user_brief="b"), Case("a")]
    variants, broken = {"echo": echo(effects, hooks=[refuse])}, ScriptedModel([ModelError("auth")])
    report = await run(Experiment(cases=cases, variants=variants, user_model=broken), db)
    assert [cell.failure for cell in report.cells] == ["input_refused", "input_refused", "user_failed", None]


@both_loops
async def test_a_change_behind_a_handoff_or_a_function_of_tools_makes_new_cells(db):
    def variants():
        yield calling([], TRANSFER, handoffs=[echoing()])
        yield calling([], TRANSFER, handoffs=[echoing(system_prompt="New.")])
        yield calling([], TRANSFER, handoffs=[Handoff(echoing(), filter=users_only)])
        yield Agent(model=ScriptedModel(["Hi.", "Hi."]), tools=lambda run: [lookup])
        yield Agent(model=ScriptedModel(["Hi.", "Hi."]), tools=lambda run: [tool(lookup, name="other")])

    for reused in (False, True):
        for agent in variants():
            experiment = Experiment(cases=[Case("Go.", user_replies=["More."])], variants={"one": agent})
            [cell] = (await run(experiment, db)).cells
            assert (cell.status, cell.reused) == ("completed", reused)


def test_files_hold_dialogues_and_wrong_ones_are_refused(tmp_path):
    (tmp_path / "a.csv").write_text('prompt,user_replies,user_brief\r\nHi,"One\r\nTwo",Angry\r\n')
    (tmp_path / "a.jsonl").write_text(
        '{"prompt": "Hi", "user_replies": ["One", "Two"], "user_brief": "Angry"}'
    )
    [case] = read_cases(tmp_path / "a.csv")
    assert [case] == read_cases(tmp_path / "a.jsonl")
    assert (case.user_replies, case.user_brief) == (("One", "Two"), "Angry")
    with pytest.raises(UsageError, match="needs a user_model"):
        Experiment(cases=[case], variants={"shop": shop()})
    for wrong in ("One", [""], [1]):
        with pytest.raises(UsageError, match="user_replies"):
            Case("Hi", user_replies=wrong)
