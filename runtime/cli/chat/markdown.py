"""A model's Markdown as coloured rows, drawn by Rich.

Rich is made for documents that their author has checked, and drops what it cannot place: HTML, link
definitions, the ends of long words in a table. Here nothing that the model said may go missing.
"""

import io
from collections.abc import Iterator
from typing import ClassVar

from markdown_it import MarkdownIt
from markdown_it.token import Token
from rich import markdown
from rich.color import ColorSystem
from rich.console import Console, ConsoleOptions, RenderResult
from rich.segment import Segment
from rich.syntax import Syntax
from rich.table import Table
from rich.theme import Theme

from lanework.runtime.cli.output import Line, Painted
from lanework.runtime.cli.text import inert

# Longer text is shown as it is, since laying it out would hold up the run.
LONGEST = 100_000
_MOST_TOKENS = 10_000
# So is text that nests deeper, which would leave no room for the words, and text on a narrower screen.
_DEEPEST = 10
_NARROWEST = 30

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["strikethrough", "table"]).disable("reference")
# These are the terminal's own sixteen colours, with no background, so they follow the person's palette.
_THEME = Theme(
    {
        "markdown.code": "cyan",
        "markdown.block_quote": "italic",
        "markdown.h1": "bold underline",
        **{f"markdown.h{level}": "bold" for level in range(2, 7)},
    }
)


class _Heading(markdown.Heading):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        yield self.text


class _Code(markdown.CodeBlock):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        code = Syntax("", self.lexer_name, theme="ansi_dark").highlight(self.text.plain)
        code.rstrip()
        code.justify = "default"
        # The terminal wraps long lines itself, so that copied code has no line ends that the model did not
        # write. Inside a list or a quote, Rich would cut them off.
        if options.max_width == console.width:
            code.no_wrap, code.overflow = True, "ignore"
        else:
            code.no_wrap, code.overflow = False, "fold"
        yield code


class _Table(markdown.TableElement):
    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        for table in super().__rich_console__(console, options):
            assert isinstance(table, Table)
            table.show_edge = False
            for column in table.columns:
                column.overflow = "fold"
            yield table


class _Markdown(markdown.Markdown):
    elements: ClassVar = markdown.Markdown.elements | {
        "heading_open": _Heading,
        "fence": _Code,
        "code_block": _Code,
        "table_open": _Table,
    }

    def __init__(self, tokens: list[Token]) -> None:
        # A link's address is written out, so that its text cannot hide where it leads.
        super().__init__("", hyperlinks=False)
        self.parsed = tokens


def markdown_lines(text: str, width: int) -> list[Line]:
    """Lay `text` out for a screen of this width. Only lines of code may be wider."""
    text = inert(text).strip("\n")
    if len(text) > LONGEST or width < _NARROWEST:
        return [Line(text)]
    tokens = _PARSER.parse(text)
    if len(tokens) > _MOST_TOKENS or not _fits(tokens, text, width):
        return [Line(text)]
    for token in tokens:
        # A fence's first word names the language. What follows it, such as a file's name, is for the reader.
        if token.type == "fence" and len(token.info.split()) > 1:
            token.content = f"[{token.info.strip()}]\n{token.content}"
        token.children = token.children and list(_as_written(token.children))
    console = Console(file=io.StringIO(), width=width, height=25, theme=_THEME, emoji=False, markup=False)
    rows = [_painted(row) for row in Segment.split_lines(console.render(_Markdown(tokens)))]
    filled = [number for number, row in enumerate(rows) if row.text]
    return rows[filled[0] : filled[-1] + 1] if filled else [Line(text)]


def last_block_start(text: str) -> int:
    """Where the last paragraph, list, table or block of code begins. More text cannot change those before."""
    starts = [token.map[0] for token in _PARSER.parse(inert(text)) if token.level == 0 and token.map]
    return sum(len(line) + 1 for line in text.split("\n")[: starts[-1]]) if starts else 0


def _fits(tokens: list[Token], text: str, width: int) -> bool:
    """Whether all of the text would be shown. The parser drops the cells of a row that has too many."""
    lines = text.split("\n")
    columns = 0
    for token in tokens:
        if token.type == "table_open":
            columns = 0
        elif token.type == "th_open":
            columns += 1
        elif token.type == "tr_open" and token.map and columns:
            bars = lines[token.map[0]].replace("\\|", "").strip(" >").strip("|").count("|")
            if bars >= columns:
                return False
        if token.level > _DEEPEST or columns * 5 > width:
            return False
    return True


def _as_written(tokens: list[Token]) -> Iterator[Token]:
    """Keep what a strict reading would lose: line ends, the underscores of `__init__`, titles and images."""
    for token in tokens:
        if title := token.attrs.get("title"):
            yield Token("text", "", 0, content=f'"{title}" ')
        if token.type == "softbreak":
            yield Token("hardbreak", "br", 0)
        elif token.markup.startswith("_") and token.nesting:
            yield Token("text", "", 0, content=token.markup)
        elif token.type == "image":
            yield Token("text", "", 0, content=f"[image: {token.content}] ({token.attrs['src']})")
        elif token.markup != "autolink":
            yield token


def _painted(segments: list[Segment]) -> Line:
    # The parser decodes `&#13;` and an address's `%1b`, so the pieces are made safe once more.
    pieces = [(inert(segment.text), segment.style) for segment in segments]
    plain = "".join([text for text, _ in pieces]).rstrip()
    coloured, left = [], len(plain)
    for text, style in pieces:
        kept = text[:left]
        left -= len(kept)
        coloured.append(style.render(kept, color_system=ColorSystem.STANDARD) if style else kept)
    return Painted(plain, coloured="".join(coloured))
