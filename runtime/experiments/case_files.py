"""Reading cases from CSV and JSONL files, as people and spreadsheets save them."""

import csv
import io
import json
import logging
import os
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from lanework.providers import UsageError
from lanework.providers.decoding import find_encoding
from lanework.runtime.experiments.cases import Case, with_ids
from lanework.runtime.experiments.chat_inputs import as_prompt, read_turns

_log = logging.getLogger("lanework.experiments")
_FIELDS = ("prompt", "expected", "id", "session", "entry", "user_replies", "user_brief")
_ALIASES = {"prompt": ("input", "question"), "expected": ("answer", "expected_output", "target")}
_KNOWN = {*_FIELDS, *(alias for aliases in _ALIASES.values() for alias in aliases)}
_ASKING = {"prompt", "session", *_ALIASES["prompt"]}
_TITLE_ROWS = 30
# Splits nothing, for a file with one column: its commas are part of the prompts.
_NO_SEPARATOR = "\x1f"

_Row = tuple[int, dict[str, Any]]


class _BadLine(Exception):
    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


def read_cases(path: str | os.PathLike[str], *, encoding: str | None = None) -> list[Case]:
    """Read the cases in a CSV, TSV, JSONL or JSON file.

    Args:
        path: The file. Its columns or keys are `prompt`, `expected`, `id`, `session`, `entry`,
            `user_replies` and `user_brief`, and any other becomes metadata. Replies that are not a list are
            one to a line. In JSON, a prompt may be a list of chat messages.
        encoding: By default, the one that a byte order mark names, or else UTF-8. A file that is neither
            is read as Windows-1252, with a warning in the log.

    Raises:
        UsageError: The file cannot be read or holds no cases. The message gives the line and the cause.

    Notes:
        In CSV, the separator may be a comma, a semicolon, a tab or a bar, or be named in a `sep=` line. Any
        line ending, any case in the header, blank rows and title rows are understood. Space around a value is
        dropped. A metadata column's name is put in lower case, with `_` for spaces and hyphens. A byte order
        mark may name UTF-8, UTF-16 or UTF-32.

        If a file has two aliases of one column, such as `question` and `input`, it is refused. Rename the one
        that you mean to `prompt`.

        Beside chat messages, `ideal` is another name for `expected`. The messages are read like this:

        - One message from the user is the prompt.
        - With a system message or several turns, all the text is joined into one prompt, with a warning in
          the log. Turns get "User:" and "Assistant:" labels. For real turns, use `user_replies` or a fork.
        - Under the key `messages`, a last message from the assistant is `expected`, unless the row has its
          own.
        - An image, a tool call, or any other last message from the assistant is refused, with its line.
    """
    file = Path(path).expanduser()
    try:
        data = file.read_bytes()
    except OSError as error:
        raise UsageError(f"The case file {file.absolute()} cannot be read: {error.strerror}.") from None
    if data.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        raise UsageError(f"{file} is a workbook or an archive. Save the sheet as CSV.")
    chosen = encoding or find_encoding(data, otherwise="cp1252")
    try:
        text = re.sub("\r+\n|\r", "\n", _decode(data, chosen)).lstrip("\ufeff").removesuffix("\x1a")
        if not text.strip():
            cases = []
        elif file.suffix.lower() in (".jsonl", ".ndjson", ".json") or re.match(r'\s*\[?\s*\{\s*"', text):
            cases = _cases(_json_rows(text), file)
        else:
            cases = _cases(_table_rows(text), file)
    except _BadLine as error:
        raise UsageError(f"{file}, {error}") from None
    if not cases:
        raise UsageError(f"{file} holds no cases.")
    if not encoding and chosen == "cp1252":
        _log.warning("%s is not UTF-8. It was read as Windows-1252, which may be wrong.", file)
    return list(with_ids(cases))


def _decode(data: bytes, encoding: str) -> str:
    try:
        text = data.decode(encoding)
    except LookupError:
        raise UsageError(f"There is no encoding named {encoding!r}.") from None
    except UnicodeDecodeError as error:
        line = data[: error.start].decode(encoding, "ignore").count("\n") + 1
        raise _BadLine(line, f"this is not {encoding} text. Save the file as UTF-8.") from None
    if "\0" in text:
        line = text.count("\n", 0, text.index("\0")) + 1
        raise _BadLine(line, "a NUL byte. If this is a text file, save it as UTF-8.")
    return text


def _plain(name: str) -> str:
    return re.sub(r"[\s_-]+", "_", name.strip().casefold())


def _cases(rows: Iterator[_Row], file: Path) -> list[Case]:
    cases: list[Case] = []
    joined: list[int] = []
    lines: dict[str, int] = {}
    for line, row in rows:
        try:
            fields = _take_fields(row)
            if _read_chat(fields, row):
                joined.append(line)
            nested = row.pop("metadata") if isinstance(row.get("metadata"), dict) else {}
            case = Case(**fields, metadata=row | nested)
        except UsageError as error:
            raise _BadLine(line, str(error)) from None
        if case.id in lines:
            raise _BadLine(line, f"the id {case.id!r} is already used on line {lines[case.id]}.")
        if case.id:
            lines[case.id] = line
        cases.append(case)
    if joined:
        _log.warning(
            "%s, line %d%s: the input has a system message or several turns. They were joined into one "
            "prompt, which is sent as the user's.",
            file,
            joined[0],
            f" (and {len(joined) - 1:,} more)" if joined[1:] else "",
        )
    return cases


def _take_fields(row: dict[str, Any]) -> dict[str, Any]:
    """Remove a case's own fields from the row, and return them. What is left is metadata."""
    fields: dict[str, Any] = {}
    for name in _FIELDS:
        keys = [key for key in row if _plain(key) == name]
        keys = keys or [key for key in row if _plain(key) in _ALIASES.get(name, ())]
        if len(keys) > 1:
            raise UsageError(f"both {keys[0]!r} and {keys[1]!r} could be {name!r}. Give just one that name.")
        if keys and (value := row.pop(keys[0])) not in (None, ""):
            fields[name] = str(value) if name != "expected" and type(value) is int else value
    if isinstance(replies := fields.get("user_replies"), str):
        fields["user_replies"] = [line for line in replies.split("\n") if line.strip()]
    return fields


def _read_chat(fields: dict[str, Any], row: dict[str, Any]) -> bool:
    """Turn an input of chat messages into a prompt. Return whether it was more than one user message.

    `messages` and `ideal` are read only here. Beside a plain prompt they are metadata, which stored cells'
    ids depend on.
    """
    messages = fields.get("prompt")
    is_transcript = not fields.keys() & {"prompt", "session"} and isinstance(row.get("messages"), list)
    if is_transcript:
        messages = row.pop("messages")
    elif isinstance(messages, dict) and messages.keys() == {"messages"}:
        messages = messages["messages"]
    if not isinstance(messages, list):
        return False
    turns = read_turns(messages)
    if "expected" not in fields and "ideal" in row:
        fields["expected"] = row.pop("ideal")
    if "expected" not in fields and is_transcript and turns and turns[-1][0] == "Assistant":
        fields["expected"] = turns.pop()[1]
    fields["prompt"] = as_prompt(turns)
    return [speaker for speaker, _ in turns] != ["User"]


def _json_rows(text: str) -> Iterator[_Row]:
    """Objects one after another or in one list, whether or not each keeps to a line."""
    decoder = json.JSONDecoder(object_pairs_hook=_object)
    listed = re.match(r"\s*\[", text)
    gap = re.compile(r"[\s,\ufeff]*")
    position, counted, line = listed.end() if listed else 0, 0, 1
    while True:
        position = skipped.end() if (skipped := gap.match(text, position)) else position
        line, counted = line + text.count("\n", counted, position), position
        if listed and text.startswith("]", position) and not text[position + 1 :].strip():
            return
        if position == len(text):
            if listed:
                raise _BadLine(line, "the list has no closing bracket. The file may be cut short.")
            return
        try:
            row, position = decoder.raw_decode(text, position)
        except (ValueError, RecursionError) as error:
            raise _BadLine(line, f"this is not valid JSON ({getattr(error, 'msg', error)}).") from None
        if not isinstance(row, dict):
            raise _BadLine(line, 'a case is a JSON object such as {"prompt": "..."}.')
        yield line, row


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    keys = [key for key, _ in pairs]
    if len(set(keys)) < len(keys):
        raise ValueError(f"the key {max(keys, key=keys.count)!r} appears twice")
    return dict(pairs)


def _table_rows(text: str) -> Iterator[_Row]:
    separators = ",;\t|"
    if declared := re.match(r'\s*"?sep=(.)"?[,;\t ]*\n', text, re.IGNORECASE):
        separators, text = declared[1], "\n" * declared[0].count("\n") + text[declared.end() :]
    lines = text.split("\n")
    start, separator, names = _find_header(lines, separators)
    if twice := [name for name in names if name and names.count(name) > 1]:
        raise _BadLine(start + 1, f"two columns are named {twice[0]!r}.")
    body = "\n".join(lines[start + 1 :])
    for line, cells in _records(body, separator if len(names) > 1 else _NO_SEPARATOR, start + 2):
        if not any(cells) or [_plain(cell) for cell in cells] == names:
            continue
        for column, cell in enumerate(cells):
            # A spreadsheet or data frame may save its row numbers in a first column without a name.
            if cell and (column >= len(names) or not (names[column] or (column == 0 and cell.isdigit()))):
                raise _BadLine(
                    line,
                    f"{cell!r:.40} is in column {column + 1}, which has no name. "
                    f"Name the column, or put quotes around text that holds {separator!r}.",
                )
        padded = zip(names, cells + [""] * len(names), strict=False)
        yield line, {name: cell for name, cell in padded if name}


def _find_header(lines: list[str], separators: str) -> tuple[int, str, list[str]]:
    """The row that names the most known columns, since a title may be a known word too."""
    best: tuple[int, str, list[str]] | None = None
    most = 0
    for number, line in islice(((n, each) for n, each in enumerate(lines) if each.strip()), _TITLE_ROWS):
        for separator in separators:
            cells = next(csv.reader([line[:10_000]], delimiter=separator, skipinitialspace=True))
            names = [_plain(cell) for cell in cells]
            if _ASKING.intersection(names) and (known := len(_KNOWN.intersection(names))) > most:
                best, most = (number, separator, names), known
    if best is None:
        first = next((n for n, line in enumerate(lines) if line.strip()), 0)
        raise _BadLine(
            first + 1,
            f"no header names a 'prompt' column; the file begins {lines[first]!r:.60}. "
            "Add a first row such as: prompt,expected",
        )
    return best


def _records(body: str, separator: str, first_line: int) -> list[tuple[int, list[str]]]:
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True, strict=True)
    records, line = [], first_line
    limit = csv.field_size_limit(max(len(body) + 1, csv.field_size_limit()))
    try:
        for cells in reader:
            records.append((line, [cell.strip() for cell in cells]))
            line = first_line + reader.line_num
    except csv.Error:
        problem = 'a quoted value does not end where it should. Write a quote inside one as "".'
        raise _BadLine(line, problem) from None
    finally:
        csv.field_size_limit(limit)
    return records
