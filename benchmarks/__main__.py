"""Runs the benchmarks, or writes the saved results into the docs."""

import argparse
import dataclasses
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from benchmarks import machine, report
from benchmarks.contenders import CONTENDERS, HOME, PROTOCOLS, ROOT, BenchError, install
from benchmarks.results import Results
from benchmarks.workloads import ON_REQUEST, TINY, WORKLOADS, Bench, Sizes


def _some_of(known: Iterable[str]) -> Callable[[str], list[str]]:
    def parse(text: str) -> list[str]:
        chosen = set()
        for word in text.split(","):
            group = [name for name in known if name.startswith(f"{word}-")]
            if word not in known and not group:
                raise argparse.ArgumentTypeError(f"{word!r} is not one of {', '.join(known)}")
            chosen.update([word] if word in known else group)
        return [name for name in known if name in chosen]

    return parse


def _arguments(argv: list[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog='make bench ARGS="..."', description=__doc__)
    add = parser.add_argument
    add(
        "--only",
        type=_some_of(WORKLOADS),
        default=[name for name in WORKLOADS if name not in ON_REQUEST],
        help=f"of {', '.join(WORKLOADS)} (default: all but {' and '.join(ON_REQUEST)})",
    )
    add(
        "--contenders",
        type=_some_of(CONTENDERS),
        default=[*CONTENDERS],
        help=f"of {', '.join(CONTENDERS)}; lanework and floor mean all of that kind",
    )
    add("--protocols", type=_some_of(PROTOCOLS), help=f"for the chats: of {', '.join(PROTOCOLS)}")
    add("--repeats", type=int, help="samples of each figure (default: 3)")
    add("--cap", type=float, default=3.0, help="seconds after which a slow peer is cut off (3); 0 for never")
    add("--keep", action="store_true", help="keep a workload's saved figures of what is not run again")
    add("--tiny", action="store_true", help="try the harness out: tiny sizes, once, saved apart")
    add("--results", type=Path, help="the JSON file of samples; the databases are made beside it")
    add("--lanework-python", help="an interpreter that already has Lanework, in place of a new install")
    add("--install-only", action="store_true", help="make the environments and run nothing")
    add(
        "--write-docs",
        nargs="?",
        type=Path,
        const=ROOT / "docs" / "performance.md",
        metavar="PAGE",
        help="run nothing, and rewrite the figures and the chart of docs/performance.md from the results",
    )
    arguments = parser.parse_args(argv)
    if (arguments.repeats is not None and arguments.repeats < 1) or arguments.cap < 0:
        parser.error("--repeats must be at least 1, and --cap at least 0")
    return arguments


def _run(name: str, bench: Bench, repeats: int, results: Results, *, keep: bool) -> None:
    results.begin(
        name,
        keep=keep,
        date=time.strftime("%Y-%m-%d"),
        machine=machine.describe(bench.scratch),
        versions={contender: each.versions for contender, each in bench.environments.items()},
        sizes=dataclasses.asdict(bench.sizes),
        cap=bench.cap,
        repeats=repeats,
    )
    began, load = time.monotonic(), machine.OtherLoad()
    for cell, sample in WORKLOADS[name](bench, repeats):
        results.add(name, cell, sample)
        figures = (f"{k}={v:.4g}" if isinstance(v, float) else f"{k}={v}" for k, v in sample.items())
        print(f"{name}, {cell}:", *figures, flush=True)
    results.finish(name, seconds=(seconds := time.monotonic() - began), other_cores=(cores := load.cores()))
    print(f"{name} took {seconds:.0f} s, while other programs used {cores:.2f} cores.\n", flush=True)


def main(argv: list[str] | None = None) -> None:
    arguments = _arguments(argv)
    results = Results(
        (arguments.results or HOME / ("tiny.json" if arguments.tiny else "results.json")).resolve()
    )
    if arguments.write_docs:
        if cut := [name for name, each in results.workloads.items() if not each.get("finished")]:
            print(f'Left out, since it was cut short. Repeat it: make bench ARGS="--only {",".join(cut)}"')
        report.write_page(results, arguments.write_docs)
        print(f"Rewrote the figures of {arguments.write_docs}.")
        return
    if sys.platform != "linux":
        raise BenchError("The benchmarks read memory and load from /proc, so they need Linux.")
    environments = install([CONTENDERS[name] for name in arguments.contenders], arguments.lanework_python)
    if arguments.install_only:
        return
    results.path.parent.mkdir(parents=True, exist_ok=True)
    sizes = TINY if arguments.tiny else Sizes()
    if arguments.protocols:
        sizes = dataclasses.replace(sizes, protocols=tuple(arguments.protocols))
    # Not in the system's temporary folder, which may be in memory, where an fsync is free.
    with tempfile.TemporaryDirectory(prefix="scratch-", dir=results.path.parent) as scratch:
        bench = Bench(environments, sizes, arguments.cap or None, Path(scratch))
        repeats = arguments.repeats or (1 if arguments.tiny else 3)
        failed = []
        for name in arguments.only:
            try:
                _run(name, bench, repeats, results, keep=arguments.keep)
            except BenchError as error:
                print(error, file=sys.stderr, flush=True)
                failed.append(name)
    print(report.summary(results.only(name for name in arguments.only if name not in failed)))
    if failed:
        raise BenchError(f"These failed, for the reasons above: {', '.join(failed)}.")


if __name__ == "__main__":
    try:
        main()
    except BenchError as error:
        sys.exit(str(error))
    except KeyboardInterrupt:
        sys.exit(130)
