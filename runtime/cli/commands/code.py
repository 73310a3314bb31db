"""The coding agent in the terminal. Each project has a database of its own, outside the project."""

import hashlib
import os
import re
from pathlib import Path

import click

from lanework.runtime import Lane, Runtime, SessionInfo, SessionNotFound
from lanework.runtime.cli.conversation import converse
from lanework.runtime.cli.data_folder import data_folder
from lanework.runtime.cli.errors import WAITING, WRONG_USAGE, CommandError
from lanework.runtime.cli.invocation import Invocation, command
from lanework.runtime.cli.options import model_prefixes
from lanework.runtime.cli.output import Line
from lanework.runtime.toolkit import Sandbox, coding_agent


@command(shows=["--loop", "--mcp", "--record", "--replay"])
@click.argument("words", metavar="[MESSAGE]...", nargs=-1)
@click.option("--model", metavar="PROVIDER/ID", help="The model. [default: the project's last]")
@click.option("--cwd", metavar="FOLDER", help="The project. [default: this folder]")
@click.option("--continue", "-c", "continues", is_flag=True, help="Go on with the project's last session.")
@click.option("--session", "session_id", metavar="ID", help="The session to open or create. [default: new]")
@click.option("--sandbox", is_flag=True, help="Keep commands in the project and off the network.")
@click.option("--network", is_flag=True, help="The same sandbox, with the network.")
@click.option(
    "--readable", metavar="PATH", multiple=True, help="The same, showing this too. May be repeated."
)
@click.option(
    "--db", metavar="FILE|URL", help="The database. [default: LANEWORK_DB, or one in your data folder]"
)
async def code(
    call: Invocation,
    words: tuple[str, ...],
    continues: bool,
    session_id: str | None,
    sandbox: bool,
    network: bool,
    readable: tuple[str, ...],
) -> int:
    """Work on this folder's project with the coding agent. Changes and commands wait for your approval.

    It talks as `chat` does. A session that was begun in a sandbox goes on in one, and a session of another
    project is refused.
    """
    if call.specs or "tools" in call.given:
        raise click.UsageError("code has its own agent. For --agent or --tools, use: lanework chat")
    if continues and session_id:
        raise click.UsageError("Give --continue or --session, not both.")
    # These two are taken out, since an `approve` that is printed with them would make another agent.
    root, model = _absolute(call.given.pop("cwd", ".")), call.given.pop("model", None)
    if not root.is_dir():
        raise CommandError(f"There is no folder {root}.", status=WRONG_USAGE)
    is_own_database = "db" not in call.given and not os.environ.get("LANEWORK_DB")
    if is_own_database:
        call.given["db"] = str(_database_for(root))

    async with call.open(create=True) as runtime:
        last = await _last_session(runtime, root)
        if continues and last is None:
            raise CommandError(f"There is no session yet in {root}.", "Start one without --continue.")
        if continues and last:
            session_id = last.id
        chosen = await _session_named(runtime, session_id, root)
        model = model or await _model_of(runtime, chosen) or await _model_of(runtime, last)
    if model is None:
        hint = f"Give --model PROVIDER/ID with one of {model_prefixes()}. The project then remembers it."
        raise CommandError("This command needs a model.", hint, status=WRONG_USAGE)
    confinement = chosen.metadata.get("sandbox") if chosen else None
    if sandbox or network or readable:
        confinement = {"network": network, "readable": [str(_absolute(each)) for each in readable]}
    call.use_agents((coding_agent(root, model, sandbox=Sandbox(**confinement) if confinement else False),))

    def again(lane: Lane) -> str:
        flags = ["--session", lane.session_id, "--cwd", str(root)]
        flags += ["--mcp", call.given["mcp"]] if "mcp" in call.given else []
        shown = Invocation({}, (), call.out) if is_own_database else call
        return shown.hint("code", flags=flags)

    # A server in the background never ends by itself, and would hold up leaving for the whole of the grace.
    async with call.open(grace=1) as runtime:
        # The conversation moves only among sessions with this metadata, so none loses its sandbox that way.
        metadata = {"project": str(root), "sandbox": confinement or False}
        session = await runtime.session(session_id, metadata=metadata)
        if chosen and (sandbox or network or readable):
            await session.set_metadata(chosen.metadata | metadata)
        lane = await session.lane()
        if (await lane.state()).overrides.get("model") != model:
            await lane.configure(model=model)
        if session_id is None and last and last.status in ("interrupted", "waiting"):
            notice = f"The last session is unfinished. To go on with it, give: --session {last.id}"
            call.out.note(Line(notice, "notice"))
        status = await converse(call, runtime, lane, again=again, metadata=metadata, first=" ".join(words))
    if status == WAITING:
        call.out.note(call.farewell)
    return status


def _absolute(path: str) -> Path:
    """A shell leaves the tilde of `--readable=~/.cargo` as it is."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def _database_for(root: Path) -> Path:
    folder = data_folder("projects")
    name = re.sub(r"[^\w-]", "_", root.name)[:40]
    return folder / f"{name}-{hashlib.sha256(os.fsencode(root)).hexdigest()[:12]}.db"


async def _last_session(runtime: Runtime, root: Path) -> SessionInfo | None:
    """Return the one that was used last. One that was opened and left at once does not count."""
    sessions = await runtime.sessions(metadata={"project": str(root)})
    for info in sorted(sessions, key=lambda each: each.updated, reverse=True):
        if (lane := await _main_lane(runtime, info)) and await lane.entries(limit=1):
            return info
    return None


async def _session_named(runtime: Runtime, session_id: str | None, root: Path) -> SessionInfo | None:
    if session_id is None:
        return None
    try:
        info = await (await runtime.session(session_id, create=False)).info()
    except SessionNotFound:
        return None
    # Its unfinished calls would otherwise run in the wrong folder.
    if info.metadata.get("project") != str(root):
        raise CommandError(f"The session {session_id} is not one of the project {root}.", status=WRONG_USAGE)
    return info


async def _model_of(runtime: Runtime, info: SessionInfo | None) -> str | None:
    lane = await _main_lane(runtime, info)
    return (await lane.state()).overrides.get("model") if lane else None


async def _main_lane(runtime: Runtime, info: SessionInfo | None) -> Lane | None:
    if info is None or "main" not in info.lanes:
        return None
    return await (await runtime.session(info.id, create=False)).lane(create=False)
