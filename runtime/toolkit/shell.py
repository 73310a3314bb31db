"""The bash tool. Without a sandbox, a command can do whatever the host's user can."""

import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from attrs import frozen

from lanework.lanes import Tool, ToolContext, ToolResult, tool
from lanework.providers import UsageError
from lanework.runtime.toolkit.options import (
    Approval,
    Folder,
    checked_root,
    checked_seconds,
    checked_strings,
    folder_of,
)
from lanework.runtime.toolkit.processes import Output, run_process
from lanework.runtime.toolkit.sandbox import Bubblewrap, Sandbox, plain_variables

_SECRET_PREFIXES = ("ANTHROPIC_", "OPENAI_", "AZURE_OPENAI_")
_SECRET_SUFFIXES = (
    "_API_KEY",
    "AWS_BEARER_TOKEN_BEDROCK",
    "GOOGLE_OAUTH_ACCESS_TOKEN",
    "CLOUDSDK_AUTH_ACCESS_TOKEN",
)


def bash_tool(
    cwd: Folder | None = None,
    *,
    approval: Approval = True,
    timeout: float = 120,
    env: Mapping[str, str] | None = None,
    output_bytes: int = 2**20,
    sandbox: bool | Sandbox = False,
) -> Tool:
    """Return the tool `bash`. Without `sandbox`, a command can do whatever this process's user can.

    Each call gets a new shell with no input. A timeout or an abort stops its process group, and so does the
    death of this process. After a crash the command is not run again: the model is told that its outcome
    is unknown.

    Example:
        bash = bash_tool("project", approval=lambda args: args["command"] != "git status", timeout=30)
        agent = Agent(model=model, tools=[bash])

    Args:
        cwd: Where each command starts. By default the lane's folder, `ToolContext.cwd`.
        approval: Whether a command waits for a person, or a function of the arguments that says so.
        timeout: The seconds that a command gets. The model may ask for fewer.
        env: Variables to add to this process's own, from which provider keys are left out.
        output_bytes: How much output is kept: half from its start and half from its end.
        sandbox: True or a `Sandbox`, to keep commands in `cwd` and off the network. It needs bubblewrap.

    Raises:
        UsageError: `cwd` is not a folder that exists, bash is not on the PATH, an option is wrong, or the
            sandbox cannot be had.

    Notes:
        Output and errors come back together. The provider keys that are left out of the environment are
        `ANTHROPIC_*`, `OPENAI_*`, `AZURE_OPENAI_*`, `*_API_KEY`, `AWS_BEARER_TOKEN_BEDROCK`,
        `GOOGLE_OAUTH_ACCESS_TOKEN` and `CLOUDSDK_AUTH_ACCESS_TOKEN`.

        When a command ends or is stopped, its process group gets SIGTERM, and SIGKILL at most a second later.
        On Linux, so do the groups that it made. If this process dies, only the command's own group gets
        SIGKILL. In a sandbox, all its processes are killed in either case, with no SIGTERM first.
    """
    shell = checked_shell(cwd, timeout, env, output_bytes, sandbox)

    async def bash(context: ToolContext[Any], command: str, timeout: float | None = None) -> ToolResult:
        """Run a command.

        Args:
            command: What to give to `bash -c`.
            timeout: Seconds after which to stop it, if fewer than the limit.
        """
        return await shell.run(context, command, timeout, Output(shell.output_bytes, context.progress))

    description = (
        "Run a bash command in the project's root folder and return its output and errors. Each call has a "
        f"new shell, no input and at most {shell.longest:g} seconds. What it leaves in the background is "
        "stopped."
    )
    return shell.as_tool(bash, description, approval=approval, label="Bash")


@frozen
class Shell:
    """How commands are run."""

    added: dict[str, str]
    folder: Path | None
    longest: float
    output_bytes: int
    program: str
    sandbox: Bubblewrap | None = None

    def as_tool(self, function: Callable[..., Any], description: str, **options: Any) -> Tool:
        if self.sandbox is None:
            # Remote access refuses an agent that has such a tool.
            vars(function)["unsandboxed"] = True
        else:
            description += f" {self.sandbox.description}"
        return tool(function, description=description, **options)

    async def run(
        self, context: ToolContext[Any], command: str, timeout: float | None, output: Output
    ) -> ToolResult:
        seconds = min(timeout, self.longest) if timeout and timeout > 0 else self.longest
        folder = folder_of(self.folder, context)
        arguments = [self.program, "-c", command, "bash"]
        try:
            if self.sandbox is None:
                variables = _without_keys()
            else:
                arguments, variables = self.sandbox.around(arguments, folder), plain_variables()
            status = await run_process(arguments, folder, variables | self.added, seconds, output)
        except (OSError, ValueError, UsageError) as error:
            return ToolResult(f"The command could not start: {error}", is_error=True)
        text = output.text()
        if status is None:
            text = with_note(text, f"Stopped after {seconds:g} seconds: timed out.")
        elif status != 0:
            text = with_note(text, f"Exit status {status}.")
        return ToolResult(text or "[No output.]", details={"exit_status": status}, is_error=status != 0)


def checked_shell(
    cwd: Folder | None,
    timeout: float,
    env: Mapping[str, str] | None,
    output_bytes: int,
    sandbox: bool | Sandbox,
) -> Shell:
    folder, added = checked_root(cwd, "cwd"), checked_strings(env, "env")
    longest = checked_seconds(timeout, "timeout")
    if not isinstance(output_bytes, int) or output_bytes < 2:
        raise UsageError(f"output_bytes must be a whole number above 1, not {output_bytes!r:.80}.")
    if not isinstance(sandbox, bool | Sandbox):
        raise UsageError(f"sandbox must be True, False or a Sandbox, not {sandbox!r:.80}.")
    if (program := shutil.which("bash")) is None:
        raise UsageError("The bash tool needs bash, which is not on the PATH.")
    bubblewrap = None
    if sandbox:
        bubblewrap = Bubblewrap.that_works(Sandbox() if sandbox is True else sandbox, program, folder)
    return Shell(added, folder, longest, output_bytes, program, bubblewrap)


def with_note(output: str, note: str) -> str:
    if output and not output.endswith("\n"):
        output += "\n"
    return f"{output}[{note}]"


def _without_keys() -> dict[str, str]:
    return {
        name: value
        for name, value in os.environ.items()
        if not (name.upper().startswith(_SECRET_PREFIXES) or name.upper().endswith(_SECRET_SUFFIXES))
    }
