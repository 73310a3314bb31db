"""What a `VoiceConnection` tells its call. Every id is the connection's own choice."""

from attrs import field, frozen

from lanework.providers import ModelError, ToolCall, Usage
from lanework.runtime._core.voice_access import DELEGATE

__all__ = [
    "Audio",
    "Problem",
    "ReplyEnded",
    "ReplyStarted",
    "ReplyText",
    "Report",
    "SpeechEnded",
    "SpeechStarted",
    "Spent",
    "Transcript",
    "delegation",
]


@frozen
class SpeechStarted:
    """The caller has begun to speak, and the provider stops any reply that it is making."""

    id: str


@frozen
class SpeechEnded:
    """The caller has finished, and the speech is in the provider's conversation."""

    id: str


@frozen
class Transcript:
    """More of the caller's words, or with `final` all of them.

    Attributes:
        text: None if the speech could not be transcribed.
        ahead_of: A reply that has started, although this speech came first.
    """

    id: str
    text: str | None
    final: bool = field(default=False, kw_only=True)
    ahead_of: str | None = field(default=None, kw_only=True)


@frozen
class ReplyStarted:
    """The model has begun a reply, asked or not."""

    id: str


@frozen
class ReplyText:
    """More of a reply's words, or with `whole` all that it has so far."""

    id: str
    text: str
    whole: bool = field(default=False, kw_only=True)


@frozen
class Audio:
    """More of a reply's sound, as mono 16-bit PCM."""

    id: str
    pcm: bytes


@frozen
class ReplyEnded:
    """A reply is complete, or was cancelled or failed.

    Attributes:
        calls: The tools to run, with the provider's ids. A reply that did not complete has none.
        usage: What it cost, or None if replies are not billed one by one.
    """

    id: str
    calls: tuple[ToolCall, ...] = field(default=(), kw_only=True)
    usage: Usage | None = field(default=None, kw_only=True)
    error: ModelError | None = field(default=None, kw_only=True)


@frozen
class Spent:
    """A cost beside the replies' own, such as that of time or of a transcript by another `model`."""

    usage: Usage
    model: str | None = field(default=None, kw_only=True)


@frozen
class Problem:
    """An error that leaves the connection open. With `no_reply`, a reply that was asked for will not come."""

    error: ModelError
    no_reply: bool = field(default=False, kw_only=True)


Report = (
    SpeechStarted | SpeechEnded | Transcript | ReplyStarted | ReplyText | Audio | ReplyEnded | Spent | Problem
)


def delegation(id: str) -> ToolCall:
    """Return the call by which a model that `delegates` hands the caller's request to the lane's agent."""
    return ToolCall(DELEGATE, id=id)
