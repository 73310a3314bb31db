"""The base of every Lanework error, and the ways in which a model request fails."""

from typing import Literal

FailureKind = Literal[
    "auth",
    "quota",
    "rate_limit",
    "overloaded",
    "network",
    "timeout",
    "context_overflow",
    "model_not_found",
    "invalid_request",
    "refusal",
    "reply_limit",
    "outcome_unknown",
    "unknown",
]

_PASSING_KINDS = frozenset({"rate_limit", "overloaded", "network", "timeout"})


class LaneworkError(Exception):
    """The base of every error that Lanework raises."""


class UsageError(LaneworkError, ValueError):
    """An argument or a definition cannot be used. Nothing was changed."""


class ModelError(LaneworkError):
    """A request to a model failed.

    A `Model` raises it, and the engine retries, compacts, falls back or fails the run. In a
    `ScriptedModel`'s script, it stands for that failure.

    Args:
        kind: What went wrong: "auth", "quota", "rate_limit", "overloaded", "network", "timeout",
            "context_overflow", "model_not_found", "invalid_request", "refusal", "reply_limit" or "unknown".
            "outcome_unknown" says that the request may have had effects, so no fallback is sent it.
        message: The cause, for a person. By default, the kind in words.
        retryable: Whether the same request may succeed later. By default that is so for "rate_limit",
            "overloaded", "network" and "timeout".
        retry_after: The seconds that the server asked to wait.
        context_window: The window that an overflow error named, if it named one.
        refused: What in the request the server objects to, so that the engine may try without it: "images",
            "files", "reasoning", "roles", "schema", "schema:" and a tool's name, "thinking",
            "provider_tools", "output_schema", "late_tools", a sampling option's name, or "unknown". None
            means that leaving something out cannot help.

    Notes:
        The built-in models judge the kind from the server's words as well as its status, and take a gateway's
        wrapping off the message. A server's `x-should-retry` header decides `retryable`, except for "quota"
        and for faults in the model's own output. Those are a malformed call, a failed schema, and a stop for
        a call that never came.
    """

    def __init__(
        self,
        kind: FailureKind,
        message: str = "",
        *,
        retryable: bool | None = None,
        retry_after: float | None = None,
        context_window: int | None = None,
        refused: str | None = None,
    ) -> None:
        super().__init__(message or kind.replace("_", " "))
        self.kind = kind
        self.retryable = kind in _PASSING_KINDS if retryable is None else retryable
        self.retry_after = retry_after
        self.context_window = context_window
        self.refused = refused
