"""How an agent keeps its context within the model's window."""

from attrs import frozen

from lanework.lanes._records.limits import checked_count
from lanework.providers import UsageError
from lanework.providers.encoding import is_number


@frozen(kw_only=True)
class CompactionPolicy:
    """When a lane summarises its older context, and how much it keeps.

    Sizes are estimates, and each counts for at most a quarter of the model's window.

    Args:
        automatic: If false, only `Lane.compact` compacts, and a request that is too long fails its run.
        reserve_tokens: Compact ahead of a request when less than this much of the window is free.
        keep_tokens: About how much of the recent context stays as it is.
        background_at: Begin a summary beside the run once the context has this share, such as 0.7, of the
            size at which it must be compacted. It is put in place at the first turn after it is ready, so no
            turn waits for it. By default there is none.
        prune_tokens: Once the long tool results that are older than `keep_tokens` add up to this much, leave
            them out of requests, all in one step. They stay stored. By default none is left out.

    Notes:
        The cut falls before a user's message if it can. Pruning is marked by a custom entry of the kind
        "lanework.pruned", so a restart, a fork and `Lane.request_for` see what the model saw.

        A summary in the background does not begin until the context also has one and a half times
        `keep_tokens`. It is written on a lane of its own, "summary/...", passes the same hooks and quotas,
        and arrives as a "threshold" compaction. An abort, an interrupt or a lock stops it, on an idle lane
        too, and a later turn begins another. It is dropped if the threshold is reached, or if the lane
        compacts, navigates or is handed off. After a crash or a close, it goes on when the session is next
        taken up.
    """

    automatic: bool = True
    reserve_tokens: int = 16_384
    keep_tokens: int = 20_000
    background_at: float | None = None
    prune_tokens: int | None = None

    def __attrs_post_init__(self) -> None:
        checked_count(self.reserve_tokens, "reserve_tokens")
        checked_count(self.keep_tokens, "keep_tokens")
        if self.prune_tokens is not None:
            checked_count(self.prune_tokens, "prune_tokens")
        if not (self.background_at is None or (is_number(self.background_at) and 0 < self.background_at < 1)):
            raise UsageError(
                f"background_at must be a number between 0 and 1, not {self.background_at!r:.80}."
            )
