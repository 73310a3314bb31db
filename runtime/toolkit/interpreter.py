"""One script in pydantic-monty, run from each `await` on tools to the next.

Monty's async API needs asyncio, so each stretch runs on its sync one in a thread. Monty's own worker process
does the computing, and no thread is held while the tools run.
"""

import contextlib
import json
import os
import signal
from collections.abc import AsyncIterator, Callable
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any

import anyio
import pydantic_monty as monty
from attrs import frozen

from lanework.providers import ToolResultMessage
from lanework.runtime.toolkit.processes import Output
from lanework.runtime.toolkit.stubs import Function

_VALUE_CHARACTERS = 4 * 2**20
_PRINTED_BYTES = 2**20
# Monty stops a script at each call, at each wait and at each name that the script does not define.
_PAUSES_PER_CALL = 10


class ScriptFailed(Exception):
    """The script has ended with an error, which is worded for the model."""


@frozen
class ScriptLimits:
    seconds: float
    memory_bytes: int
    calls: int


@frozen(eq=False)
class Call:
    id: int
    function: Function
    args: dict[str, Any]
    line: int


class Script:
    """`start` and `resume` return the calls that the script waits for, or none once it has ended."""

    def __init__(
        self, session: monty.MontySession, code: str, functions: dict[str, Function], calls: int
    ) -> None:
        self.printed = Output(_PRINTED_BYTES, lambda text: None)
        self.value = ""
        # The calls that the script has written and not awaited yet.
        self.unawaited: dict[int, Call] = {}
        self._session = session
        self._worker = session.worker_pid
        self._code = code
        self._functions = functions
        self._most_calls = calls
        self._calls = 0
        self._waiting: monty.FutureSnapshot | None = None

    async def start(self) -> list[Call]:
        return await self._run(lambda: self._session.feed_start(self._code, print_callback=self._print))

    async def resume(self, results: dict[Call, ToolResultMessage]) -> list[Call]:
        waiting = self._waiting
        assert waiting is not None
        settled = {call.id: _settled(call, results[call]) for call in sorted(results, key=attrgetter("id"))}
        return await self._run(lambda: waiting.resume(settled))

    async def _run(self, step: Callable[[], Any]) -> list[Call]:
        try:
            return await anyio.to_thread.run_sync(lambda: self._advance(step()), abandon_on_cancel=True)
        except (monty.MontyRuntimeError, monty.MontySyntaxError) as error:
            raise ScriptFailed(error.display().replace('File "<python-input-0>", ', "")) from None
        except monty.MontyError as error:
            raise ScriptFailed(f"The script was stopped: {error}") from None
        except anyio.get_cancelled_exc_class():
            # Monty has no other way to end a script that is computing.
            if self._worker is not None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._worker, signal.SIGKILL)
            raise

    def _advance(self, paused: Any) -> list[Call]:
        while not isinstance(paused, monty.MontyComplete):
            if isinstance(paused, monty.FutureSnapshot):
                self._waiting = paused
                return [self.unawaited.pop(key) for key in sorted(paused.pending_call_ids)]
            if isinstance(paused, monty.NameLookupSnapshot):
                paused = self._look_up(paused)
            elif paused.is_os_function:
                paused = paused.resume_not_handled()
            else:
                paused = paused.resume(self._take_call(paused))
        try:
            self.value = _shown(paused.output)
        except (TypeError, ValueError, RecursionError) as error:
            raise ScriptFailed(f"The script ran to its end, but its value cannot be shown: {error}") from None
        return []

    def _look_up(self, paused: monty.NameLookupSnapshot) -> Any:
        """A script may pass a function around before it calls it. Monty then knows it by its name."""
        if paused.variable_name not in self._functions:
            return paused.resume()

        def stand_in() -> None: ...

        stand_in.__name__ = paused.variable_name
        return paused.resume(value=stand_in)

    def _take_call(self, paused: monty.FunctionSnapshot) -> Any:
        name = paused.function_name
        if (function := self._functions.get(name)) is None:
            return {"exception": NameError(f"name {name!r} is not defined")}
        line = 1 + self._code.encode()[: paused.position.start].count(b"\n")
        self._calls += 1
        if self._calls > self._most_calls:
            raise ScriptFailed(f"At line {line}, the script passed its limit of {self._most_calls:,} calls.")
        positional = dict(zip(function.parameters, paused.args, strict=False))
        if len(positional) < len(paused.args) or positional.keys() & paused.kwargs.keys():
            return {"exception": TypeError(f"{name}() got too many positional arguments")}
        try:
            args = json.loads(_as_json(positional | paused.kwargs))
        except (TypeError, ValueError, RecursionError) as error:
            return {"exception": TypeError(f"the arguments of {name}() are not JSON: {error}")}
        self.unawaited[paused.call_id] = Call(paused.call_id, function, args, line)
        return {"future": ...}

    def _print(self, stream: str, text: str) -> None:
        self.printed.add(text.encode(errors="replace"))


@contextlib.asynccontextmanager
async def open_script(
    code: str, functions: dict[str, Function], limits: ScriptLimits, *, seed: str, now: float
) -> AsyncIterator[Script]:
    """With the same `seed`, `now` and outcomes, a script makes the same calls in the same order."""
    stack = contextlib.ExitStack()

    def start_worker() -> monty.MontySession:
        session = stack.enter_context(monty.Monty(min_processes=0)).checkout(
            limits={
                "max_feed_duration_secs": limits.seconds,
                "max_memory": limits.memory_bytes,
                "max_suspensions": 1000 + limits.calls * _PAUSES_PER_CALL,
            },
            os_policy={
                "datetime": datetime.fromtimestamp(now, UTC),
                "random_start": {"seed": seed},
                "sleep": "call_host",
            },
        )
        return stack.enter_context(session)

    try:
        yield Script(await anyio.to_thread.run_sync(start_worker), code, functions, limits.calls)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(stack.close)


def _settled(call: Call, result: ToolResultMessage) -> Any:
    if not result.is_error:
        return {"return_value": call.function.value_of(result)}
    if result.details == {"outcome": "unknown"}:
        # A script that could catch this might try again, and so repeat the effect.
        args = _as_json(call.args)
        raise ScriptFailed(f"Stopped at line {call.line}, at {call.function.name} {args:.300}. {result.text}")
    return {"exception": RuntimeError(f"{call.function.name}: {result.text}")}


def _shown(value: Any) -> str:
    if value is None or isinstance(value, str):
        return value or ""
    return _as_json(value, allow_nan=True)


def _as_json(value: Any, *, allow_nan: bool = False) -> str:
    """It is written piece by piece, since a small value whose parts are shared can be vast as JSON."""
    pieces, size = [], 0
    for piece in json.JSONEncoder(ensure_ascii=False, allow_nan=allow_nan, default=_plain).iterencode(value):
        size += len(piece)
        if size > _VALUE_CHARACTERS:
            raise ValueError(f"it is longer than the limit of {_VALUE_CHARACTERS:,} characters")
        pieces.append(piece)
    return "".join(pieces)


def _plain(value: Any) -> Any:
    if isinstance(value, set | frozenset):
        # A set has another order in each process, and a call must come out the same when it is replayed.
        return sorted(value, key=_as_json)
    if hasattr(value, "isoformat"):
        return value.isoformat()
    if isinstance(value, monty.MontyClassProxy):
        return value.attributes
    raise TypeError(f"it holds a value of type {type(value).__name__}")
