"""The protocol's errors. A name and its code never change; new ones may be added."""

import logging
from typing import Any, NotRequired, TypedDict

from lanework import lanes
from lanework.providers import LaneworkError, ModelError, UsageError, to_json

_log = logging.getLogger("lanework.rpc")

CODES = {
    "parse_error": -32700,
    "invalid_request": -32600,
    "method_not_found": -32601,
    "invalid_params": -32602,
    "internal_error": -32603,
    "limit_exceeded": 1001,
    "unauthorized": 1002,
    "forbidden": 1003,
    "read_only": 1004,
    "cancelled": 1005,
    "not_found": 1010,
    "session_not_found": 1011,
    "lane_busy": 1020,
    "lane_locked": 1021,
    "session_busy": 1022,
    "request_conflict": 1023,
    "target_changed": 1024,
    "run_failed": 1030,
    "input_removed": 1031,
    "operation_aborted": 1032,
    "model_error": 1033,
    "input_refused": 1034,
    "storage_error": 1040,
    "runtime_closed": 1041,
    "other": 1099,
}

_NAMES: dict[type, str] = {
    lanes.LimitExceeded: "limit_exceeded",
    UsageError: "invalid_params",
    lanes.NotFound: "not_found",
    lanes.SessionNotFound: "session_not_found",
    lanes.LaneBusy: "lane_busy",
    lanes.LaneLocked: "lane_locked",
    lanes.SessionBusy: "session_busy",
    lanes.RequestConflict: "request_conflict",
    lanes.TargetChanged: "target_changed",
    lanes.RunFailed: "run_failed",
    lanes.InputRefused: "input_refused",
    lanes.InputRemoved: "input_removed",
    lanes.OperationAborted: "operation_aborted",
    ModelError: "model_error",
    lanes.StorageError: "storage_error",
    lanes.RuntimeClosed: "runtime_closed",
    LaneworkError: "other",
}


class ErrorData(TypedDict):
    """`type` is the code's name. A failed run or model request also has its failure's `kind`."""

    type: str
    kind: NotRequired[str]
    result: NotRequired[lanes.RunResult]


class ErrorObject(TypedDict):
    code: int
    message: str
    data: ErrorData


class ProtocolError(LaneworkError):
    """A refusal by the door itself. `name` is a key of `CODES`."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(message)
        self.name = name


def error_object(error: Exception) -> dict[str, Any]:
    """Return a JSON-RPC error. An unforeseen one is logged, and its text kept from the caller."""
    if not isinstance(error, LaneworkError):
        _log.error("A request failed unexpectedly", exc_info=error)
        error = ProtocolError("internal_error", "The server failed unexpectedly. Its log has the cause.")
    if isinstance(error, ProtocolError):
        name = error.name
    else:
        name = next(_NAMES[kind] for kind in type(error).__mro__ if kind in _NAMES)
    data: dict[str, Any] = {"type": name}
    if isinstance(error, lanes.RunFailed | ModelError):
        data["kind"] = error.kind
    if isinstance(error, lanes.RunFailed):
        data["result"] = to_json(error.result)
    return {"code": CODES[name], "message": str(error), "data": data}
