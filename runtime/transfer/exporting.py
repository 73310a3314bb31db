"""Reads one snapshot of a session and hands it to a format."""

import os
from typing import Literal, get_args

import anyio
from attrs import evolve

from lanework.providers import UsageError
from lanework.runtime import Session
from lanework.runtime._core.whole_sessions import read_snapshot
from lanework.runtime._support.arguments import checked_name
from lanework.runtime.transfer.html_page import write_html
from lanework.runtime.transfer.markdown import write_markdown
from lanework.runtime.transfer.pi_writer import write_pi
from lanework.runtime.transfer.rounds import in_request_order
from lanework.runtime.transfer.transcript import transcript_of

Format = Literal["pi", "markdown", "html"]


async def export_session(session: Session, *, format: Format, lane: str = "main") -> str:
    """Return the whole tree as a Pi file that ends at the lane's tip, or the lane's branch as a document.

    It reads one snapshot and writes nothing, so runs may go on meanwhile.

    Example:
        page = await export_session(await runtime.session("demo"), format="html")
        Path("demo.html").write_text(page, encoding="utf-8")

    Args:
        session: The session, as `Runtime.session` returns it.
        format: "pi" for JSONL that Pi and `import_pi` read, or "markdown" or "html" for people. The page runs
            no script and loads nothing.
        lane: The lane whose tip or branch is meant.

    Raises:
        NotFound: The session has no such lane.
        UsageError: The format is unknown.

    Notes:
        In a Pi file, tool results are in the order of their calls, and an unknown cost is 0. A custom entry
        that a projector shows to the model becomes a `custom_message`. A file and a provider's tool call
        become text, with the original under the key "lanework". The vendor's own form of such a call is not
        kept, so after an import every model sees it as text. Changed labels and the name follow the tip, and
        if the tip has children, a closing "lanework.tip" entry marks it.

        In Markdown and HTML, control characters appear as symbols. A reply's sources are listed under it, and
        only http and https URLs become links. The page folds calls and thinking, and follows the reader's
        light or dark setting.
    """
    if format not in get_args(Format):
        raise UsageError(f"format must be one of {', '.join(get_args(Format))}, not {format!r:.80}.")
    lane = checked_name(lane, "A lane's name")
    snapshot = await read_snapshot(session, lane, whole_tree=format == "pi")
    if format != "pi":
        write = write_markdown if format == "markdown" else write_html
        return await anyio.to_thread.run_sync(
            lambda: write(transcript_of(snapshot.info, lane, snapshot.entries, snapshot.labels))
        )
    entries = in_request_order(snapshot.entries, snapshot.tip, snapshot.labels | snapshot.origins)
    snapshot, agent = evolve(snapshot, entries=entries), snapshot.agent
    cwd = os.path.abspath(agent.cwd if agent and agent.cwd else os.curdir)
    return await anyio.to_thread.run_sync(write_pi, snapshot, snapshot.projections(), cwd)
