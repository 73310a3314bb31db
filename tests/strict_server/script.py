"""What a script can make the server do, in terms of no one API."""

import json
import threading

from attrs import Factory, field, frozen


@frozen
class Think:
    """Signed reasoning. Without text it is a signature only."""

    text: str = ""


@frozen
class Redacted:
    """Reasoning that is all ciphertext."""


@frozen
class Call:
    """A tool call. `args` as a string is sent as it is. An `id` of None is made up, and "" is left out."""

    name: str
    args: dict | str = Factory(dict)
    id: str | None = None

    @property
    def text(self):
        return self.args if isinstance(self.args, str) else json.dumps(self.args)


@frozen
class Failure:
    """The API's own error for a failure kind."""

    kind: str
    message: str = ""
    headers: dict = field(factory=dict, kw_only=True)


@frozen
class HttpError:
    status: int
    body: dict | list | str = ""
    headers: dict = Factory(dict)


@frozen
class Raw:
    """One event, as a dict or as the text of its data line."""

    data: dict | str


@frozen
class Cut:
    """The body ends cleanly, but before the reply does."""


@frozen
class Drop:
    """The connection breaks."""


@frozen
class NoHeaders:
    """The request is read and never answered."""


@frozen
class Silence:
    """Nothing more is sent."""


@frozen
class Pings:
    """Nothing more is sent but keep-alive events."""


@frozen
class Hold:
    until: threading.Event


@frozen(kw_only=True)
class Tokens:
    """Usage to report. `input` leaves out the cached tokens, and `output` includes `reasoning`."""

    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    reasoning: int = 0


CONTENT = (str, Think, Redacted, Call)


class Reply:
    """`stop` is "length", "refusal" or one of the API's own reasons. `pace` is the seconds between events."""

    def __init__(self, *steps, usage=None, stop=None, pace=0.0):
        self.steps = steps
        self.usage = usage
        self.stop = stop
        self.pace = pace

    @property
    def has_calls(self):
        return any(isinstance(step, Call) for step in self.steps)

    def blocks(self):
        """Yield each content step with its number and the faults after it. Leading faults come with None."""
        number, block, faults = -1, None, []
        for step in self.steps:
            if isinstance(step, CONTENT):
                yield number, block, faults
                number, block, faults = number + 1, step, []
            else:
                faults.append(step)
        yield number, block, faults

    def tokens(self, received):
        texts = [step if isinstance(step, str) else getattr(step, "text", "") for step in self.steps]
        return self.usage or Tokens(input=received.tokens, output=len("".join(texts)) // 4 + 1)


def as_reply(scripted):
    if isinstance(scripted, Reply):
        return scripted
    return Reply(*scripted) if isinstance(scripted, list | tuple) else Reply(scripted)


def halves(text):
    """Split text into deltas, so that clients have to join them."""
    middle = len(text) // 2
    return [piece for piece in (text[:middle], text[middle:]) if piece]
