"""What a voice call's connections and replies must pass, as a run's requests do: hooks, keys and quotas."""

import contextlib
import copy
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any, TypeVar, cast

import anyio
from attrs import frozen

from lanework.hooks import FinishedTurn
from lanework.lanes import Agent, CompactionEntry, Lane
from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._context.branch import stored_setup
from lanework.lanes._context.memory_notes import for_system_prompt
from lanework.lanes._engine.requests import Try
from lanework.lanes._engine.reserving import caps_spending
from lanework.lanes._handles import control
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.errors import RunFailed
from lanework.lanes._transitions import operations, turns, voice
from lanework.lanes._transitions.quotas import Need
from lanework.lanes._transitions.step import Step, lane_state
from lanework.providers import (
    AssistantMessage,
    File,
    Message,
    Model,
    Price,
    ToolResultMessage,
    ToolSpec,
    UsageError,
)
from lanework.providers.loaded_tools import LOADER
from lanework.providers.token_estimates import BYTES_PER_TOKEN, estimate_overhead, estimate_tokens
from lanework.runtime._core.voice_access.context import Room, plain
from lanework.runtime._core.voice_access.seat import Seat

_M = TypeVar("_M", bound=Message)
# In tokens: about five seconds of speech, and a few minutes.
_LEAST_OUTPUT, _USUAL_OUTPUT = 128, 4096


@frozen(kw_only=True)
class Opening:
    """All that a connection begins with."""

    system_prompt: str
    tools: tuple[ToolSpec, ...]
    messages: list[Message]
    api_key: str | None
    edit_payload: Callable[[dict[str, Any]], Awaitable[dict[str, Any]]] | None
    # The calls whose results are among the messages, and which no voice model has had yet.
    owed: list[str]


@frozen
class _Named:
    name: str


class Requests:
    def __init__(self, seat: Seat, room: Room) -> None:
        self._seat = seat
        self._room = room
        self._head: tuple[str, tuple[ToolSpec, ...]] = "", ()
        # The most tokens that the provider's conversation may have.
        self.tokens = 0

    @property
    def agent(self) -> Agent:
        return self._seat.lane.setup.agent

    @property
    def guards_input(self) -> bool:
        return self.agent._pipeline.has("before_input")

    @property
    def checks_replies(self) -> bool:
        """Whether something has to be asked before each reply, so that none may start by itself."""
        has_guards = self.guards_input or self.agent._pipeline.has("before_request")
        return has_guards or caps_spending(self._seat.engine)

    async def make_ready(self, lane: Lane, *, records: bool) -> None:
        """Refuse an agent that cannot have a call, and compact a context that the model has no room for."""
        engine = self._seat.engine
        agent = engine.agent(await lane._read(lambda view: lane_state(view, lane.name).agent))
        if problem := _why_no_call(agent, records=records):
            raise UsageError(problem)
        await self._seat.clear_dead_call()
        messages = [await self.plain(each) for each in await lane.context_messages()]
        if agent.compaction.automatic and len(self._room.last_that_fit(messages)) < len(messages):
            keep = sum(map(estimate_tokens, self._room.last_that_fit(messages, 0.5)))

            def begin(step: Step, instructions: str | None) -> str:
                operation_id = operations.begin_manual_compaction(step, instructions)
                step.update_operation(keep_tokens=keep, reason="threshold")
                return operation_id

            # The failure is on record, and a call without its oldest messages is better than none.
            with contextlib.suppress(RunFailed):
                await control.summarise(*lane._at, begin, None)

    async def plain(self, message: _M) -> _M:
        # One result must not push all else out of a small room.
        size = min(self._seat.engine.limits.result_bytes, self._room.tokens * BYTES_PER_TOKEN // 2)
        make = partial(plain, message, takes_images=self._room.takes_images, result_bytes=size)
        if any(isinstance(block, File) for block in message.content):
            return await anyio.to_thread.run_sync(make, abandon_on_cancel=True)
        return make()

    def count(self, message: Message) -> None:
        self.tokens += estimate_tokens(message) * BYTES_PER_TOKEN

    async def opening(self, *, calls_tools: bool, records: bool) -> Opening:
        seat, lane = self._seat, self._seat.lane
        if problem := _why_no_call(self.agent, records=records):
            raise OperationFailed("hook", problem)
        owed = await seat.commit(voice.prepare_connection)
        setup, run = await lane.setup_for(seat.id), await lane.run_info(seat.id)
        mounts = await setup.memory_mounts(run)
        blocks = await seat.read(lambda view: setup.memory_blocks(view, mounts)) if mounts else {}
        parts = await setup.system_prompt(run), for_system_prompt(mounts, blocks)
        system_prompt = "\n\n".join(filter(None, parts))
        # A connection's tools are fixed, so the deferred ones are there from the start.
        tools = tuple([each.spec for name, each in setup.tools.items() if name != LOADER and calls_tools])
        branch = await lane.branch()
        branch.project(lane.sight, lane.report)
        seat.skip_news(branch.last.seq if branch.last else 0)
        has_summary = bool(branch.entries) and isinstance(branch.entries[0], CompactionEntry)
        digest, stored = branch.setup_digest(system_prompt, tools), stored_setup(system_prompt, tools)
        messages: Sequence[Message] = branch.messages()
        attempt = await self._new_try()
        attempt._model_name = seat.model
        if setup.pipeline.has("transform_context"):
            planned = await setup.pipeline.transform_context(attempt.plan(system_prompt, messages, tools))
            system_prompt, messages = planned.system_prompt, planned.messages
        messages = self._room.fitted([await self.plain(each) for each in messages], has_summary=has_summary)
        if digest != lane.state.setup:
            await seat.commit(lambda step: turns.store_setup(step, digest, stored))
        self._head = system_prompt, tools
        self.tokens = estimate_overhead(system_prompt, tools) * BYTES_PER_TOKEN
        for message in messages:
            self.count(message)
        return Opening(
            system_prompt=system_prompt,
            tools=tools,
            messages=messages,
            api_key=await attempt._api_key(),
            edit_payload=attempt._edit_payload if setup.pipeline.has("before_payload") else None,
            owed=owed,
        )

    async def _new_try(self) -> Try:
        """Hooks and accounts go by the model's name, which here is not that of the lane's own."""
        lane = self._seat.lane
        setup = copy.copy(await lane.setup_for(self._seat.id))
        setup._model = cast(Model, _Named(self._seat.model))
        return await lane.new_try(setup, self._seat.id, "turn")

    async def allow(self, price: Price | None, input_tokens: int, output_tokens: int | None) -> int | None:
        """Pass the `before_request` hooks and reserve. Return the most output tokens that may be used."""
        seat, lane = self._seat, self._seat.lane
        if self.agent._pipeline.has("before_request"):
            branch = await lane.branch()
            branch.project(lane.sight, lane.report)
            messages = branch.messages()
            await (await self._new_try()).guard(self._head[0], messages, self._head[1])
        if caps_spending(seat.engine):
            need = Need(
                model=seat.model,
                fast=False,
                price=price,
                input_tokens=input_tokens,
                least_output=_LEAST_OUTPUT if output_tokens is None else output_tokens,
                most_output=_USUAL_OUTPUT if output_tokens is None else output_tokens,
            )
            reserved = await lane._reserve(seat.id, need)
            output_tokens = output_tokens or reserved.output_tokens
        await lane.confirm_ownership()
        return output_tokens

    async def review_turn(self) -> tuple[Sequence[Message], bool]:
        """Show the last reply and its results to the `after_turn` hooks. Return what they add and want."""
        lane = self._seat.lane
        if not self.agent._pipeline.has("after_turn"):
            return (), False
        results: list[ToolResultMessage] = []
        for entry in reversed((await lane.branch()).entries):
            if isinstance(entry, MessageEntry) and isinstance(entry.message, ToolResultMessage):
                results.insert(0, entry.message)
            elif isinstance(entry, MessageEntry) and isinstance(entry.message, AssistantMessage):
                run = await lane.run_info(self._seat.id)
                turn = FinishedTurn(run=run, message=entry.message, results=tuple(results))
                turn = await self.agent._pipeline.after_turn(turn, lane.report)
                return turn.appended, turn.keep_going
        return (), False


def _why_no_call(agent: Agent, *, records: bool) -> str | None:
    if agent._pipeline.has("before_answer"):
        return (
            f"The agent {agent.name!r} has a before_answer hook, which cannot check speech before it is "
            "heard. Use an agent without it for voice calls."
        )
    if records and agent._pipeline.has("before_input"):
        return (
            f"The agent {agent.name!r} has a before_input hook, and a recording would store the speech that "
            "it refuses. Leave record= off."
        )
    return None
