"""The lane that a request or a stand-in works for, and what its record allows."""

from collections.abc import Mapping

from attrs import define, evolve

from lanework.lanes import Lane
from lanework.providers import AssistantMessage, Message, ModelError, ToolCall, ToolResultMessage
from lanework.runtime import Session
from lanework.runtime._core.job_access import JobAccess
from lanework.runtime.acp.driving.record import RECORD, Conversation, Prompt, Record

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

    @classmethod
    async def here(cls) -> "Site":
        job = JobAccess()
        session, lane = await job.handles()
        return cls(job, session, lane, await lane.read(RECORD))

    async def store(self, *, prompt: Prompt | None, conversations: Mapping[str, Conversation | None]) -> None:
        merged = {**self.record.conversations, **conversations}
        kept = {name: each for name, each in merged.items() if each is not None}
        self.record = Record(prompt=prompt, conversations=kept)
        await self.job.store(RECORD, self.record)

    async def since_prompt(self) -> list[Message]:
        """Return the messages that have come since the last prompt to any outside agent."""
        prompt = self.record.prompt
        return await self.job.messages_after(None if prompt is None else prompt.after)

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
        if prompt is None or prompt.run != self.job.run_id:
            return None
        match [each for each in await self.since_prompt() if each.role != "user"]:
            case [*_, AssistantMessage(tool_calls=[])]:
                return None
            case [*_, AssistantMessage(tool_calls=[call]), ToolResultMessage() as result]:
                if call.args.get("asks") and prompt.answered != call.id:
                    return call, result
        raise ModelError("outcome_unknown", _CUT_OFF)
