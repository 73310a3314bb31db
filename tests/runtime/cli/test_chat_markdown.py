"""Markdown on a terminal loses none of the model's words, and lets none of them act."""

import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from lanework.runtime.cli.chat.markdown import last_block_start, markdown_lines
from lanework.runtime.cli.text import inert

COLOUR = re.compile(r"\x1b\[[0-9;]*m")
LONG = "x" * 150 + "END"


def plain(text, width=60):
    return "\n".join(line.text for line in markdown_lines(text, width))


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("A List<String> in __init__.py", "A List<String> in __init__.py"),
        ("<div>\nkept\n</div>", "<div>\nkept\n</div>"),
        ("one\ntwo", "one\ntwo"),
        ("[1]: https://example.org", "[1]: https://example.org"),
        ("[bank](https://example.org)", "bank (https://example.org)"),
        ('[bank](u "Mine")', '"Mine" bank (u)'),
        ("```python calc.py\npass\n```", "[python calc.py]\npass"),
        ("![a cat](cat.png)", "[image: a cat] (cat.png)"),
        (":smile: [bold]x[/bold]", ":smile: [bold]x[/bold]"),
        (f"```\n  {LONG}\n```", f"  {LONG}"),
        ("```nonsense\nunfinished", "unfinished"),
        ("a|b\n-|-\n1|`x | y`", "a|b\n-|-\n1|`x | y`"),
        ("<http://a/%1b[2J> &#x202e;", r"http://a/\x1b[2J \u202e"),
    ],
)
def test_what_a_strict_reading_would_change_is_shown_as_written(text, shown):
    assert plain(text) == shown


@pytest.mark.parametrize("text", [f"a|b\n-|-\n1|{LONG}", f"- a\n  ```\n  {LONG}\n  ```", "> " * 40 + LONG])
def test_a_long_word_is_folded_and_never_cut(text):
    assert LONG in re.sub(r"\s", "", plain(text))


def test_blocks_are_found_in_text_with_any_line_ends():
    text = "one\r\n\r\nt\rw\u2028o\n\n```\na\n\nb"
    assert text[last_block_start(text) :] == "```\na\n\nb"


PIECES = [
    *[
        "\n",
        "\n\n",
        " ",
        "    ",
        "\t",
        "# ",
        "- ",
        "1. ",
        "> ",
        "```\n",
        "`",
        "*",
        "**",
        "_",
        "~~",
        "|",
        "-|-\n",
    ],
    *["[", "](u)", "![", "<", ">", "\\", "---", "<http://a/%1b%07>", "&#13;", "&#12;", "&#x202e;", "日本"],
    *["\x1b[2J", "\x1b]8;;u\x07", "\x9b31m", "\r", "\ud83d", "Q", "Q", "Q"],
]


@settings(max_examples=300, derandomize=True, deadline=None)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join), st.integers(1, 80))
def test_any_text_is_shown_whole_and_does_nothing(text, width):
    lines = markdown_lines(text, width)
    for line in lines:
        assert COLOUR.sub("", line.rendered()) == line.text == inert(line.text)
    assert sum(line.text.count("Q") for line in lines) == text.count("Q")
