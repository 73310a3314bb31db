"""The `mcpServers` JSON that editors and other agents share."""

import json
import logging
import os
import re
from pathlib import Path
from typing import Any

from lanework.providers import UsageError
from lanework.runtime.toolkit.mcp_options import CHOICES, legal_name
from lanework.runtime.toolkit.mcp_servers import McpServer

_log = logging.getLogger("lanework.mcp")
_MAX_BYTES = 2**24
_VARIABLE = re.compile(r"\$\{(?:env:)?([^}]*?)(?::-([^}]*))?\}")
_OWN_OPTIONS = (*CHOICES, "timeout", "start_timeout", "optional")
_KNOWN = {*_OWN_OPTIONS, "command", "args", "env", "cwd", "url", "headers", "type", "disabled", "description"}
_TYPES = (None, "stdio", "http", "streamable-http", "streamableHttp")


def load_mcp_servers(path: str | os.PathLike[str], **defaults: Any) -> list[McpServer]:
    """Read the servers of a JSON file in the usual form: `{"mcpServers": {NAME: {"command": ...}}}`.

    An entry has `command`, `args`, `env` and `cwd`, or `url` and `headers`, and may have any other option of
    `McpServer`. `${NAME}` and `${NAME:-default}` in those six stand for the host's variables. An entry with
    `"disabled": true` is left out. The file names programs to run, so read only one that you trust.

    Example:
        agent = Agent(model=model, tools=load_mcp_servers(".mcp.json", approval=True))

    Args:
        path: The file.
        defaults: Options of `McpServer` for the entries that do not have them.

    Raises:
        UsageError: The file cannot be read, an entry is wrong, or a variable is not set.
    """
    servers = []
    for name, entry in _entries(Path(path).expanduser()).items():
        try:
            if not isinstance(entry, dict):
                raise UsageError('It must be an object with "command" or "url".')
            if entry.get("disabled") is True:
                continue
            options = defaults | _options(entry)
            if "url" in options and entry.get("cwd") is None:
                options.pop("cwd", None)
            servers.append(McpServer(legal_name(name), **options))
        except UsageError as error:
            raise UsageError(f"The server {name!r:.80} in {path}: {error}") from None
        if unknown := sorted(key for key in entry.keys() - _KNOWN if entry[key]):
            _log.warning(
                "The server %r in %s has options that are ignored: %s", name, path, ", ".join(unknown)
            )
    return servers


def _entries(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise UsageError(f"{path} is larger than {_MAX_BYTES // 2**20} MB.")
        document = json.loads(data)
    except UsageError:
        raise
    except OSError as error:
        raise UsageError(f"{path} cannot be read: {error.strerror}.") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"{path} is not valid JSON: {error}.") from None
    match document:
        case {"mcpServers": dict(entries)} | {"servers": dict(entries)}:
            return entries
    raise UsageError(f'{path} must hold an object such as {{"mcpServers": {{"NAME": {{"command": ...}}}}}}.')


def _options(entry: dict[str, Any]) -> dict[str, Any]:
    if entry.get("type") not in _TYPES:
        raise UsageError(f'The type {entry["type"]!r:.40} is not supported. Use "stdio" or "http".')
    options = {key: entry[key] for key in _OWN_OPTIONS if entry.get(key) is not None}
    options |= {key: _expanded(entry[key]) for key in ("env", "cwd", "url", "headers") if entry.get(key)}
    if entry.get("command"):
        args = entry.get("args") or []
        if not isinstance(entry["command"], str) or not isinstance(args, list):
            raise UsageError('"command" must be the program, and "args" a list of its arguments.')
        program, *args = map(_expanded, [entry["command"], *args])
        options["command"] = [os.path.expanduser(program), *args]
    return options


def _expanded(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _expanded(each) for key, each in value.items()}
    if isinstance(value, str):
        return _VARIABLE.sub(_variable, value)
    # People write a port or a switch without quotes.
    return json.dumps(value) if isinstance(value, int | float) else value


def _variable(match: re.Match[str]) -> str:
    name, default = match.groups()
    value = os.environ.get(name)
    if default is not None:
        return value or default
    if value is None:
        raise UsageError(f"The variable {name!r:.80} is not set.")
    return value
