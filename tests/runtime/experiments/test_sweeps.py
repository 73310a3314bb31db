import anyio
import attrs
import pytest

from lanework.providers import AssistantMessage, ModelError, ScriptedModel, ToolCall, Usage
from lanework.runtime import Agent, UsageError, open_runtime
from lanework.runtime.experiments import Case, Experiment, contains, exact, judge, regex, tool_called
from tests.runtime.experiments.scripts import echo, run, scores
from tests.support import both_loops

CASES = [Case("red", "red", id="a"), Case("green", "blue", id="b")]


@both_loops
async def test_only_what_changed_runs_again(db, effects):
    variants = {"one": echo(effects, "one"), "two": echo(effects, "two")}
    experiment = Experiment(cases=CASES, variants=variants, scorers=[exact()], repeats=2)

    async def requests_of(changed):
        before = len(effects.lines)
        return await run(changed, db), sorted(effects.lines[before:])

    first, sent = await requests_of(experiment)
    assert sent == sorted(["one red", "one green", "two red", "two green"] * 2)
    assert first.variants["two"].scores["exact"].mean == 0.5

    again, sent = await requests_of(experiment)
    assert sent == []
    assert again.variants == first.variants
    assert all(cell.reused for cell in again.cells)

    terse = variants | {"two": variants["two"].replace(system_prompt="Be terse.")}
    assert (await requests_of(experiment.replace(variants=terse)))[1] == ["two green"] * 2 + ["two red"] * 2

    edited = experiment.replace(cases=[Case("pink", "red", id="a"), CASES[1]], repeats=1)
    assert (await requests_of(edited))[1] == ["one pink", "two pink"]

    corrected = [CASES[0], Case("green", "green", id="b")]
    rescored, sent = await requests_of(experiment.replace(cases=corrected, scorers=[contains()]))
    assert sent == []
    assert rescored.variants["one"].scores["contains"].mean == 1

    async with open_runtime(db) as runtime:
        lane = await (await runtime.session(first.cells[0].session, create=False)).lane()
        assert [message.text for message in await lane.context_messages()] == ["red", "red"]
        assert await runtime.check() == []


async def test_a_case_without_an_id_keeps_its_cells_when_rows_move(db, effects):
    experiment = Experiment(cases=["x", "y", "x"], variants={"v": echo(effects)})
    await run(experiment, db)
    await run(experiment.replace(cases=["z", "x", "x", "y"]), db)
    assert sorted(effects.lines) == ["echo x", "echo x", "echo y", "echo z"]


async def test_each_kind_of_scorer(db):
    @attrs.frozen
    class Sum:
        total: int

    def add(a: int, b: int) -> int:
        """Add."""
        return a + b

    async def typed(answer):
        return answer.output.total + answer.case.metadata["bonus"]

    model = ScriptedModel([ToolCall("add", {"a": 2, "b": 3}), ' {"total": 5} '])
    scorers = {
        "same json": exact(),
        "same text": exact('{"TOTAL": 5}', ignore_case=True),
        "other text": exact("5"),
        "holds": contains("total"),
        "lacks": contains("Total"),
        "matches": regex(r"\d}"),
        "differs": regex(r"^\d"),
        "called": tool_called("add", args={"a": 2}),
        "other args": tool_called("add", args={"a": 3}),
        "plain": lambda answer: len(answer.tool_calls) / 4,
        "typed": typed,
    }
    case = Case("2+3?", {"total": 5}, metadata={"bonus": 2})
    variants = {"v": Agent(model=model, tools=[add], output=Sum)}
    report = await run(Experiment(cases=[case], variants=variants, scorers=scorers), db)
    assert list(report.cells[0].scores.values()) == [1, 1, 0, 1, 0, 1, 0, 1, 0, 0.25, 7]


async def test_text_that_looks_the_same_is_the_same(effects):
    cases = [Case("Caf\u00e9 noir", "Cafe\u0301\u00a0noir")]
    experiment = Experiment(cases=cases, variants={"v": echo(effects)}, scorers=[exact(), contains()])
    assert (await run(experiment, ":memory:")).cells[0].scores == {"exact": 1, "contains": 1}


async def test_failures_and_scorer_errors_count_as_zero_and_can_be_retried(db, effects):
    def reply(request):
        text = request.messages[0].text
        return ModelError("auth", "No key.") if text == "red" and not effects.lines else text

    def picky(answer):
        raise KeyError("rubric")

    scorers = {"any": regex("."), "raises": picky, "odd": lambda answer: "yes"}
    experiment = Experiment(cases=CASES, variants={"v": Agent(model=ScriptedModel(reply))}, scorers=scorers)
    report = await run(experiment, db)
    summary = report.variants["v"]
    assert (summary.cells, summary.completed, summary.failures) == (2, 1, {"auth": 1, "scorer_error": 1})
    assert (summary.scores["any"].mean, summary.scores["any"].cases) == (0.5, 2)
    assert report.cells[1].scorer_errors["raises"] == "KeyError: 'rubric'"
    assert "not 'yes'" in report.cells[1].scorer_errors["odd"]
    assert "No key." in report.to_table()

    effects.add("the key is back")
    assert (await run(experiment, db)).cells[0].failure == "auth"
    retried = await run(experiment, db, retry_failed=True)
    assert [(cell.scores["any"], cell.reused) for cell in retried.cells] == [(1, False), (1, True)]


async def test_a_verdict_is_paid_for_once_and_counted(db, effects):
    def grade(request):
        effects.add("judged")
        text = request.messages[0].text
        verdict = (
            "I would not FAIL it.\n**Verdict: pass**"
            if "red" in text
            else "Fail"
            if "green" in text
            else "Hm"
        )
        return AssistantMessage(verdict, usage=Usage(input=5, cost=0.25))

    model = ScriptedModel(grade)
    cases = [*CASES, Case("grey", id="c")]
    experiment = Experiment(cases=cases, variants={"v": echo(effects)}, scorers=[judge(model, "It is warm.")])
    for _ in range(2):
        report = await run(experiment, db)
        assert [cell.scores["judge"] for cell in report.cells] == [1, 0, 0]
        assert report.variants["v"].failures == {"scorer_error": 1}
        assert report.variants["v"].judge_usage.cost == 0.75
        assert effects.lines.count("judged") == 3
    assert all("model-judged" in text for text in (report.to_table(), report.to_csv(), report.to_html()))

    stricter = experiment.replace(scorers=[judge(model, "It is hot.")])
    capped = await run(stricter, db, max_cost=1, concurrency=1)
    assert [cell.scores["judge"] for cell in capped.cells] == [1, None, None]
    assert capped.variants["v"].failures == {"unjudged": 2}
    assert (len(effects.lines), effects.lines.count("judged")) == (7, 4)


async def test_the_cost_cap_holds_across_sweeps(db, effects):
    variants = {"v": echo(effects, cost=1.0)}
    experiment = Experiment(cases=list("abcde"), variants=variants, scorers=[regex(".")])
    for _ in range(2):
        report = await run(experiment, db, max_cost=2, concurrency=1)
        assert len(effects.lines) == 2
        assert report.variants["v"].failures == {"skipped": 3}
        assert "cost cap of $2 was reached" in report.notes[0]
    assert (await run(experiment, db, max_cost=9)).variants["v"].completed == len(effects.lines) == 5


async def test_an_unknown_price_is_never_taken_for_free(db, effects):
    experiment = Experiment(cases=list("abc"), variants={"v": echo(effects, "local", cost=None)})
    report = await run(experiment, db, max_cost=100, concurrency=1)
    assert len(effects.lines) == 1
    assert "The price of local is unknown" in report.notes[0]
    assert " unknown " in (await run(experiment, db)).to_table()


async def test_the_cap_pauses_a_sub_agent_without_spoiling_the_cell(db, effects, autojump_clock):
    def paid(content):
        return AssistantMessage(content, usage=Usage(input=1, cost=1.0))

    helper = echo(effects, "helper", cost=1.0, name="helper")
    script = [paid(ToolCall("helper", {"prompt": "dig"})), paid("Done.")]
    agent = Agent(model=ScriptedModel(script), tools=[helper.as_tool("Digs.")])
    experiment = Experiment(cases=["go"], variants={"v": agent})
    [cell] = (await run(experiment, db, max_cost=1)).cells
    assert (cell.status, cell.usage.cost, effects.lines) == ("skipped", 1, [])
    [cell] = (await run(experiment, db)).cells
    assert [message.text for message in cell.messages] == ["go", "", "dig", "Done."]
    assert cell.usage.cost == 3


async def test_concurrency_is_bounded_and_one_request_warms_the_cache(db, autojump_clock):
    starts, ticks = [], []

    async def reply(request):
        starts.append(anyio.current_time())
        await anyio.sleep(100)
        return "ok"

    experiment = Experiment(cases=list("abcdef"), variants={"v": Agent(model=ScriptedModel(reply))})
    await run(experiment, db, concurrency=3, warm_cache=True, progress=lambda *tick: ticks.append(tick))
    assert [round((start - starts[0]) / 100) for start in starts] == [0, 1, 1, 1, 2, 2]
    assert ticks == [(done, 6) for done in range(7)]


async def test_a_cell_that_runs_too_long_is_aborted(db, autojump_clock):
    async def reply(request):
        await anyio.sleep_forever()

    experiment = Experiment(cases=["a"], variants={"v": Agent(model=ScriptedModel(reply))})
    assert (await run(experiment, db, cell_timeout=5)).variants["v"].failures == {"cell_timeout": 1}


async def test_a_cell_that_waits_for_a_person_is_reported_and_goes_on_later(db, effects):
    agent = Agent(model=ScriptedModel([ToolCall("charge"), "Paid."]), tools=[effects.charge(approval=True)])
    experiment = Experiment(cases=["Pay."], variants={"v": agent}, scorers=[contains("Paid")])
    [cell] = (await run(experiment, db)).cells
    assert (cell.status, cell.scores, effects.lines) == ("waiting", {"contains": 0}, [])
    async with open_runtime(db) as runtime:
        lane = await (await runtime.session(cell.session)).lane()
        await lane.approve((await lane.pending())[0].id)
    assert list(scores(await run(experiment, db), "contains").values()) == [1]
    assert (await run(experiment.replace(approve_all=True), db)).cells[0].text == "Paid."
    assert effects.lines == ["charge", "charge"]


async def test_variants_may_have_different_sub_agents_of_one_name(db):
    def lead(says):
        helper = Agent(name="helper", model=ScriptedModel([says]))
        script = [ToolCall("helper", {"prompt": "?"}), "Done."]
        return Agent(model=ScriptedModel(script), tools=[helper.as_tool("Helps.")])

    report = await run(Experiment(cases=["go"], variants={"a": lead("A"), "b": lead("B")}), db)
    assert [cell.messages[2].text for cell in report.cells] == ["A", "B"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cases": []}, "one or more"),
        ({"cases": [Case("a", id="x"), Case("b", id="x")]}, "Two cases have the id 'x'"),
        ({"variants": {"v": "openai/gpt"}}, "must be an Agent"),
        ({"scorers": [exact]}, r"exact\(\)"),
        ({"scorers": [exact()]}, "no expected value"),
        ({"scorers": [regex("(")]}, "not a regular expression"),
        ({"repeats": 0}, "repeats"),
        ({"baseline": "w"}, "not one of: v"),
    ],
)
def test_a_bad_definition_is_refused(effects, options, message):
    with pytest.raises(UsageError, match=message):
        Experiment(**{"cases": ["a"], "variants": {"v": echo(effects)}} | options)
