"""Catching what is written straight to descriptors 1 and 2, as child processes and C libraries do."""

import codecs
import contextlib
import fcntl
import os
import select
import termios
import threading
from collections.abc import Callable, Iterator

# No pipe holds more, so one read empties it.
_CHUNK = 2**20
# An unfinished line, such as a question, is shown after this much silence.
_QUIET_SECONDS = 1.0


@contextlib.contextmanager
def diverted(terminal: int, show: Callable[[str], None]) -> Iterator[None]:
    """During the block, a thread gives `show` whole lines. After it, both descriptors are `terminal`."""
    source, sink = os.pipe()
    stopped, stop = os.pipe()
    relay = threading.Thread(target=_relay, args=(source, stopped, show), name="lanework output", daemon=True)
    relay.start()
    try:
        _point_at(sink)
        yield
    finally:
        _point_at(terminal)
        os.close(sink)
        os.write(stop, b"!")
        relay.join()
        _pass_on(source)
        for descriptor in (source, stopped, stop):
            os.close(descriptor)


def _point_at(target: int) -> None:
    os.dup2(target, 1)
    os.dup2(target, 2)


def _relay(source: int, stopped: int, show: Callable[[str], None]) -> None:
    decoder, held = codecs.getincrementaldecoder("utf-8")("replace"), ""
    while True:
        ready = select.select([source, stopped], [], [], _QUIET_SECONDS if held else None)[0]
        is_last = stopped in ready
        held += decoder.decode(os.read(source, _CHUNK) if source in ready else b"", final=is_last)
        end = len(held) if is_last or not ready or len(held) > _CHUNK else held.rfind("\n") + 1
        if end:
            # If the terminal has hung up, the writers must still not block.
            with contextlib.suppress(OSError):
                show(held[:end].replace("\r\n", "\n").removesuffix("\n"))
            held = held[end:]
        if is_last:
            return


def _pass_on(source: int) -> None:
    """A child that is still there would die of SIGPIPE, so leave it a reader that can outlive us."""
    if select.select([source], [], [], 0)[0] and not _has_unread(source):
        return
    with contextlib.suppress(OSError):
        os.posix_spawnp("cat", ["cat"], os.environ, file_actions=[(os.POSIX_SPAWN_DUP2, source, 0)])


def _has_unread(source: int) -> bool:
    return any(fcntl.ioctl(source, termios.FIONREAD, bytes(4)))
