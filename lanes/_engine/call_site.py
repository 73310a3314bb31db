"""The engine's side of a `ToolContext`."""

import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lanework.lanes._agents.agent import with_output
from lanework.lanes._agents.setup import Setup
from lanework.lanes._engine.inner_calls import HAS_ENDED, InnerCalls
from lanework.lanes._engine.jobs import Job
from lanework.lanes._records import events
from lanework.lanes._records.errors import LimitExceeded
from lanework.lanes._records.journal import T, View
from lanework.lanes._records.records import RunResult
from lanework.lanes._records.state import OpenCall, Run, Talking, Transfer
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions.step import Step
from lanework.providers import ToolResultMessage, UsageError


class JobCallSite:
    """The `CallSite` of the call that `job` runs. That protocol describes the methods."""

    def __init__(
        self, job: Job, call: OpenCall, run_id: str | None, setup: Setup, *, in_thread: bool
    ) -> None:
        self.lane = job.lane.name
        self.limits = job.lane.engine.limits
        self._job = job
        self._lane = job.lane
        self._call = call
        self._run_id = run_id
        self._setup = setup
        self._in_thread = in_thread
        self.inner: InnerCalls | None = None
        self._is_closed = False
        self._loop_thread = threading.get_ident()

    @property
    def cwd(self) -> Path:
        return Path(self._setup.cwd or ".").absolute()

    async def read(self, read: Callable[[View], T]) -> T:
        return await self._lane.engine.journal.read(self._lane.session, read)

    async def commit(self, transition: Callable[[Step, OpenCall], object]) -> None:
        await self._job.commit_call(transition)

    async def confirm_ownership(self) -> None:
        await self._lane.confirm_ownership()

    def show_progress(self, update: Any) -> None:
        if threading.get_ident() != self._loop_thread:
            self._lane.engine.post(lambda: self.show_progress(update))
            return
        lane, call = self._lane, self._call
        if call.id not in lane.calls:
            return
        lane.progress[call.id] = update
        if call.task_of is None or call.outer is not None:
            lane.publish(events.ToolUpdate, self._run_id, call_id=call.id, name=call.name, progress=update)
        else:
            lane.publish(events.TaskUpdate, call.task_of, task_id=call.id, name=call.name, progress=update)

    def check_can_delegate(self, agent: str) -> None:
        self._lane.engine.agent(agent)
        limit = self.limits.agent_depth
        if self._lane.state.depth >= limit:
            raise LimitExceeded(f"Sub-agents are already nested as deep as the limit agent_depth, {limit}.")

    async def call(
        self, tool: object, args: dict[str, Any], memos: dict[str, list[Any]], *, in_order: bool
    ) -> ToolResultMessage:
        if self._is_closed:
            raise UsageError(HAS_ENDED)
        if self._call.in_doubt:
            raise UsageError("A recover function only reads, so it cannot make calls.")
        if self._call.id.count(".") >= (limit := self.limits.agent_depth):
            raise LimitExceeded(f"Calls are already nested as deep as the limit agent_depth, {limit}.")
        if isinstance(tool, str):
            if (found := self._setup.tool_named(tool)) is None:
                raise UsageError(self._setup.no_such_tool(tool))
        elif isinstance(tool, Tool):
            found = tool
        else:
            raise UsageError(f"call() takes a Tool or a tool's name, not {tool!r:.80}. Make one with tool().")
        return await self.inner_calls(memos).call(found, args, in_order=in_order)

    def inner_calls(self, memos: dict[str, list[Any]]) -> InnerCalls:
        self.inner = self.inner or InnerCalls(self._job, self._call, self._setup, memos, self._in_thread)
        return self.inner

    def close(self) -> None:
        """The tool has ended. What it has left running makes no more calls."""
        self._is_closed = True
        if self.inner is not None:
            self.inner.close()

    def transfer_to(self, agent: str) -> Transfer:
        self._lane.engine.agent(agent)
        source = self._setup.agent
        if self._call.task_of is not None or not isinstance(self._lane.state.operation, Run | Talking):
            raise UsageError("Only a call that its turn waits for can hand off, and this one runs beside it.")
        if agent == source.name:
            raise UsageError(f"The agent {agent!r} has the lane already.")
        is_filtered = any(each.target == agent and each.filter for each in source.handoffs)
        return Transfer(source=source.name, target=agent, is_filtered=is_filtered)

    def with_output(self, result: RunResult, agent: str) -> RunResult:
        return with_output(result, self._lane.engine.agents.get(agent))
