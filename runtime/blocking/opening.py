"""Opening a blocking runtime, for a block or for the life of the process."""

import atexit
import contextlib
import inspect
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager
from typing import Any, ParamSpec, TypeVar, cast

import trio

from lanework import runtime as aio
from lanework.runtime.blocking.handles import Runtime
from lanework.runtime.blocking.loop import Loop, when_ready

_P = ParamSpec("_P")
_T = TypeVar("_T")


def _with_arguments_of(model: Callable[_P, object]) -> Callable[[Callable[..., _T]], Callable[_P, _T]]:
    def decorate(function: Callable[..., _T]) -> Callable[_P, _T]:
        signature = inspect.signature(model).replace(return_annotation=inspect.Signature.empty)
        cast(Any, function).__signature__ = signature
        return function

    return decorate


@_with_arguments_of(aio.open_runtime)
@contextlib.contextmanager
def open_runtime(*args: Any, **options: Any) -> Iterator[Runtime]:
    """Open a runtime for a `with` block. It takes the arguments of `lanework.runtime.open_runtime`."""
    runtime, ended = _start(aio.open_runtime(*args, **options))
    try:
        yield runtime
    finally:
        runtime.close()
    if not runtime._loop.is_inherited:
        ended.result()


@_with_arguments_of(aio.open_runtime)
def start_runtime(*args: Any, **options: Any) -> Runtime:
    """Open a runtime that stays open until its `close()`, or until the process exits."""
    runtime, ended = _start(aio.open_runtime(*args, **options))
    atexit.register(runtime.close)
    ended.add_done_callback(lambda _: atexit.unregister(runtime.close))
    return runtime


def _start(opening: AbstractAsyncContextManager[aio.Runtime]) -> tuple[Runtime, Future[Any]]:
    loop, scope = Loop(), trio.CancelScope()
    opened: Future[aio.Runtime] = Future()

    async def keep_open() -> None:
        async with opening as inner:
            opened.set_result(inner)
            try:
                await inner.wait_closed()
            except aio.StorageError as fault:
                loop.ended_by = fault

    ended = loop.start(keep_open, scope)
    try:
        return Runtime(loop, when_ready(opened, ended)), ended
    except BaseException:
        loop.post(scope.cancel)
        raise
