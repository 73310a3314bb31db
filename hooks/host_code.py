"""Calling the host's functions so that they fail alone."""

import inspect
import logging
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import anyio

from lanework.hooks.wrong_loop import wrong_loop_advice

_loop_log = logging.getLogger("lanework.loop")


class Unwinding(BaseException):
    """What Lanework raises through the host's code on purpose, so it is never the host's failure."""


async def call_host(function: Callable[..., Any], *args: Any) -> Any:
    """Call a sync or async function. Whatever it fails with comes out as an ordinary `Exception`."""
    try:
        result = function(*args)
        return await result if inspect.isawaitable(result) else result
    except BaseException as error:
        if wrong_loop_advice(error):
            # A tool's error goes to the model, which cannot mend this one. A person has to hear of it.
            _loop_log.warning("%s", describe_error(error))
        if not isinstance(error, Exception) and _is_own_failure(error):
            raise RuntimeError(describe_error(error)) from error
        raise


async def call_anywhere(function: Callable[[], Any], *, abandon_on_cancel: bool = False) -> Any:
    """Like `call_host`, but a plain function runs in a thread."""
    if inspect.iscoroutinefunction(function):
        return await call_host(function)
    run_sync = partial(anyio.to_thread.run_sync, abandon_on_cancel=abandon_on_cancel)
    [made] = await call_host(run_sync, lambda: in_thread(function))
    # A lambda may hand back a coroutine, which `call_host` awaits.
    return await call_host(lambda: made)


def in_thread(function: Callable[[], Any]) -> list[Any]:
    """For a worker thread to run. The result is in a list, since trio refuses a coroutine from one."""
    try:
        return [function()]
    except (StopIteration, GeneratorExit) as error:
        # An asyncio future cannot carry these two errors to the task that waits, so they get another type.
        raise RuntimeError(describe_error(error)) from error


def _is_own_failure(error: BaseException) -> bool:
    if isinstance(error, BaseExceptionGroup):
        return any(_is_own_failure(member) for member in error.exceptions)
    # Awaiting a future that somebody else cancelled raises CancelledError too. If our own task is not being
    # cancelled, that is a failure of the host's code.
    if (asyncio := sys.modules.get("asyncio")) and isinstance(error, asyncio.CancelledError):
        try:
            return not asyncio.current_task().cancelling()
        except RuntimeError:
            return True
    if isinstance(error, GeneratorExit):
        # When Python closes a coroutine, it raises a new GeneratorExit in each frame, so the traceback has
        # one entry. A longer traceback means that the host's code raised it.
        return error.__traceback__ is not None and error.__traceback__.tb_next is not None
    trio = sys.modules.get("trio")
    return not (
        isinstance(error, KeyboardInterrupt | Unwinding) or (trio and isinstance(error, trio.Cancelled))
    )


def describe_error(error: BaseException) -> str:
    """Return "Type: message", followed by advice if the code was written for the other event loop."""
    description = _type_and_message(error)
    if advice := wrong_loop_advice(error):
        return f"{description.rstrip('.')}. {advice}"
    return description


def _type_and_message(error: BaseException) -> str:
    """Look through the groups that task groups add."""
    if isinstance(error, BaseExceptionGroup):
        return "; ".join(_type_and_message(member) for member in error.exceptions)
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__
