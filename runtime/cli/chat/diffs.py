"""A unified diff in colour."""

from lanework.runtime.cli.output import Line, Style
from lanework.runtime.cli.text import counted

_STYLES: dict[str, Style] = {"+": "added", "-": "error", "@": "tool", " ": "plain"}


def diff_lines(diff: str, *, limit: int | None = None) -> list[Line]:
    """The hunks, without the two lines that name the file."""
    lines = diff.replace("\r\n", "\n").removesuffix("\n").split("\n")[2:]
    shown = [Line(f"  {line}", _STYLES.get(line[:1], "faint")) for line in lines[:limit]]
    if hidden := len(lines) - len(shown):
        shown.append(Line(f"  … {counted(hidden, 'more line')}; Ctrl-O shows them", "faint"))
    return shown
