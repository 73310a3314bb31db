"""A completion beside the conversation: it shares the lane's model, guards and ledger, and adds no entry."""

import anyio
from attrs import evolve

from lanework.hooks.pipeline import HookFailed
from lanework.lanes.branch import Derived
from lanework.lanes.engine import Engine
from lanework.lanes.errors import RunFailed
from lanework.lanes.inspection import read_branch
from lanework.lanes.records import Failure, RunResult
from lanework.lanes.requests import Try
from lanework.lanes.setup import OperationFailed, Setup
from lanework.lanes.state import LaneState
from lanework.lanes.transitions import operations, turns
from lanework.lanes.transitions.step import lane_state
from lanework.providers import AssistantMessage, Message, ModelError, UserMessage


async def complete(
    engine: Engine, session: str, lane: str, prompt: UserMessage, system_prompt: str, with_context: bool
) -> AssistantMessage:
    context = (await read_branch(engine, session, lane))[1].messages() if with_context else []
    number = fallback = 0
    try:
        while True:
            number += 1
            state = await engine.journal.read(session, lambda view: lane_state(view, lane))
            operations.require_unlocked(lane, state)
            setup = Setup(engine.agent(state.agent), state.settings, fallback)
            try:
                return await _try(
                    engine, session, lane, state, setup, system_prompt, [*context, prompt], number
                )
            except ModelError as error:
                if (delay := setup.agent.retry.delay(number, error)) is None:
                    if setup.next_model(error) is None:
                        raise OperationFailed(error.kind, str(error)) from error
                    number, fallback, delay = 0, fallback + 1, 0
            await anyio.sleep(delay)
    except (HookFailed, OperationFailed) as error:
        failure = error.failure if isinstance(error, OperationFailed) else Failure("hook", str(error))
        raise RunFailed(RunResult(status="failed", run_id=None, failure=failure)) from error


async def _try(
    engine: Engine,
    session: str,
    lane: str,
    state: LaneState,
    setup: Setup,
    system_prompt: str,
    messages: list[Message],
    number: int,
) -> AssistantMessage:
    run = await engine.run_info(session, lane, state.operation.id if state.operation else None)
    if state.operation is not None:
        run = evolve(run, usage=state.operation.usage)
    attempt = Try(engine, setup, run, "side")
    planned = attempt.plan(system_prompt, messages)
    await attempt.guard(planned.system_prompt, planned.messages)
    planned = await setup.pipeline.transform_context(planned)
    derived = Derived(await engine.describe(setup.model), planned.system_prompt, (), engine.limits)
    try:
        return await attempt.send(derived.extend(planned.messages), turn=state.replies, attempt=number)
    finally:
        if attempt.was_sent and engine.stopped is None:
            spent = attempt.spent()
            with anyio.CancelScope(shield=True):
                await engine.apply(session, lane, lambda step: turns.record_try(step, spent))
