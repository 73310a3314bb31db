"""Making anyone's text safe for a terminal or a shell."""

import re
import shlex

# Controls but for tab and newline, the marks that reorder or break a line, and lone surrogates.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_SURROGATE = re.compile("[\ud800-\udfff]")


def inert(text: str) -> str:
    """Spell out the characters that a terminal would act on, so that they are seen and do nothing."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text.replace("\r\n", "\n"))


def one_line(text: str, limit: int | None = None) -> str:
    line = inert(" ".join(text.split()))
    return line if limit is None or len(line) <= limit else line[: limit - 1] + "…"


def encodable(text: str) -> str:
    return _SURROGATE.sub("\ufffd", text)


def shell_word(word: str) -> str:
    """Quote a word so that it can be both printed and pasted into a shell."""
    if not _UNSAFE.search(word) and "\n" not in word and "\t" not in word:
        return shlex.quote(word)
    data = word.encode(errors="surrogateescape")
    spelled = [chr(byte) if 32 <= byte < 127 and byte not in b"'\\" else f"\\{byte:03o}" for byte in data]
    return f"$'{''.join(spelled)}'"


def counted(count: int, one: str, many: str | None = None) -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
