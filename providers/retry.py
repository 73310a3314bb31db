"""When a failed request is tried again. The engine stores the count and does the waiting."""

from attrs import frozen

from lanework.providers.errors import ModelError, UsageError


@frozen(kw_only=True)
class RetryPolicy:
    """Up to `attempts` tries in all, with jittered exponential waits in seconds.

    A server's `Retry-After` is obeyed. One beyond `max_retry_after` fails the request at once.
    """

    attempts: int = 5
    initial_delay: float = 0.5
    max_delay: float = 30.0
    max_retry_after: float = 600.0

    def __attrs_post_init__(self) -> None:
        if self.attempts < 1 or not min(self.initial_delay, self.max_delay, self.max_retry_after) >= 0:
            raise UsageError("A retry policy needs at least one attempt, and no negative delay.")

    def delay(self, attempt: int, error: ModelError) -> float | None:
        """Return the wait after try number `attempt` failed, or None to give up."""
        import tenacity

        state = tenacity.RetryCallState(tenacity.Retrying(), None, (), {})
        state.attempt_number = attempt
        if not error.retryable or tenacity.stop_after_attempt(self.attempts)(state):
            return None
        if error.retry_after is not None:
            return max(error.retry_after, 0.0) if error.retry_after <= self.max_retry_after else None
        backoff = tenacity.wait_exponential(self.initial_delay, self.max_delay)
        return min((backoff + tenacity.wait_random(0, self.initial_delay / 2))(state), self.max_delay)
