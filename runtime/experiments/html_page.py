"""The report as one page. It has no script, and its policy forbids loading anything."""

import json
import re
import statistics
from collections import defaultdict
from html import escape

from lanework.providers import File, Message, ProviderToolCall, Text, Thinking, ToolCall, ToolResultMessage
from lanework.runtime.experiments import figures
from lanework.runtime.experiments.charts import bar_chart, interval_chart
from lanework.runtime.experiments.results import Cell, Results

_POLICY = "default-src 'none'; style-src 'unsafe-inline'"
_LONGEST_BLOCK = 20_000
_UNSHOWABLE = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_STYLE = """
:root { color-scheme: light dark; --ink: #1c2330; --soft: #5a6475; --line: #d9dde5; --paper: #fff;
  --card: #f5f6f9; --mark: #2b62c9; --bad: #b3261e; }
@media (prefers-color-scheme: dark) { :root { --ink: #e6e9ef; --soft: #a0a9b8; --line: #39404d;
  --paper: #14171d; --card: #1e222b; --mark: #86aefc; --bad: #ff9a90; } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  max-width: 1150px; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h1 { margin-bottom: 0; } h2 { margin: 2rem 0 .5rem; font-size: 1.2rem; } h3 { margin: 0; font-size: 1rem; }
.soft, figcaption, th, .who { color: var(--soft); } .bad { color: var(--bad); }
.note { border-left: 3px solid var(--bad); background: var(--card); padding: .4rem .8rem; margin: .4rem 0; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; white-space: nowrap; }
th, td { text-align: right; padding: .3rem .6rem; border-bottom: 1px solid var(--line);
  font-variant-numeric: tabular-nums; }
th:first-child, td:first-child { text-align: left; padding-left: 0; }
.charts { display: grid; gap: 0 3rem;
  grid-template-columns: repeat(auto-fill, minmax(min(100%, 400px), 1fr)); }
figure { margin: 1rem 0 0; } svg { width: 100%; } svg text { fill: var(--ink); font-size: 12px; }
svg .tick { fill: var(--soft); text-anchor: middle; } circle, rect { fill: var(--mark); }
.grid { stroke: var(--line); } .zero { stroke: var(--soft); stroke-dasharray: 3 3; }
.range { stroke: var(--mark); stroke-width: 2; }
details { border-bottom: 1px solid var(--line); padding: .45rem 0; } summary { cursor: pointer; }
.conclusion { margin: .3rem 0; }
.chip { display: inline-block; margin: .1rem 0;
  background: var(--card); border-radius: 4px; padding: .1rem .4rem; font-size: .85rem; }
.pair { display: grid; grid-auto-flow: column; grid-auto-columns: minmax(280px, 1fr); gap: .8rem;
  overflow-x: auto; margin: .6rem 0; }
article { background: var(--card); border-radius: 6px; padding: .7rem; } article p { margin: .2rem 0; }
.who { font-size: .8rem; margin-top: .5rem; } .said { white-space: pre-wrap; }
"""


def html_page(report: Results) -> str:
    cases = defaultdict(list)
    for cell in report.cells:
        cases[cell.case].append(cell)
    parts = [
        '<!doctype html><html lang="en"><head><meta charset="utf-8">',
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{escape(report.name)}</title><style>{_STYLE}</style></head><body>",
        _tag("h1", report.name),
        _tag("p", figures.headline(report), "soft"),
        *[_tag("p", note, "note") for note in report.notes],
        *[_scores(report, name) for name in report.scorers],
        _tag("p", figures.METHOD, "soft") if report.scorers else "",
        _costs(report),
        "<h2>Transcripts</h2>",
        *[_case(report, cells, opened=not position) for position, cells in enumerate(cases.values())],
        "</body></html>\n",
    ]
    return _UNSHOWABLE.sub(lambda match: ascii(match[0])[1:-1], "\n".join(parts))


def _tag(name: str, text: str, style: str = "") -> str:
    opening = f'{name} class="{style}"' if style else name
    return f"<{opening}>{escape(text)}</{name}>"


def _table(rows: list[list[str]]) -> str:
    lines = [
        "".join([_tag("td" if position else "th", cell) for cell in row]) for position, row in enumerate(rows)
    ]
    return f'<div class="scroll"><table><tr>{"</tr><tr>".join(lines)}</tr></table></div>'


def _scores(report: Results, scorer: str) -> str:
    scores = {name: each.scores[scorer] for name, each in report.variants.items()}
    is_rate = any(each and each.method == "wilson" for each in scores.values())
    charts = interval_chart("Score", scores, span=(0, int(is_rate)))
    gaps = {name: each.differences[scorer] for name, each in report.variants.items() if each.differences}
    if gaps:
        reach = max([abs(end or 0) for g in gaps.values() if g for end in (g.mean, g.low, g.high)], default=0)
        charts += interval_chart(f"Difference from {report.baseline}", gaps, span=(-reach, reach))
    heading = _tag("h2", figures.scorer_title(report, scorer))
    conclusions = "".join([_tag("p", each, "conclusion") for each in figures.conclusions(report, scorer)])
    table = _table(figures.score_rows(report, scorer))
    return f'{heading}{conclusions}{table}<div class="charts">{charts}</div>'


def _costs(report: Results) -> str:
    rows = report.variants.items()
    charts = [
        bar_chart("Tokens", {name: (each.usage.total, f"{each.usage.total:,}") for name, each in rows}),
        bar_chart(
            "Median latency",
            {name: (each.latency_median, figures.seconds(each.latency_median)) for name, each in rows},
        ),
    ]
    if any(each.usage.cost for _, each in rows):
        charts.append(
            bar_chart("Cost", {name: (each.usage.cost, figures.money(each.usage)) for name, each in rows})
        )
    table = _table(figures.cost_rows(report))
    return f'<h2>Cost, latency and failures</h2>{table}<div class="charts">{"".join(charts)}</div>'


def _case(report: Results, cells: list[Cell], *, opened: bool) -> str:
    first = cells[0]
    chips = [_chip(report, variant, cells) for variant in report.variants]
    repeats = defaultdict(list)
    for cell in cells:
        repeats[cell.repeat].append(_cell(report, cell))
    return "".join(
        [
            "<details open>" if opened else "<details>",
            f"<summary>{_tag('b', first.case)} {_tag('bdi', first.prompt[:90])} {' '.join(chips)}</summary>",
            "" if first.expected is None else _tag("p", f"Expected: {first.expected}", "said"),
            *[f'<div class="pair">{"".join(articles)}</div>' for articles in repeats.values()],
            "</details>",
        ]
    )


def _chip(report: Results, variant: str, cells: list[Cell]) -> str:
    """One variant's mean scores on a case, each under its scorer's name."""
    own = [cell for cell in cells if cell.variant == variant]
    parts = []
    for name in report.scorers:
        scores = [score for cell in own if (score := cell.scores[name]) is not None]
        mean = f"{statistics.fmean(scores):.3g}" if scores else "-"
        parts.append(f"{name} {mean}")
    style = "chip bad" if any(cell.problems for cell in own) else "chip"
    return f'<span class="{style}">{_tag("b", variant)} {escape(" · ".join(parts))}</span>'


def _cell(report: Results, cell: Cell) -> str:
    scores = [
        f"{figures.scorer_title(report, name)} {'-' if score is None else format(score, 'g')}"
        for name, score in cell.scores.items()
    ]
    facts = [
        f"repeat {cell.repeat}",
        f"{cell.usage.total:,} tokens",
        figures.seconds(cell.latency),
        cell.session,
    ]
    parts = [_tag("h3", cell.variant), _tag("p", " · ".join(scores))]
    if cell.failure:
        parts.append(_tag("p", f"{cell.failure}: {cell.error}", "bad"))
    parts += [_tag("p", f"{name}: {error}", "bad") for name, error in cell.scorer_errors.items()]
    parts += [_message(message) for message in cell.messages]
    parts += [_said(f"{name} (model-judged)", verdict) for name, verdict in cell.verdicts.items()]
    return f"<article>{''.join(parts)}{_tag('div', ' · '.join(facts), 'who')}</article>"


def _message(message: Message) -> str:
    who: str = message.role
    if isinstance(message, ToolResultMessage):
        who = f"{'error' if message.is_error else 'result'} from {message.name}"
    parts = []
    for block in message.content:
        if isinstance(block, ToolCall):
            args = block.malformed or json.dumps(block.args, ensure_ascii=False)
            parts.append(_said(f"call to {block.name}", args))
        elif isinstance(block, Thinking):
            parts.append(_said("thinking", block.text))
        elif isinstance(block, ProviderToolCall):
            parts.append(_said("provider tool", block.text))
        elif isinstance(block, File):
            parts.append(_said(who, f"[a file: {block.name or block.media_type}]"))
        elif isinstance(block, Text):
            parts.append(_said(who, block.text))
            parts += [_said("source", f"{each.title} {each.url}".strip()) for each in block.citations]
        else:
            parts.append(_said(who, "[an image]"))
    return "".join(parts)


def _said(who: str, text: str) -> str:
    if len(text) > _LONGEST_BLOCK:
        text = f"{text[:_LONGEST_BLOCK]}\n[{len(text) - _LONGEST_BLOCK:,} more characters are in the session]"
    return f'{_tag("div", who, "who")}<div class="said" dir="auto">{escape(text)}</div>'
