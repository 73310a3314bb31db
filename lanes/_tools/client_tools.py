"""Tools that a client runs, such as a browser. The call parks until its result is provided."""

from typing import Any

from attrs import evolve

from lanework.lanes._records.state import ClientToolSpec
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import ToolResult, as_result
from lanework.lanes._tools.tools import Tool, tool
from lanework.providers import ToolResultMessage, UsageError, to_json
from lanework.providers.encoding import converter, is_number

_NO_PARAMETERS = {"type": "object", "properties": {}}


def client_tool(
    name: str,
    description: str = "",
    parameters: dict[str, Any] | None = None,
    *,
    timeout: float | None = None,
    **options: Any,
) -> Tool:
    """Make a tool that runs outside this process, such as in the user's browser.

    A call that has passed validation, hooks and approval waits as a pending request of the kind "tool",
    until `Lane.provide` gives its result. It holds no task meanwhile, and outlives the process.

    Example:
        locate = client_tool("locate", "Ask the browser where the user is.", timeout=60)

    Args:
        name: What the model calls it.
        description: What the model is told.
        parameters: The JSON Schema of its arguments. By default it takes none.
        timeout: Seconds after which the model is told that the client did not answer.
        options: Those of `tool`, such as `approval` and `read_only`.
    """
    if not (timeout is None or (is_number(timeout) and timeout > 0)):
        raise UsageError(f"Tool {name!r}: timeout= must be seconds above 0, or None, not {timeout!r:.80}.")

    async def wait_for_client(_lanework_context: ToolContext[Any], /, **args: Any) -> ToolResult:
        answer = await _lanework_context._wait("tool", timeout, None)
        if "value" not in answer:
            late = "The client did not answer in time. It may or may not have run the call."
            return ToolResult(late, is_error=True)
        return from_answer(answer["value"])

    # Running it again after a crash only finds the request that it made, or the answer to that.
    options = {"replay": "safe", **options}
    schema = _NO_PARAMETERS if parameters is None else parameters
    return tool(wait_for_client, name=name, description=description, parameters=schema, **options)


def declared(spec: ClientToolSpec) -> Tool:
    return client_tool(spec.name, spec.description, spec.parameters, timeout=spec.timeout)


def as_answer(value: object, *, is_error: bool = False) -> Any:
    """Return a result that comes from outside as the JSON that ends its call's wait."""
    result = as_result(value)
    result = evolve(result, is_error=result.is_error or bool(is_error))
    return to_json(
        ToolResultMessage(
            call_id="", name="", content=result.content, details=result.details, is_error=result.is_error
        )
    )


def from_answer(value: Any) -> ToolResult:
    given = converter.structure(value, ToolResultMessage)
    return ToolResult(given.content, details=given.details, is_error=given.is_error)
