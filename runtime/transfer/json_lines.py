"""A file's lines as JSON objects, however it was saved and wherever a crash cut it off."""

import codecs
import io
import json
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from lanework.providers import UsageError
from lanework.providers.encoding import MAX_JSON_DEPTH, checked_json

MAX_LINE_BYTES = 64 * 2**20

# What is left of a number, a literal or an escape when the text ends inside it.
_CUT_TOKEN = re.compile(r"|-|\.|[eE][+-]?|t(ru?)?|f(a(ls?)?)?|n(ul?)?|\\?u[0-9a-fA-F]{0,4}")
_CUT_CHARACTER = b"\xe2"


class InvalidSessionFile(UsageError):
    """A file cannot be imported, and nothing was stored. `line` is None if it could not be read at all."""

    def __init__(self, message: str, *, line: int | None = None) -> None:
        super().__init__(message)
        self.line = line


class BadLine(Exception):
    def __init__(self, number: int, problem: str) -> None:
        self.number = number
        self.problem = problem


class _CutShort(BadLine):
    """The line is the beginning of a JSON object."""


def read_objects(file: io.BufferedReader, warnings: list[str]) -> Iterator[tuple[int, dict[str, Any]]]:
    """Yield each object with its line number."""
    cut: _CutShort | None = None
    for number, line in _lines(file):
        if cut is not None:
            raise cut
        try:
            yield number, _parse(number, line)
        except _CutShort as error:
            cut = error
    if cut is not None:
        warnings.append(f"Line {cut.number}, the last, is incomplete, as after a crash. It was left out.")


def _lines(file: io.BufferedReader) -> Iterator[tuple[int, bytes]]:
    encoding = json.detect_encoding(file.peek(4)[:4])
    utf8: BinaryIO = file if encoding.startswith("utf-8") else io.BytesIO(_as_utf8(file.read(), encoding))
    # Latin-1 passes bytes through, so that a line is split off at LF, CRLF or CR before it is decoded.
    with io.TextIOWrapper(utf8, encoding="latin-1") as text:
        for number, read in enumerate(iter(lambda: text.readline(MAX_LINE_BYTES + 1), ""), 1):
            line = read.removesuffix("\n").encode("latin-1")
            if len(line) > MAX_LINE_BYTES:
                raise BadLine(number, f"it is longer than the limit of {MAX_LINE_BYTES // 2**20} MiB")
            if (line := line.removeprefix(codecs.BOM_UTF8)).strip():
                yield number, line


def _as_utf8(data: bytes, encoding: str) -> bytes:
    decoder = codecs.getincrementaldecoder(encoding)()
    try:
        return decoder.decode(data).encode() + (_CUT_CHARACTER if decoder.getstate()[0] else b"")
    except UnicodeDecodeError as error:
        number = data[: error.start].decode(encoding, "replace").count("\n") + 1
        raise BadLine(number, f"it is not valid {encoding.upper()}") from None


def _parse(number: int, line: bytes) -> dict[str, Any]:
    try:
        # A power cut can leave zeros for the end of a file, and a kill can split a character.
        text = codecs.getincrementaldecoder("utf-8")().decode(line.rstrip(b"\0")).strip()
        value = checked_json(json.loads(text), "it")
    except UnicodeDecodeError as error:
        raise BadLine(number, f"it is not valid UTF-8 at byte {error.start + 1}") from None
    except json.JSONDecodeError as error:
        if _ends_too_soon(error):
            raise _CutShort(number, "it is not JSON: the line ends before its object does") from None
        reason = error.msg.removesuffix(" at").removesuffix(" starting")
        raise BadLine(number, f"it is not JSON ({reason} at column {error.colno})") from None
    except RecursionError:
        raise BadLine(number, f"it is nested deeper than the limit of {MAX_JSON_DEPTH} levels") from None
    except UsageError as error:
        raise BadLine(number, str(error).removesuffix(".")) from None
    except ValueError:
        raise BadLine(number, "it holds a number with too many digits") from None
    if not isinstance(value, dict):
        raise BadLine(number, "it is not a JSON object")
    return value


def _ends_too_soon(error: json.JSONDecodeError) -> bool:
    if error.doc[:1] not in ("", "{") or error.msg == "Extra data":
        return False
    return error.msg.startswith("Unterminated string") or bool(_CUT_TOKEN.fullmatch(error.doc, error.pos))
