"""An agent's way to give its lane to another."""

import re
from collections.abc import Callable
from typing import Any

from attrs import field, frozen

from lanework.lanes._records.limits import checked_name, checked_text
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tools import Tool, tool
from lanework.providers import Message, UsageError

MessageFilter = Callable[[Message], Message | None]


@frozen(eq=False)
class Handoff:
    """An item of `Agent(handoffs=...)` that says more than the agent or its name would.

    Example:
        def users_words_only(message: Message) -> Message | None:
            return message if message.role == "user" else None

        triage = agent.replace(handoffs=[Handoff("billing", filter=users_words_only)])

    Args:
        agent: An `Agent`, or the name of one of the runtime's. By name, two can point at each other.
        description: Tells the model when to hand over.
        filter: Is given each message from before the handoff, and returns what the next agent sees of it: a
            message of the same role, or None. History is unchanged. It must give the same each time, and if
            it raises, that message is hidden.

    Notes:
        What a filter leaves is made legal for the model, so hiding a call hides its result. A runtime that
        lacks the agent which handed over hides all the earlier messages. The filter holds in forks and new
        lanes, but not for an agent that is handed the lane later, or after an export and import.
    """

    agent: Any
    description: str | None = field(default=None, kw_only=True)
    filter: MessageFilter | None = field(default=None, kw_only=True)

    def __attrs_post_init__(self) -> None:
        checked_name(self.target, "The agent of a handoff")
        checked_text(self.description, "A handoff's description")
        if not (self.filter is None or callable(self.filter)):
            raise UsageError("A handoff's filter must be a function of a message.")

    @property
    def target(self) -> str:
        """The name of the agent that gets the lane."""
        name: str = getattr(self.agent, "name", self.agent)
        return name


def transfer_tool(handoff: Handoff) -> Tool:
    target = handoff.target

    async def transfer(context: ToolContext[Any]) -> str:
        context.hand_off(target)
        return f"The agent {target} has the conversation from here on."

    return tool(
        transfer,
        name=f"transfer_to_{re.sub(r'[^A-Za-z0-9_-]', '_', target)}"[:64],
        description=handoff.description or f"Hand the conversation to the agent {target}.",
        replay="safe",
        read_only=True,
    )
