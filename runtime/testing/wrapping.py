"""Copies of a host's agents whose models and hooks answer to the current `Life`, as their tools do."""

import inspect
from collections.abc import Sequence
from typing import Any

from attrs import evolve

from lanework.hooks import Hook
from lanework.lanes import Agent, Tool
from lanework.providers import AssistantMessage, Exchange, Model, ModelInfo, Request
from lanework.runtime._core.crash_control import with_their_subagents
from lanework.runtime.testing.life import as_the_engine_sees_it, current_life, then


def with_crash_points(agents: Sequence[Agent]) -> list[Agent]:
    """Every agent is listed, since wrapped tools and handoffs know the others only by name."""
    return [
        agent.map_tools(lambda tools: map(_by_name_only, tools)).replace(
            model=_Model(agent.model),
            models=[_Model(model) for model in agent.models],
            fallbacks=[_Model(model) for model in agent.fallbacks],
            handoffs=[evolve(each, agent=each.target) for each in agent.handoffs],
            hooks=[_hook(hook) for hook in agent.hooks],
        )
        for agent in with_their_subagents(agents)
    ]


def _by_name_only(tool: Tool) -> Tool:
    """A runtime would find the host's own sub-agent through its tool's function, beside our copy."""

    async def delegate(*args: Any, **kwargs: Any) -> Any:
        return await tool.function(*args, **kwargs)

    return tool if tool.agent is None else evolve(tool, function=delegate)


class _Model(Model):
    def __init__(self, model: Model) -> None:
        self.name = model.name
        self._model = model

    def __eq__(self, other: object) -> bool:
        """A script may name the host's own object in `Lane.configure`."""
        return other is self or other is self._model

    def __hash__(self) -> int:
        return hash(self._model)

    async def describe(self) -> ModelInfo:
        return await self._model.describe()

    async def generate(self, request: Request, exchange: Exchange) -> AssistantMessage:
        life = current_life.get()
        with as_the_engine_sees_it():
            life.reach("before request")
        work = self._model.generate(request, exchange)
        reply: AssistantMessage = await then(lambda _: life.reach("after request"), work)
        return reply


def _hook(hook: Hook) -> Hook:
    """A hook needs no points of its own: the next commit, tool or request has one."""

    async def run(payload: Any) -> Any:
        with as_the_engine_sees_it():
            current_life.get().require_alive()
            result = hook.function(payload)
            return await result if inspect.isawaitable(result) else result

    run.__name__ = getattr(hook.function, "__name__", type(hook.function).__name__)
    return evolve(hook, function=run)
