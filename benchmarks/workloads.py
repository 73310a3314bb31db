"""The workloads: which programs run, at what size, how often and in what order."""

import itertools
import subprocess
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks.contenders import CONTENDERS, PROTOCOLS, ROOT, BenchError, Contender, Environment
from benchmarks.programs.replies import PACE_SECONDS, PROMPTS
from benchmarks.results import Sample
from benchmarks.trials import run_trial

Samples = Iterator[tuple[str, Sample]]


@dataclass(frozen=True)
class Sizes:
    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    few_chats: int = 15
    many_chats: int = 200
    crowd_chats: int = 1000
    prompts: int = PROMPTS
    pace: float = PACE_SECONDS
    turns: int = 1000
    long_turns: int = 10_000
    sessions: int = 200
    session_turns: int = 10
    compacted_entries: int = 100_000
    resting_sessions: int = 10_000
    sampled_turns: int = 500
    growth_size: int = 100
    calls: int = 20
    # In frames of 20 ms: twenty seconds, and an hour.
    call_frames: int = 1000
    long_call_frames: int = 180_000


TINY = Sizes(
    few_chats=1,
    many_chats=2,
    crowd_chats=3,
    prompts=2,
    pace=0.001,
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

    def chat(self, name: str, contender: Contender, protocol: str, sessions: int) -> tuple[str, Sample]:
        job = {
            "protocol": protocol,
            "sessions": sessions,
            "prompts": self.sizes.prompts,
            "pace": self.sizes.pace,
        }
        return f"{name} {protocol} {sessions}", self.run(contender, contender.chats, job)[0]

    def session_file(self, contender: Contender) -> Path:
        """Where the file of the contender's whole loop is kept."""
        return self.scratch / f"{contender.name}.db"


def _taking_turns(contenders: list[Contender], repeats: int) -> Iterator[tuple[int, Contender]]:
    """A slow minute then falls on all of them. The slowest peers run once."""
    for repeat, contender in itertools.product(range(repeats), contenders):
        if repeat == 0 or not contender.is_slow:
            yield repeat, contender


def chats(bench: Bench, repeats: int) -> Samples:
    """Sessions at once, each with prompts that take a tool call and an answer, streamed over HTTP."""
    sizes = bench.sizes
    others = {name: CONTENDERS[name] for name in bench.environments if not CONTENDERS[name].is_lanework}
    everyone = bench.lanework | {name: each for name, each in others.items() if each.chats}

    def is_repeated(contender: Contender, protocol: str, sessions: int) -> bool:
        """Repeating everything would take half an hour: a peer needs half a minute for the many sessions."""
        if protocol != sizes.protocols[0] or contender.is_floor:
            return False
        return contender.is_lanework or sessions == sizes.few_chats

    for protocol, sessions in itertools.product(sizes.protocols, (sizes.few_chats, sizes.many_chats)):
        for repeat, (name, contender) in itertools.product(range(repeats), everyone.items()):
            if protocol in contender.protocols and (
                repeat == 0 or is_repeated(contender, protocol, sessions)
            ):
                yield bench.chat(name, contender, protocol, sessions)


def crowd(bench: Bench, repeats: int) -> Samples:
    """The chats, with so many sessions that one long run serves."""
    for name, contender in bench.lanework.items():
        yield bench.chat(name, contender, bench.sizes.protocols[0], bench.sizes.crowd_chats)


def loop(bench: Bench, repeats: int) -> Samples:
    """Wall time from the prompt to the answer, the file's size after closing, and the peak memory."""
    for repeat, contender in _taking_turns(bench.contenders, repeats):
        if repeat < contender.whole_loops:
            sample = bench.turns(
                contender, {"turns": bench.sizes.turns}, keep_as=bench.session_file(contender)
            )
        else:
            sample = bench.turns(contender, {"turns": bench.sizes.turns, "cap": bench.cap})
        yield contender.name, sample


def fanout(bench: Bench, repeats: int) -> Samples:
    """The loop in many sessions of one file, started together, with the time to create them."""
    job = {"sessions": bench.sizes.sessions, "turns": bench.sizes.session_turns}
    for _, contender in _taking_turns(bench.contenders, repeats):
        cap = None if contender.is_lanework or contender.is_node else bench.cap
        yield contender.name, bench.turns(contender, job | {"cap": cap})


def reopen(bench: Bench, repeats: int) -> Samples:
    """A new process prompts the loop's session, until the model has the whole history.

    The file is in the page cache. Lanework's second file has the same turns after a long, compacted history.
    """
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
    """The loop at two lengths. The long run evens out its own noise, so one serves."""
    for name, contender in bench.lanework.items():
        yield f"{name} short", bench.turns(contender, {"turns": bench.sizes.turns})
        yield f"{name} long", bench.turns(contender, {"turns": bench.sizes.long_turns})


def resting(bench: Bench, repeats: int) -> Samples:
    """Growth of resident memory over sessions that each had one prompt. The host keeps no handles."""

    def measure(loop: str) -> tuple[str, Sample]:
        return loop, bench.run(bench.lanework[loop], "resting", {"sessions": bench.sizes.resting_sessions})[0]

    # Nothing here is timed, so one run serves, and the processes may run side by side.
    with ThreadPoolExecutor() as pool:
        yield from pool.map(measure, bench.lanework)


def help_imports(bench: Bench, repeats: int) -> Samples:
    for contender in [*bench.lanework.values()][:1] * repeats:
        yield "help", bench.run(contender, "help_imports", {})[0]


def voice(bench: Bench, repeats: int) -> Samples:
    """Calls to a server that echoes each frame, with a turn stored every 5 seconds.

    A frame's time runs from `send_audio` until the server has decoded it, and from there until its event.
    One more call sends its audio as fast as it can, for the memory.
    """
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
    "crowd": crowd,
    "loop": loop,
    "fanout": fanout,
    "reopen": reopen,
    "breakdown": breakdown,
    "help": help_imports,
    "long": long_loop,
    "resting": resting,
    "growth": growth,
    "voice": voice,
}
# These take minutes each, and run only when they are named. The page keeps their figures meanwhile.
ON_REQUEST = ("growth", "voice")
