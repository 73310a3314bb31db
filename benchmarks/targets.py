"""What Lanework aims for, and whether the results reach it."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from benchmarks import growth_table
from benchmarks.contenders import CONTENDERS, DURABILITIES, LOOPS, PEERS, PROTOCOLS
from benchmarks.results import Results


@dataclass(frozen=True)
class Target:
    what: str
    side: Literal["at least", "at most", "under"]
    bound: float
    unit: str
    by_loop: dict[str, float | None]
    # Where trio's bound is not asyncio's.
    trio_bound: float | None = None

    @property
    def aim(self) -> str:
        aim = f"{self.side} {self.bound:g}{self.unit}"
        return f"{aim}, on trio {self.trio_bound:g}{self.unit}" if self.trio_bound else aim

    def verdict(self, loop: str) -> str:
        if (value := self.by_loop[loop]) is None:
            return "not measured"
        bound = self.trio_bound if loop == "trio" and self.trio_bound else self.bound
        met = {"at least": value >= bound, "at most": value <= bound, "under": value < bound}
        gap = abs(value - bound) / bound
        margin = f"{gap:.0%}" if gap >= 0.01 else "less than 1%"
        outcome = f"met with {margin} to spare" if met[self.side] else f"**missed** by {margin}"
        return f"{number(value)}{self.unit}, {outcome}"


def number(value: float | None) -> str:
    if value is None:
        return ""
    return f"{value:,.{0 if abs(value) >= 100 else 1 if abs(value) >= 10 else 2}f}"


def lanework_cell(loop: str, durability: str) -> str:
    return f"lanework-{loop}-{durability}"


def peers_at(results: Results, workload: str, durability: str) -> list[str]:
    ran = [peer.name for peer in PEERS if peer.name in results.cells(workload)]
    return [name for name in ran if results.durability(workload, name) == durability]


def _ratio(above: float | None, below: float | None) -> float | None:
    return above / below if above is not None and below else None


def _each_loop(measure: Callable[..., float | None], *arguments: object) -> dict[str, float | None]:
    return {loop: measure(loop, *arguments) for loop in LOOPS}


def targets(results: Results) -> Iterator[Target]:
    for workload, find in _TARGETS.items():
        if results.cells(workload):
            yield from find(results)


def _speed(
    results: Results, workload: str, durability: str, peers: list[str], what: str, bound: int
) -> Target:
    fastest = min(peers, key=lambda name: results.median(workload, name, "turn_ms"), default="")
    theirs = results.median(workload, fastest, "turn_ms")
    by_loop = {
        loop: _ratio(theirs, results.median(workload, lanework_cell(loop, durability), "turn_ms"))
        for loop in LOOPS
    }
    notes = [CONTENDERS[fastest].label.removesuffix(" (Node)")] if fastest else []
    notes += ["capped"] if results.is_capped(workload, fastest) else []
    named = f" ({', '.join(notes)})" if notes and notes[0] not in what else ""
    return Target(f"{what}{named}, at `{durability}`", "at least", bound, "x", by_loop)


def _worst(loop: str, results: Results, workload: str, figure: str) -> float | None:
    """The worse of the two durabilities."""
    values = [results.median(workload, lanework_cell(loop, each), figure) for each in DURABILITIES]
    return max((value for value in values if value is not None), default=None)


def _chats(results: Results) -> Iterator[Target]:
    def median(name: str, protocol: str, sessions: int, figure: str = "request_ms") -> float | None:
        return results.median("chats", f"{name} {protocol} {sessions}", figure)

    def worst(loop: str, figure: str) -> float | None:
        return max(filter(None, (median(loop, each, few, figure) for each in protocols)), default=None)

    protocols = results.protocols("chats")
    few, many = results.size("chats", "few_chats"), results.size("chats", "many_chats")
    for sessions, bound, trio_bound in ((few, 2.5, 2), (many, 4, 3)):
        for protocol in protocols:
            best = min(filter(None, (median(peer.name, protocol, sessions) for peer in PEERS)), default=None)
            by_loop = {loop: _ratio(best, median(loop, protocol, sessions)) for loop in LOOPS}
            what = f"Chats: the best peer's CPU against ours, {PROTOCOLS[protocol]}, {sessions:,} sessions"
            yield Target(what, "at least", bound, "x", by_loop, trio_bound)
    # With more sessions the process is busy, and a delay is the wait for a turn on the loop.
    for what, bound, figure in (
        ("first word, median", 5, "first_p50_ms"),
        ("later words, p99", 60, "later_p99_ms"),
    ):
        what = f"Chats: delay of the {what}, in the worst protocol, {few:,} sessions"
        yield Target(what, "at most", bound, " ms", _each_loop(worst, figure))


def _crowd(results: Results) -> Iterator[Target]:
    protocol = results.protocols("crowd")[0]
    many, crowd = results.size("crowd", "many_chats"), results.size("crowd", "crowd_chats")

    def memory(loop: str) -> float | None:
        return results.median("crowd", f"{loop} {protocol} {crowd}", "peak_mib")

    def cost(loop: str) -> float | None:
        in_crowd = results.median("crowd", f"{loop} {protocol} {crowd}", "request_ms")
        return _ratio(in_crowd, results.median("chats", f"{loop} {protocol} {many}", "request_ms"))

    yield Target(f"Chats: peak memory of {crowd:,} sessions", "under", 200, " MiB", _each_loop(memory))
    what = f"Chats: CPU a request, {crowd:,} sessions against {many:,}"
    yield Target(what, "at most", 1, "x", _each_loop(cost))


def _loop(results: Results) -> Iterator[Target]:
    for durability in DURABILITIES:
        peers = peers_at(results, "loop", durability)
        yield _speed(results, "loop", durability, peers, "Loop: speed against the fastest peer", 3)
    for what, bound, unit, figure in (
        ("time of the last 50 turns against turns 51-100", 1.2, "x", "slowdown"),
        ("file size a turn", 1.5, " kB", "turn_kb"),
        ("peak memory", 50, " MiB", "peak_mib"),
    ):
        yield Target(f"Loop: {what}", "at most", bound, unit, _each_loop(_worst, results, "loop", figure))


def _long(results: Results) -> Iterator[Target]:
    def growth(loop: str, figure: str) -> float | None:
        return _ratio(*(results.median("long", f"{loop} {length}", figure) for length in ("long", "short")))

    lengths = f"{results.size('long', 'long_turns'):,} turns against {results.size('long', 'turns'):,}"
    for what, figure in (("time", "turn_ms"), ("bytes", "turn_kb")):
        yield Target(
            f"Linear growth: {what} a turn, {lengths}", "at most", 1.2, "x", _each_loop(growth, figure)
        )


def _fanout(results: Results) -> Iterator[Target]:
    node = [name for name in peers_at(results, "fanout", "process") if CONTENDERS[name].is_node]
    yield _speed(results, "fanout", "process", node, "Fan-out: speed against pi-durable", 4)
    for durability in DURABILITIES:
        peers = [name for name in peers_at(results, "fanout", durability) if not CONTENDERS[name].is_node]
        yield _speed(results, "fanout", durability, peers, "Fan-out: speed against the best Python peer", 10)
    yield Target(
        "Fan-out: peak memory", "at most", 80, " MiB", _each_loop(_worst, results, "fanout", "peak_mib")
    )


def _resting(results: Results) -> Iterator[Target]:
    added = {loop: results.median("resting", loop, "added_mib") for loop in LOOPS}
    sessions = results.size("resting", "resting_sessions")
    yield Target(f"Memory added by {sessions:,} idle or waiting sessions", "under", 20, " MiB", added)


def _reopen(results: Results) -> Iterator[Target]:
    def against(loop: str, durability: str, above: str, below: str) -> float | None:
        cells = (cell.format(lanework_cell(loop, durability)) for cell in (above, below))
        return _ratio(*(results.median("reopen", cell, "seconds") for cell in cells))

    for peer, durability, bound in (("langgraph", "full", 0.5), ("pi-python", "process", 1)):
        what = f"Reopen: time against {CONTENDERS[peer].label}"
        yield Target(what, "at most", bound, "x", _each_loop(against, durability, "{}", peer))
    entries = results.size("reopen", "compacted_entries")
    what = f"Reopen: time with {entries:,} compacted entries against none"
    yield Target(what, "at most", 1.1, "x", _each_loop(against, "full", "{} compacted", "{}"))


def _voice(results: Results) -> Iterator[Target]:
    def delay(loop: str) -> float | None:
        ways = [results.median("voice", loop, f"{way}_p99_ms") for way in ("up", "down")]
        return max(filter(None, ways), default=None)

    def memory(loop: str) -> float | None:
        return _ratio(*(results.median("voice", f"{loop} long", each) for each in ("late_mib", "early_mib")))

    yield Target(
        "Voice: a frame's way at p99, in the slower direction", "at most", 5, " ms", _each_loop(delay)
    )
    minutes = results.size("voice", "long_call_frames") / 3000
    what = f"Voice: memory after {minutes:g} minutes of audio against that after {minutes / 10:g}"
    yield Target(what, "at most", 1.1, "x", _each_loop(memory))


def _growth(results: Results) -> Iterator[Target]:
    [worst] = max(results.cells("growth").values(), key=lambda cell: growth_table.ratio(cell[0]))
    by_loop = dict.fromkeys(LOOPS) | {worst["loop"]: growth_table.ratio(worst)}
    what = "Growth: cost of one item at ten times the size, in the worst row"
    yield Target(what, "at most", growth_table.BOUND, "x", by_loop)


_TARGETS = {
    "chats": _chats,
    "crowd": _crowd,
    "loop": _loop,
    "long": _long,
    "growth": _growth,
    "fanout": _fanout,
    "resting": _resting,
    "reopen": _reopen,
    "voice": _voice,
}
