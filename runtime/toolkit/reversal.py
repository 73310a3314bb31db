"""What is kept of a `write` or an `edit`, to tell whether it happened and to take it back.

The diff does not serve: it is text, and may be cut. This is exact to the byte, and it is stored with the
result, so it needs no other store and goes wherever the session is copied.
"""

import base64
import hashlib
import zlib
from bisect import bisect_left
from typing import TypedDict

from lanework.providers import UsageError
from lanework.runtime.toolkit.changes import MAX_FILE_BYTES, Change

_MOST_KEPT_BYTES = 2**20


class Reversal(TypedDict):
    """`before` and `after` are digests of the file. `replaced` lay between its first `head` and last `tail`
    bytes, and is None if it was too much to keep. `new_folders` is how many folders a write had to make."""

    before: str | None
    after: str | None
    head: int
    tail: int
    replaced: str | None
    new_folders: int


def digest(data: bytes | None) -> str | None:
    """None stands for no file."""
    return None if data is None else hashlib.sha256(data).hexdigest()


def reversal_of(change: Change, new_folders: int) -> Reversal:
    old, new = change.old or b"", change.new
    head = _equal_bytes(old, new)
    tail = _equal_bytes(old[head:][::-1], new[head:][::-1])
    packed = zlib.compress(old[head : len(old) - tail])
    is_kept = len(packed) <= _MOST_KEPT_BYTES and max(len(old), len(new)) <= MAX_FILE_BYTES
    return Reversal(
        before=digest(change.old),
        after=digest(new),
        head=head,
        tail=tail,
        replaced=base64.b64encode(packed).decode() if is_kept else None,
        new_folders=new_folders,
    )


def restored(reversal: Reversal, now: bytes | None) -> bytes | None:
    """Return the file as it was, or None if there was none. Refuse if that would lose somebody's work."""
    if reversal["replaced"] is None:
        raise UsageError("What it held before was too large to keep.")
    if now is None or digest(now) != reversal["after"]:
        raise UsageError("It has changed since, so it is left as it is.")
    if reversal["before"] is None:
        return None
    replaced = zlib.decompressobj().decompress(base64.b64decode(reversal["replaced"]), MAX_FILE_BYTES)
    return now[: reversal["head"]] + replaced + now[len(now) - reversal["tail"] :]


def _equal_bytes(old: bytes, new: bytes) -> int:
    sizes = range(1, min(len(old), len(new)) + 1)
    return bisect_left(sizes, True, key=lambda size: not old.startswith(memoryview(new)[:size]))
