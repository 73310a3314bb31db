"""Running the `before_input` hooks, ahead of the commit that would store an input."""

from typing import Any, TypeVar

from lanework.hooks import PlannedInput, Refuse
from lanework.hooks.pipeline import HookFailed
from lanework.lanes._agents.agent import Agent
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._engine.engine import Engine
from lanework.lanes._records import keys
from lanework.lanes._records.errors import InputRefused
from lanework.lanes._records.messages import check_message
from lanework.lanes._transitions.step import Step, lane_state
from lanework.providers import AssistantMessage, UserMessage

_Message = TypeVar("_Message", bound=UserMessage | AssistantMessage)


def is_guarded(agent: Agent) -> bool:
    return agent._pipeline.has("before_input")


def has_guards(engine: Engine) -> bool:
    return any(map(is_guarded, engine.agents.values()))


async def guarded(
    engine: Engine, session: str, lane: str, message: _Message, metadata: dict[str, Any] | None = None
) -> _Message:
    """Return what may be stored in place of `message`. Its commit must call `require_guard`."""
    if not has_guards(engine):
        return message
    state = await engine.journal.read(session, lambda view: lane_state(view, lane))
    agent = engine.agents.get(state.agent)
    if agent is None or not is_guarded(agent):
        return message
    try:
        run = await engine.run_info(session, lane, None, metadata)
        verdict: Any = await agent._pipeline.before_input(PlannedInput(run=run, message=message))
    except (HookFailed, OperationFailed) as error:
        # The failure is raised and not stored as an event, since its text may quote the input.
        raise InputRefused(f"The input could not be checked, so it was not stored. {error}") from error
    if isinstance(verdict, Refuse):
        raise InputRefused(verdict.reason)
    check_message(verdict, engine.limits)
    allowed: _Message = verdict
    return allowed


async def guarded_text(engine: Engine, session: str, lane: str, text: str) -> str:
    if not text.strip():
        return text
    return (await guarded(engine, session, lane, UserMessage(text))).text


def require_guard(engine: Engine, step: Step) -> None:
    """Refuse input for an agent that has a guard which this process lacks."""
    name = step.state.agent
    key = keys.GUARDED_AGENTS.of(name)
    if name not in engine.agents and step.edit.shared(key):
        raise InputRefused(
            f"The agent {name!r} checks its input with a before_input hook, and this process does not have "
            "that agent. Send the input through one that does, as with --agent on the command line. "
            "If the hook has been removed, call Runtime.forget_input_guard()."
        )
    if name in engine.agents and is_guarded(engine.agents[name]) and not step.edit.shared(key):
        step.edit.put_shared(key, True)
