"""An agent with one lane's settings applied."""

from collections.abc import Callable
from functools import partial
from typing import Any

from lanework.hooks import RunInfo
from lanework.hooks.host_code import call_host, describe_error
from lanework.lanes._agents.agent import (
    Agent,
    all_tools,
    effective_settings,
    find_model,
    for_run,
    resources_of,
)
from lanework.lanes._agents.memory import Mounts, mounts_of, read_blocks
from lanework.lanes._agents.profiles import ContextProfile, shows_block
from lanework.lanes._agents.sourced_tools import SourcedTools, current
from lanework.lanes._records.journal import View
from lanework.lanes._records.records import Failure
from lanework.lanes._records.state import Settings
from lanework.lanes._tools.client_tools import declared
from lanework.lanes._tools.deferred import DeferredTools
from lanework.lanes._tools.lookup import named
from lanework.lanes._tools.signatures import routine_of
from lanework.lanes._tools.sources import Holder
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions.turns import Rules
from lanework.providers import LaneworkError, Model, ModelError, RequestOptions, UsageError
from lanework.providers.loaded_tools import LOADER

_NO_PROFILE = ContextProfile()


class OperationFailed(LaneworkError):
    """Ends the operation in whose job it is raised."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(message)
        self.failure = Failure(kind, message)


async def agent_for(agent: Agent, run: RunInfo) -> Agent:
    """Like `for_run`, but a failure of the host's function ends the operation."""
    try:
        return await for_run(agent, run)
    except Exception as error:
        why = f"The function that gives the agent's tools or resources failed: {describe_error(error)}"
        raise OperationFailed("hook", why) from error


async def with_current_tools(agent: Agent, holder: Holder) -> Agent:
    """Return the agent with what its sources of tools offer now. One that fails ends the operation."""
    if not isinstance(agent.tools, SourcedTools):
        return agent
    try:
        tools = await current(agent.tools, holder)
        return agent if tools is agent.tools else agent.replace(tools=tools)
    except LaneworkError as error:
        raise OperationFailed("tools_unavailable", str(error)) from error


class Setup:
    """An agent with one lane's settings applied: the model, tools and rules of the lane's next step.

    `fallback` counts the models that have been given up in this run, so 0 means the lane's own.
    """

    def __init__(self, agent: Agent, overrides: Settings, fallback: int = 0) -> None:
        self.fallback = fallback
        self.agent = agent
        self.overrides = overrides
        self.pipeline = agent._pipeline
        self.output_type = agent._output_type
        self._settings = settings = effective_settings(agent, overrides)
        self._chain = [model for model in agent.fallbacks if model.name != settings.model]
        # The lane's own model is looked up on first use, so that a stored name which the agent no longer has
        # fails the run and not whoever made this object.
        self._model: Model | None = None
        if fallback and self._chain:
            # A deploy may have shortened the chain since the count was stored. The last model then stays.
            self._model = self._chain[min(fallback, len(self._chain)) - 1]
        self.options = settings.request_options or RequestOptions()
        self.thinking = settings.thinking
        self.fast = bool(settings.fast)
        active = set(settings.active_tools or ())
        self.tools = {
            each.name: each
            for each in all_tools(agent)
            if each.name in active or active.intersection(each.aliases)
        }
        # A tool whose call is forced has to be in the request.
        forced = self.options.tool_choice
        deferred = [each for each in self.tools.values() if each.deferred and each.name != forced]
        self.deferred = DeferredTools(deferred) if deferred else None
        for spec in settings.client_tools or ():
            # A client must not stand in for a tool of the agent, not even for one that is switched off.
            if all(each.name != spec.name for each in all_tools(agent)):
                self.tools[spec.name] = declared(spec)
        self.cwd = settings.cwd
        if self.deferred is not None:
            self.tools[LOADER] = self.deferred.loader
        self.specs = tuple([each.spec for each in self.tools.values() if not self._comes_later(each)])
        self.rules = Rules(
            steering_mode=settings.steering_mode or agent.steering_mode,
            follow_up_mode=settings.follow_up_mode or agent.follow_up_mode,
            max_turns=settings.max_turns or agent.max_turns,
            sequential_tools={
                name for name, each in self.tools.items() if each.sequential or agent.sequential_tools
            },
            forces_a_call=self.options.tool_choice not in (None, "auto", "none"),
            forbids_calls=self.options.tool_choice == "none",
            reviews_turns=self.pipeline.has("after_turn"),
            reviews_answers=self.output_type is not None,
            undo_on=agent.undo_on,
        )

    def _comes_later(self, tool: Tool) -> bool:
        return self.deferred is not None and (tool.name == LOADER or tool.name in self.deferred.by_name)

    @property
    def model(self) -> Model:
        if self._model is None:
            name = self._settings.model or self.agent.model.name
            try:
                self._model = find_model(self.agent, name)
            except UsageError:
                problem = f"The lane is set to the model {name!r}, which its agent does not have."
                raise OperationFailed("model_not_found", f"{problem} Use configure(model=...).") from None
        return self._model

    def tool_named(self, name: str) -> Tool | None:
        return self.tools.get(name) or named(self.tools.values(), name)

    def no_such_tool(self, name: str) -> str:
        known = [spec.name for spec in self.specs]
        if self.deferred is not None:
            known.append(f"{LOADER} and those that it loads")
        return f"There is no tool named {name!r:.100}. The tools are: {', '.join(known) or 'none'}."

    def next_model(self, error: ModelError) -> Model | None:
        """The fallback that should take over, now that retries cannot cure `error`."""
        curable = error.kind not in ("context_overflow", "invalid_request", "refusal", "outcome_unknown")
        remaining = self._chain[self.fallback :]
        return remaining[0] if curable and remaining else None

    async def system_prompt(self, run: RunInfo) -> str:
        prompt = self.agent.system_prompt
        if not isinstance(prompt, str):
            try:
                prompt = await call_host(prompt, _argument_for(prompt, run))
                if not isinstance(prompt, str):
                    raise TypeError(f"it returned a {type(prompt).__name__}, not a string")
            except Exception as error:
                raise OperationFailed("hook", f"The system_prompt failed: {describe_error(error)}") from error
        resources, profile = resources_of(self.agent), self.profile
        # The skills are listed only while the tool that loads them is active.
        skills = ""
        if resources is not None and all(each.name in self.tools for each in resources.tools):
            skills = resources.system_prompt if profile.skills is None else resources._listing(profile.skills)
        return "\n\n".join(filter(None, [prompt, *profile.rules, skills]))

    @property
    def profile(self) -> ContextProfile:
        name = self.overrides.profile
        if name is not None and name not in self.agent.profiles:
            problem = f"The lane is set to the profile {name!r}, which its agent does not have."
            raise OperationFailed("unknown", f"{problem} Use configure(profile=...).")
        return self.agent.profiles.get(name or "default", _NO_PROFILE)

    async def memory_mounts(self, run: RunInfo) -> Mounts:
        try:
            return await mounts_of(self.agent.memory, run) if self.agent.memory else {}
        except Exception as error:
            raise OperationFailed("hook", f"The memory's scope failed: {describe_error(error)}") from error

    def memory_blocks(self, view: View, mounts: Mounts) -> dict[str, str]:
        return read_blocks(view, mounts, partial(shows_block, self.profile))


def _argument_for(prompt: Callable[..., object], run: RunInfo) -> Any:
    """A system prompt's function gets the host's context, unless its annotation asks for the run."""
    annotations = getattr(routine_of(prompt), "__annotations__", {}).values()
    wants_run = any(each in (RunInfo, "RunInfo") for each in annotations)
    return run if wants_run and not isinstance(run.context, RunInfo) else run.context
