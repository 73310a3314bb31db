from pathlib import Path
from typing import Any

import click

from lanework.providers import File, Image
from lanework.runtime import LaneBusy, RunResult
from lanework.runtime.cli.driving import drive
from lanework.runtime.cli.errors import CommandError
from lanework.runtime.cli.inputs import read_attachment, read_image, text_or_stdin
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import events_option, lane_option, metadata_option
from lanework.runtime.cli.output import Line


@command(agent="required")
@click.argument("prompt", required=False, callback=text_or_stdin)
@click.option("--session", "session_id", metavar="ID", help="The session to open or create. [default: new]")
@click.option("--request-id", metavar="ID", help="Makes the command safe to repeat: it finds the same run.")
@click.option("--profile", metavar="NAME", help="Set the lane to this context profile of the agent.")
@metadata_option
@lane_option
@click.option(
    "--image",
    "image_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Send an image with the prompt. May be repeated.",
)
@click.option(
    "--file",
    "file_paths",
    multiple=True,
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    help="Send a PDF, a text file or an image with the prompt. May be repeated.",
)
@events_option
async def run(
    call: Invocation,
    prompt: str,
    session_id: str | None,
    request_id: str | None,
    profile: str | None,
    metadata: dict[str, Any],
    lane_name: str,
    image_paths: tuple[Path, ...],
    file_paths: tuple[Path, ...],
    as_json: bool,
) -> int:
    """Run PROMPT to its answer. With - or no PROMPT, it is read from standard input.

    On a terminal, text and tool activity are streamed. Piped, standard output is the answer alone.
    """
    content: list[str | Image | File] = [prompt] if prompt.strip() else []
    content += [*map(read_image, image_paths), *map(read_attachment, file_paths)]
    if not content:
        raise click.UsageError("The prompt is empty. Give it as an argument, or pipe it in.")
    if session_id is None and request_id is not None:
        # A request id counts within its session, so a repeat has to land in the same one.
        session_id = f"request-{request_id}"

    async def start() -> RunResult:
        try:
            return await lane.prompt(content, request_id=request_id)
        except LaneBusy:
            if await lane.pending():
                cause, hint = "waits", f"See for what with: {call.hint('show', session.id, lane=lane_name)}"
            else:
                steer = call.hint("steer", session.id, "TEXT", lane=lane_name)
                cause, hint = "is still going", f"Wait for it, or add to it with: {steer}"
            raise CommandError(f"A run in {session.id!r} {cause}; the prompt was not sent.", hint) from None

    async with call.open(create=True) as runtime:
        session = await call.own_session(runtime, session_id, metadata)
        lane = await session.lane(lane_name)
        await call.use_model(lane)
        if profile is not None:
            await lane.configure(profile=profile)
        if session_id is None and call.out.is_terminal and not as_json:
            call.out.note(Line(f"[Session {session.id}]", "faint"))
        return await drive(call, runtime, lane, start, as_json=as_json, echo=False)
