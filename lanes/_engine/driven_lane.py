"""A lane as the runtime that drives it knows it. Jobs work on this, and never see the driver."""

import hashlib
from functools import partial
from typing import Any

import anyio
from anyio.lowlevel import checkpoint_if_cancelled
from attrs import evolve

from lanework.hooks import RunInfo
from lanework.hooks.pipeline import Pipeline
from lanework.lanes._agents.agent import Agent, varies_by_run
from lanework.lanes._agents.setup import OperationFailed, Setup, agent_for, with_current_tools
from lanework.lanes._context.branch import Branch
from lanework.lanes._context.compaction import Room, choose_cut
from lanework.lanes._context.memory_notes import from_snapshot
from lanework.lanes._context.request_plan import RequestPlan
from lanework.lanes._context.sight import Sight
from lanework.lanes._engine.bell import Bell
from lanework.lanes._engine.requests import Try
from lanework.lanes._engine.reserving import caps_spending, need_of, reserve_when_possible
from lanework.lanes._engine.services import Services
from lanework.lanes._queries.reading import read_document
from lanework.lanes._records import events
from lanework.lanes._records.journal import Commit, View
from lanework.lanes._records.state import LaneState, OpenCall, Reservation, Settings
from lanework.lanes._tools.deferred import LOADED
from lanework.lanes._tools.documents import load
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions import admission
from lanework.lanes._transitions.admission import Forecast
from lanework.lanes._transitions.quotas import Need
from lanework.lanes._transitions.step import lane_state
from lanework.providers.history import History
from lanework.providers.model import Purpose


class Awaited(Bell):
    """An outer tool's wait for an inner call. It is rung by every change to that call."""

    def __init__(self, tool: Tool, *, blocks_a_thread: bool) -> None:
        super().__init__()
        self.tool = tool
        self.blocks_a_thread = blocks_a_thread


class DrivenLane:
    """The lane's state as of the latest commit, and what is worked out from it once for all its jobs.

    `epoch` is the term of ownership under which the lane is driven. Every commit of a job names it, and
    the store refuses the commit if another runtime has taken the session over since.
    """

    def __init__(self, engine: Services, session: str, name: str, epoch: int, state: LaneState) -> None:
        self.engine = engine
        self.session = session
        self.name = name
        self.epoch = epoch
        self.state = state
        # The open calls that commits have told of, which include all that can run.
        self.calls: dict[str, OpenCall] = {}
        # By an inner call's id, while its outer tool waits for it.
        self.awaited: dict[str, Awaited] = {}
        # What each running call last showed, by the call's id.
        self.progress: dict[str, Any] = {}
        self.cache_key = hashlib.sha256(f"{session}\0{name}".encode()).hexdigest()[:32]
        # Calls that end at once take turns to update documents, so that none has to try again and again.
        self.updating_documents = anyio.Lock(fast_acquire=True)
        self.forecast: Forecast | None = None
        self.memory_read_for: object = None
        self._setup: Setup | None = None
        self._sight: tuple[object, Sight] | None = None
        # By a run's id and an agent whose tools vary: that agent as it is for that run.
        self._agents_of_runs: dict[tuple[str, Agent], Agent] = {}
        self._plan: RequestPlan | None = None
        # The names of the deferred tools that the model has loaded, after the entry that holds them.
        self._loaded: tuple[str | None, tuple[str, ...]] = None, ()
        self._branch: Branch | None = None
        self._runs: dict[str, RunInfo] = {}
        self._building_run = anyio.Lock(fast_acquire=True)
        self._system_prompt: tuple[Setup, str, str] | None = None

    @property
    def may_act(self) -> bool:
        return self.engine.stopped is None and self.engine.journal.surely_owns(self.session, self.epoch)

    async def confirm_ownership(self) -> None:
        """Called just before each effect. It waits out a lost connection, and raises if deposed meanwhile."""
        while not self.may_act:
            self.engine.check_open()
            await self.engine.journal.edit(self.session, lambda edit: None, epoch=self.epoch)
        await checkpoint_if_cancelled()

    @property
    def setup(self) -> Setup:
        """The operation's setup. It has the tools that vary by run only after `setup_for`."""
        state, setup = self.state, self._setup
        agent, operation = self.engine.agents[state.agent], state.operation
        if self._agents_of_runs and operation is not None:
            agent = self._agents_of_runs.get((operation.id, agent), agent)
        wanted = agent, state.settings, operation.fallback if operation else 0
        if setup is None or (setup.agent, setup.overrides, setup.fallback) != wanted:
            setup = self._setup = Setup(*wanted)
        return setup

    async def setup_for(self, run_id: str, agent_name: str | None = None) -> Setup:
        """Return a run's whole setup. A task that has outlived a handoff names its own agent."""
        agent_name = agent_name or self.state.agent
        if (agent := self.engine.agents.get(agent_name)) is None:
            raise OperationFailed("unknown", f"This runtime has no agent named {agent_name!r}.")
        if varies_by_run(agent):
            run, key = await self.run_info(run_id), (run_id, agent)
            async with self._building_run:
                if key not in self._agents_of_runs:
                    self._agents_of_runs[key] = await agent_for(agent, run)
                agent = await with_current_tools(self._agents_of_runs[key], self.engine.sources)
                self._agents_of_runs[key] = agent
        if agent_name != self.state.agent:
            return Setup(agent, Settings(cwd=self.state.settings.cwd))
        setup = self.setup
        return setup if setup.agent is agent else Setup(agent, self.state.settings)

    @property
    def sight(self) -> Sight:
        state, agents = self.state, self.engine.agents
        if state.filtered_handoffs:
            return Sight.of(state, agents)
        if self._sight is None or self._sight[0] is not agents[state.agent]:
            self._sight = agents[state.agent], Sight.of(state, agents)
        return self._sight[1]

    async def run_info(self, run_id: str) -> RunInfo:
        """Return whose run this is. The host's context is built once each time that it is taken up."""
        if run_id not in self._runs:
            async with self._building_run:
                if run_id not in self._runs:
                    self._forget_ended_runs()
                    self._runs[run_id] = await self.engine.run_info(self.session, self.name, run_id)
        info, operation = self._runs[run_id], self.state.operation
        if operation is not None and operation.id == run_id and operation.usage is not info.usage:
            info = self._runs[run_id] = evolve(info, usage=operation.usage)
        return info

    def _forget_ended_runs(self) -> None:
        """Finding the ended runs takes a pass over all calls, so it waits until runs outnumber calls."""
        if len(self._runs) > 2 * len(self.calls):
            in_use = {call.task_of for call in self.calls.values()}
            if self.state.operation is not None:
                in_use.add(self.state.operation.id)
            self._runs = {run_id: info for run_id, info in self._runs.items() if run_id in in_use}
            self._agents_of_runs = {key: it for key, it in self._agents_of_runs.items() if key[0] in in_use}

    async def new_try(self, setup: Setup, run_id: str, purpose: Purpose) -> Try:
        """A sub-agent's requests also pass the `before_request` hooks above it, so that budgets hold."""
        run = await self.run_info(run_id)

        def guards_above(view: View) -> list[tuple[Pipeline, RunInfo]]:
            state, guards = self.state, []
            while (parent := state.parent) is not None:
                state, record = lane_state(view, parent.lane), view.run(parent.run_id)
                agent = self.engine.agents.get(state.agent)
                if record is None or agent is None:
                    continue
                # While a run goes on, its usage is kept in the lane's state and not in its record.
                usage = record.usage
                if state.operation is not None and state.operation.id == record.id:
                    usage = state.operation.usage
                above = evolve(run, lane=parent.lane, run_id=record.id, usage=usage, started=record.started)
                guards.append((agent._pipeline, above))
            return guards

        above = (
            await self.engine.journal.read(self.session, guards_above)
            if self.state.parent and not self.state.is_summarising_ahead
            else []
        )
        reserve = (
            partial(self._reserve, run_id) if self.engine.quotas and caps_spending(self.engine) else None
        )
        return Try(self.engine, setup, run, purpose, above, self.confirm_ownership, reserve)

    async def _reserve(self, operation_id: str, need: Need) -> Reservation:
        operation = self.state.operation
        if (
            operation is not None
            and operation.reserved is not None
            and need.is_covered_by(operation.reserved)
        ):
            return operation.reserved
        transition = partial(admission.reserve_now, operation_id=operation_id, need=need)
        return await reserve_when_possible(
            self.engine,
            self.session,
            operation_id,
            need,
            lambda: self.engine.apply(self.session, self.name, transition, epoch=self.epoch),
        )

    def foresee(self, plan: RequestPlan, branch: Branch, history: History) -> None:
        """Note what a request needs now, from which a commit can tell what the next one will."""
        if caps_spending(self.engine):
            need = need_of(
                plan.info, history, plan.options, plan.thinking, plan.output_schema, plan.setup.fast
            )
            self.forecast = Forecast(branch.last.seq if branch.last else 0, need)

    async def branch(self) -> Branch:
        while self._branch is None or self._branch.tip != self.state.tip:
            self._branch = await self.engine.branch(self.session, self.name, self.state.tip)
        return self._branch

    def follow(self, commit: Commit) -> None:
        """Take in what a commit changed of this lane."""
        self.state = commit.lanes.get(self.name, self.state)
        if self._branch is not None and self._branch.tip != self.state.tip:
            self._branch.follow(commit.entries)
        for call_id, call in commit.calls.get(self.name, {}).items():
            if call is None:
                self.calls.pop(call_id, None)
            else:
                self.calls[call_id] = call
            if call_id in self.awaited:
                self.awaited[call_id].ring()

    async def next_request(self, run_id: str) -> tuple[RequestPlan, Branch, History]:
        """Return all that the next request is made from, before hooks."""
        run = await self.run_info(run_id)
        setup = await self.setup_for(run_id)
        info = await self.engine.describe(setup.model)
        if self._system_prompt is None or self._system_prompt[:2] != (setup, run_id):
            self._system_prompt = setup, run_id, await setup.system_prompt(run)
        loaded = await self._loaded_tools() if setup.deferred else ()
        branch = await self.branch()
        branch.project(self.sight, self.report)
        system_prompt = self._system_prompt[2]
        if branch.memory_notes and setup.agent.memory is not None:
            system_prompt = "\n\n".join(filter(None, [system_prompt, from_snapshot(branch.memory_notes[0])]))
        key = setup, info, system_prompt, self.state.all_omissions, loaded
        if self._plan is None or self._plan.key != key:
            self._plan = RequestPlan(*key)
        plan = self._plan
        made_of = plan.info, plan.system_prompt, plan.tools, plan.omissions
        if twin := branch.split_off_slow_work(*made_of):
            # Scaling an image or reading a PDF would hold up every other lane's stream.
            await anyio.to_thread.run_sync(twin.history, *made_of, abandon_on_cancel=True)
            branch.take_back(twin)
        return plan, branch, branch.history(*made_of)

    async def _loaded_tools(self) -> tuple[str, ...]:
        if self._loaded[0] != self.state.documents.get(LOADED.name):
            entry_id, stored = await self.engine.journal.read(
                self.session, lambda view: read_document(view, self.name, LOADED.name)
            )
            self._loaded = entry_id, tuple(load(LOADED, stored))
        return self._loaded[1]

    def cut(self, branch: Branch, room: Room) -> int | None:
        messages = branch.project(self.sight, self.report)
        return choose_cut(branch.entries, messages, room, self.engine.limits.result_bytes)

    def publish(self, kind: type[events.Event], run: str | None, **fields: Any) -> None:
        self.engine.publish_live(self.session, self.name, kind, run, fields)

    def report(self, handler: str, error: BaseException) -> None:
        self.engine.report(self.session, self.name, handler, error)
