"""The turns of a call that are not stored yet, and how much of a reply was heard."""

from attrs import define

from lanework.providers import ToolCall, Usage

# A transcript has no times, so an unfinished reply is measured by the pace of unhurried speech.
_CHARACTERS_A_SECOND = 14
# A player's last report may fall a little short of the end.
_END_SLACK_SECONDS = 0.1


@define(eq=False)
class Speech:
    """What the caller said."""

    id: str
    text: str = ""
    ended_at: float | None = None
    is_final: bool = False
    # No whole transcript will come.
    is_lost: bool = False


@define(eq=False)
class Reply:
    """What the model said. Positions count samples from its start."""

    id: str
    sample_rate: int
    began_at: float
    # It has audio, whose playing decides how much of its text counts.
    is_played: bool
    text: str = ""
    received: int = 0
    handed_out: int = 0
    played: int = 0
    first_at: float | None = None
    # When its audio would be over if the caller played all at once, for a caller that does not report.
    over_at: float = 0.0
    is_done: bool = False
    # It ended in good order, so its text and its audio cover the same words.
    is_whole: bool = False
    calls: tuple[ToolCall, ...] = ()
    usage: Usage | None = None
    # What was heard of it, once it has been cut.
    cut_to: str | None = None
    # Its text as it was stored, which a tool call can force before it has been played.
    stored_as: str | None = None
    # Its connection is gone, and the next has it as text, which cannot be truncated.
    is_orphan: bool = False

    @property
    def is_played_out(self) -> bool:
        slack = min(_END_SLACK_SECONDS * self.sample_rate, self.received / 20)
        return self.is_done and (not self.is_played or self.played >= self.received - slack)

    def text_up_to(self, position: int) -> str:
        """Return the words that lie wholly within so many samples."""
        if not self.is_played:
            return self.text
        length = len(self.text) * position // max(self.received, 1)
        if not self.is_whole:
            # While a reply streams, its text runs ahead of its audio.
            length = min(length, position * _CHARACTERS_A_SECOND // self.sample_rate)
        if length >= len(self.text):
            return self.text
        words, space, _ = self.text[: length + 1].rpartition(" ")
        if space or self.text[:length].isascii():
            return words.rstrip()
        # Some scripts have no spaces.
        return self.text[:length]


@define(eq=False)
class Queued:
    """An input in the lane's queue that the model has been given."""

    id: str


@define(eq=False)
class Correction:
    """A reply was cut after it had been stored, and this is what was heard of it."""

    heard: str
    # The provider could not be made to forget the rest, so it is told as well.
    is_news: bool


Turn = Speech | Reply | Queued | Correction
