"""A tool's `recover` and `undo` functions, which take any of its parameters, and what `recover` says."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from attrs import frozen

from lanework.lanes._tools.signatures import read_parameters, routine_of
from lanework.lanes._tools.tool_context import ToolContext
from lanework.providers import ToolResultMessage, UsageError


@frozen
class Done:
    """From a tool's `recover` function, or for `Lane.settle`: the call that was cut off did take effect.

    Args:
        result: What the tool would have returned. It becomes the call's result.
    """

    result: Any = "Done."


@frozen
class NotDone:
    """From a tool's `recover` function, or for `Lane.settle`: the call took no effect, so it runs again.

    After a timeout, `recover` is asked only once the call's thread and its inner calls have stopped. They get
    as long again as the `timeout`, and otherwise the outcome is unknown. A call that times out twice is not
    run a third time. An abort does not ask `recover`, but a later undo does.
    """


class Companion:
    """Hands a function those of a call's arguments that it names."""

    def __init__(self, function: Callable[..., Any], takes: Callable[[str], bool], option: str) -> None:
        self._function = function
        self._parameters = read_parameters(function)
        for each in self._parameters:
            is_needed = each.default is each.empty and each.kind is not each.VAR_KEYWORD
            name = "result" if each.annotation is ToolResultMessage else each.name
            if is_needed and each.annotation is not ToolContext and not takes(name):
                raise UsageError(f"{option}= takes {each.name!r}, which is not one of the tool's parameters.")

    def given(self, values: Mapping[str, Any], result: ToolResultMessage | None = None) -> Callable[..., Any]:
        """Return a function of the context alone, which is async if this one is."""

        def call(_lanework_context: ToolContext[Any], /, **ignored: Any) -> Any:
            return self._bound(values, result, _lanework_context)()

        async def call_async(_lanework_context: ToolContext[Any], /, **ignored: Any) -> Any:
            return await call(_lanework_context)

        return call_async if inspect.iscoroutinefunction(routine_of(self._function)) else call

    def _bound(
        self, values: Mapping[str, Any], result: ToolResultMessage | None, context: ToolContext[Any]
    ) -> Callable[[], Any]:
        positional: list[Any] = []
        named: dict[str, Any] = {}
        for each in self._parameters:
            if each.kind is each.VAR_KEYWORD:
                named = {**values, **named}
            elif each.annotation is ToolContext:
                named[each.name] = context
            elif each.annotation is ToolResultMessage:
                named[each.name] = result
            elif each.name in values:
                named[each.name] = values[each.name]
            elif each.name == "result" and result is not None:
                named[each.name] = result.text if each.annotation is str else result
        for each in self._parameters:
            if each.kind is each.POSITIONAL_ONLY:
                positional.append(named.pop(each.name, each.default))
        return partial(self._function, *positional, **named)
