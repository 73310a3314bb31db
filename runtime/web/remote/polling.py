"""A lane's frames by long polling, for a tunnel that does not carry server-sent events.

The server keeps nothing between polls. Each answer has `seen`, a digest of the view, which the client sends
back. The next answer waits until the view differs from that.
"""

import hashlib
from typing import Any

import anyio

from lanework.lanes import fold_frame
from lanework.runtime import Lane
from lanework.runtime._protocol import messages
from lanework.runtime.web.endpoints import subscriber, whole_number
from lanework.runtime.web.gate import Gate
from lanework.runtime.web.visit import Visit

# Proxies give up on a silent response after a minute or so.
WAIT_SECONDS = 25


async def poll_frames(gate: Gate, visit: Visit) -> None:
    caller, params = subscriber(gate, visit, "frames.subscribe", "lane", "window", "seen")
    window = whole_number(params.get("window", "100"), "window")
    session = await caller.open(params["session"], writes=False)
    lane = await session.lane(params.get("lane", "main"), create=False)

    async def work() -> None:
        await visit.respond_json(await _next_frame(lane, window, params.get("seen", "")))

    await visit.while_connected(work)


async def _next_frame(lane: Lane, window: int, seen: str) -> dict[str, Any]:
    """Return `seen` and a `frame`, which is null if nothing changed in time."""
    view = None
    with anyio.move_on_after(WAIT_SECONDS):
        async with lane.frames(window=window) as frames:
            async for frame in frames:
                view = fold_frame(view, frame)
                rest = {key: value for key, value in view.items() if key != "entries"}
                entries_digest = _digest(view["entries"])
                current = f"{entries_digest}.{_digest(rest)}"
                if current == seen:
                    continue
                # The entries are most of a view, and stay the same while a reply streams.
                if seen.startswith(f"{entries_digest}."):
                    return {"seen": current, "frame": {"type": "update", "set": rest}}
                return {"seen": current, "frame": {"type": "snapshot", "view": view}}
    return {"seen": seen, "frame": None}


def _digest(value: Any) -> str:
    return hashlib.sha256(messages.encode(value)).hexdigest()[:20]
