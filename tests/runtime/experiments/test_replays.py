import random

from lanework.providers import ScriptedModel
from lanework.runtime import Agent, open_runtime
from lanework.runtime.experiments import Case, Experiment, judge
from tests.runtime.experiments.scripts import echo, run, scores


async def test_a_replay_gives_each_cell_its_own_reply_and_asks_no_model(db, effects, tmp_path):
    async with open_runtime(db, echo(effects)) as runtime:
        await (await (await runtime.session("ticket")).lane()).prompt("Hello.")
    dice = random.Random(1)

    def reply(request):
        effects.add("asked")
        return dice.choice(["PASS", "FAIL"]) if "Rubric" in request.system_prompt else str(dice.random())

    agent = Agent(model=ScriptedModel(reply))
    experiment = Experiment(
        cases=["Pick.", Case(session="ticket")],
        variants={"a": agent, "the same": agent},
        scorers={"value": lambda answer: float(answer.text), "judge": judge(agent.model, "It is lucky.")},
        repeats=3,
    )
    tape = tmp_path / "tape.jsonl"
    recorded = await run(experiment, db, record=tape)
    assert len(set(scores(recorded, "value").values())) == 12
    assert recorded.notes == ()

    replayed = await run(experiment, db, replay=tape, concurrency=5)
    assert [cell.scores for cell in replayed.cells] == [cell.scores for cell in recorded.cells]
    assert not any(cell.reused for cell in replayed.cells)

    changed = experiment.replace(variants={"a": agent.replace(system_prompt="New.")}, repeats=1)
    differing = await run(changed, db, replay=tape)
    assert differing.variants["a"].failures == {"invalid_request": 2}
    assert "New." in differing.cells[0].error
    assert effects.lines.count("asked") == 24
    assert (await run(changed, db)).variants["a"].completed == 2

    assert "lacks" in (await run(experiment, db, record=tmp_path / "late.jsonl")).notes[0]
