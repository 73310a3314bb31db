"""Copies of a host's agents whose tools, models and hooks answer to the current `Life`."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from attrs import evolve

from lanework.hooks import Hook
from lanework.lanes import Agent, Tool
from lanework.providers import AssistantMessage, Exchange, Model, ModelInfo, Request
from lanework.runtime._core.crash_control import current_call_id, with_their_subagents
from lanework.runtime.testing.life import Life, as_the_engine_sees_it, current_life


def with_crash_points(agents: Sequence[Agent]) -> list[Agent]:
    """Every agent is listed, since wrapped tools and handoffs know the others only by name."""
    return [
        agent.map_tools(_with_points).replace(
            model=_Model(agent.model),
            models=[_Model(model) for model in agent.models],
            fallbacks=[_Model(model) for model in agent.fallbacks],
            handoffs=[evolve(each, agent=each.target) for each in agent.handoffs],
            hooks=[_hook(hook) for hook in agent.hooks],
        )
        for agent in with_their_subagents(agents)
    ]


def _with_points(tools: Sequence[Tool]) -> list[Tool]:
    return [evolve(tool, function=_tool_function(tool)) for tool in tools]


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
        reply: AssistantMessage = await _then(life, "after request", self._model.generate(request, exchange))
        return reply


def _tool_function(tool: Tool) -> Callable[..., Any]:
    after = f"after tool {tool.name}"

    def enter(*args: Any, **kwargs: Any) -> Any:
        life = current_life.get()
        with as_the_engine_sees_it():
            life.reach(f"before tool {tool.name}")
            if (call_id := current_call_id()) is not None:
                life.calls[call_id] = tool.name
            try:
                result = tool.function(*args, **kwargs)
            except Exception:
                life.reach(after)
                raise
            if inspect.isawaitable(result):
                return _then(life, after, result)
            life.reach(after)
            return result

    async def on_the_loop(*args: Any, **kwargs: Any) -> Any:
        return await enter(*args, **kwargs)

    def in_a_thread(*args: Any, **kwargs: Any) -> Any:
        with current_life.get().in_thread():
            return enter(*args, **kwargs)

    return on_the_loop if tool.is_async else in_a_thread


async def _then(life: Life, point: str, work: Awaitable[Any]) -> Any:
    """Reach `point` once `work` has returned or failed. Work that is cancelled or parked has no end."""
    with as_the_engine_sees_it():
        try:
            result = await work
        except Exception:
            life.reach(point)
            raise
        life.reach(point)
        return result


def _hook(hook: Hook) -> Hook:
    """A hook needs no points of its own: the next commit, tool or request has one."""

    async def run(payload: Any) -> Any:
        with as_the_engine_sees_it():
            current_life.get().require_alive()
            result = hook.function(payload)
            return await result if inspect.isawaitable(result) else result

    run.__name__ = getattr(hook.function, "__name__", type(hook.function).__name__)
    return evolve(hook, function=run)
