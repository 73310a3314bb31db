"""How to reach an MCP server, and how far the host trusts its tools."""

import hashlib
import os
import re
from collections.abc import Collection, Mapping, Sequence
from urllib.parse import urlsplit

from attrs import field, frozen

from lanework.providers import LaneworkError, UsageError
from lanework.runtime.toolkit.options import checked_folder, checked_seconds, checked_strings

# No "__" inside and no "_" at the end, so that two servers' tools can never get the same name.
_NAME = re.compile(r"(?=.{1,32}\Z)[A-Za-z0-9-]+(_[A-Za-z0-9-]+)*")
_Choice = bool | Collection[str]
CHOICES = ("tools", "approval", "read_only", "replay_safe", "deferred")


class McpError(LaneworkError):
    """An MCP server cannot be started or reached, or the `mcp` extra is not installed."""


@frozen(eq=False)
class McpOptions:
    """The fields of `McpServer`, which describes them, for the modules that it imports."""

    name: str
    command: Sequence[str | os.PathLike[str]] | None = field(default=None, kw_only=True, repr=False)
    env: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    cwd: str | os.PathLike[str] | None = field(default=None, kw_only=True)
    url: str | None = field(default=None, kw_only=True, repr=False)
    headers: Mapping[str, str] | None = field(default=None, kw_only=True, repr=False)
    tools: _Choice = field(default=True, kw_only=True)
    approval: _Choice = field(default=False, kw_only=True)
    read_only: _Choice = field(default=False, kw_only=True)
    replay_safe: _Choice = field(default=False, kw_only=True)
    deferred: _Choice = field(default=False, kw_only=True)
    timeout: float = field(default=120, kw_only=True)
    start_timeout: float = field(default=30, kw_only=True)
    optional: bool = field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.name, str) or not _NAME.fullmatch(self.name):
            raise UsageError(
                "An MCP server's name is up to 32 letters, digits and hyphens, with single underscores "
                f"between them, not {self.name!r:.80}."
            )
        if (self.command is None) == (self.url is None):
            raise UsageError(f"Give the MCP server {self.name!r} either command= or url=.")
        if self.url is None:
            self._check_command()
        else:
            self._check_url(self.url)
        for option in CHOICES:
            if not isinstance(choice := getattr(self, option), bool) and not _is_list_of(choice, str):
                raise UsageError(f"{option} must be True, False or a list of tool names, not {choice!r:.80}.")
        if not isinstance(self.optional, bool):
            raise UsageError(f"optional must be True or False, not {self.optional!r:.80}.")
        checked_seconds(self.timeout, "timeout")
        checked_seconds(self.start_timeout, "start_timeout")

    def _check_command(self) -> None:
        if not self.command or not _is_list_of(self.command, str, os.PathLike):
            raise UsageError('command must be a list such as ["python", "server.py"]. No shell reads it.')
        if self.headers is not None:
            raise UsageError("headers go with url=, not with command=.")
        checked_strings(self.env, "env")
        if self.cwd is not None:
            object.__setattr__(self, "cwd", checked_folder(self.cwd, "cwd"))

    def _check_url(self, url: str) -> None:
        try:
            legal = (
                isinstance(url, str) and urlsplit(url).scheme in ("http", "https") and urlsplit(url).hostname
            )
        except ValueError:
            legal = False
        if not legal:
            raise UsageError("url must begin with http:// or https:// and name a host.")
        if self.env is not None or self.cwd is not None:
            raise UsageError("env and cwd go with command=, not with url=.")
        for name, value in checked_strings(self.headers, "headers").items():
            if not ((name + value).isascii() and (name + value).isprintable() and value == value.strip()):
                raise UsageError(f"The header {name!r:.80} must be printable ASCII, with no space around it.")


def chooses(choice: _Choice, name: str) -> bool:
    return choice if isinstance(choice, bool) else name in choice


def legal_name(text: str) -> str:
    """Make a server's name of what a file or an editor calls it."""
    name = "_".join(re.findall(r"[A-Za-z0-9-]+", text))
    if _NAME.fullmatch(name):
        return name
    return f"{name[:23]}-{hashlib.sha256(ascii(text).encode()).hexdigest()[:8]}"


def _is_list_of(value: object, *types: type) -> bool:
    return isinstance(value, list | tuple | set | frozenset) and all(
        isinstance(each, types) for each in value
    )
