"""Waking one task."""

import anyio


class Bell:
    """Lets one task sleep until there is news. News that comes while it is awake is not lost."""

    def __init__(self) -> None:
        self._rung = False
        self._event: anyio.Event | None = None

    def ring(self) -> None:
        self._rung = True
        if self._event is not None:
            self._event.set()

    async def wait(self) -> None:
        if not self._rung:
            self._event = anyio.Event()
            await self._event.wait()
        self._rung, self._event = False, None
