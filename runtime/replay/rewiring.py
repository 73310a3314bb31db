"""Copies of agents in which every model, and every sub-agent, has a stand-in."""

from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any

from attrs import evolve

from lanework.hooks import PlannedRequest, Refuse, before_request
from lanework.lanes import Agent, Handoff, Tool
from lanework.providers import Model, ModelInfo, UsageError

# The run that this task's request works for. A sub-agent's counts as that of the agent at the top,
# whose hook is called last. A bare model is told of none.
current_run: ContextVar[str | None] = ContextVar("current_run", default=None)


class StandIn(Model):
    def __init__(self, model: Model) -> None:
        self.name = model.name
        self._model = model

    def __eq__(self, other: object) -> bool:
        """The host may still name its own object in `Lane.configure`."""
        return other is self or self._model == other

    def __hash__(self) -> int:
        return hash(self.name)

    async def describe(self) -> ModelInfo:
        return await self._model.describe()


def rewired(agents: Sequence[Agent], change: Callable[[Agent], Agent]) -> tuple[Agent, ...]:
    """Change each agent, and each that it leads to, once, since a runtime refuses two agents of one name."""
    done: dict[Agent, Agent] = {}

    def visit(agent: Agent) -> Agent:
        if not isinstance(agent, Agent):
            raise UsageError(f"Expected an Agent, not {agent!r:.80}.")
        if agent not in done:
            linked = agent.replace(handoffs=[follow_handoff(each) for each in agent.handoffs])
            done[agent] = change(linked.map_tools(lambda tools: map(follow, tools)))
        return done[agent]

    def follow_handoff(handoff: Handoff) -> Handoff:
        return handoff if isinstance(handoff.agent, str) else evolve(handoff, agent=visit(handoff.agent))

    def follow(tool: Tool) -> Tool:
        if tool.agent is None:
            return tool
        delegating = visit(tool.agent).as_tool(tool.description, name=tool.name, timeout=tool.timeout)
        return evolve(tool, function=delegating.function)

    return tuple(map(visit, agents))


def with_models(agent: Agent, wrap: Callable[[Model], Model]) -> Agent:
    return agent.replace(
        model=wrap(agent.model),
        models=[wrap(model) for model in agent.models],
        fallbacks=[wrap(model) for model in agent.fallbacks],
    )


def covered(
    subject: object,
    names: set[str],
    verb: str,
    wrap: Callable[[Model, Agent | None], Model],
    adapt: Callable[[Agent], Agent] = lambda agent: agent,
) -> Any:
    """Wrap a model, or all the models of an agent or of several. `names` gathers those that are wrapped."""

    def wrap_one(model: Model, agent: Agent | None = None) -> Model:
        names.add(model.name)
        return wrap(model, agent)

    # A lane may be set to any model by name, and that one would go round the stand-ins.
    @before_request
    def covered_models_only(request: PlannedRequest) -> Refuse | None:
        current_run.set(request.run.run_id)
        if request.model in names:
            return None
        return Refuse(f"The model {request.model} would not be {verb}. Add it to Agent(models=[...]).")

    def change(agent: Agent) -> Agent:
        agent = with_models(agent, lambda model: wrap_one(model, agent))
        # The turn at which a summary from the background arrives is a matter of timing, and would differ.
        if agent.compaction.background_at is not None:
            agent = agent.replace(compaction=evolve(agent.compaction, background_at=None))
        return adapt(agent.replace(hooks=[covered_models_only, *agent.hooks]))

    if isinstance(subject, Model):
        return wrap_one(subject)
    if isinstance(subject, Agent):
        return rewired([subject], change)[0]
    if isinstance(subject, list | tuple):
        return rewired(subject, change)
    raise UsageError(f"Expected an Agent, a list of agents or a Model, not {subject!r:.80}.")
