import csv
import io
import json
from html.parser import HTMLParser

import pytest

from lanework.providers import ModelError, ScriptedModel, ToolCall
from lanework.runtime import Agent
from lanework.runtime.experiments import Case, Experiment, exact
from lanework.runtime.experiments.intervals import t_critical, wilson
from tests.runtime.experiments.scripts import echo, run


@pytest.mark.parametrize(
    ("freedom", "value"),
    [(1, 12.7062), (2, 4.3027), (3, 3.1824), (9, 2.2622), (30, 2.0423), (120, 1.9799), (1000, 1.9623)],
)
def test_t_matches_the_tables(freedom, value):
    assert t_critical(freedom) == pytest.approx(value, abs=1e-4)


@pytest.mark.parametrize(
    ("passed", "cases", "bounds"),
    [
        (81, 263, (0.2553, 0.3662)),
        (15, 148, (0.0624, 0.1605)),
        (0, 20, (0, 0.1611)),
        (1, 29, (0.0061, 0.1718)),
    ],
)
def test_wilson_matches_known_values(passed, cases, bounds):
    estimate = wilson([1] * passed + [0] * (cases - passed))
    assert (estimate.low, estimate.high) == pytest.approx(bounds, abs=1e-4)


async def test_intervals_are_over_cases_so_repeats_do_not_narrow_them(effects):
    # Student's measurements of extra sleep under two drugs.
    first = [0.7, -1.6, -0.2, -1.2, -0.1, 3.4, 3.7, 0.8, 0.0, 2.0]
    second = [1.9, 0.8, 1.1, 0.1, -0.1, 4.4, 5.5, 1.6, 4.6, 3.4]
    cases = [Case(str(n), {"a": a, "b": b}) for n, (a, b) in enumerate(zip(first, second, strict=True))]
    scorers = {
        "hours": lambda answer: answer.case.expected[answer.variant],
        "slept": lambda answer: answer.case.expected[answer.variant] > 0,
    }
    variants = {"b": echo(effects), "a": echo(effects)}
    experiment = Experiment(cases=cases, variants=variants, scorers=scorers, baseline="a", repeats=3)
    report = await run(experiment, ":memory:")

    def figures(estimate):
        return pytest.approx((estimate.mean, estimate.low, estimate.high, estimate.cases), abs=1e-4)

    assert figures(report.variants["a"].scores["hours"]) == (0.75, -0.5298, 2.0298, 10)
    assert figures(report.variants["b"].differences["hours"]) == (1.58, 0.7001, 2.4599, 10)
    assert figures(report.variants["a"].scores["slept"]) == (0.5, 0.2366, 0.7634, 10)
    assert "+1.580  +0.700 to +2.460" in report.to_table()

    alone = (await run(experiment.replace(cases=cases[:1]), ":memory:")).variants["b"]
    assert (alone.scores["hours"].low, alone.differences["hours"].low) == (None, None)


class Page(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.text = set(), set(), ""
        self.feed(source)

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.attributes |= {name for name, _ in attrs}

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize(
    ("gaps", "sentence"),
    [
        ([1, 1.2, 0.8], "new is ahead of old by 1.000, which is more than noise"),
        ([-1, -1.2, -0.8], "old is ahead of new by 1.000, which is more than noise"),
        ([3, -2, 0.5], "new is ahead of old by 0.500, but that may be noise"),
        ([2], "new is ahead of old by 2.000, but one case cannot tell that from noise."),
        ([2, 2], "new is ahead of old by 2.000 in each of the 2 cases."),
        ([1, -1], "new and old are level."),
    ],
)
async def test_a_sentence_says_who_is_ahead_and_each_score_has_its_name(effects, gaps, sentence):
    cases = [Case(str(number), {"old": 0, "new": gap}) for number, gap in enumerate(gaps)]
    scorers = {"gain": lambda answer: answer.case.expected[answer.variant], "polite": lambda answer: 1}
    variants = {"old": echo(effects), "new": echo(effects)}
    report = await run(Experiment(cases=cases, variants=variants, scorers=scorers), ":memory:")
    page = Page(report.to_html()).text
    assert sentence in report.to_table() and sentence in page
    assert f"old gain 0 · polite 1 new gain {gaps[0]} · polite 1" in page


async def test_text_stays_text_in_every_form():
    odd = '=1+1" onload="x"><script>x</script><img src=x>\x1b[2J\u202e[red]'

    def reply(request):
        if request.messages[0].text == "-fail":
            return ModelError("refusal", odd)
        return [odd, ToolCall(odd, {odd: odd})] if request.turn == 0 else f" \t@{odd}"

    agent = Agent(model=ScriptedModel(reply))
    cases = [Case(odd, odd, id=odd), Case("-fail", "+1", id="plain")]
    scorers = {odd: exact(), "below": lambda answer: -2}
    report = await run(
        Experiment(name=odd, cases=cases, variants={odd: agent, "b": agent}, scorers=scorers), ":memory:"
    )

    for text in (report.to_table(), report.to_csv(), report.to_html(), report.to_json()):
        assert not {"\x1b", "\u202e"} & set(text)
    assert "\\x1b[2J\\u202e[red]" in report.to_table()

    page = Page(report.to_html())
    assert {"svg", "circle", "article"} <= page.tags
    assert not page.tags & {"script", "img", "link"}
    assert not page.attributes & {"onload", "src", "href"}
    assert "<script>x</script>" in page.text

    rows = list(csv.reader(io.StringIO(report.to_csv()), quoting=csv.QUOTE_NONNUMERIC))
    texts = [value.strip() for row in rows for value in row if isinstance(value, str)]
    assert not [text for text in texts if text.startswith(("=", "+", "-", "@"))]
    assert len(rows) == 5
    assert rows[1][rows[0].index("score: below")] == -2

    data = json.loads(report.to_json())
    assert data["cells"][0]["messages"][0]["content"][0]["text"] == odd
    assert data["variants"]["b"]["failures"] == {"refusal": 1}
