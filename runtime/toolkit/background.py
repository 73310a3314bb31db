"""Commands that go on while the model works. Each is one of the engine's background tasks."""

from collections.abc import Mapping
from typing import Any

import anyio
from attrs import Factory, frozen

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.runtime.toolkit.options import Approval, Folder
from lanework.runtime.toolkit.processes import Output
from lanework.runtime.toolkit.sandbox import Sandbox
from lanework.runtime.toolkit.shell import checked_shell, with_note

_LATEST_BYTES = 10_000
_LONGEST_WAIT = 600


@frozen
class _Command:
    output: Output
    scope: anyio.CancelScope = Factory(anyio.CancelScope)
    ended: anyio.Event = Factory(anyio.Event)


# By session and task. A command dies with this process, so there is nothing here to store.
_running: dict[tuple[str, str], _Command] = {}


def background_tools(
    cwd: Folder | None = None,
    *,
    approval: Approval = True,
    timeout: float = 8 * 3600,
    env: Mapping[str, str] | None = None,
    output_bytes: int = 40_000,
    sandbox: bool | Sandbox = False,
) -> list[Tool]:
    """Return `bash_background`, `bash_output` and `bash_stop`, for long builds, servers and watchers.

    A command is a background task of its lane: the model goes on at once, and hears of the outcome in a
    later message. `Lane.tasks` lists it and `Lane.cancel_task` stops it. It dies with this process, and the
    model is then told that its outcome is unknown. The options are those of `bash_tool`.

    Example:
        agent = Agent(model=model, tools=[bash_tool("project"), *background_tools("project")])

    Raises:
        UsageError: As for `bash_tool`.
    """
    shell = checked_shell(cwd, timeout, env, output_bytes, sandbox)

    async def bash_background(context: ToolContext[Any], command: str) -> ToolResult:
        """Start a command.

        Args:
            command: What to give to `bash -c`. Do not end it with `&`.
        """
        key = context.run.session, context.call_id
        running = _running[key] = _Command(Output(shell.output_bytes, context.progress))
        try:
            with running.scope:
                return await shell.run(context, command, None, running.output)
            return ToolResult(with_note(running.output.latest(_LATEST_BYTES), "Stopped by bash_stop."))
        finally:
            del _running[key]
            running.ended.set()

    description = (
        "Start a long bash command, such as a build or a server, in the project's root folder, and go on "
        "working. Its output comes in a later message when it ends, so there is no need to poll. It has no "
        f"input and at most {shell.longest:g} seconds."
    )
    return [
        shell.as_tool(bash_background, description, approval=approval, background=True, label="Background"),
        tool(_bash_output, name="bash_output", replay="safe", read_only=True, label="Output"),
        tool(_bash_stop, name="bash_stop", replay="safe", label="Stop"),
    ]


async def _bash_output(context: ToolContext[Any], task_id: str, wait: float = 0) -> ToolResult:
    """Show the latest output of a command that bash_background started.

    Args:
        task_id: The id that bash_background answered with.
        wait: Seconds to wait first, or until the command ends if that is sooner.
    """
    if (running := _running.get((context.run.session, task_id))) is None:
        return _not_running(task_id)
    with anyio.move_on_after(min(max(wait, 0), _LONGEST_WAIT)):
        await running.ended.wait()
    state = "It has ended." if running.ended.is_set() else "It is still running."
    return ToolResult(with_note(running.output.latest(_LATEST_BYTES), state))


async def _bash_stop(context: ToolContext[Any], task_id: str) -> ToolResult:
    """Stop a command that bash_background started.

    Args:
        task_id: The id that bash_background answered with.
    """
    if (running := _running.get((context.run.session, task_id))) is None:
        return _not_running(task_id)
    running.scope.cancel()
    await running.ended.wait()
    return ToolResult("Stopped.")


def _not_running(task_id: str) -> ToolResult:
    text = f"No command is running as {task_id!r:.80}. If it has ended, its outcome comes in a message."
    return ToolResult(text, is_error=True)
