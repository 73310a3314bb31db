"""What every command shares. A new one is a line in `group.COMMANDS` and a function such as:

@command()
@click.argument("session_id", metavar="SESSION")
async def lanes(call: Invocation, session_id: str) -> None:
    async with call.open() as runtime:
        session = await call.session(runtime, session_id)
        call.out.say(*(await session.info()).lanes)
"""

import contextlib
import functools
import inspect
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal

import click
from attrs import Factory, define, evolve

from lanework.hooks import RunInfo
from lanework.lanes import Event, events
from lanework.runtime import Agent, Lane, Quota, Runtime, Session, SessionNotFound, open_runtime
from lanework.runtime._support.locations import NoDatabase, is_url, without_password
from lanework.runtime.cli.agents import Context, load_agents, with_servers
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError
from lanework.runtime.cli.logs import showing_warnings
from lanework.runtime.cli.loop_choice import choose_loop
from lanework.runtime.cli.options import DEFAULT_DB, model_prefixes, shared_options, take_shared
from lanework.runtime.cli.output import Line, Printer, reserved_stdout
from lanework.runtime.cli.running import Signalled, run_until_signalled, short_errors
from lanework.runtime.cli.text import one_line, shell_word

_Function = Callable[..., Awaitable[int | None]]


@define
class Invocation:
    """One call of a command. `specs` has each --agent as it was typed, and `given` the other options."""

    given: dict[str, str]
    agents: tuple[Agent, ...]
    out: Printer
    specs: tuple[str, ...] = ()
    contexts: dict[str, Context | None] = Factory(dict)
    # The user's modules that were imported for this call, by the names that they were given under.
    modules: dict[str, ModuleType] = Factory(dict)
    quotas: list[Quota] | None = None
    # What to say if a signal ends the command.
    farewell: str = "Interrupted."

    @property
    def database(self) -> str:
        """What to open. It may hold a password, so print `db` instead."""
        return self.given.get("db", os.environ.get("LANEWORK_DB") or DEFAULT_DB)

    @property
    def db(self) -> str:
        """The database as it is shown: a path as it was typed, or a URL without its password."""
        return without_password(self.database) if is_url(self.database) else self.database

    @contextlib.asynccontextmanager
    async def open(
        self, *, create: bool = False, listener: Callable[[Event], object] | None = None, **options: Any
    ) -> AsyncIterator[Runtime]:
        """Open the database with this call's agents. `options` are those of `open_runtime`."""
        listeners = [self._warn, listener] if listener else [self._warn]

        async def context(run: RunInfo) -> Any:
            build = await self._context_for(runtime, run)
            built = build(run) if build else None
            return await built if inspect.isawaitable(built) else built

        options |= {"context": context} if any(self.contexts.values()) else {}
        # Opening with quotas stores them, which a command that only looks at the database must not do.
        options |= {"quotas": self.quotas} if self.agents else {}
        opening = open_runtime(self.database, *self.agents, create=create, listeners=listeners, **options)
        try:
            async with opening as runtime:
                yield runtime
        except NoDatabase:
            raise CommandError(
                f"There is no database at {self.db}.",
                "Name one with --db or LANEWORK_DB, or start one with: lanework run",
            ) from None

    @contextlib.asynccontextmanager
    async def open_to_look(self) -> AsyncIterator[Runtime]:
        """Open with agents that may be a draft. They start no work, and their quotas are not stored."""
        async with evolve(self, agents=()).open() as runtime:
            stored = await runtime.quotas()
        async with evolve(self, quotas=stored or None).open(auto_drive=False) as runtime:
            yield runtime

    async def _context_for(self, runtime: Runtime, run: RunInfo) -> Context | None:
        """A sub-agent that no --agent names gets the context of the agent that it works for."""
        if len(builders := set(self.contexts.values())) == 1:
            return builders.pop()
        session = await runtime.session(run.session, create=False)
        state = await (await session.lane(run.lane, create=False)).state()
        while state.agent not in self.contexts and state.parent is not None:
            state = await (await session.lane(state.parent, create=False)).state()
        return self.contexts.get(state.agent)

    async def session(self, runtime: Runtime, session_id: str) -> Session:
        try:
            return await runtime.session(session_id, create=False)
        except SessionNotFound as error:
            raise CommandError(str(error), f"List them with: {self.hint('sessions')}") from None

    async def own_session(
        self, runtime: Runtime, session_id: str | None, metadata: dict[str, Any]
    ) -> Session:
        """Open or create it. One that exists keeps its metadata, so it must not be another tenant's."""
        session = await runtime.session(session_id, metadata=metadata)
        stored = (await session.info()).metadata if metadata else {}
        for key, value in metadata.items():
            if key not in stored or stored[key] != value:
                has = f"{key}={stored[key]!r:.80}" if key in stored else f"no {key}"
                raise CommandError(
                    f"The session {session.id!r} already exists, and its metadata has {has}.",
                    "Name another session, or leave out --metadata.",
                    status=WRONG_USAGE,
                )
        return session

    async def lane(self, runtime: Runtime, session_id: str, name: str) -> Lane:
        return await (await self.session(runtime, session_id)).lane(name, create=False)

    def use_agents(self, agents: tuple[Agent, ...]) -> None:
        """Make these the call's agents, with the servers of --mcp, and under --record or --replay."""
        if "mcp" in self.given:
            self.given["mcp"] = os.path.abspath(os.path.expanduser(self.given["mcp"]))
            agents = with_servers(agents, self.given["mcp"])
        self.agents = agents
        if agents and self.given.keys() & {"record", "replay"}:
            from lanework.runtime.replay import recording, replaying

            if "record" in self.given:
                self.agents = recording(agents, self.given["record"])
            else:
                self.agents = replaying(agents, self.given["replay"])

    async def use_model(self, lane: Lane) -> None:
        """A model stored on the lane wins over the agent's, so --model has to replace that one too."""
        model = self.given.get("model")
        if model is not None and (await lane.state()).overrides.get("model", model) != model:
            await lane.configure(model=model)

    def hint(
        self, name: str, *words: str, lane: str = "main", drives: bool = False, flags: Sequence[str] = ()
    ) -> str:
        """A command line to paste, for this database and, if it `drives` a run, for these agents."""
        options = list(flags)
        for key, value in [*[("agent", spec) for spec in self.specs], *self.given.items()]:
            if key == "db" or drives:
                options += [f"--{key}", self.db if key == "db" else value]
        options += [] if lane == "main" else ["--lane", lane]
        dashed = any(word.startswith("-") for word in words)
        arguments = [*options, "--", *words] if dashed else [*words, *options]
        return " ".join(["lanework", name, *map(shell_word, arguments)])

    def resume_hint(self, *session: str, flags: Sequence[str] = (), lane: str = "main") -> str:
        if not self.specs and not self.given.keys() & {"model", "replay"}:
            flags = [*flags, "--agent", "FILE.py"]
        return self.hint("resume", *session, drives=True, flags=flags, lane=lane)

    def _warn(self, event: Event) -> None:
        if isinstance(event, events.HandlerError):
            self.out.note(Line(one_line(f"Warning: {event.handler} failed: {event.error}"), "notice"))


def command(
    *,
    agent: Literal["required", "optional", "unused"] = "unused",
    ends_on_sigterm: bool = False,
    imports: Callable[[Invocation, dict[str, Any]], None] | None = None,
    shows: Sequence[str] = (),
) -> Callable[[_Function], click.Command]:
    """Make a command of an async function, which takes an `Invocation` and may return an exit status.

    With `ends_on_sigterm`, as for a service, that signal is the ordinary way to stop, with status 0.
    `imports` is for a command that takes the user's code other than by --agent. It is called before the
    loop starts, adds to the call's `modules`, and may change the arguments that the function will get.
    `shows` is for a command that makes its own agent, and names the shared options that apply to that.
    """

    def decorate(function: _Function) -> click.Command:
        @functools.wraps(function)
        def invoke(**arguments: Any) -> None:
            specs, given = take_shared(arguments)
            # A command may declare a shared option itself, to be handed its value.
            arguments |= {name: given.get(name) for name in own & {"record", "replay"} if name}
            with short_errors(), reserved_stdout() as out, showing_warnings(out):
                # Agent code is imported outside the loop, since it may run a loop of its own to set up,
                # and since it may say which loop to start.
                call = Invocation(given, (), out, specs)
                if agent != "unused":
                    _load(call, required=agent == "required")
                if imports is not None:
                    imports(call, arguments)
                loop = choose_loop(given.get("loop"), call.modules, out)
                main = functools.partial(function, call, **arguments)
                try:
                    status = run_until_signalled(loop, main, lambda: out.note(call.farewell))
                except Signalled as signalled:
                    is_ordinary = ends_on_sigterm and signalled.number == signal.SIGTERM
                    status = 0 if is_ordinary else 128 + signalled.number
            click.get_current_context().exit(status or 0)

        made = click.command(function.__name__.rstrip("_"))(invoke)
        own = {option.name for option in made.params}
        takes_agent = agent != "unused"
        shared = shared_options(
            show_agent=takes_agent, show_loop=takes_agent or imports is not None, show=shows
        )
        made.params += [each for each in shared if each.name not in own]
        return made

    return decorate


def _load(call: Invocation, *, required: bool) -> None:
    given = call.given
    options = {key: given[key] for key in ("model", "tools", "cwd") if key in given}
    loaded = load_agents(call.specs, **options)
    agents = loaded.agents
    call.contexts = loaded.contexts
    call.modules = loaded.modules
    call.quotas = loaded.quotas
    if (
        given.keys() & {"tools", "mcp"}
        and agents
        and all(agent.cwd in (None, Path.cwd()) for agent in agents)
    ):
        # The commands that are printed as hints get this folder as --cwd, so that an approved change lands
        # here wherever the command is pasted.
        given["cwd"] = os.getcwd()
    elif "cwd" in given:
        given["cwd"] = os.path.abspath(given["cwd"])
    if required and not agents and "replay" in given:
        from lanework.runtime.replay import replaying

        call.agents = (replaying(None, given["replay"]),)
        return
    if required and not agents:
        raise CommandError(
            "This command needs an agent.",
            f"Give --agent FILE.py:NAME, or --model PROVIDER/ID with one of {model_prefixes()}.",
            status=WRONG_USAGE,
        )
    call.use_agents(agents)
