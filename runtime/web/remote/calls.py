"""What is different about a method call that comes from a device."""

from collections.abc import Iterator
from typing import Any

from lanework.runtime._protocol import messages
from lanework.runtime._protocol.table import Method
from lanework.runtime.web.endpoints import METHODS
from lanework.runtime.web.remote.devices import Device

# `lane.approve` is not the only way to let a call run: so does a change of the approval policy, for one.
# So the writes that need no passkey are the ones listed, and a method that is added later needs one.
_WITHOUT_PASSKEY = frozenset(
    {
        *("lane.open", "lane.prompt", "lane.submit", "lane.steer", "lane.follow_up", "lane.next_run"),
        *("lane.deny", "lane.abort", "lane.interrupt", "lane.cancel_task"),
        *("lane.remove_queued", "lane.promote_queued", "lane.clear_queue", "lane.resume_queue"),
        *("session.set_name", "session.set_label", "session.forget_approval"),
    }
)


def needs_passkey(message: Any) -> bool:
    return any(method.writes and method.name not in _WITHOUT_PASSKEY for method, _ in _calls_in(message))


def record_device(message: Any, device: Device) -> None:
    """Make the device the `by` of every decision in the message, whatever it gave itself."""
    for method, params in _calls_in(message):
        if "by" in method.params:
            params["by"] = device.label


def _calls_in(message: Any) -> Iterator[tuple[Method, dict[str, Any]]]:
    """What is malformed is passed over, since the method table will refuse it."""
    for request in messages.unbatch(message):
        name = request.get("method") if isinstance(request, dict) else None
        if isinstance(name, str) and name in METHODS.methods:
            params = request.get("params")
            yield METHODS.methods[name], params if isinstance(params, dict) else {}
