"""The workloads: which programs run, at what size, how often and in what order."""

import itertools
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS, PROTOCOLS, ROOT, BenchError, Contender, Environment
from benchmarks.results import Sample
from benchmarks.trials import run_trial

Samples = Iterator[tuple[str, Sample]]


@dataclass(frozen=True)
class Sizes:
    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    few_chats: int = 15
    many_chats: int = 200
    crowd_chats: int = 1000
    prompts: int = 3
    turns: int = 1000
    long_turns: int = 10_000
    sessions: int = 200
    session_turns: int = 10
    compacted_entries: int = 100_000
    resting_sessions: int = 10_000
    sampled_turns: int = 1000
    growth_size: int = 100
    calls: int = 20
    # In frames of 20 ms: twenty seconds, and an hour.
    call_frames: int = 1000
    long_call_frames: int = 180_000


TINY = Sizes(
    few_chats=1,
    many_chats=2,
    crowd_chats=3,
    prompts=1,
    turns=10,
    long_turns=110,
    sessions=4,
    session_turns=3,
    compacted_entries=100,
    resting_sessions=10,
    sampled_turns=20,
    growth_size=1,
    calls=2,
    call_frames=10,
    long_call_frames=300,
)


@dataclass(frozen=True)
class Bench:
    environments: dict[str, Environment]
    sizes: Sizes
    cap: float | None
    scratch: Path

    @property
    def contenders(self) -> list[Contender]:
        """Those that run tool turns with a scripted model."""
        return [CONTENDERS[name] for name in self.environments if CONTENDERS[name].program]

    @property
    def lanework(self) -> dict[str, Contender]:
        """One Lanework for each event loop: at "process" durability, unless that was left out."""
        by_loop: dict[str, Contender] = {}
        for contender in self.contenders:
            if contender.is_lanework:
                by_loop.setdefault(contender.options["loop"], contender)
        return by_loop

    def run(self, contender: Contender, program: str, job: dict[str, Any], **files: Any) -> list[Sample]:
        environment = self.environments[contender.name]
        return run_trial(environment, program, contender.options | job, self.scratch, **files)

    def turns(self, contender: Contender, job: dict[str, Any], **files: Any) -> Sample:
        return self.run(contender, contender.program, {"sessions": 1} | job, **files)[0]

    def session_file(self, contender: Contender) -> Path:
        """Where the file of the contender's whole loop is kept."""
        return self.scratch / f"{contender.name}.db"


def chats(bench: Bench, repeats: int) -> Samples:
    sizes = bench.sizes
    others = [each for each in map(CONTENDERS.get, bench.environments) if each.chats and not each.is_lanework]
    everyone = {**bench.lanework, **{each.name: each for each in others}}
    for sessions in (sizes.few_chats, sizes.many_chats):
        for protocol, (name, contender) in itertools.product(sizes.protocols * repeats, everyone.items()):
            if protocol in contender.protocols:
                job = {"protocol": protocol, "sessions": sessions, "prompts": sizes.prompts}
                yield f"{name} {protocol} {sessions}", bench.run(contender, contender.chats, job)[0]


def loop(bench: Bench, repeats: int) -> Samples:
    for repeat, contender in itertools.product(range(repeats), bench.contenders):
        if repeat < contender.whole_loops:
            sample = bench.turns(
                contender, {"turns": bench.sizes.turns}, keep_as=bench.session_file(contender)
            )
        else:
            sample = bench.turns(contender, {"turns": bench.sizes.turns, "cap": bench.cap})
        yield contender.name, sample


def fanout(bench: Bench, repeats: int) -> Samples:
    job = {"sessions": bench.sizes.sessions, "turns": bench.sizes.session_turns}
    for contender in bench.contenders * repeats:
        cap = None if contender.is_lanework or contender.is_node else bench.cap
        yield contender.name, bench.turns(contender, job | {"cap": cap})


def reopen(bench: Bench, repeats: int) -> Samples:
    turns, cells = bench.sizes.turns, []
    compacted = bench.scratch / "compacted.db"
    for contender in bench.contenders:
        if not contender.whole_loops:
            continue
        if not (file := bench.session_file(contender)).exists():
            bench.turns(contender, {"turns": turns}, keep_as=file)
        cells.append((contender.name, contender, file))
        if contender.is_lanework:
            if not compacted.exists():
                bench.run(
                    contender, "history", {"messages": bench.sizes.compacted_entries}, keep_as=compacted
                )
                bench.turns(contender, {"turns": turns}, start_from=compacted, keep_as=compacted)
            cells.append((f"{contender.name} compacted", contender, compacted))
    for cell, contender, file in cells * repeats:
        sample = bench.turns(contender, {"turns": 0, "reopen": True}, start_from=file)
        if not 2 * turns < sample["messages"] < 2 * turns + 10:
            raise BenchError(f"{cell} sent {sample['messages']} messages after {turns} turns.")
        yield cell, sample


def long_loop(bench: Bench, repeats: int) -> Samples:
    for name, contender in [*bench.lanework.items()] * repeats:
        yield f"{name} short", bench.turns(contender, {"turns": bench.sizes.turns})
        yield f"{name} long", bench.turns(contender, {"turns": bench.sizes.long_turns})


def resting(bench: Bench, repeats: int) -> Samples:
    def measure(loop: str) -> tuple[str, Sample]:
        return loop, bench.run(bench.lanework[loop], "resting", {"sessions": bench.sizes.resting_sessions})[0]

    # Nothing here is timed, so the processes may run side by side.
    with ThreadPoolExecutor() as pool:
        yield from pool.map(measure, [*bench.lanework] * repeats)


def help_imports(bench: Bench, repeats: int) -> Samples:
    for contender in [*bench.lanework.values()][:1] * repeats:
        yield "help", bench.run(contender, "help_imports", {})[0]


def voice(bench: Bench, repeats: int) -> Samples:
    programs = {name: (contender, "voice_lanework") for name, contender in bench.lanework.items()}
    if not programs:
        return
    command = bench.environments[next(iter(bench.lanework.values())).name].command("voice_server")
    if "openai-agents" in bench.environments:
        programs["openai-agents"] = CONTENDERS["openai-agents"], "voice_openai_agents"
    with subprocess.Popen(command, cwd=ROOT, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as server:
        assert server.stdout is not None
        place = {"url": f"ws://127.0.0.1:{int(server.stdout.readline())}/v1"}
        job = place | {"calls": bench.sizes.calls, "frames": bench.sizes.call_frames, "paced": True}
        for name, (contender, program) in [*programs.items()] * repeats:
            yield name, bench.run(contender, program, job)[0]
        # Nothing of the long call is timed, so one run serves.
        job = place | {"calls": 1, "frames": bench.sizes.long_call_frames, "paced": False}
        for name, contender in bench.lanework.items():
            yield f"{name} long", bench.run(contender, "voice_lanework", job)[0]


def breakdown(bench: Bench, repeats: int) -> Samples:
    for name, contender in bench.lanework.items():
        job = {"turns": bench.sizes.sampled_turns, "repeats": repeats}
        for sample in bench.run(contender, "breakdown", job):
            yield name, sample


def growth(bench: Bench, repeats: int) -> Samples:
    # Noise only ever adds CPU time, so the best of two runs serves, and the table is long.
    job = {"size": bench.sizes.growth_size, "repeats": min(repeats, 2)}
    for contender in [*bench.lanework.values()][:1]:
        for sample in bench.run(contender, "growth", job):
            yield sample.pop("cell"), sample


WORKLOADS: dict[str, Callable[[Bench, int], Samples]] = {
    "chats": chats,
    "loop": loop,
    "fanout": fanout,
    "reopen": reopen,
    "long": long_loop,
    "growth": growth,
    "resting": resting,
    "help": help_imports,
    "voice": voice,
    "breakdown": breakdown,
}
