"""Going out to the public address and back in, as a device would."""

import anyio
import httpx2

from lanework.runtime.web.app import LOOPBACK
from lanework.runtime.web.remote.settings import host_of

_REQUEST_SECONDS = 10
_PAUSE_SECONDS = 0.5
_CALL = {"jsonrpc": "2.0", "id": 1, "method": "protocol.info"}


async def self_test(origin: str, instance: str, deadline: float) -> str | None:
    """A new tunnel needs a while, so try until the deadline. Return what was last wrong, or None."""
    problem: str | None = "did not answer"
    # The environment may name the proxy through which this machine reaches the internet. A client with a
    # transport of its own goes without it, as it must for loopback.
    transport = httpx2.AsyncHTTPTransport() if host_of(origin) in LOOPBACK else None
    async with httpx2.AsyncClient(base_url=origin, transport=transport, timeout=_REQUEST_SECONDS) as client:
        with anyio.CancelScope(deadline=deadline):
            while (problem := await _try_once(client, origin, instance)) is not None:
                await anyio.sleep(_PAUSE_SECONDS)
    return problem


async def _try_once(client: httpx2.AsyncClient, origin: str, instance: str) -> str | None:
    try:
        reached = await client.get("/remote/self-test")
        if instance not in reached.text:
            return f"answered with status {reached.status_code}, and not from this listener"
        called = await client.post("/rpc", json=_CALL, headers={"origin": origin})
    except httpx2.HTTPError as error:
        return f"cannot be reached ({str(error) or type(error).__name__})"
    if called.status_code != 401:
        return f"answered a stranger's call with status {called.status_code}, where 401 is right"
    return None
