"""A conversation goes idle between prompts, so the contexts of the latest lanes stay in memory."""

from collections import OrderedDict

from lanework.lanes._context.branch import Branch

# This counts text, images and tool definitions. An adapter's encoding of a context is kept with it, and takes
# as much again.
_MOST_BYTES = 16 * 2**20
# Each branch counts for this much beside its entries, which bounds how many short ones are kept.
_BYTES_PER_BRANCH = _MOST_BYTES // 1000
# Many lanes never get a second prompt, and a batch of those must not push out the conversations.
_MOST_NEWCOMERS = 16

_Key = tuple[str, str]


class RecentBranches:
    def __init__(self) -> None:
        # Each has the size that it was last counted at.
        self._branches: OrderedDict[_Key, tuple[Branch, int]] = OrderedDict()
        self._newcomers: dict[_Key, None] = {}
        self._size = 0

    def get(self, session: str, lane: str) -> Branch | None:
        kept = self._branches.get((session, lane))
        return None if kept is None else kept[0]

    def keep(self, session: str, lane: str, branch: Branch) -> None:
        """Drop the oldest branches to make room for this one. A lane's driver keeps its own in any case."""
        self._put((session, lane), branch, is_newcomer=not branch.has_reply)

    def recount(self, session: str, lane: str) -> None:
        """Take account of what the lane's branch has grown by, if it is kept."""
        if (branch := self.get(session, lane)) is not None:
            self._put((session, lane), branch, is_newcomer=(session, lane) in self._newcomers)

    def forget(self, session: str | None = None) -> None:
        """Drop the branches of one session, or all."""
        for key in [key for key in self._branches if session in (None, key[0])]:
            self._drop(key)

    def _put(self, key: _Key, branch: Branch, *, is_newcomer: bool) -> None:
        size = _BYTES_PER_BRANCH + branch.size
        self._drop(key)
        if size > _MOST_BYTES:
            # It would push out all the others, and then go itself.
            return
        self._branches[key] = branch, size
        self._size += size
        if is_newcomer:
            self._newcomers[key] = None
        if len(self._newcomers) > _MOST_NEWCOMERS:
            self._drop(next(iter(self._newcomers)))
        while self._size > _MOST_BYTES:
            self._drop(next(iter(self._branches)))

    def _drop(self, key: _Key) -> None:
        self._newcomers.pop(key, None)
        if (kept := self._branches.pop(key, None)) is not None:
            self._size -= kept[1]
