"""A voice call's progress, as its holder reports it.

The call holds its lane as an exclusive block does. It has no turns and no requests: its holder stores what
was said, and the driver runs the tool calls as it runs any others.
"""

import hashlib
from collections.abc import Collection, Iterable
from typing import Any

from attrs import evolve

from lanework.lanes._records import events, keys
from lanework.lanes._records.entries import MessageEntry
from lanework.lanes._records.records import IN_QUEUE, Failure, Input, Outcome
from lanework.lanes._records.state import OpenCall, Talking
from lanework.lanes._transitions import admission, calls, endings, operations, queues, quotas, voice_calls
from lanework.lanes._transitions.outcomes import failed, why_malformed
from lanework.lanes._transitions.step import Step
from lanework.providers import AssistantMessage, ToolCall, Usage, UsageError
from lanework.providers.encoding import dumps

# The name under which a delegation shows in the history.
DELEGATE = "voice_delegation"
_AT_WORK = ("behind", "runnable", "delegating")


def begin(step: Step, voice: Talking, metadata: dict[str, Any]) -> bool:
    """Return False if the lane's interrupted work has to be taken up first."""
    operations.require_unlocked(step.lane, step.state)
    operations.require_idle(step)
    epoch = step.edit.claim()
    if step.state.has_work and step.state.driver != epoch:
        step.touch()
        return False
    step.begin(voice, metadata=metadata)
    step.update(driver=epoch)
    admission.take_turn_at_once(step)
    step.emit(events.VoiceStart, model=voice.model)
    return True


def require_fit(voice: Talking, item: Input) -> None:
    """Refuse input that would join the call, if its model cannot be given it."""
    if item.kind != "next_run" and item.message is not None:
        for block in item.message.content:
            if block.type not in voice.takes:
                raise UsageError(f"The lane is in a voice call, where {voice.model} takes no {block.type}.")


def take_input(step: Step, input_id: str) -> None:
    item = step.edit.input(input_id)
    if item is not None and item.status in IN_QUEUE:
        if isinstance(item.message, AssistantMessage):
            voice_calls.make_late(step)
        queues.deliver(step, item)


def accept_reply(
    step: Step, reply: AssistantMessage, sequential_tools: Collection[str]
) -> dict[str, tuple[str, bool]]:
    """Append a reply and open its calls.

    Return, by the provider's id of each call, the id that it has here and whether it is new. One that the
    provider has made before, with the same id and arguments, is neither stored nor opened again.
    """
    blocks, known = _without_repeats(step, reply)
    step.update_operation(heard="")
    if not blocks:
        return known
    voice_calls.make_late(step)
    tip, entry_id, content = step.state.tip, step.edit.next_entry_id(), []
    for position, block in enumerate(blocks):
        if isinstance(block, ToolCall):
            own_id = f"call_{entry_id}_{position}"
            step.edit.put_value(_key_of(step, block), own_id)
            known[block.id] = own_id, True
            block = evolve(block, id=own_id)
        content.append(block)
    reply = evolve(reply, content=content, stop="stop")
    if reply.tool_calls:
        reply = evolve(reply, stop="tool_use")
        new = dict.fromkeys([call.id for call in reply.tool_calls], False)
        voice_calls.put_owed(step, voice_calls.owed(step) | new)
    step.append(MessageEntry(message=reply, setup=step.state.setup, agent=step.state.agent))
    step.emit(events.MessageEnd, message=reply)
    step.note_progress()
    for asked in reply.tool_calls:
        _open(step, asked, sequential_tools, tip)
    return known


def _without_repeats(step: Step, reply: AssistantMessage) -> tuple[list[Any], dict[str, tuple[str, bool]]]:
    blocks: list[Any] = []
    repeats, seen = {}, set()
    for block in reply.content:
        if not isinstance(block, ToolCall):
            blocks.append(block)
        elif (earlier := step.edit.value(_key_of(step, block))) is not None:
            repeats[block.id] = earlier, False
        elif block.id not in seen and not step.operation.aborting:
            seen.add(block.id)
            blocks.append(block)
    return blocks, repeats


def _key_of(step: Step, call: ToolCall) -> keys.Key[str]:
    asked = dumps([step.lane, call.id, call.name, call.args])
    return keys.VOICE_CALLS.of(hashlib.sha256(asked.encode()).hexdigest()[:32])


def _open(step: Step, asked: ToolCall, sequential_tools: Collection[str], tip: str | None) -> None:
    sequential, state = asked.name in sequential_tools, step.state
    ahead = [each for each in step.calls() if each.task_of is None] if state.round.total else []
    is_behind = any(sequential or each.sequential for each in ahead)
    call = OpenCall(
        id=asked.id,
        name=asked.name,
        args=asked.args,
        position=state.next_position,
        status="behind" if is_behind else "ready",
        sequential=sequential,
        is_delegation=asked.name == DELEGATE and voice_calls.talking(step).delegates,
    )
    step.open_call(call)
    if call.is_delegation:
        voice_calls.delegate(step, call, tip)
    elif asked.malformed is not None:
        calls.finish(step, call, failed(why_malformed(asked.malformed)))


def record(step: Step, usage: Usage | None, *, settles: bool, **line: Any) -> None:
    """Add a line to the ledger. Without `usage`, the provider never said, and the reservation is spent."""
    reserved = step.operation.reserved
    if settles and reserved is not None:
        quotas.settle(step.edit, reserved.id, usage)
        step.update_operation(reserved=None)
    elif usage is not None and step.edit.quotas:
        quotas.charge(step.edit, step.operation.id, usage)
    step.spend(usage or Usage(), purpose="voice", **line)


def note_delivered(step: Step, call_ids: Iterable[str]) -> None:
    owed = voice_calls.owed(step)
    for call_id in call_ids:
        if owed.pop(call_id, False):
            step.emit(events.VoiceDelivery, call_id=call_id, delivered=True)
    voice_calls.put_owed(step, owed)


def note_loss(step: Step, failure: Failure) -> None:
    step.emit(events.VoiceReconnect, failure=failure)
    voice_calls.note_undelivered(step)


def prepare_connection(step: Step) -> list[str]:
    """Make the history whole for a new connection. Return the owed calls whose results it then has."""
    voice_calls.make_late(step)
    for item in queues.ready(step, "append"):
        # Other input stays for the holder to take, since it may want a reply.
        if item.source == "task":
            queues.deliver(step, item)
    return [call_id for call_id in voice_calls.owed(step) if step.call(call_id) is None]


def is_working(call: OpenCall) -> bool:
    """Whether the caller was kept waiting for it, as opposed to a background task or a wait for a person."""
    return call.is_the_models and (call.task_of is None or call.is_late) and call.standing in _AT_WORK


def end(step: Step, status: Outcome, reason: str, failure: Failure | None, *, stops_tools: bool) -> None:
    if stops_tools:
        for call in filter(is_working, step.calls()):
            if call.child_lane is None:
                calls.finish_unrun(step, call, is_left_running=True)
            else:
                step.update_call(call, cancelled="task")
    step.update_operation(reason=reason)
    if not step.operation.aborting:
        endings.end(step, status, failure)
    elif step.state.has_aborted_calls:
        endings.abort(step, reason, abandon=True)
