"""What a `write` or an `edit` makes of a file's bytes. A preview and the call itself both come here."""

from attrs import frozen

from lanework.providers import UsageError
from lanework.runtime.toolkit.root import Place
from lanework.runtime.toolkit.text import SAMPLE_BYTES, Encoding, replace_text, usual_line_end

MAX_FILE_BYTES = 32 * 2**20


@frozen
class Change:
    """`old` is None for a new file. Of a file that is too large, it is only the start."""

    old: bytes | None
    new: bytes
    report: str

    @property
    def old_is_whole(self) -> bool:
        return len(self.old or b"") <= MAX_FILE_BYTES


def bytes_at(place: Place, limit: int = MAX_FILE_BYTES) -> bytes:
    """Return one byte more than the limit if there is one, so that the caller can tell."""
    with place.open() as file:
        return file.read(limit + 1)


def written(old: bytes | None, path: str, content: str) -> Change:
    data, note = _in_the_form_of((old or b"")[:SAMPLE_BYTES], content)
    return Change(old, data, f"Wrote {len(data):,} bytes to {path}.{note}")


def edited(old: bytes, path: str, old_text: str, new_text: str, replace_all: bool) -> Change:
    if len(old) > MAX_FILE_BYTES:
        raise UsageError(f"It is larger than the limit of {MAX_FILE_BYTES:,} bytes.")
    if (encoding := Encoding.of(old)) is None:
        raise UsageError("It is not a text file.")
    encoding.check(new_text)
    text, count, line = replace_text(encoding.decode(old), old_text, new_text, everywhere=replace_all)
    where = f"in {count} places, from line {line}" if count > 1 else f"at line {line}"
    return Change(old, encoding.encode(text), f"Edited {path} {where}.")


def _in_the_form_of(sample: bytes, content: str) -> tuple[bytes, str]:
    """`read` hides a file's encoding and line ends, so writing over it keeps them, or says why not."""
    if (encoding := Encoding.of(sample)) is None:
        encoding, sample = Encoding("utf-8"), b""
    if "\r" not in content:
        content = content.replace("\n", usual_line_end(sample.decode(encoding.name, "replace")))
    content = content.removeprefix("\ufeff") if encoding.mark else content
    try:
        encoding.check(content)
    except UsageError as error:
        Encoding("utf-8").check(content)
        return content.encode(), f" {error} So it is now UTF-8."
    return encoding.encode(content), ""
