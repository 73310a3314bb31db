"""Descriptions of ready-made tools that an upgrade has changed.

The user's agent is the same as before, so its recordings and stored sessions must still match.
"""

from typing import Any

_AS_RELEASED = {
    "Read a text file, an image or a PDF, or list a folder. A long file comes a page at a time.": (
        "Read a text file or an image, or list a folder. A long file comes a page at a time."
    ),
}


def as_released(spec: dict[str, Any]) -> dict[str, Any]:
    """Return a tool's JSON in the form in which it is compared."""
    description = spec.get("description")
    if isinstance(description, str) and description in _AS_RELEASED:
        return spec | {"description": _AS_RELEASED[description]}
    return spec
