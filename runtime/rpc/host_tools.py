"""Tools that the host defines. Running one, asking about it and undoing it are calls back to the host."""

from collections.abc import Callable
from operator import methodcaller
from typing import Any, Literal

import anyio
from attrs import Factory, asdict, frozen

from lanework.hooks import RunInfo
from lanework.lanes import Tool
from lanework.providers import ToolResultMessage, UsageError
from lanework.runtime import Document, Done, NotDone, ToolContext, ToolResult, tool
from lanework.runtime.rpc import host_calls
from lanework.runtime.rpc.host_calls import HostCalls, HostError, UnreadableAnswer, Whose

_ANY_ARGUMENTS = {"type": "object"}


@frozen(kw_only=True)
class ToolDefinition:
    """`parameters` is a JSON Schema of type object. The options are those of a Python tool.

    With `recover` the host is sent `tool.recover`, and with `undo` it is sent `tool.undo`. With
    `recover_undo` it is also asked about an undo that was cut off.
    """

    name: str
    description: str = ""
    parameters: dict[str, Any] | None = None
    replay: Literal["safe", "unsafe"] = "unsafe"
    approval: bool = False
    approval_timeout: float | None = None
    timeout: float | None = None
    read_only: bool = False
    sequential: bool = False
    background: bool = False
    label: str | None = None
    recover: bool | Literal["ask"] = False
    undo: bool = False
    recover_undo: bool = False
    aliases: list[str] = Factory(list)


def whose(run: RunInfo) -> Whose:
    return Whose(session=run.session, lane=run.lane, run_id=run.run_id, metadata=run.metadata)


def host_tool(
    definition: ToolDefinition, host: HostCalls, running: dict[str, ToolContext[Any]], timeout: float
) -> Tool:
    """`running` gets the context of each call while it runs. `timeout` bounds each `tool.recover`."""

    def about(context: ToolContext[Any], args: dict[str, Any]) -> dict[str, Any]:
        return {"run": whose(context.run), "call_id": context.call_id, "name": definition.name, "args": args}

    async def act(method: str, request: host_calls.ToolRequest, context: ToolContext[Any]) -> ToolResult:
        running[context.call_id] = context
        try:
            answer = await host.ask(method, request, effect=context.call_id if can_be_asked else None)
        except HostError as error:
            return ToolResult(str(error), is_error=True)
        except UnreadableAnswer as error:
            return _lost(error)
        finally:
            running.pop(context.call_id, None)
        return _as_result(context, answer)

    # The odd names leave every ordinary one free for the tool's own parameters.
    async def call(_lanework_context: ToolContext[Any], /, **args: Any) -> ToolResult:
        request = host_calls.ToolRequest(**about(_lanework_context, args))
        return await act("tool.call", request, _lanework_context)

    async def undo(
        _lanework_context: ToolContext[Any], _lanework_result: ToolResultMessage, /, **args: Any
    ) -> ToolResult:
        request = host_calls.UndoRequest(**about(_lanework_context, args), result=_lanework_result)
        return await act("tool.undo", request, _lanework_context)

    def finder(*, of_undo: bool) -> Callable[..., Any]:
        async def recover(_lanework_context: ToolContext[Any], /, **args: Any) -> Done | NotDone | None:
            request = host_calls.RecoverRequest(**about(_lanework_context, args), of_undo=of_undo)
            with anyio.fail_after(timeout):
                await host.until_stopped(request.call_id)
                verdict = await host.ask("tool.recover", request)
            if isinstance(verdict, host_calls.DoneVerdict):
                return Done(_as_result(_lanework_context, verdict.result))
            return None if verdict is None else NotDone()

        return recover

    if definition.recover_undo and not definition.undo:
        raise UsageError(f"The tool {definition.name!r} has recover_undo, but no undo.")
    can_be_asked = definition.recover is True or definition.recover_undo
    options = asdict(definition, recurse=False)
    options["parameters"] = definition.parameters or {"type": "object", "properties": {}}
    options["recover"] = finder(of_undo=False) if definition.recover is True else definition.recover or None
    options["undo"] = undo if definition.undo else None
    if options.pop("recover_undo"):
        recover = finder(of_undo=True)
        options["undo"] = tool(undo, parameters=_ANY_ARGUMENTS, timeout=definition.timeout, recover=recover)
    return tool(call, **options)


def _as_result(context: ToolContext[Any], answer: str | host_calls.ToolAnswer) -> ToolResult:
    if isinstance(answer, str):
        return ToolResult(answer)
    try:
        _stage(context, answer)
    except UsageError as error:
        return _lost(error)
    return ToolResult(answer.content, details=answer.details, is_error=answer.is_error, usage=answer.usage)


def _lost(error: Exception) -> ToolResult:
    text = f"The call ran, but its result is lost: {error}"
    return ToolResult(text, is_error=True, details={"outcome": "unknown"})


def _stage(context: ToolContext[Any], answer: host_calls.ToolAnswer) -> None:
    if answer.terminate:
        context.terminate()
    if answer.hand_off is not None:
        context.hand_off(answer.hand_off)
    for name, fields in answer.documents.items():
        context.update(Document(name, dict[str, Any]), methodcaller("update", fields))
