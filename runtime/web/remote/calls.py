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
    for method, params in _calls_in(message):
        # Opening a session or a lane with settings does what `lane.configure` does.
        if params.get("settings") or (method.writes and method.name not in _WITHOUT_PASSKEY):
            return True
    return False


def record_device(message: Any, device: Device) -> None:
    """Name the device in every decision, and in the metadata of every run, whatever it gave itself."""
    for method, params in _calls_in(message):
        if "by" in method.params:
            params["by"] = device.label
        starts_run = method.takes_input or method.name == "lane.call"
        if starts_run and isinstance(metadata := params.get("metadata") or {}, dict):
            params["metadata"] = metadata | {"device": device.label}


def _calls_in(message: Any) -> Iterator[tuple[Method, dict[str, Any]]]:
    """What is malformed is passed over, since the method table will refuse it."""
    for request in messages.unbatch(message):
        name = request.get("method") if isinstance(request, dict) else None
        if isinstance(name, str) and name in METHODS.methods:
            params = request.get("params")
            yield METHODS.methods[name], params if isinstance(params, dict) else {}
