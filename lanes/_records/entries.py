"""The immutable nodes of a session's tree."""

from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from attrs import frozen

from lanework.providers import Message
from lanework.providers.encoding import internal

CompactionReason = Literal["manual", "threshold", "overflow"]
# Why a result is an error that the tool did not give. An "accident" says nothing of the agent: it comes
# from an abort, a crash or the session's policy.
ErrorCause = Literal["invalid_arguments", "accident"]


@frozen(kw_only=True, slots=False)
class _Node:
    """Where an entry stands in the tree, which the session fills in when the entry is added.

    Attributes:
        parent_id: The entry before it on its branch, or None for a first one.
        seq: Grows with each entry of the session, on whichever branch.
        time: The Unix time at which it was added.
    """

    id: str = ""
    parent_id: str | None = None
    seq: int = 0
    time: float = 0.0


@frozen(kw_only=True, slots=False)
class MessageEntry(_Node):
    """A user's message, a model's reply or a tool's result.

    Attributes:
        setup: On a reply, a digest of the system prompt and tools that it was asked with.
        agent: On a reply, the name of the agent that gave it. None if it was imported, or stored by 0.1.
        request_id: On a message that came as input, the `request_id` that it was sent with.
        source: On a user's message that no person wrote: "task" for a background task's outcome, "undo" for
            an undo's report, "schedule" for a schedule's prompt, or "correction" where the model is asked
            to answer again.
        files_read: On a tool's result, the files that the call noted as read. Summaries carry them forward.
        files_changed: The same, for the files that it noted as changed.
    """

    type: ClassVar[str] = "message"
    message: Message
    setup: str | None = None
    agent: str | None = None
    request_id: str | None = None
    source: str | None = None
    # On a reply that a `before_answer` hook sent back: its real text, which only the model is shown.
    withheld: str | None = internal(None)
    # On a reply, this counts the custom entries just above it that landed after its request was made.
    # `Lane.request_for` leaves them out, since the model did not see them.
    unseen: int = internal(0)
    cause: ErrorCause | None = internal(None)
    files_read: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()


@frozen(kw_only=True, slots=False)
class CustomEntry(_Node):
    """The host's own JSON, from `Lane.append_custom`.

    Attributes:
        kind: The host's name for this sort of entry. The model sees the entry only if the agent has a
            projector of that name.
    """

    type: ClassVar[str] = "custom"
    kind: str
    data: Any = None


@frozen(kw_only=True, slots=False)
class CompactionEntry(_Node):
    """A summary that the model sees, from here on, in place of the older entries.

    Attributes:
        first_kept_id: The oldest entry that the model still sees whole, or None if the summary stands for
            all that precedes this entry.
        reason: "manual" for `Lane.compact`, "threshold" if the window was nearly full, or "overflow" if the
            provider refused a request as too long.
        tokens_before: An estimate of the context's size before it.
        files_read: The files that the summarised calls noted as read, and did not change.
        files_changed: The files that they noted as changed.
    """

    type: ClassVar[str] = "compaction"
    summary: str
    first_kept_id: str | None
    reason: CompactionReason = "manual"
    tokens_before: int = 0
    files_read: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()


@frozen(kw_only=True, slots=False)
class BranchSummaryEntry(_Node):
    """A summary of the branch that a lane left with `Lane.navigate`.

    Attributes:
        from_id: The tip of the branch that was left.
        files_read: The files that the summarised calls noted as read, and did not change.
        files_changed: The files that they noted as changed.
    """

    type: ClassVar[str] = "branch_summary"
    summary: str
    from_id: str | None
    files_read: tuple[str, ...] = ()
    files_changed: tuple[str, ...] = ()


Entry = MessageEntry | CustomEntry | CompactionEntry | BranchSummaryEntry

# A custom entry whose kind is this and a name holds the whole value of the `Document` of that name.
DOCUMENT_PREFIX = "lanework.document/"
# The engine's own marks. The first holds the memory's blocks for the system prompt, and the second those that
# have changed since. The third says up to which entry the model goes without the tools' long results.
MEMORY_SNAPSHOT = "lanework.memory"
MEMORY_CHANGE = "lanework.memory_change"
PRUNED = "lanework.pruned"


def documents_with(documents: Mapping[str, str], entry: Entry, entry_id: str) -> Mapping[str, str]:
    """Return which entry holds each document, once `entry` is on the branch."""
    if isinstance(entry, CustomEntry) and entry.kind.startswith(DOCUMENT_PREFIX):
        return {**documents, entry.kind.removeprefix(DOCUMENT_PREFIX): entry_id}
    return documents
