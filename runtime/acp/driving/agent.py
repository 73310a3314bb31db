"""An outside coding agent as an `Agent`."""

import os
import re
import shlex
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import attrs

from lanework.lanes import Agent, CompactionPolicy
from lanework.providers import Model, Price, RequestOptions, RetryPolicy, UsageError
from lanework.runtime.acp.driving.process import Launch
from lanework.runtime.acp.driving.relay import HandOver, Relay
from lanework.runtime.acp.driving.stand_ins import stand_ins

_Path = str | os.PathLike[str]
_ITS_OWN = ("model", "models", "tools", "provider_tools", "api_key", "accounts", "handoffs", "compaction")


class AcpAgent(Agent):
    """An outside coding agent that speaks the Agent Client Protocol, to be run like any other agent.

    Each lane gets a process and a session of it. Its messages, thoughts and calls become entries, and its
    requests for permission become approvals. A prompt to it is an unsafe effect: one that a crash cut off is
    not sent again, and its run fails as "outcome_unknown". No process of it outlives the runtime.

    Example:
        gemini = AcpAgent("gemini --acp", name="gemini", cwd="project")
        codex = AcpAgent(["codex-acp"], name="codex", cwd="project", fallbacks=[gemini])

    Args:
        command: The program and its arguments. A string is split as a shell would, but no shell runs it.
        name: What a lane stores. Replies have the model "acp/<name>". By default, the program's name.
        cwd: The folder that it works in. A lane's own setting comes first, and the default is the process's.
        env: Variables to add to this process's own, which it inherits with any keys. None takes one out.
        fallbacks: Agents that take over in turn when it is not installed, not logged in or out of quota, or
            reports another failure. An `AcpAgent` gets the rest of that run, under this one's folder, hooks
            and other options. The last may be an ordinary `Agent`, which gets the lane by a handoff.
        price: What its tokens cost, where it reports no cost of its own. A quota on cost needs one.
        options: Those of `Agent` that do not concern a model or tools, such as `hooks`. A `system_prompt`
            goes ahead of a session's first prompt, and again if it changes. The `stall_timeout` of
            `request_options`, 600 seconds by default, bounds every silence of the agent.

    Raises:
        UsageError: An option is wrong. A program that is missing fails only the run, as "model_not_found".

    Notes:
        A process is kept for ten idle minutes, and at most four idle ones are kept, unless the agent cannot
        load sessions. The next process loads the stored session. When the runtime closes or is killed, the
        agent is ended. On Linux so is all that it started, and elsewhere its process group.

        After an abort or an interrupt, the lane gets a custom entry of the kind "acp.interrupt", with
        `run_id`, `served` and `reason`. Both methods return once it is there. If the run stood at an approval
        or between two steps, they return at once, and the entry follows if the process that has the agent
        still runs.
    """

    def __init__(
        self,
        command: str | Sequence[_Path],
        *,
        name: str | None = None,
        cwd: _Path | None = None,
        env: Mapping[str, str | None] | None = None,
        fallbacks: Iterable[Agent] = (),
        price: Price | None = None,
        **options: Any,
    ) -> None:
        words = _checked_command(command)
        if name is None:
            name = re.sub(r"[^A-Za-z0-9_-]", "_", Path(words[0]).name)
        if taken := [each for each in _ITS_OWN if each in options]:
            raise UsageError(f"An AcpAgent takes no {taken[0]}=. That is for the outside agent to set.")
        if not isinstance(price, Price | None):
            raise UsageError(f"price must be a Price, such as Price(input=1, output=5), not {price!r:.80}.")
        relay = Relay(Launch(f"acp/{name}", price, words, _checked_env(env)))
        spares = list(fallbacks) if isinstance(fallbacks, Iterable) else [fallbacks]
        models, handoffs = _as_fallbacks(relay, spares)
        defaults: dict[str, Any] = {
            # The agent retries by itself, and it is silent for as long as a command is.
            "retry": RetryPolicy(attempts=1),
            "request_options": RequestOptions(stall_timeout=600),
            "compaction": CompactionPolicy(automatic=False),
        }
        super().__init__(
            model=relay,
            name=name,
            cwd=cwd,
            tools=stand_ins(),
            fallbacks=models,
            handoffs=handoffs,
            **defaults | options,
        )
        for agent in spares:
            if isinstance(agent.model, Relay) and any(each not in self.hooks for each in agent.hooks):
                raise UsageError(
                    f"The fallback {agent.name!r} would run without its hooks. Give them to {name!r}."
                )

    def replace(self, **changes: Any) -> Agent:
        """Return a plain `Agent` that drives the same outside agent, with some options changed."""
        options = {each.name: getattr(self, each.name) for each in attrs.fields(Agent) if each.init}
        return Agent(**options | changes)


def _checked_command(command: str | Sequence[_Path]) -> tuple[str, ...]:
    try:
        if isinstance(command, str):
            command = shlex.split(command)
        elif isinstance(command, os.PathLike):
            command = [command]
        words = tuple(map(os.fsdecode, command))
    except (TypeError, ValueError) as error:
        raise UsageError(
            f"command must be a program and its arguments, not {command!r:.80}: {error}"
        ) from None
    if not words or not words[0] or any("\0" in word for word in words):
        raise UsageError(f"command must name a program, and {command!r:.80} does not.")
    return words


def _checked_env(env: Mapping[str, str | None] | None) -> dict[str, str | None]:
    if not isinstance(env, Mapping | None):
        raise UsageError(f"env must be a dict, not a {type(env).__name__}.")
    for name, value in (env or {}).items():
        if not (isinstance(name, str) and isinstance(value, str | None)):
            raise UsageError(f"The variable {name!r:.80} in env must have a string or None as its value.")
    return dict(env or {})


def _as_fallbacks(first: Relay, agents: Iterable[Agent]) -> tuple[list[Model], list[Agent]]:
    """Return the models that take over in turn, and the ordinary agent that the last hands over to."""
    models: list[Model] = []
    handoffs: list[Agent] = []
    for agent in agents:
        if not isinstance(agent, Agent) or handoffs:
            raise UsageError(
                "fallbacks must be a list of agents, and only its last may be an ordinary Agent."
            )
        if isinstance(agent.model, Relay):
            models.append(agent.model)
        else:
            models.append(HandOver(agent.name))
            handoffs.append(agent)
    names = [model.name for model in (first, *models)]
    if len(set(names)) < len(names):
        raise UsageError("An AcpAgent and its fallbacks each need a name= of their own.")
    return models, handoffs
