"""What the tests' own PostgreSQL and Temporal servers have in common."""

import os
import random
import shutil
import socket
import tempfile
from pathlib import Path

import pytest


def unavailable(reason):
    """Skip the test for want of a server, unless servers are required."""
    if os.environ.get("LANEWORK_REQUIRE_SERVERS") == "1":
        pytest.fail(f"LANEWORK_REQUIRE_SERVERS=1, but {reason}", pytrace=False)
    pytest.skip(reason)


def free_port():
    # Below the ephemeral range, so that no outgoing connection takes the port during a restart.
    while True:
        port = random.SystemRandom().randrange(20_000, 32_000)
        with socket.socket() as probe:
            try:
                probe.bind(("127.0.0.1", port))
            except OSError:
                continue
        return port


class PrivateServer:
    """`with server:` sets it up in a folder of its own, and removes that at the end."""

    def __enter__(self):
        self._folder = Path(tempfile.mkdtemp(prefix=f"lanework-{type(self).__name__}-"))
        try:
            self._create()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *error):
        self._kill()
        shutil.rmtree(self._folder)

    @property
    def log(self):
        return (self._folder / "log").read_text(errors="replace")
