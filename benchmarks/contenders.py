"""Who takes part, at which versions, and how each gets an environment of its own."""

import json
import math
import os
import re
import shutil
import subprocess
import tempfile
from dataclasses import dataclass, field, replace
from pathlib import Path

ROOT = Path(__file__).parents[1]
HOME = ROOT / ".bench"
LOOPS = ("trio", "asyncio")
DURABILITIES = ("process", "full")
PROTOCOLS = {"openai-chat": "Chat Completions", "openai": "Responses", "anthropic": "Messages"}

_SOURCES = ("runtime", "lanes", "hooks", "providers")
_LANEWORK_VERSIONS = ("lanework", "apsw", "trio", "anyio", "httpx2", "httptools", "jiter")
_OPENAI, _ANTHROPIC = "openai==3.76.1", "anthropic==2.25.0"
_OLDEST_NODE = (22, 19)


class BenchError(Exception):
    """Something that the person who runs the benchmarks can put right."""


@dataclass(frozen=True)
class Contender:
    name: str
    label: str
    # The program of its tool turns with a scripted model, unless it only chats.
    program: str
    packages: tuple[str, ...] = ()
    options: dict[str, str] = field(default_factory=dict)
    # How many of its runs of the loop go to the end, whatever the cap. Reopening needs one.
    whole_loops: float = math.inf
    # The program of its streamed chats, and the protocols that it speaks without another library's help.
    chats: str = ""
    protocols: tuple[str, ...] = tuple(PROTOCOLS)
    # The folder of its packages, if it shares them with others.
    environment: str = ""

    @property
    def is_lanework(self) -> bool:
        return not self.packages

    @property
    def is_floor(self) -> bool:
        return self.environment == "floors"

    @property
    def is_slow(self) -> bool:
        return self.whole_loops < math.inf

    @property
    def is_node(self) -> bool:
        return self.program.endswith(".mjs")


LANEWORK = [
    Contender(
        f"lanework-{loop}-{durability}",
        f"Lanework, {loop}",
        "turns_lanework",
        options={"loop": loop, "durability": durability},
        chats="chats_lanework",
    )
    for durability in DURABILITIES
    for loop in LOOPS
]
PEERS = [
    Contender(
        "pi",
        "pi-durable (Node)",
        "turns_pi.mjs",
        tuple(f"@earendil-works/{name}@1.6.1" for name in ("pi-durable", "pi-ai", "pi-schema", "chord")),
    ),
    Contender(
        "pi-python", "pi-durable-python", "turns_pi_python", ("pi-durable-python==1.4.0",), whole_loops=1
    ),
    Contender(
        "langgraph",
        "LangGraph",
        "turns_langgraph",
        (
            "langgraph==1.3.6",
            "langgraph-checkpoint==4.4.2",
            "langgraph-checkpoint-sqlite==3.1.2",
            "langgraph-prebuilt==1.2.0",
            "langchain-core==1.9.6",
            "langchain==1.7.1",
            "langchain-openai==1.8.11",
            "langchain-anthropic==1.9.3",
            _OPENAI,
            _ANTHROPIC,
        ),
        chats="chats_langgraph",
    ),
    Contender(
        "openai-agents",
        "OpenAI Agents SDK",
        "turns_openai_agents",
        ("openai-agents==0.28.0", _OPENAI),
        whole_loops=0,
        chats="chats_openai_agents",
        protocols=("openai-chat", "openai"),
    ),
    Contender(
        "pydantic-ai",
        "Pydantic AI",
        "turns_pydantic_ai",
        ("pydantic-ai-slim[anthropic,dbos,openai]==2.82.0", "dbos==3.9.0", _OPENAI, _ANTHROPIC),
        whole_loops=0,
        chats="chats_pydantic_ai",
    ),
]
# Lanework saves CPU by joining deltas, and so does Pydantic AI unless it is told not to. Both ways are shown.
PEERS.append(
    replace(
        PEERS[-1],
        name="pydantic-ai-debounced",
        label="Pydantic AI, debounced",
        program="",
        options={"debounce": "default"},
        environment="pydantic-ai",
    )
)
FLOORS = [
    Contender(
        f"floor-{client}-{loop}",
        f"{client} alone, {loop}",
        "",
        ("httpx2==2.18.4", "aiohttp==3.14.5", "anyio==4.17.0", "trio==0.35.0"),
        options={"client": client, "loop": loop},
        chats="chats_floor",
        environment="floors",
    )
    for client, loop in (("httpx2", "trio"), ("httpx2", "asyncio"), ("aiohttp", "asyncio"))
]
CONTENDERS = {each.name: each for each in (*LANEWORK, *PEERS, *FLOORS)}


@dataclass(frozen=True)
class Environment:
    interpreter: str
    versions: dict[str, str]

    def command(self, program: str) -> list[str]:
        if program.endswith(".mjs"):
            return [self.interpreter, str(HOME / "envs" / "pi" / program)]
        return [self.interpreter, "-m", f"benchmarks.programs.{program}"]


def install(contenders: list[Contender], lanework_python: str | None) -> dict[str, Environment]:
    """Return an environment for each contender that can run here, by the contender's name."""
    environments: dict[str, Environment] = {}
    lanework = None
    for contender in contenders:
        if contender.is_lanework:
            lanework = lanework or _describe(lanework_python or _install_lanework(), _LANEWORK_VERSIONS)
            environments[contender.name] = lanework
        elif not contender.is_node:
            python = _install_python(contender.environment or contender.name, *contender.packages)
            names = tuple(re.split(r"[\[=]", package)[0] for package in contender.packages)
            environments[contender.name] = _describe(python, names)
        elif node := _find_node():
            environments[contender.name] = _install_node(contender, *node)
        else:
            print(f"Skipping {contender.label}: it needs Node 22.19 or later, on PATH or in BENCH_NODE.")
    return environments


def _output(*command: str | Path, env: dict[str, str] | None = None) -> str:
    try:
        done = subprocess.run(command, capture_output=True, text=True, env=env)
    except OSError as error:
        raise BenchError(f"Cannot run {command[0]}: {error.strerror}.") from None
    if done.returncode:
        raise BenchError(f"{' '.join(map(str, command))} failed:\n{done.stderr.strip()}")
    return done.stdout.strip()


def _find_python() -> str:
    given = os.environ.get("BENCH_PYTHON")
    for name in [given] if given else ["python3.13", "python3"]:
        try:
            if _output(name, "--version").startswith("Python 3.13."):
                return _output(name, "-c", "import sys; print(sys.executable)")
        except BenchError:
            continue
    problem = f"{given} is not one" if given else "there is none on PATH"
    raise BenchError(f"The benchmarks need Python 3.13, and {problem}. Set BENCH_PYTHON to its path.")


def _find_node() -> tuple[str, str] | None:
    if (node := shutil.which(os.environ.get("BENCH_NODE") or "node")) is None:
        return None
    version = _output(node, "--version").removeprefix("v")
    return (
        (os.path.abspath(node), version) if tuple(map(int, version.split(".")[:2])) >= _OLDEST_NODE else None
    )


def _install_python(name: str, *arguments: str) -> str:
    uv, folder, base = os.environ.get("UV", "uv"), HOME / "envs" / name, _find_python()
    python = folder / "bin" / "python"
    if python.resolve() != Path(base).resolve():
        print(f"Installing {name}", flush=True)
        _output(uv, "venv", "--clear", "--no-project", "--python", base, folder)
    # Pinned packages are installed once. Lanework comes from a new folder each time.
    note, wanted = folder / "installed.txt", " ".join(arguments)
    if not note.exists() or note.read_text() != wanted:
        _output(uv, "pip", "install", "--compile-bytecode", "--python", python, *arguments)
        note.write_text(wanted)
    return str(python)


def _install_lanework() -> str:
    # Building in the checkout would pick up whatever an earlier build left there.
    with tempfile.TemporaryDirectory() as copy:
        for name in _SOURCES:
            shutil.copytree(ROOT / name, Path(copy, name), ignore=shutil.ignore_patterns("__pycache__"))
        for name in ("pyproject.toml", "README.md", "LICENSE"):
            shutil.copy(ROOT / name, copy)
        return _install_python("lanework", "--reinstall-package", "lanework", copy)


def _install_node(contender: Contender, node: str, version: str) -> Environment:
    folder = HOME / "envs" / contender.name
    folder.mkdir(parents=True, exist_ok=True)
    wanted = dict(package.rsplit("@", 1) for package in contender.packages)
    manifests = {name: folder / "node_modules" / name / "package.json" for name in wanted}
    found = {
        name: json.loads(file.read_text())["version"] for name, file in manifests.items() if file.exists()
    }
    if found != wanted:
        print(f"Installing {contender.name}", flush=True)
        (folder / "package.json").write_text(json.dumps({"private": True, "dependencies": wanted}))
        path = os.pathsep.join([os.path.dirname(node), os.environ.get("PATH", "")])
        options = "--ignore-scripts", "--no-audit", "--no-fund", "--no-update-notifier"
        _output("npm", "install", "--prefix", folder, *options, env=os.environ | {"PATH": path})
    # Node looks for packages from the script's folder upwards.
    shutil.copy(ROOT / "benchmarks" / "programs" / contender.program, folder)
    sqlite = _output(node, "--print", "process.versions.sqlite")
    return Environment(node, {"Node": version, "SQLite": sqlite, "pi-durable": next(iter(wanted.values()))})


_DESCRIBE = """
import importlib.metadata, json, platform, sqlite3, sys

versions = {"Python": platform.python_version(), "SQLite": sqlite3.sqlite_version}
if "apsw" in sys.argv:
    import apsw
    versions["SQLite"] = apsw.sqlite_lib_version()
for name in sys.argv[1:]:
    try:
        versions[name] = importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        pass
print(json.dumps(versions))
"""


def _describe(python: str, packages: tuple[str, ...]) -> Environment:
    return Environment(python, json.loads(_output(python, "-c", _DESCRIBE, *packages)))
