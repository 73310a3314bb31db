"""A runtime's outside agents: at most one process for each lane."""

from lanework.runtime._core.job_access import JobAccess
from lanework.runtime.acp.driving.child import Child

# A coding agent takes hundreds of megabytes, and an experiment would leave one behind for each cell.
_MOST_IDLE = 4


class Children:
    def __init__(self) -> None:
        self._by_place: dict[tuple[str, str], Child] = {}

    @staticmethod
    def of(job: JobAccess) -> "Children":
        children: Children = job.clients.setdefault(Children, Children())
        return children

    def at(self, job: JobAccess) -> Child | None:
        return self._by_place.get(job.place)

    async def start(self, job: JobAccess, child: Child) -> None:
        if (earlier := self.at(job)) is not None:
            await earlier.close()
        # One that has died in a turn is kept until its run has heard why.
        kept = {place: each for place, each in self._by_place.items() if each.is_alive or each.turn}
        self._by_place = kept | {job.place: child}
        job.spawn(child.live)

    def rest(self, child: Child) -> None:
        child.rest()
        idle = [each for each in self._by_place.values() if each.is_alive and each.idle_since is not None]
        for each in sorted(idle, key=lambda each: each.idle_since or 0)[:-_MOST_IDLE]:
            each.stop()

    async def close(self) -> None:
        """Each child's own task has ended it by now."""
