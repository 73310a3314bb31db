"""Reading the small JSON bodies of the pairing pages."""

from typing import Any

from attrs import evolve

from lanework.runtime import UsageError
from lanework.runtime.web.gate import Gate
from lanework.runtime.web.visit import Visit

# Strangers can send these, so the limit for messages with attachments would be far too generous.
_MOST_BYTES = 2**16


async def read_small(gate: Gate, visit: Visit) -> Any:
    return await evolve(gate, max_body_bytes=_MOST_BYTES).read_json(visit.request)


def text_in(body: Any, name: str) -> str:
    value = body.get(name) if isinstance(body, dict) else None
    if not isinstance(value, str):
        raise UsageError(f'The body needs "{name}", as a string.')
    return value
