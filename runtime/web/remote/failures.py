"""Why remote access failed."""

from typing import Literal

from lanework.runtime import LaneworkError

Reason = Literal["not_installed", "did_not_start", "timed_out", "self_test_failed", "exited"]


class RemoteFailed(LaneworkError):
    def __init__(self, reason: Reason, detail: str) -> None:
        words = reason.replace("self_test", "self-test").replace("_", " ")
        super().__init__(f"Remote access failed ({words}): {detail}")
        self.reason = reason
