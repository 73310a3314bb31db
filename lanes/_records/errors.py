"""What sessions and lanes raise."""

from lanework.lanes._records.records import RunResult
from lanework.providers import LaneworkError, UsageError


class RunFailed(LaneworkError):
    """A run, a compaction or a navigation ended in failure.

    The lane stays usable. After a failed run, `Lane.continue_run` tries again without new input.

    Attributes:
        kind: The `Failure.kind`, such as "rate_limit" or "turn_limit". More may be added.
        result: The `RunResult`, with the run's id and usage.
    """

    def __init__(self, result: RunResult) -> None:
        super().__init__(result)
        self.result = result
        self.kind: str = result.failure.kind if result.failure else "unknown"

    def __str__(self) -> str:
        return self.result.failure.message if self.result.failure else "The run failed."


class LaneBusy(LaneworkError):
    """The lane has an operation, and the call needs it idle.

    A run that waits for a person counts too. Wait for it, abort it, or send input with `when_busy=`.
    """


class LaneLocked(LaneworkError):
    """The lane refuses turns from `Lane.lock` until `Lane.unlock`."""


class SessionBusy(LaneworkError):
    """A live runtime drives this session, and the call needs it free.

    Reading it, sending it input, deciding and waiting all work meanwhile.
    """


class NotFound(LaneworkError, LookupError):
    """No such lane, entry, run or pending request."""


class SessionNotFound(NotFound):
    """No such session."""


class RequestConflict(LaneworkError):
    """A `request_id` was used again with other content, or a decision contradicts an earlier one.

    A decision that comes after its request's deadline, or after an abort, raises it too.
    """


class TargetChanged(LaneworkError):
    """The operation that the call named is no longer the lane's."""


class InputRefused(LaneworkError):
    """A `before_input` hook refused the input, failed, or cannot run in this process. Nothing was stored."""


class InputRemoved(LaneworkError):
    """The input was taken out of the queue, so no run will answer it."""


class OperationAborted(LaneworkError):
    """A compaction, a navigation or a `Lane.exclusive` block was aborted before it finished."""


class WaitExpired(LaneworkError, TimeoutError):
    """Raised inside a tool whose question or signal reached its deadline."""


class LimitExceeded(UsageError):
    """A value is past one of the runtime's `Limits`, and was not stored."""


class StorageError(LaneworkError):
    """The store cannot be opened, read or written.

    `permanent` is true when trying again cannot help until a person steps in, as with a corrupt file, a
    newer format or a wrong password. It is false for a fault that may pass, such as a full disk.
    """

    def __init__(self, *args: object, permanent: bool = False) -> None:
        super().__init__(*args)
        self.permanent = permanent


class SessionFault(StorageError):
    """One session cannot go on, as when a row of it does not decode. The others are not affected."""


class RuntimeClosed(LaneworkError):
    """The runtime has been closed, or belongs to the process that this one was forked from."""
