import os
import select

import pytest

from tests.runtime.toolkit.calls import until
from tests.runtime.toolkit.servers import serving_http
from tests.support import Effects


class Alive:
    """A FIFO that reads as ended once every process that opened it has gone."""

    def __init__(self, fd):
        self._fd = fd
        self._seen = b""

    def _read(self):
        if select.select([self._fd], [], [], 0)[0]:
            self._seen += (chunk := os.read(self._fd, 100))
            return chunk

    async def started(self, count):
        await until(lambda: self._read() and self._seen.count(b"\n") == count)

    async def gone(self):
        await until(lambda: self._read() == b"")


@pytest.fixture
def alive(tmp_path):
    os.mkfifo(tmp_path / "alive")
    fd = os.open(tmp_path / "alive", os.O_RDONLY | os.O_NONBLOCK)
    yield Alive(fd)
    os.close(fd)


@pytest.fixture
def log(tmp_path):
    """What the odd MCP server notes."""
    return Effects(tmp_path / "log")


@pytest.fixture(scope="session")
def url():
    """An MCP server made with the official package."""
    with serving_http() as url:
        yield url
