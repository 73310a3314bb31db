"""The MCP servers that the tests start."""

import contextlib
import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from lanework.runtime.toolkit import McpServer
from tests.runtime.toolkit import odd_server

SDK_SERVER = [sys.executable, Path(__file__).with_name("sdk_server.py")]
KEY = {"Authorization": "Bearer dummy"}

# The mcp package leaves a finished event stream's generators for trio to close, and trio remarks on it.
quiet = pytest.mark.filterwarnings("ignore:Async generator 'http(x|core)2:ResourceWarning")


def odd(folder, *args, name="odd", **options):
    return McpServer(name, command=[sys.executable, "-IS", odd_server.__file__, *args], cwd=folder, **options)


def exists(pid):
    try:
        os.kill(int(pid), 0)
    except ProcessLookupError:
        return False
    return True


@contextlib.contextmanager
def serving_http():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        url = f"http://127.0.0.1:{listener.getsockname()[1]}/mcp"
        process = subprocess.Popen([*SDK_SERVER, str(listener.fileno())], pass_fds=[listener.fileno()])
    with process:
        try:
            yield url
        finally:
            process.kill()
