"""Cutting a body into events, a whole read at a time.

httpx2 has a parser of server-sent events, but it owns the reading and does not tell where a read ends.
"""

from codecs import BOM_UTF8
from collections.abc import Iterable
from typing import Protocol

Event = tuple[str, bytes]  # its name, which may be empty, and its JSON


class DamagedFrame(Exception):
    """Its cause says what is wrong."""


class Framing(Protocol):
    def feed(self, data: bytes) -> Iterable[Event]:
        """Return the events that `data` completes. It may raise `DamagedFrame` after any of them."""


class ServerSentEvents:
    def __init__(self) -> None:
        self._unfinished = bytearray()
        self._is_at_start = True
        self._ended_with_cr = False
        self._name = b""
        self._data: list[bytes] = []

    def feed(self, data: bytes) -> list[Event]:
        events = []
        for line in self._lines(data):
            if line:
                field, _, value = line.partition(b":")
                if field == b"data":
                    self._data.append(value.removeprefix(b" "))
                elif field == b"event":
                    self._name = value.removeprefix(b" ")
                continue
            if self._data:
                name = self._name.decode(errors="replace") or "message"
                events.append((name, b"\n".join(self._data)))
            self._name, self._data = b"", []
        return events

    def _lines(self, data: bytes) -> list[bytes]:
        """Return the lines that `data` completes. They end in CR, LF or both."""
        if self._ended_with_cr:
            data = data.removeprefix(b"\n")
        self._ended_with_cr = data.endswith(b"\r")
        lines = data.splitlines()
        rest = b""
        if lines and not data.endswith((b"\n", b"\r")):
            rest = lines.pop()
        if lines and self._unfinished:
            lines[0] = bytes(self._unfinished) + lines[0]
            self._unfinished.clear()
        if lines and self._is_at_start:
            lines[0] = lines[0].removeprefix(BOM_UTF8)
            self._is_at_start = False
        self._unfinished += rest
        return lines
