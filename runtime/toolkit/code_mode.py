"""Code mode: the model writes a script, and each tool that the script awaits is an inner call.

Nothing of the interpreter is stored. After a crash or an approval the script runs again from its first line,
and the calls that it has made return their stored results. That holds because nothing else can vary: the
clock stands still, `random` is seeded, and calls that are awaited together come back together.
"""

import importlib.util
import time
from collections import Counter
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskStatus

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import ToolResultMessage, UsageError
from lanework.runtime.toolkit.mcp_servers import McpServer
from lanework.runtime.toolkit.options import checked_seconds
from lanework.runtime.toolkit.stubs import Function, stubs_of

if TYPE_CHECKING:
    from lanework.runtime.toolkit.interpreter import Call, Script

_DESCRIPTION = """\
Run a Python script that calls the functions below. Use it to loop, to combine calls, and to filter what \
they return. You get back only what it prints and the value of its last expression.

Write `await` before each call, at the top level if you like, and use `asyncio.gather` for calls that can \
run together. A call that fails or is denied raises RuntimeError. The language is a subset of Python, with \
few modules, such as asyncio, datetime, json, math, random and re. There are no files, no network and no \
sleep. Nothing is kept between scripts. A script may make {calls:,} calls and compute for {seconds:g} seconds.

```python
{stubs}
```"""


def code_tool(
    tools: Iterable[Tool | Callable[..., Any]],
    *,
    seconds: float = 10,
    memory_bytes: int = 128 * 2**20,
    calls: int = 1000,
) -> Tool:
    """Return the tool `run_code`, with which the model calls `tools` from a Python script of its own.

    The script runs in pydantic-monty, with no files and no network. Each of its calls is a
    `ToolContext.call`: it is validated, guarded and approved as the model's own are, and neither a crash nor
    a wait in the middle of a script repeats one. It needs the extra `code`.

    Example:
        agent = Agent(model=model, tools=[code_tool([weather], calls=50)])

    Args:
        tools: What a script may call. The agent need not have them too.
        seconds: How long a script may compute. The time that its calls take does not count.
        memory_bytes: How much memory it may use.
        calls: How many calls it may make.

    Raises:
        UsageError: pydantic-monty is not installed, two tools have the same name, or a limit is wrong.

    Notes:
        After a wait or a crash the script runs again from its first line. So that it takes the same path, its
        clock stands still and `random` is seeded.

        The model sees a typed stub of each tool. In a name, `-` becomes `_`, and a keyword or built-in gets a
        final `_`. A call returns text if its tool is annotated `str` or `ToolResult`, and otherwise the
        value, if the text is JSON. Images and files are left out. Calls in `asyncio.gather` run together, or
        in order if one of them is `sequential`. A call that lacks `await` is not made, and the result says
        so.

        A call that fails or is denied raises `RuntimeError` in the script. One whose outcome is unknown ends
        the script, which could otherwise repeat the effect. An error in the script gives an error result with
        the traceback, what was printed and a count of the calls. 1 MiB of what is printed is kept. The final
        value, and one call's arguments, may have about 4 million characters as JSON.
    """
    if importlib.util.find_spec("pydantic_monty") is None:
        raise UsageError('code_tool needs the extra "code". In a clone, run: pip install ".[code]"')
    from lanework.runtime.toolkit.interpreter import ScriptFailed, ScriptLimits, open_script

    for option, count in {"memory_bytes": memory_bytes, "calls": calls}.items():
        if type(count) is not int or count < 1:
            raise UsageError(f"{option} must be a whole number above 0, not {count!r:.80}.")
    limits = ScriptLimits(checked_seconds(seconds, "seconds"), memory_bytes, calls)
    functions = _functions_of(tools)

    async def run_code(context: ToolContext[Any], code: str) -> ToolResult:
        """Run a script.

        Args:
            code: The Python script.
        """
        now = await context.memo("now", time.time)
        made: Counter[str] = Counter()
        async with open_script(code, functions, limits, seed=context.call_id, now=now) as script:
            try:
                waiting = await script.start()
                while waiting:
                    results = await _make_calls(context, waiting)
                    made.update(each.function.name for each in waiting)
                    waiting = await script.resume(results)
            except ScriptFailed as failure:
                return ToolResult(_report(script, str(failure), _earlier(made)), is_error=True)
        return ToolResult(_report(script, script.value, _not_made(script)) or "[No output.]")

    used = [each.tool for each in functions.values()]
    # Remote access looks for this mark of a shell that has no sandbox.
    vars(run_code)["unsandboxed"] = any(getattr(each.function, "unsandboxed", False) for each in used)
    description = _DESCRIPTION.format(calls=calls, seconds=seconds, stubs=stubs_of([*functions.values()]))
    # It counts as read-only, because each of its calls is checked against the session's policy.
    return tool(run_code, description=description, replay="safe", read_only=True, uses=used, label="Code")


def _functions_of(tools: Iterable[Tool | Callable[..., Any]]) -> dict[str, Function]:
    if isinstance(tools, str) or not isinstance(tools, Iterable):
        raise UsageError(f"code_tool takes a list of tools, not {tools!r:.80}.")
    functions: dict[str, Function] = {}
    for each in tools:
        if isinstance(each, McpServer):
            raise UsageError("A script's tools must be known at the start. Take a server's from mcp_tools.")
        function = Function.of(each if isinstance(each, Tool) else tool(each))
        if functions.setdefault(function.name, function) is not function:
            raise UsageError(f"Two tools would be named {function.name!r} in a script. Rename one.")
    return functions


async def _make_calls(context: ToolContext[Any], calls: list["Call"]) -> dict["Call", ToolResultMessage]:
    results = {}

    async def make(call: "Call", *, task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED) -> None:
        task_status.started()
        results[call] = await context.call(call.function.tool, call.args)

    if len(calls) == 1 or any(each.function.tool.sequential for each in calls):
        for each in calls:
            await make(each)
    else:
        async with anyio.create_task_group() as tasks:
            # They are started in order, so that equal calls do not swap their results in a replay.
            for each in calls:
                await tasks.start(make, each)
    return results


def _report(script: "Script", *parts: str) -> str:
    return "\n".join(filter(None, [script.printed.text().removesuffix("\n"), *parts]))


def _earlier(made: Counter[str]) -> str:
    listed = ", ".join(f"{count} of {name}" for name, count in made.items())
    return f"[Calls made before it stopped, whose effects remain: {listed}.]" if made else ""


def _not_made(script: "Script") -> str:
    listed = ", ".join({f"{each.function.name} at line {each.line}": 0 for each in script.unawaited.values()})
    return f"[These calls were not made, since they lack an await: {listed}.]" if listed else ""
