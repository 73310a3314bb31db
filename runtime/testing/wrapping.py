"""Making a host's models, hooks and tools answer to the current `Life`."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

from attrs import evolve

from lanework.hooks import Hook
from lanework.lanes import Agent, Tool
from lanework.providers import AssistantMessage, Exchange, Model, ModelInfo, Request
from lanework.runtime._core.crash_control import current_call_id, with_their_subagents
from lanework.runtime.testing.life import as_the_engine_sees_it, current_life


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
        reply: AssistantMessage = await _then(lambda _: life.reach("after request"), work)
        return reply


def with_points(role: str, name: str, function: Callable[[], Any]) -> Callable[[], Any]:
    """Put a point before and after a tool's function, its `recover` or its `undo`."""
    life, call_id, after = current_life.get(), current_call_id() or "", f"after {role} {name}"

    def ended(result: object) -> None:
        if role == "recover":
            life.verdicts.append((call_id, name, result))
        life.reach(after)

    def enter() -> Any:
        with as_the_engine_sees_it():
            life.reach(f"before {role} {name}")
            if role != "recover":
                life.calls[call_id] = name if role == "tool" else f"the undo of {name}"
            try:
                result = function()
            except Exception:
                ended(None)
                raise
            if inspect.isawaitable(result):
                return _then(ended, result)
            ended(result)
            return result

    async def on_the_loop() -> Any:
        return await enter()

    def in_a_thread() -> Any:
        with life.in_thread():
            return enter()

    return on_the_loop if inspect.iscoroutinefunction(function) else in_a_thread


async def _then(ended: Callable[[Any], None], work: Awaitable[Any]) -> Any:
    """Call `ended` once `work` has returned or failed. Work that is cancelled or parked has no end."""
    with as_the_engine_sees_it():
        try:
            result = await work
        except Exception:
            ended(None)
            raise
        ended(result)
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
