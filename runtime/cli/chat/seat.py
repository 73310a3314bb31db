"""Where the person is: the lane that they talk to, which a command may change."""

from collections.abc import Callable
from typing import Any

from attrs import Factory, define, frozen

from lanework.runtime import Lane, Runtime, Session
from lanework.runtime.cli.invocation import Invocation


@frozen
class Choice:
    """Something that can be typed, and a few words about it."""

    text: str
    about: str = ""


@define
class Seat:
    """What a slash command works on.

    Attributes:
        again: Gives the command line that comes back to a lane.
        metadata: What the conversation's sessions have in common.
        listed: The ids of the sessions as `/sessions` last numbered them.
    """

    call: Invocation
    runtime: Runtime
    session: Session
    lane: Lane
    again: Callable[[Lane], str]
    metadata: dict[str, Any] | None
    listed: list[str] = Factory(list)
    _move: str | None = None

    def say(self, text: str) -> None:
        self.call.out.say(text)

    def renew_farewell(self) -> None:
        self.call.farewell = f"Go on with: {self.again(self.lane)}"

    def move(self, session: Session, lane: Lane, *, draft: str = "") -> None:
        """Note that the lane, or its place in the tree, is another. `draft` is for the input line."""
        self.session, self.lane, self._move = session, lane, draft
        self.renew_farewell()

    def take_move(self) -> str | None:
        """Return the draft of a move that has not been shown yet, or None if there is no such move."""
        draft, self._move = self._move, None
        return draft
