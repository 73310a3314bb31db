"""What may have to be committed before a turn's request: news of the memory, pruning, and summaries.

Each is an entry on the branch, so that a fork, a navigation and `Lane.request_for` see what the model saw.
"""

from functools import partial

from lanework.lanes._agents.compaction_policy import CompactionPolicy
from lanework.lanes._agents.setup import Setup
from lanework.lanes._context import pruning
from lanework.lanes._context.branch import Branch
from lanework.lanes._context.compaction import Room
from lanework.lanes._context.memory_notes import next_note
from lanework.lanes._engine.driven_lane import DrivenLane
from lanework.lanes._records.entries import PRUNED, CustomEntry
from lanework.lanes._records.state import Run
from lanework.lanes._transitions import operations, summaries_ahead
from lanework.lanes._transitions.step import Transition


async def due_before_request(
    lane: DrivenLane, run: Run, setup: Setup, branch: Branch, room: Room, tokens: int
) -> Transition | None:
    policy, ahead = setup.agent.compaction, lane.state.summary_lane
    if ahead:
        is_ready = await lane.engine.journal.read(lane.session, partial(summaries_ahead.is_over, ahead))
        if is_ready:
            return summaries_ahead.adopt
    if policy.prune_tokens is not None:
        messages = branch.project(lane.sight, lane.report)
        until = pruning.next_step(
            branch.entries, messages, room.keep, policy.prune_tokens, lane.engine.limits.result_bytes
        )
        if until is not None:
            return lambda step: step.append(CustomEntry(kind=PRUNED, data=until))
    if not run.compacted and room.is_crowded(tokens) and lane.cut(branch, room):
        return lambda step: operations.begin_run_compaction(step, "threshold")
    may_begin = ahead is None and not run.compacted
    if may_begin and _is_time_for_summary(policy, room, tokens) and lane.cut(branch, room):
        return summaries_ahead.begin
    if setup.agent.memory is not None:
        return await _news_of_memory(lane, run, setup, branch)
    return None


def _is_time_for_summary(policy: CompactionPolicy, room: Room, tokens: int) -> bool:
    if policy.background_at is None or not room.is_crowded(int(tokens / policy.background_at)):
        return False
    # If the system prompt and what a summary keeps are past that share, one would be written every turn.
    return tokens - room.overhead > 1.5 * room.keep


async def _news_of_memory(lane: DrivenLane, run: Run, setup: Setup, branch: Branch) -> Transition | None:
    # It looks once for each turn, or a block that others keep changing could hold the request up for good.
    # A compaction may have taken the snapshot away since.
    if branch.memory_notes and lane.memory_read_for == (run.id, run.turn):
        return None
    lane.memory_read_for = run.id, run.turn
    mounts = await setup.memory_mounts(await lane.run_info(run.id))
    blocks = await lane.engine.journal.read(lane.session, lambda view: setup.memory_blocks(view, mounts))
    note = next_note(branch.memory_notes, mounts, blocks)
    if note is None:
        return None
    return lambda step: step.append(note)
