"""A runtime's limits, and the checks on what callers hand in."""

import itertools
import os
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

from attrs import asdict, frozen

from lanework.lanes._records.errors import LimitExceeded
from lanework.providers import UsageError
from lanework.providers.encoding import MAX_JSON_DEPTH, brief, checked_json, dumps

MAX_NAME = 512

_Item = TypeVar("_Item")


@frozen(kw_only=True)
class Limits:
    """A runtime's limits, given to `open_runtime`.

    They are not stored, so give every process on a database the same ones.

    Args:
        input_bytes: The size of one input, metadata, custom entry, signal or answer. More raises
            `LimitExceeded`.
        reply_bytes: The size of one reply of a model. Past it, the request fails as "reply_limit".
        queue_length: The inputs in a lane's queue, and one signal's unclaimed values. More raises
            `LimitExceeded`.
        result_bytes: How much of one tool result's text the model sees. The store keeps it whole.
        round_bytes: The same, for all the results of a round together.
        crash_tries: How often in a row one step may kill its process before its run fails as "crash_loop".
        tool_threads: How many plain `def` tools run at once. Further calls wait.
        agent_depth: How deep sub-agents may nest. Past it, the delegating call gets an error result.
        handoffs: How often a run may change agents between two inputs. Past it, it fails as "handoff_limit".
        memory_block_bytes: The size of one block of a memory, of which a scope has at most 16.
        memory_page_bytes: The size of any other page.
        memory_scope_bytes: The size of all of a scope's pages, without their history.
        json_depth: How deep metadata, custom entries and signals may nest. The default is also the most.

    Raises:
        UsageError: A limit is not a whole number of 1 or more, or `json_depth` is above its default.

    Notes:
        Lanes that are about to reach `crash_tries` make their last tries one at a time. Each has 60 seconds
        to itself. If it needs longer, the others go on, and a crash meanwhile counts against none of them.
        Its next try then has twice as long, and that is done at most three times. A call that only polls with
        `sleep` does not reset the count of another step of its lane.

        A reply is stopped as it passes `reply_bytes`. If that fails the run, the streamed text that fitted
        stays in history as a fragment, which is never sent again. Each delta counts as at least 1 byte, and
        each block after the first as 64 more, so a stream of empty pieces ends too.
    """

    input_bytes: int = 32 * 2**20
    reply_bytes: int = 16 * 2**20
    queue_length: int = 10_000
    result_bytes: int = 50 * 2**10
    round_bytes: int = 200 * 2**10
    crash_tries: int = 4
    tool_threads: int = 64
    agent_depth: int = 8
    handoffs: int = 10
    memory_block_bytes: int = 4 * 2**10
    memory_page_bytes: int = 32 * 2**10
    memory_scope_bytes: int = 8 * 2**20
    json_depth: int = MAX_JSON_DEPTH

    def __attrs_post_init__(self) -> None:
        for name, value in asdict(self).items():
            checked_count(value, f"The limit {name}")
        if self.json_depth > MAX_JSON_DEPTH:
            raise UsageError(
                f"The limit json_depth is at most {MAX_JSON_DEPTH}, or Python's stack would run out."
            )

    def check_size(self, size: int, what: str) -> None:
        if size > self.input_bytes:
            raise LimitExceeded(f"{what} has {size:,} bytes; the limit input_bytes is {self.input_bytes:,}.")

    def checked_value(self, value: Any, what: str) -> Any:
        self.check_size(self._least_size(value, what, 0, {}), what)
        value = checked_json(value, what)
        self.check_size(len(dumps(value).encode()), what)
        return value

    def _least_size(self, value: Any, what: str, depth: int, known: dict[tuple[int, int], int]) -> int:
        """Measure before copying: a value whose parts are shared can be small in memory and vast as JSON."""
        if not isinstance(value, dict | list | tuple):
            return len(value) if isinstance(value, str) else 1
        if depth >= self.json_depth:
            raise LimitExceeded(
                f"{what} is nested deeper than the limit of {self.json_depth} levels (json_depth)."
            )
        if (key := (id(value), depth)) not in known:
            size = 2
            parts = itertools.chain(value, value.values()) if isinstance(value, dict) else value
            for part in parts:
                size += self._least_size(part, what, depth + 1, known)
            known[key] = size
        return known[key]

    def checked_metadata(self, metadata: dict[str, Any] | None) -> dict[str, Any]:
        if metadata is not None and not isinstance(metadata, dict):
            raise UsageError(f"metadata must be a dict, not {type(metadata).__name__}.")
        return self.checked_value(metadata, "The metadata") if metadata else {}


def checked_name(name: object, what: str) -> str:
    """Ids and names become keys in the store, which takes neither NUL nor lone surrogates."""
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"{what} must be a non-empty string, not {name!r:.80}.")
    if len(name) > MAX_NAME:
        raise LimitExceeded(f"{what} has {len(name):,} characters; the limit is {MAX_NAME}.")
    if any(character == "\0" or "\ud800" <= character <= "\udfff" for character in name):
        raise UsageError(f"{what} holds a NUL or a lone surrogate: {name!a:.80}.")
    # This makes a plain string of a subclass, such as an enum's member, whose own `__str__` may differ.
    return str.__str__(name)


def checked_text(text: object, what: str) -> str | None:
    if text is not None and not isinstance(text, str):
        raise UsageError(f"{what} must be a string, not {type(text).__name__}.")
    return text


def checked_count(value: object, what: str, *, least: int = 1) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or not least <= value < 2**61:
        raise UsageError(f"{what} must be a whole number of {least} or more, not {value!r:.80}.")
    return value


def checked_list(items: Iterable[_Item], what: str) -> Iterable[_Item]:
    if isinstance(items, str) or not isinstance(items, Iterable):
        raise UsageError(f"{what} must be a list, not {items!r:.80}.")
    return items


def checked_path(path: object, what: str) -> str:
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise UsageError(f"{what} must be a path, not {path!r:.80}.")
    return os.path.expanduser(text)


def checked_seconds(value: object, what: str) -> float | None:
    if value is not None and not (isinstance(value, int | float) and 0 <= value <= sys.float_info.max):
        raise UsageError(f"{what} must be a number of seconds, not {brief(value):.80}.")
    return value
