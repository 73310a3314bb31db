"""Finding the unfinished work that a deploy would break.

Each question is put to the code that would run the work: its `Setup`, its tools' repair and validation, and
its documents' types. No tool, hook or model is called, and nothing is written.
"""

from collections.abc import AsyncIterator, Iterator, Mapping
from functools import partial
from typing import Any

from attrs import frozen

from lanework.hooks.host_code import describe_error
from lanework.lanes._agents.agent import Agent, all_tools, varies_by_run
from lanework.lanes._agents.setup import OperationFailed, Setup, agent_for
from lanework.lanes._agents.sourced_tools import SourcedTools
from lanework.lanes._engine.clearing import arguments_for
from lanework.lanes._engine.engine import Engine
from lanework.lanes._queries.reading import read_document
from lanework.lanes._records.errors import SessionFault, SessionNotFound
from lanework.lanes._records.journal import View
from lanework.lanes._records.state import LaneState, OpenCall, Run, Settings
from lanework.lanes._tools import documents
from lanework.lanes._tools.lookup import reached_through
from lanework.lanes._tools.tools import Tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.lanes._transitions.step import open_calls
from lanework.providers.loaded_tools import LOADER
from lanework.runtime._store import open_work
from lanework.runtime._store.store import Store


@frozen
class _Work:
    """What one snapshot showed of a lane."""

    session: str
    lane: str
    state: LaneState
    calls: dict[str, OpenCall]
    # By name, the JSON of each document that its agent declares, in a list that is empty if it has none.
    documents: dict[str, list[Any]]


async def preflight(engine: Engine, store: Store, agents: Mapping[str, Agent]) -> list[str]:
    findings = []
    for session, lanes in (await store.browse(open_work.lanes_by_session)).items():
        try:
            for work in await store.read(session, partial(_read_work, agents, lanes)):
                place = f"Session {session!r}, lane {work.lane!r}"
                findings += [f"{place}: {each}" async for each in _Trial(engine, agents, work).problems()]
        except SessionNotFound:
            pass  # It was deleted after it was listed.
        except SessionFault as error:
            findings.append(str(error))
    return findings


def _read_work(agents: Mapping[str, Agent], lanes: list[str], view: View) -> list[_Work]:
    found = []
    for lane in lanes:
        if (state := view.lane(lane)) is None:
            continue
        declared = agents[state.agent].documents if state.agent in agents else ()
        stored = {each.name: read_document(view, lane, each.name)[1] for each in declared}
        calls = {call.id: call for call in open_calls(view, lane)}
        found.append(_Work(view.session, lane, state, calls, stored))
    return found


class _Trial:
    def __init__(self, engine: Engine, agents: Mapping[str, Agent], work: _Work) -> None:
        self._engine = engine
        self._agents = agents
        self._work = work
        self._setups: dict[tuple[str, str | None], Setup] = {}

    async def problems(self) -> AsyncIterator[str]:
        state = self._work.state
        if state.agent not in self._agents:
            yield f"it has unfinished work for the agent {state.agent!r}, which is gone."
            return
        for problem in self._lane_problems(self._agents[state.agent]):
            yield problem
        for call in self._work.calls.values():
            try:
                found = None if call.cancelled else await self._call_problem(call)
            except OperationFailed as error:
                found = str(error)
            if found is not None:
                yield f"{_described(call)}. {found}"

    def _lane_problems(self, agent: Agent) -> Iterator[str]:
        state = self._work.state
        setup = Setup(agent, state.settings)
        for setting in ("model", "profile"):
            try:
                getattr(setup, setting)
            except OperationFailed as error:
                yield f"its next request would fail. {error}"
        handoff = state.operation.handoff if isinstance(state.operation, Run) else None
        if handoff is not None and handoff.target not in self._agents:
            yield f"it is being handed to the agent {handoff.target!r}, which is gone."
        for document in agent.documents:
            try:
                documents.load(document, self._work.documents[document.name])
            except Exception as error:
                yield f"a document no longer loads. {error}"

    async def _call_problem(self, call: OpenCall) -> str | None:
        setup, path = await self._setup_for(call), self._path_to(call)
        if call.undoes is not None:
            tool = reached_through(all_tools(setup.agent), path)
        elif call.outer is None:
            tool = setup.tool_named(call.name)
        else:
            tool = reached_through(list(setup.tools.values()), path)
        if tool is None:
            return _why_no_tool(setup.agent, path)
        if call.undoes is None and (problem := _changed_rule(tool, call)) is not None:
            return problem
        if call.status == "started" and not call.safe and tool.recover is None:
            # It ends in the process that is running it, or as "outcome unknown". It never runs again.
            return None
        try:
            await arguments_for(tool, call)
        except Exception as error:
            why = str(error) if isinstance(error, InvalidArguments) else describe_error(error)
            return (
                f"Its arguments no longer fit, so give the tool a repair= that does. {' '.join(why.split())}"
            )
        return None

    def _path_to(self, call: OpenCall) -> list[str]:
        """The names of the tools through which the call was made, and then its own."""
        if call.undoes is not None:
            return [*call.undoes.through, call.name]
        outer = self._work.calls.get(call.outer or "")
        return [*self._path_to(outer), call.name] if outer else [call.name]

    async def _setup_for(self, call: OpenCall) -> Setup:
        work, state = self._work, self._work.state
        name, run_id = call.agent or state.agent, call.task_of
        if call.undoes is not None:
            run_id = call.undoes.run_id
        elif run_id is None and state.operation is not None:
            run_id = state.operation.id
        if (name, run_id) not in self._setups:
            if (agent := self._agents.get(name)) is None:
                raise OperationFailed("unknown", f"Its agent, {name!r}, is gone.")
            if varies_by_run(agent):
                agent = await agent_for(agent, await self._engine.run_info(work.session, work.lane, run_id))
            self._setups[name, run_id] = Setup(agent, state.settings if name == state.agent else Settings())
        return self._setups[name, run_id]


def _described(call: OpenCall) -> str:
    what = f"the call {call.id} ({call.name})"
    if call.undoes is not None:
        what = f"the undo of the call {call.undoes.call_id} ({call.name})"
    if call.wait is not None and call.wait.kind == "approval":
        return f"{what} waits for approval"
    return f"{what} was approved" if call.approvals else f"{what} is unfinished"


def _why_no_tool(agent: Agent, path: list[str]) -> str | None:
    servers = agent.tools.stand_ins if isinstance(agent.tools, SourcedTools) else []
    is_a_servers = any(path[-1].startswith(f"{each.source.name}__") for each in servers)
    if is_a_servers or (servers and path[-1] == LOADER):
        # Only the server could tell, and it is not started for this.
        return None
    advice = "If it was renamed, put its old name in aliases=."
    if len(path) > 1:
        advice += f" If {path[-2]} still calls it, list it in that tool's uses=."
    return f"Its tool is gone. {advice}"


def _changed_rule(tool: Tool, call: OpenCall) -> str | None:
    if call.wait is not None and call.wait.kind == "outcome" and tool.recover != "ask":
        return 'A person is being asked about it, but its tool no longer has recover="ask".'
    is_cut_off = call.status == "started" or call.in_doubt
    if is_cut_off and tool.recover is None and call.safe != (tool.replay == "safe"):
        began = "safe" if call.safe else "unsafe"
        return (
            f'It began under replay="{began}", and its tool now has replay="{tool.replay}". '
            'If it is cut off, it ends as "outcome unknown".'
        )
    return None
