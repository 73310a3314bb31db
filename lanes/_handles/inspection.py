"""A lane's context and settings as its agent sees them, for callers."""

import os
from collections import Counter
from collections.abc import Sequence
from operator import methodcaller
from typing import Any

from attrs import asdict, evolve, fields_dict, frozen

from lanework.lanes._agents.agent import (
    Agent,
    all_tools,
    check_settings,
    check_tool_choice,
    effective_settings,
    find_model,
    for_run,
    varies_by_run,
)
from lanework.lanes._agents.setup import OperationFailed, Setup, agent_for, with_current_tools
from lanework.lanes._context import memory_notes
from lanework.lanes._context.branch import Branch
from lanework.lanes._context.request_plan import with_learned_rules
from lanework.lanes._context.sight import Sight
from lanework.lanes._engine.engine import Engine
from lanework.lanes._queries.reading import read_request, read_setup
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.errors import LimitExceeded
from lanework.lanes._records.journal import View
from lanework.lanes._records.keys import StoredSetup
from lanework.lanes._records.limits import checked_list, checked_name, checked_path
from lanework.lanes._records.records import Stats
from lanework.lanes._records.state import ClientToolSpec, LaneState, Settings
from lanework.lanes._tools.client_tools import declared
from lanework.lanes._tools.tools import Tool
from lanework.lanes._transitions.step import lane_state
from lanework.providers import Message, Model, ModelInfo, Request, ToolSpec, UsageError
from lanework.providers.catalog import resolve_model
from lanework.providers.encoding import dumps, to_json

_MOST_CLIENT_TOOL_BYTES = 256 * 1024
_ENTRIES_COUNTED_AT_ONCE = 1000


@frozen(kw_only=True)
class LaneInfo(Settings):
    """A lane's agent, tip and settings in effect.

    The settings are those of `Lane.configure`. A runtime that lacks the lane's agent knows only the ones
    that are stored, and gives None for the rest.

    Attributes:
        agent: The name of the lane's agent.
        tip: The id of the branch's last entry, or None if the branch is empty.
        parent: On a sub-agent's lane, the name of the lane that it works for.
        overrides: Only the settings that are stored on the lane.
    """

    name: str
    agent: str
    tip: str | None
    parent: str | None
    overrides: dict[str, Any]


def lane_info(engine: Engine, name: str, state: LaneState) -> LaneInfo:
    agent = engine.agents.get(state.agent)
    settings = effective_settings(agent, state.settings) if agent else state.settings
    return LaneInfo(
        **asdict(settings, recurse=False),
        name=name,
        agent=state.agent,
        tip=state.tip,
        parent=state.parent.lane if state.parent else None,
        overrides={
            key: value for key, value in asdict(state.settings, recurse=False).items() if value is not None
        },
    )


def checked_changes(engine: Engine, agent_name: str, changes: dict[str, Any]) -> dict[str, Any]:
    if unknown := changes.keys() - fields_dict(Settings).keys():
        raise UsageError(
            f"{unknown.pop()!r} is no setting. The settings are: {', '.join(fields_dict(Settings))}."
        )
    agent, changes = engine.agents.get(agent_name), dict(changes)
    model = changes.get("model")
    if isinstance(model, Model):
        if agent is None or model not in (agent.model, *agent.models):
            raise UsageError(
                f"A lane stores only a model's name. Add {model.name!r} to Agent(models=[...]) first."
            )
        changes["model"] = model.name
    elif model is not None:
        if not isinstance(model, str):
            raise UsageError(f"model must be a model's name, not {model!r:.80}.")
        # Only the agent knows its models, so a runtime without it stores the name unchecked.
        if agent is not None:
            find_model(agent, model)
    if (tools := changes.get("active_tools")) is not None:
        if not isinstance(tools, list | tuple | set | frozenset) or not all(
            isinstance(name, str) for name in tools
        ):
            raise UsageError("active_tools must be a list of tool names.")
        changes["active_tools"] = tuple(sorted(tools) if isinstance(tools, set | frozenset) else tools)
        known = [tool.name for tool in all_tools(agent)] if agent and not varies_by_run(agent) else tools
        if missing := [name for name in tools if name not in known]:
            raise UsageError(
                f"The agent has no tool {missing[0]!r}. Its tools are: {', '.join(known) or 'none'}."
            )
    if (profile := changes.get("profile")) is not None:
        checked_name(profile, "A profile's name")
        if agent is not None and profile not in agent.profiles:
            raise UsageError(
                f"The agent has no profile {profile!r}. It has: {', '.join(agent.profiles) or 'none'}."
            )
    if changes.get("cwd") is not None:
        # Another process, in another folder, may be the one to run the lane's tools.
        changes["cwd"] = os.path.abspath(checked_path(changes["cwd"], "cwd"))
    if changes.get("client_tools") is not None:
        changes["client_tools"] = _checked_client_tools(engine, agent, changes["client_tools"])
    check_settings(Settings(**changes))
    if agent is not None:
        check_tool_choice(agent, changes.get("request_options"))
    return changes


def _checked_client_tools(engine: Engine, agent: Agent | None, given: Any) -> tuple[ClientToolSpec, ...]:
    listed = [
        to_json(each) if isinstance(each, ClientToolSpec) else each
        for each in checked_list(given, "client_tools")
    ]
    # They are part of the lane's record, which is written at every commit.
    if (size := len(dumps(engine.limits.checked_value(listed, "client_tools")))) > _MOST_CLIENT_TOOL_BYTES:
        raise LimitExceeded(f"client_tools has {size:,} bytes; the limit is {_MOST_CLIENT_TOOL_BYTES:,}.")
    taken = {each.name for each in all_tools(agent)} if agent else set()
    specs = []
    for each in listed:
        if (
            not isinstance(each, dict)
            or "name" not in each
            or each.keys() - fields_dict(ClientToolSpec).keys()
        ):
            raise UsageError(
                "A client tool is a dict of a name and, if need be, description, parameters and timeout."
            )
        specs.append(ClientToolSpec(**each))
        if (name := declared(specs[-1]).name) in taken:
            raise UsageError(
                f"There is already a tool named {name!r}, so a client tool cannot have that name."
            )
        taken.add(name)
    return tuple(specs)


async def read_branch(engine: Engine, session: str, lane: str) -> tuple[LaneState, Branch]:
    def read(view: View) -> tuple[LaneState, Branch]:
        state = lane_state(view, lane)
        return state, Branch(view.context_path(state.tip), state.tip, engine.limits)

    state, branch = await engine.journal.read(session, read)
    _project(engine, state, branch)
    return state, branch


def _project(engine: Engine, state: LaneState, branch: Branch) -> None:
    # A read must not write, so a projector that raises is reported only when a request is made.
    branch.project(Sight.of(state, engine.agents), lambda handler, error: None)


async def _model_info(engine: Engine, state: LaneState, name: str | None) -> ModelInfo:
    agent = engine.agents.get(state.agent)
    try:
        if name is not None:
            model = find_model(agent, name) if agent else resolve_model(name)
        elif agent is not None:
            model = Setup(agent, state.settings).model
        else:
            return ModelInfo("")
        return await engine.describe(model)
    except (UsageError, OperationFailed):
        # A lane must stay readable although this runtime does not know its model.
        return ModelInfo(name or "")


async def tools(engine: Engine, session: str, lane: str) -> list[Tool]:
    state = await engine.journal.read(session, lambda view: lane_state(view, lane))
    agent = engine.agent(state.agent)
    if varies_by_run(agent):
        agent = await for_run(agent, await engine.run_info(session, lane, state.last_run))
        agent = await with_current_tools(agent, engine.sources)
    return list(Setup(agent, state.settings).tools.values())


async def render_prompt(engine: Engine, session: str, lane: str, profile: str | None) -> str:
    state = await engine.journal.read(session, lambda view: lane_state(view, lane))
    changes = checked_changes(engine, state.agent, {} if profile is None else {"profile": profile})
    run = await engine.run_info(session, lane, state.last_run)
    try:
        setup = Setup(await agent_for(engine.agent(state.agent), run), evolve(state.settings, **changes))
        prompt, mounts = await setup.system_prompt(run), await setup.memory_mounts(run)
    except OperationFailed as error:
        raise UsageError(str(error)) from error
    blocks = await engine.journal.read(session, lambda view: setup.memory_blocks(view, mounts))
    return "\n\n".join(filter(None, [prompt, memory_notes.for_system_prompt(mounts, blocks)]))


async def stats(engine: Engine, session: str, lane: str) -> Stats:
    state, branch = await read_branch(engine, session, lane)
    info = await _model_info(engine, state, state.settings.model)
    # The stored system prompt and tools are used, since building them anew would run the host's code.
    setup = await engine.journal.read(session, lambda view: read_setup(view, state.setup))
    history = branch.history(info, *_stored_setup(setup))
    # A window that an overflow error named counts only for the model that gave the error.
    learned = None
    if state.learned_window and state.learned_window[0] == info.name:
        learned = state.learned_window[1]
    messages: Sequence[Message] = branch.messages()
    counts = await _count_messages(engine, session, state.tip)
    return Stats(
        messages={role: counts[role] for role in ("user", "assistant", "tool_result")},
        tool_calls=counts["calls"],
        usage=state.usage,
        requests=state.requests,
        replies=state.replies,
        context_messages=len(messages),
        context_tokens=branch.tokens(history, info.name) if messages else 0,
        context_window=learned or info.context_window,
    )


async def _count_messages(engine: Engine, session: str, tip: str | None) -> Counter[str]:
    """Each page is a read of its own, so that a long branch holds up no other reader."""
    counts: Counter[str] = Counter()
    while tip is not None:
        page = await engine.journal.read(
            session, methodcaller("path", tip, limit=_ENTRIES_COUNTED_AT_ONCE, blobs=False)
        )
        for entry in page:
            if isinstance(entry, MessageEntry) and not getattr(entry.message, "is_fragment", False):
                counts[entry.message.role] += 1
                counts["calls"] += len(getattr(entry.message, "tool_calls", ()))
        tip = page[0].parent_id
    return counts


async def past_request(engine: Engine, session: str, lane: str, entry_id: str) -> Request:
    def read(view: View) -> tuple[LaneState, str, StoredSetup, Branch, int, int]:
        reply, setup, path = read_request(view, entry_id)
        turn = view.replies_up_to(path[-1].id if path else None)
        seq = view.entry(entry_id, blobs=False).seq
        return lane_state(view, lane), reply.model, setup, Branch(path, None, engine.limits), turn, seq

    state, model, setup, branch, turn, seq = await engine.journal.read(session, read)
    _project(engine, state, branch)
    omissions = tuple([each for each in state.omissions if each.model == model and each.since_seq <= seq])
    info = with_learned_rules(await _model_info(engine, state, model), omissions)
    history = branch.history(info, *_stored_setup(setup), omissions)
    messages = tuple(history.messages())
    return Request(messages=messages, system_prompt=history.system_prompt, tools=history.tools, turn=turn)


def _stored_setup(setup: StoredSetup) -> tuple[str, tuple[ToolSpec, ...]]:
    return setup["system_prompt"], tuple([ToolSpec(**spec) for spec in setup["tools"]])
