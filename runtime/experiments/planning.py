"""The cells of an experiment. A cell's session id is a digest of all that decides what happens in it."""

import anyio
from attrs import frozen

from lanework.runtime import Runtime, SessionInfo
from lanework.runtime.experiments.cases import Case, digest, later_turns
from lanework.runtime.experiments.definition import Experiment
from lanework.runtime.experiments.dialogues import user_agent
from lanework.runtime.experiments.fingerprint import fingerprint
from lanework.runtime.experiments.folders import digest_of
from lanework.runtime.experiments.forks import ForkPoint, find_fork_point


@frozen(kw_only=True)
class PlannedCell:
    """`disarmed` cells get stand-ins for their unsafe tools."""

    session: str
    case: Case
    variant: str
    repeat: int
    fork: ForkPoint | None
    disarmed: bool

    @property
    def prompt(self) -> str:
        return self.case.prompt if self.case.prompt.strip() or self.fork is None else self.fork.asked


async def plan_cells(runtime: Runtime, experiment: Experiment) -> list[PlannedCell]:
    """Variants alternate, so that a sweep which stops early still has pairs to compare."""
    marks = {
        name: fingerprint(agents, experiment.context, experiment.approve_all)
        for name, agents in experiment.variants.items()
    }
    forks = {
        case.id: await find_fork_point(runtime, case, case.session)
        for case in experiment.cases
        if case.session is not None
    }
    user = None
    if experiment.user_model is not None:
        user = fingerprint(user_agent(experiment.user_model), experiment.max_user_replies)
    project = []
    if experiment.folder is not None:
        project = [await anyio.to_thread.run_sync(digest_of, experiment.folder)]
    cells = []
    for repeat in range(1, experiment.repeats + 1):
        for case in experiment.cases:
            fork = forks.get(case.id)
            disarmed = fork is not None and not experiment.run_unsafe_tools
            asked = [case.id, case.prompt, case.metadata, fork and [fork.session, fork.entry, disarmed]]
            asked += later_turns(case)
            if case.user_brief:
                asked.append(user)
            asked += project
            for variant, mark in marks.items():
                session = f"cell-{digest(experiment.name, variant, mark, asked, repeat)}"
                cells.append(
                    PlannedCell(
                        session=session,
                        case=case,
                        variant=variant,
                        repeat=repeat,
                        fork=fork,
                        disarmed=disarmed,
                    )
                )
    return cells


async def stored_sessions(
    runtime: Runtime, experiment: Experiment, cells: set[str] | None = None
) -> dict[str, SessionInfo]:
    """The sessions of these cells and of their judges and users, or else all of the experiment's."""
    found: dict[str, SessionInfo] = {}
    last = None
    while page := await runtime.sessions(metadata={"experiment": experiment.name}, limit=1000, after=last):
        found |= {
            info.id: info
            for info in page
            if cells is None or info.id in cells or str(info.metadata.get("judges")) in cells
        }
        last = page[-1]
    return found
