"""One life of a simulated process: it runs the script, passes crash points, and may die at one.

From the moment of death every commit is refused and no tool, request or hook begins. What was
already under way stops as soon as it can be stopped, and the life is over only when it has. To the
database and the outside world that is a kill during which those calls got a little further.
"""

import contextlib
import inspect
import logging
import os
import threading
from collections import Counter
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

import anyio

from lanework.hooks.host_code import Unwinding
from lanework.lanes import Agent
from lanework.runtime import Runtime, open_runtime
from lanework.runtime._core.crash_control import CrashControl, current_call_id, probing_tools

Stage = Callable[[Runtime], Awaitable[object]]
Database = str | os.PathLike[str]

current_life: ContextVar["Life"] = ContextVar("current_life")
_POLL_SECONDS = 0.002
_TURNS_OF_THE_LOOP = 4


class Killed(Unwinding):
    """Unwinds the host's code. It is no `Exception`, so that its error handlers do not run."""


class SimulatedCrash(Exception):
    """What the engine sees of a crash."""


def crash_point(name: str) -> None:
    """Let a sweep crash here too, as between two effects of one tool.

    Outside a sweep it does nothing, so it can stay in the tool. It works in plain and in async functions.

    Args:
        name: What the report calls this point.
    """
    if (life := current_life.get(None)) is not None:
        life.reach(f"at {name}")


class Life:
    def __init__(self, crash_at: str | None = None) -> None:
        self.crash_at = crash_at
        self.points: list[str] = []
        # The id of each call that was entered, with its tool's name.
        self.calls: dict[str, str] = {}
        # For each answer of a `recover` function: the call's id, its tool's name, and the answer.
        self.verdicts: list[tuple[str, str, object]] = []
        self.dead = False
        self.hung = False
        self._counts: Counter[str] = Counter()
        self._threads = 0
        self._state = threading.Condition()
        self._loop_thread = threading.get_ident()
        self._running: tuple[CrashControl, anyio.CancelScope] | None = None

    def reach(self, kind: str) -> None:
        """Pass a crash point, on any thread. Raises `Killed` at the chosen one and ever after."""
        with self._state:
            self.require_alive()
            self._counts[kind] += 1
            self.points.append(point := f"{kind} #{self._counts[kind]}")
            if point == self.crash_at:
                self.crash()
            self.require_alive()

    def require_alive(self) -> None:
        if self.dead:
            raise Killed

    def crash(self) -> None:
        self.dead = True
        if self._running is None:
            return
        control, script = self._running

        def stop() -> None:
            control.kill(SimulatedCrash())
            script.cancel()

        if threading.get_ident() == self._loop_thread:
            stop()
        else:
            control.post(stop)

    @contextlib.contextmanager
    def in_thread(self) -> Iterator[None]:
        """Keep the next life from starting while a tool's thread is still at work."""
        with self._state:
            self._threads += 1
        try:
            yield
        finally:
            with self._state:
                self._threads -= 1
                self._state.notify_all()

    async def run(
        self,
        database: Database,
        agents: Sequence[Agent],
        stages: Sequence[Stage],
        options: Mapping[str, Any],
        timeout: float,
    ) -> None:
        """Run each stage in a runtime of its own. Raises what the script raises, unless it crashed."""
        token, over = current_life.set(self), threading.Event()
        failure: BaseException | None = None
        try:
            async with anyio.create_task_group() as watchdog:
                watchdog.start_soon(self._watch, over, timeout)
                try:
                    for stage in stages:
                        if not self.dead:
                            with probing_tools(_with_points):
                                await self._run_stage(database, agents, stage, options)
                except anyio.get_cancelled_exc_class():
                    raise
                except BaseException as error:
                    # It is raised after the task group, which would wrap it in an ExceptionGroup.
                    failure = None if self.dead and _follows_from_death(error) else error
                finally:
                    over.set()
        finally:
            current_life.reset(token)
        if self._threads and not await _in_real_time(lambda: self._wait_for_threads(timeout)):
            self.hung = True
        if failure is not None:
            raise failure

    async def _run_stage(
        self, database: Database, agents: Sequence[Agent], stage: Stage, options: Mapping[str, Any]
    ) -> None:
        async with open_runtime(database, *agents, **options) as runtime:
            control = CrashControl(runtime)
            control.around_commits(self._around_commit)
            with anyio.CancelScope() as script:
                self._running = control, script
                self.require_alive()
                await stage(runtime)
                if not control.is_stopped:
                    await _finish_work(runtime)

    def _around_commit(self, when: str) -> None:
        if when == "before" and self.crash_at == f"before commit #{self._counts['before commit'] + 1}":
            self._let_the_loop_run()
        with as_the_engine_sees_it():
            self.reach(f"{when} commit")

    def _let_the_loop_run(self) -> None:
        """A commit may stall before the end comes. Whatever does not wait for it should get to act."""
        if self._running is not None and threading.get_ident() != self._loop_thread:
            for _ in range(_TURNS_OF_THE_LOOP):
                turned = threading.Event()
                self._running[0].post(turned.set)
                if not turned.wait(1):
                    return

    async def _watch(self, over: threading.Event, timeout: float) -> None:
        if not await _in_real_time(lambda: over.wait(timeout)):
            self.hung = True
            self.crash()

    def _wait_for_threads(self, timeout: float) -> bool:
        with self._state:
            return self._state.wait_for(lambda: not self._threads, timeout)


def _with_points(role: str, name: str, function: Callable[[], Any]) -> Callable[[], Any]:
    """Put a point before and after a tool's function, its `recover` or its `undo`."""
    life, call_id, after = current_life.get(), current_call_id() or "", f"after {role} {name}"

    def ended(result: object) -> None:
        if role == "recover":
            life.verdicts.append((call_id, name, result))
        life.reach(after)

    def enter() -> Any:
        with as_the_engine_sees_it():
            life.reach(f"before {role} {name}")
            if role != "recover":
                life.calls[call_id] = name if role == "tool" else f"the undo of {name}"
            try:
                result = function()
            except Exception:
                ended(None)
                raise
            if inspect.isawaitable(result):
                return then(ended, result)
            ended(result)
            return result

    async def on_the_loop() -> Any:
        return await enter()

    def in_a_thread() -> Any:
        with life.in_thread():
            return enter()

    return on_the_loop if inspect.iscoroutinefunction(function) else in_a_thread


async def then(ended: Callable[[Any], None], work: Awaitable[Any]) -> Any:
    """Call `ended` once `work` has returned or failed. Work that is cancelled or parked has no end."""
    with as_the_engine_sees_it():
        try:
            result = await work
        except Exception:
            ended(None)
            raise
        ended(result)
        return result


@contextlib.contextmanager
def as_the_engine_sees_it() -> Iterator[None]:
    """The engine takes a death for an ordinary error, whose outcome it can no longer commit."""
    try:
        yield
    except BaseException as error:
        if _holds_kill(error):
            raise SimulatedCrash from None
        raise


def _holds_kill(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return error.subgroup(Killed) is not None
    return isinstance(error, Killed)


def _follows_from_death(error: BaseException) -> bool:
    return isinstance(error, Exception) or _holds_kill(error)


async def _in_real_time(wait: Callable[[], bool]) -> bool:
    """A deadline on the loop would pass at once under a mock clock."""
    return await anyio.to_thread.run_sync(wait, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))


async def _finish_work(runtime: Runtime) -> None:
    """Let all that the script set going come to rest, as in a program that stays up."""
    await runtime.resume_all()
    while any(info.status == "running" for info in await runtime.sessions(limit=2**31)):
        await anyio.sleep(_POLL_SECONDS)


def _is_no_simulated_crash(record: logging.LogRecord) -> bool:
    """Hundreds of quarantines that were asked for would bury the log lines that matter."""
    life = current_life.get(None)
    return life is None or not life.dead


logging.getLogger("lanework").addFilter(_is_no_simulated_crash)
