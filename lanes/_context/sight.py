"""What an agent's model sees of each entry."""

from collections.abc import Mapping

from attrs import Factory, evolve, field, frozen

from lanework.hooks.pipeline import Report
from lanework.lanes._agents.agent import Agent, Projector
from lanework.lanes._agents.handoff import MessageFilter
from lanework.lanes._context import memory_notes
from lanework.lanes._records.entries import (
    MEMORY_CHANGE,
    BranchSummaryEntry,
    CompactionEntry,
    CustomEntry,
    Entry,
    MessageEntry,
)
from lanework.lanes._records.state import LaneState, Transfer
from lanework.providers import AssistantMessage, Message, ToolResultMessage, UserMessage
from lanework.providers.encoding import checked_message


@frozen
class Sight:
    """It must be shown a branch's entries in order, since a call that is hidden hides its result."""

    projectors: Mapping[str, Projector]
    # Each filter, after the `seq` of the last entry that it covers.
    filters: tuple[tuple[int, MessageFilter], ...] = ()
    has_memory: bool = False
    _hidden_calls: set[str] = field(default=Factory(set), init=False, eq=False)

    @classmethod
    def of(cls, state: LaneState, agents: Mapping[str, Agent]) -> "Sight":
        agent = agents.get(state.agent)
        if agent is None:
            return cls({})
        handoffs = [each for each in state.filtered_handoffs if each.target == state.agent]
        return cls(
            agent.projectors,
            tuple([(each.until, _filter_of(each, agents)) for each in handoffs]),
            agent.memory is not None,
        )

    def message(self, entry: Entry, report: Report) -> Message | None:
        """Return what the model sees of an entry."""
        message: Message | None
        if isinstance(entry, MessageEntry):
            message = entry.message
            # A reply that was broken off stays in history for display, and is never sent to the model.
            if isinstance(message, AssistantMessage) and message.is_fragment:
                return None
            if entry.withheld is not None:
                message = evolve(message, content=entry.withheld)
        elif isinstance(entry, CustomEntry) and entry.kind == MEMORY_CHANGE:
            # It corrects the system prompt of the agent that has this memory, so no filter may hide it.
            return memory_notes.as_message(entry) if self.has_memory else None
        elif isinstance(entry, CompactionEntry):
            message = _summary_message("The conversation up to here was replaced by this summary:", entry)
        elif isinstance(entry, BranchSummaryEntry):
            lead = "This is a summary of another branch, which was tried and then left:"
            message = _summary_message(lead, entry)
        else:
            message = self._projected(entry, report)
        for until, function in self.filters:
            if message is not None and entry.seq <= until:
                message = self._filtered(message, function, report)
        return message

    def _projected(self, entry: CustomEntry, report: Report) -> Message | None:
        if (projector := self.projectors.get(entry.kind)) is None:
            return None
        try:
            message = projector(entry)
            if not isinstance(message, str | UserMessage | None):
                raise TypeError(
                    f"it returned a {type(message).__name__}, and may return text, a UserMessage or None"
                )
            if message is None:
                return None
            if isinstance(message, str):
                message = UserMessage(message)
            return checked_message(message)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            report(f"projector for {entry.kind}", error)
            return None

    def _filtered(self, message: Message, function: MessageFilter, report: Report) -> Message | None:
        if isinstance(message, ToolResultMessage) and message.call_id in self._hidden_calls:
            return None
        try:
            shown = function(message)
            if not isinstance(shown, type(message) | None):
                raise TypeError(f"it returned a {type(shown).__name__} for a {type(message).__name__}")
        except Exception as error:
            report("filter of a handoff", error)
            shown = None
        if isinstance(message, AssistantMessage):
            kept = {call.id for call in shown.tool_calls} if isinstance(shown, AssistantMessage) else set()
            self._hidden_calls.update({call.id for call in message.tool_calls} - kept)
        elif isinstance(message, ToolResultMessage) and shown is None:
            # Without any result, the model would be told that the call's outcome is unknown.
            return evolve(message, content="[This result is not shown to you.]", details=None)
        return shown


def _filter_of(transfer: Transfer, agents: Mapping[str, Agent]) -> MessageFilter:
    if transfer.source not in agents:
        # Only that agent knows what must stay hidden.
        return _hide
    for handoff in agents[transfer.source].handoffs:
        if handoff.target == transfer.target and handoff.filter is not None:
            return handoff.filter
    return _show


def _hide(message: Message) -> None:
    return None


def _show(message: Message) -> Message:
    return message


def _summary_message(lead: str, entry: CompactionEntry | BranchSummaryEntry) -> UserMessage:
    parts = [lead, entry.summary]
    for title, files in (("Files read:", entry.files_read), ("Files changed:", entry.files_changed)):
        if files:
            parts.append("\n".join([title, *files]))
    return UserMessage("\n\n".join(parts))
