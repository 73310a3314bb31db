"""`serve --remote`: from its options to a published listener, and pairing at the terminal."""

import io
import os
import sys
from functools import partial
from typing import Any

import anyio
import segno
from anyio.abc import TaskStatus

from lanework.lanes import Tool
from lanework.runtime import LaneworkError, Runtime, UsageError
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError
from lanework.runtime.cli.output import Line, Printer
from lanework.runtime.cli.remote_options import STABLE_PORT
from lanework.runtime.cli.stdin_lines import read_line
from lanework.runtime.cli.waiting import local_time
from lanework.runtime.web.remote.cloudflared import find_program
from lanework.runtime.web.remote.devices import Expiry
from lanework.runtime.web.remote.pairing import PAIRING_SECONDS, Applicant
from lanework.runtime.web.remote.publishing import RemoteAccess
from lanework.runtime.web.remote.settings import Settings, checked_origin


def settings_from(options: dict[str, Any]) -> Settings:
    """Refuse what cannot work now, before the database is opened."""
    url, port = options["remote_url"], options["remote_port"]
    if port is None:
        port = 0 if url is None else STABLE_PORT
    settings = Settings(
        origin=None if url is None else checked_origin(url),
        tunnel_name=options["tunnel"],
        token_file=options["tunnel_token_file"],
        program=options["cloudflared"],
        port=port,
        start_seconds=options["remote_timeout"],
        open_seconds=options["remote_for"],
        expiry=Expiry(options["device_idle"], options["device_age"]),
        require_passkey=options["require_passkey"],
    )
    named = [each for each in (settings.tunnel_name, settings.token_file) if each is not None]
    if len(named) > 1:
        raise CommandError("Give --tunnel or --tunnel-token-file, not both.", status=WRONG_USAGE)
    if named and url is None:
        raise CommandError("A named tunnel needs its public address, as --remote-url.", status=WRONG_USAGE)
    if settings.require_passkey and not settings.offers_passkeys:
        raise CommandError(
            "A passkey is bound to a host's name, so --require-passkey needs one that stays.",
            "Give --remote-url with a name, and not an IP address.",
            status=WRONG_USAGE,
        )
    if settings.uses_cloudflared:
        find_program(settings)
    return settings


def refuse_open_shells(runtime: Runtime) -> None:
    """Refuse a listed shell now. One that a function gives to a run is refused then, which fails the run."""
    guarded = [agent.map_tools(partial(_without_open_shell, name)) for name, agent in runtime.agents.items()]
    # Setting an agent also sets the agents that it calls, as they were, so those have to be set again.
    while unset := [agent for agent in guarded if runtime.agents[agent.name] is not agent]:
        for agent in unset:
            runtime.set_agent(agent)


def _without_open_shell(agent_name: str, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
    for tool in tools:
        if getattr(tool.function, "unsandboxed", False):
            raise UsageError(
                f"The agent {agent_name!r} has the tool {tool.name!r}, which runs commands with no sandbox, "
                "so a paired device could do whatever this user can. "
                "Give it a sandbox, serve with --read-only, or accept that with --allow-shell."
            )
        _without_open_shell(agent_name, tuple(tool.uses))
    return tools


async def publish(
    remote: RemoteAccess,
    out: Printer,
    page: str,
    *,
    task_status: TaskStatus[None] = anyio.TASK_STATUS_IGNORED,
) -> None:
    """It has started once the self-test passes, and a failure before that ends the command.

    A later end is only reported, since stopping the server would cut off the runs that it drives.
    """
    has_opened = False
    async with anyio.create_task_group() as tasks:

        def on_open() -> None:
            nonlocal has_opened
            has_opened = True
            _announce(remote, out, page)
            tasks.start_soon(_take_answers, remote, out)
            task_status.started()

        out.note("Opening remote access...")
        await remote.run(on_open)
        tasks.cancel_scope.cancel()
    if not has_opened:
        raise CommandError(remote.message or "")
    out.note(Line(f"{remote.message} The local server goes on.", "notice"))


def _announce(remote: RemoteAccess, out: Printer, page: str) -> None:
    def ask(applicant: Applicant) -> None:
        question = "Type the number that your device shows, or n to refuse."
        out.note(Line(f'"{applicant.name}" asks to pair. {question}', "notice"))

    remote.pairing.on_applicant = ask
    remote.pairing.on_paired = lambda device: out.note(f"Paired {device.label}.")
    until = "" if remote.closes is None else f" until {local_time(remote.closes)}"
    out.note(
        f"Remote access is open at {remote.site.origin}{until}. Enter shows a new pairing code.",
        "Devices can also be paired and revoked at:",
    )
    # The address holds the token, which is kept out of standard error and so out of most logs.
    out.say(page)
    if not remote.devices.at(remote.site):
        _invite(remote, out)


def _invite(remote: RemoteAccess, out: Printer) -> None:
    link = remote.pairing.invite()
    out.note(f"Open this on the device. It works once, for {PAIRING_SECONDS // 60} minutes.")
    if out.is_terminal:
        drawing = io.StringIO()
        segno.make_qr(link).terminal(drawing, compact=True)
        out.say(drawing.getvalue().rstrip("\n"))
    out.say(link)


async def _take_answers(remote: RemoteAccess, out: Printer) -> None:
    while not _is_in_background() and (line := await read_line()) is not None:
        try:
            if line.strip().lower() in ("n", "no"):
                remote.pairing.withdraw()
                out.note("Refused.")
            elif line.strip():
                remote.pairing.confirm(line)
            else:
                _invite(remote, out)
        except LaneworkError as error:
            out.note(str(error))


def _is_in_background() -> bool:
    """A job that reads its terminal from the background is stopped, and the server with it."""
    try:
        return sys.stdin is not None and os.tcgetpgrp(sys.stdin.fileno()) != os.getpgrp()
    except OSError:
        return False
