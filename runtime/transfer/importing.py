"""Stores a Pi file as a new session, in one transaction."""

import os

import anyio
from attrs import frozen

from lanework.lanes import BranchSummaryEntry, CompactionEntry, MessageEntry
from lanework.providers import AssistantMessage, ToolResultMessage, Usage, UsageError, UserMessage
from lanework.runtime import Runtime
from lanework.runtime._core.whole_sessions import agent_for_import, store_tree
from lanework.runtime._support.arguments import checked_name
from lanework.runtime.transfer.json_lines import BadLine, InvalidSessionFile
from lanework.runtime.transfer.pi_reader import PiFile, read_pi


@frozen(kw_only=True)
class ImportReport:
    """What an imported file held, counted over all its branches.

    Attributes:
        session: The new session's id.
        version: The version of Pi's format that the file has.
        replies: Includes those that were `aborted` or `failed`.
        tool_calls: Includes the `unanswered_calls`, which have no result in the file.
        model: The last one used on the tip's branch.
        warnings: What was odd about the file but did not stop the import.
    """

    session: str
    version: int
    entries: int
    messages: int
    user_messages: int
    replies: int
    aborted: int
    failed: int
    tool_results: int
    tool_calls: int
    unanswered_calls: int
    compactions: int
    branch_summaries: int
    usage: Usage
    model: str | None
    warnings: tuple[str, ...]


async def import_pi(
    runtime: Runtime, path: str | os.PathLike[str], *, session: str, agent: str | None = None
) -> ImportReport:
    """Store a Pi session file as the new session `session`, whose "main" lane ends where the file does.

    The file is checked whole and stored in one transaction, so an error or a crash leaves all of it or
    none. No tool runs and no model is asked.

    Example:
        report = await import_pi(runtime, "pi-session.jsonl", session="from-pi")
        print(report.messages, report.warnings)

    Args:
        runtime: Where to store it.
        path: The JSONL file.
        session: An id that no session has.
        agent: The name of the agent that is to carry on the conversation. By default, the runtime's first.

    Raises:
        InvalidSessionFile: The file cannot be read, or a line is wrong. The message names the line.
        UsageError: The id is in use, or the runtime has agents but not this one.

    Notes:
        A line counts as cut off if it begins like an object and is not valid JSON. An entry that Pi appended
        to the same line is kept. An entry whose parent was lost follows the lost one's parent or, if that is
        not legible, the entry before the tear. A label for a lost entry is left out, and a compaction that
        names it keeps from the next entry.

        Other bad JSON is refused. So are a field of the wrong type, any other missing parent, a cycle, an id
        that is used twice, a label or compaction that names no suitable entry, a newer version, nesting past
        200 levels and a line over 64 MiB.
    """
    session, agent = checked_name(session, "A session's id"), agent_for_import(runtime, agent)
    if not isinstance(path, str | os.PathLike):
        raise UsageError(f"path must be a file's path, not {type(path).__name__}.")
    pi = await anyio.to_thread.run_sync(_read, os.fspath(path))
    report = await anyio.to_thread.run_sync(_report, session, pi)
    await store_tree(runtime, session, pi, agent, report.replies)
    return report


def _read(path: str) -> PiFile:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            return read_pi(file)
    except BadLine as error:
        message = f"{path}, line {error.number}: {error.problem}. Nothing was imported."
        raise InvalidSessionFile(message, line=error.number) from None
    except OSError as error:
        raise InvalidSessionFile(f"{path} cannot be read: {error.strerror or error}.") from error


def _report(session: str, pi: PiFile) -> ImportReport:
    entries = [node.entry for node in pi.nodes.values()]
    messages = [entry.message for entry in entries if isinstance(entry, MessageEntry)]
    replies = [message for message in messages if isinstance(message, AssistantMessage)]
    return ImportReport(
        session=session,
        version=pi.version,
        entries=len(entries),
        messages=len(messages),
        user_messages=sum(isinstance(message, UserMessage) for message in messages),
        replies=len(replies),
        aborted=sum(reply.stop == "aborted" for reply in replies),
        failed=sum(reply.stop == "error" for reply in replies),
        tool_results=sum(isinstance(message, ToolResultMessage) for message in messages),
        tool_calls=sum(len(reply.tool_calls) for reply in replies),
        unanswered_calls=_count_unanswered(pi),
        compactions=sum(isinstance(entry, CompactionEntry) for entry in entries),
        branch_summaries=sum(isinstance(entry, BranchSummaryEntry) for entry in entries),
        usage=pi.usage,
        model=pi.model,
        warnings=tuple(pi.warnings),
    )


def _count_unanswered(pi: PiFile) -> int:
    """Some providers reuse call ids, so a result counts only for the last reply above it."""
    rounds: list[list[str]] = []
    round_at: dict[str | None, list[str]] = {None: []}
    for id, node in pi.nodes.items():
        open_calls = round_at[node.entry.parent_id]
        message = node.entry.message if isinstance(node.entry, MessageEntry) else None
        if isinstance(message, AssistantMessage):
            rounds.append(open_calls := [call.id for call in message.tool_calls])
        elif isinstance(message, ToolResultMessage) and message.call_id in open_calls:
            open_calls.remove(message.call_id)
        round_at[id] = open_calls
    return sum(map(len, rounds))
