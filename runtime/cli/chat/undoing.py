"""`/undo`: taking back the changes of one run after another, newest first."""

from lanework.providers import UsageError
from lanework.runtime import LaneBusy, UndoReport
from lanework.runtime.cli.chat.seat import Seat
from lanework.runtime.cli.driving import runs_since
from lanework.runtime.cli.inputs import login_name


async def undo(seat: Seat, argument: str) -> None:
    """The lane tells the model what became of each call, and that note is the report for the person too."""
    if argument not in ("", "retry"):
        raise UsageError(
            "/undo takes back the last run that changed something. It takes only the word retry."
        )
    lane, retrying = seat.lane, bool(argument)
    if (await lane.lifecycle()).operation:
        raise LaneBusy("A run is under way.")
    tip = (await lane.state()).tip
    for run_id in await _runs(seat):
        foreseen = await lane.undo(run_id, dry_run=True)
        if foreseen == UndoReport() or (retrying and not foreseen.failed):
            continue
        report = await lane.undo(run_id, retry_failed=retrying, by=login_name())
        # No note means that an earlier undo has dealt with all of this run.
        if retrying or (await lane.state()).tip != tip:
            if report.failed:
                seat.say("Not all could be undone. Once the cause is gone, try again with: /undo retry")
            return
    seat.say("No undo has failed." if retrying else "There is nothing left to undo.")


async def _runs(seat: Seat) -> list[str]:
    """On whichever branch: going elsewhere in the tree has taken nothing back."""
    runs = await runs_since(seat.runtime, seat.lane, 0)
    return [run.id for run in reversed(runs) if run.kind == "run"]
