"""Input that arrives by itself."""

from typing import Any, Literal

from attrs import Factory, frozen

from lanework.providers.encoding import internal

Missed = Literal["once", "skip", "all"]


@frozen(kw_only=True)
class Schedule:
    """A prompt that a lane is sent at set times. The fields are the arguments of `Lane.schedule`.

    Attributes:
        due: The Unix time at which it is next sent.
    """

    session: str
    lane: str
    name: str
    prompt: str
    due: float
    at: float | None = None
    every: float | None = None
    cron: str | None = None
    timezone: str = "UTC"
    missed: Missed = "once"
    metadata: dict[str, Any] = Factory(dict)
    # The input that it last sent. While that is in the queue, it sends no other.
    last_input: str | None = internal(None)
