"""The saved text of an unfinished reply, which other processes show and an abort keeps.

It is stored in pieces, each with the deltas since the last, so that saving costs only what is new.
"""

from collections.abc import Sequence

from lanework.lanes._records import keys
from lanework.lanes._records.journal import View
from lanework.lanes._records.partial_reply import PartialReply
from lanework.lanes._records.state import LaneState, Run, Talking
from lanework.lanes._transitions.step import Step
from lanework.providers import AssistantMessage, Delta


def save_piece(step: Step, model: str, deltas: Sequence[Delta]) -> None:
    run = step.state.operation
    if deltas and isinstance(run, Run) and not run.replied:
        key = keys.PARTIAL_PIECES.under(run.id).of(str(run.partial_pieces))
        step.edit.put_value(key, keys.PartialPiece(model, tuple(deltas)))
        step.update_operation(partial_pieces=run.partial_pieces + 1)


def read(view: View, state: LaneState) -> AssistantMessage | None:
    run = state.operation
    if isinstance(run, Talking) and run.heard:
        return AssistantMessage(run.heard, model=run.model, stop="aborted")
    if not isinstance(run, Run) or not run.partial_pieces:
        return None
    pieces = list(view.values(keys.PARTIAL_PIECES.under(run.id)).values())
    partial = PartialReply(run.id, run.turn, pieces[0].model if pieces else "")
    for piece in pieces:
        for delta in piece.deltas:
            partial.add(delta)
    return partial.message()


def drop(step: Step) -> None:
    run = step.state.operation
    if isinstance(run, Run) and run.partial_pieces:
        step.edit.drop_values(keys.PARTIAL_PIECES.under(run.id))
        step.update_operation(partial_pieces=0)
