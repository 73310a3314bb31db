"""The options of `serve --remote`."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click
from click.core import ParameterSource

from lanework.runtime.cli.errors import WRONG_USAGE, CommandError

# A proxy or a named tunnel is set up for one port, so it cannot be left to the system to pick.
STABLE_PORT = 8766
_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def _seconds(ctx: click.Context, parameter: click.Parameter, text: str | None) -> float | None:
    if text is None:
        return None
    match = re.fullmatch(r"(\d{1,6}(?:\.\d+)?) ?([smhd]?)", text)
    if match is None or float(match[1]) == 0:
        raise click.BadParameter(f"{text!r:.80} is not a time above zero, such as 90s, 30m, 2h or 7d.")
    return float(match[1]) * _UNITS[match[2]]


def _time_option(name: str, default: str | None, help: str) -> Callable[[Any], Any]:
    return click.option(
        name, default=default, callback=_seconds, metavar="TIME", show_default=True, help=help
    )


devices_option = click.option(
    "--devices",
    "devices_file",
    type=click.Path(dir_okay=False, path_type=Path),
    default=lambda: Path(click.get_app_dir("lanework"), "devices.db"),
    help="The file of paired devices. [default: devices.db in your configuration folder]",
)

_OPTIONS = [
    click.option(
        "--remote", is_flag=True, help="Also publish it to paired devices, by default by a quick tunnel."
    ),
    click.option("--remote-url", metavar="URL", help="The public address of your proxy or named tunnel."),
    click.option("--tunnel", metavar="NAME", help="Run this named tunnel of cloudflared."),
    click.option(
        "--tunnel-token-file",
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        help="Run the named tunnel whose token this holds.",
    ),
    click.option("--cloudflared", default="cloudflared", metavar="PROGRAM", help="If it is not on the PATH."),
    click.option(
        "--remote-port",
        type=click.IntRange(0, 65535),
        metavar="N",
        help=f"The published listener's. [default: {STABLE_PORT} with --remote-url, or else any]",
    ),
    _time_option("--remote-for", None, "Close remote access after this long, such as 2h."),
    _time_option("--remote-timeout", "60s", "How long the tunnel and the self-test may take."),
    _time_option("--device-idle", "7d", "A device expires when unused for this long."),
    _time_option("--device-age", "30d", "A device expires this long after pairing."),
    devices_option,
    click.option("--require-passkey", is_flag=True, help="A device needs its passkey to approve."),
    click.option("--allow-shell", is_flag=True, help="Publish even an agent whose shell has no sandbox."),
]


def remote_options(function: Any) -> Any:
    for option in reversed(_OPTIONS):
        function = option(function)
    return function


def refuse_given(options: dict[str, Any]) -> None:
    """Without --remote these would be ignored, and `--require-passkey` must never seem to work."""
    ctx = click.get_current_context()
    for option in ctx.command.params:
        if option.name in options and ctx.get_parameter_source(option.name) is ParameterSource.COMMANDLINE:
            raise CommandError(f"{option.opts[0]} needs --remote.", status=WRONG_USAGE)
