"""The results as Markdown: the generated blocks of docs/performance.md, and what `make bench` prints."""

from pathlib import Path

from benchmarks import chart, sections
from benchmarks.contenders import LOOPS, BenchError
from benchmarks.results import Results
from benchmarks.targets import targets
from benchmarks.workloads import ON_REQUEST, WORKLOADS

# Each goes between two comments that carry its name.
BLOCKS = {
    "chats": sections.chats,
    "crowd": sections.crowd,
    "turns": sections.turns,
    "breakdown": sections.breakdown,
    "size": sections.size,
    "growth": sections.growth,
    "voice": sections.voice,
    "wins": sections.peer_wins,
    "conditions": sections.conditions,
}


def write_page(results: Results, page: Path) -> None:
    if not results.only(WORKLOADS).workloads:
        raise BenchError(f"There are no finished results in {results.path}. Run `make bench` first.")
    text = page.read_text() if page.exists() else ""
    blocks = _blocks(results)
    has_chart = bool(blocks.get("chats"))
    if has_chart:
        blocks["chats"].insert(0, f"![Bar chart of the CPU time a request]({page.stem}.svg)")
    for name, paragraphs in blocks.items():
        text = _with_block(page, text, name, "\n\n".join(paragraphs) or "Not measured.")
    if has_chart:
        page.with_suffix(".svg").write_text(chart.draw(results))
    page.write_text(text)


def summary(results: Results) -> str:
    paragraphs = [paragraph for block in _blocks(results).values() for paragraph in block]
    rows = [[each.what, each.aim, *map(each.verdict, LOOPS)] for each in targets(results)]
    if results.cells("help"):
        sdks = sorted({name for names in results.values("help", "help", "sdks") for name in names})
        verdict = f"{' and '.join(sdks)}, **missed**" if sdks else "none, met"
        rows.append(["SDKs that `lanework --help` imports", "none", verdict, verdict])
    if rows:
        paragraphs.append(sections.table(["Measure", "Target", "On trio", "On asyncio"], rows))
    return "\n\n".join(paragraphs)


def _blocks(results: Results) -> dict[str, list[str]]:
    """The usual workloads share one note of conditions, so their blocks are replaced together."""
    usual = results.only(name for name in WORKLOADS if name not in ON_REQUEST)
    blocks = {}
    for name, section in BLOCKS.items():
        source = results.only([name]) if name in ON_REQUEST else usual
        if source.workloads:
            blocks[name] = list(section(source))
    return blocks


def _with_block(page: Path, text: str, name: str, block: str) -> str:
    begin, end = f"<!-- {name}: begin -->", f"<!-- {name}: end -->"
    before, _, rest = text.partition(begin)
    _, found, after = rest.partition(end)
    if not found:
        raise BenchError(f"{page} has no block between {begin} and {end}.")
    return f"{before}{begin}\n\n{block}\n\n{end}{after}"
