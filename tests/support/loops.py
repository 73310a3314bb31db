"""Running one test on both event loops."""

import functools
import inspect

import anyio
import pytest


def both_loops(test):
    def run(*, loop, **arguments):
        anyio.run(functools.partial(test, **arguments), backend=loop)

    functools.update_wrapper(run, test)
    del run.__wrapped__  # pytest-trio must see a plain function
    parameters = [*inspect.signature(test).parameters.values()]
    run.__signature__ = inspect.Signature(
        [*parameters, inspect.Parameter("loop", inspect.Parameter.KEYWORD_ONLY)]
    )
    return pytest.mark.parametrize("loop", ["trio", "asyncio"])(run)
