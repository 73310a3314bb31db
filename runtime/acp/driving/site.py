"""The lane that a request or a stand-in works for, and what its record allows."""

import contextlib
from collections.abc import AsyncIterator, Mapping

import anyio
from attrs import define, evolve

from lanework.lanes import Lane
from lanework.providers import AssistantMessage, Message, ModelError, ToolCall, ToolResultMessage
from lanework.runtime import Session
from lanework.runtime._core.job_access import JobAccess
from lanework.runtime.acp.driving.child import Child
from lanework.runtime.acp.driving.children import Children
from lanework.runtime.acp.driving.record import RECORD, Conversation, Prompt, Record

# This is more than `Child.interrupt` takes to ask, to wait and to kill.
_STOP_SECONDS = 15.0
_CUT_OFF = (
    "The outside agent was stopped in the middle of a prompt, so its outcome is unknown. The prompt was not "
    "sent again. Look at what it did, and then send a message or continue the run."
)


@define
class Site:
    """The lane of one request, with its record as last read or stored."""

    job: JobAccess
    session: Session
    lane: Lane
    record: Record

    @property
    def child(self) -> Child | None:
        """The lane's child, if it had the last prompt. Any other has missed something."""
        child, prompt = Children.of(self.job).at(self.job), self.record.prompt
        return child if child and prompt and prompt.child == child.id else None

    async def store(self, *, prompt: Prompt | None, conversations: Mapping[str, Conversation | None]) -> None:
        merged = {**self.record.conversations, **conversations}
        kept = {name: each for name, each in merged.items() if each is not None}
        self.record = Record(prompt=prompt, conversations=kept)
        await self.job.store(RECORD, self.record)

    async def since_prompt(self) -> list[Message]:
        """Return the messages that have come since the last prompt to any outside agent."""
        prompt = self.record.prompt
        return await self.job.messages_after(None if prompt is None else prompt.after)

    async def was_cut_off(self) -> bool:
        """Whether the last prompt went out, and its turn has no final reply."""
        replies = [each for each in await self.since_prompt() if isinstance(each, AssistantMessage)]
        return self.record.prompt is not None and (not replies or bool(replies[-1].tool_calls))

    async def last_call(self) -> ToolCall | None:
        """Return the last call since that prompt, as the agent made it and before any edit."""
        replies = [each for each in await self.since_prompt() if isinstance(each, AssistantMessage)]
        calls = [call for reply in replies for call in reply.tool_calls]
        return calls[-1] if calls else None

    async def note_answer(self, call_id: str) -> None:
        """Store that the agent is about to hear the answer to its request, and will then be at work again."""
        assert self.record.prompt is not None
        await self.store(prompt=evolve(self.record.prompt, answered=call_id), conversations={})

    async def last_request(self) -> tuple[ToolCall, ToolResultMessage] | None:
        """Raise unless another prompt may go out, now that no turn of this run is live.

        That is so if the run's last prompt was answered, or if the agent is known to have stood still at a
        request for permission. In that case, return the call and its result.
        """
        prompt = self.record.prompt
        if prompt is None or prompt.run != self.job.run_id or not await self.was_cut_off():
            return None
        match [each for each in await self.since_prompt() if each.role != "user"]:
            case [*_, AssistantMessage(tool_calls=[call]), ToolResultMessage() as result]:
                if call.args.get("asks") and prompt.answered != call.id:
                    return call, result
        raise ModelError("outcome_unknown", _CUT_OFF)


@contextlib.asynccontextmanager
async def at_work() -> AsyncIterator[Site]:
    """A cancellation is passed on, so that an abort or an interrupt returns once the agent has stopped."""
    job = JobAccess()
    job.ask_for_patience(_STOP_SECONDS)
    try:
        session, lane = await job.handles()
        yield Site(job, session, lane, await lane.read(RECORD))
    except anyio.get_cancelled_exc_class():
        if not job.is_closing and (child := Children.of(job).at(job)) is not None:
            with anyio.CancelScope(shield=True):
                await child.interrupt()
        raise
