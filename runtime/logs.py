"""A listener that writes events to standard `logging`."""

import json
import logging
import re
from operator import attrgetter

from attrs import asdict

from lanework.lanes import Event, events

__all__ = ["log_event"]

_log = logging.getLogger("lanework.events")
_PLAIN = re.compile(r"[A-Za-z0-9_./:@+-]+")
_MAX_VALUE = 200

_USAGE = "input=usage.input output=usage.output cache_read=usage.cache_read cost=usage.cost"
_ORIGIN = "parent_call undoes"
_REQUEST = "id=request.id call_id=request.call_id tool=request.tool"
# Only what is listed is logged, so that a new field cannot leak content. "a=b.c" logs `event.b.c` as "a".
_FIELDS = {
    "run_start": "agent",
    "run_resume": "agent after",
    "run_suspend": "reason",
    "run_end": f"status error=failure.kind {_USAGE}",
    "operation_abort": "kind",
    "turn_start": "turn",
    "turn_end": "turn",
    "message_end": "stop=message.stop",
    "tool_start": f"call_id tool=name {_ORIGIN}",
    "tool_end": f"call_id=result.call_id tool=result.name is_error=result.is_error {_ORIGIN} certainty",
    "entry_added": "entry=entry.id kind=entry.type",
    "queue_update": "input_id kind status",
    "retry_start": "attempt delay error=failure.kind",
    "retry_end": "succeeded",
    "model_fallback": "failed model error=failure.kind",
    "account_status": "account status reason",
    "request_healed": "model left_out error=failure.kind",
    "compaction_start": "reason",
    "compaction_end": "reason status error=failure.kind",
    "navigation_start": "target",
    "navigation_end": "status error=failure.kind",
    "config_update": "changed",
    "value_update": "key",
    "usage": f"purpose model account error {_USAGE} duration",
    "approval_requested": _REQUEST,
    "approval_resolved": "id call_id approved rule",
    "question_requested": _REQUEST,
    "question_answered": "id call_id rule",
    "client_tool_requested": _REQUEST,
    "outcome_requested": _REQUEST,
    "outcome_settled": "id call_id done rule",
    "undo_start": "of_run",
    "undo_end": "of_run status",
    "handoff": "source target",
    "task_start": "task_id tool=name",
    "task_end": "task_id tool=name status certainty",
    "voice_start": "model",
    "voice_reconnect": "error=failure.kind",
    "voice_delivery": "call_id delivered",
    "voice_end": f"status error=failure.kind {_USAGE}",
    "handler_error": "handler",
    "error": "error=failure.kind",
}
_WARNINGS = {"retry_start", "model_fallback", "request_healed", "handler_error"}
_DETAILS = {
    "turn_start",
    "turn_end",
    "message_start",
    "message_end",
    "entry_added",
    "queue_update",
    "retry_end",
}


def log_event(event: Event) -> None:
    """Log one line for a stored event to "lanework.events": ids, names and figures, never content.

    Give it to `open_runtime(listeners=[log_event])`. A failed operation is an ERROR. Retries, fallbacks,
    healed requests, limited accounts and handler errors are WARNING. Turns, messages, entries, queue changes
    and the end of retries are DEBUG, and the rest is INFO. Events that are not stored, such as deltas, are
    not logged.

    The record's attribute `lanework` has the same fields as a dict, for structured formatters.
    """
    if event.seq is None or not _log.isEnabledFor(level := _level(event)):
        return
    fields: dict[str, object] = {}
    for field in f"session lane run seq {_FIELDS.get(event.type, '')}".split():
        name, _, path = field.partition("=")
        owner, _, rest = (path or name).partition(".")
        if (value := getattr(event, owner)) is not None and rest:
            value = attrgetter(rest)(value)
        if value is not None and (name, value) != ("certainty", "known"):
            fields[name] = ",".join(value) if isinstance(value, tuple) else value
    if isinstance(event, events.UndoEnd):
        fields |= {status: len(calls) for status, calls in asdict(event.report, recurse=False).items()}
    # Other keys' values are content.
    if isinstance(event, events.ValueUpdate) and event.key == "schedule":
        due = event.value["due"]
        fields |= {"name": event.value["name"]} | ({} if due is None else {"due": int(due)})
    elif isinstance(event, events.ValueUpdate) and event.key == "in_line":
        fields["value"] = event.value
    line = " ".join([f"{name}={_shown(value)}" for name, value in fields.items()])
    _log.log(level, "%s %s", event.type, line, extra={"lanework": {"type": event.type, **fields}})


def _level(event: Event) -> int:
    if isinstance(event, events.Error):
        return logging.ERROR
    if event.type in _WARNINGS or (isinstance(event, events.AccountStatus) and event.status == "limited"):
        return logging.WARNING
    return logging.DEBUG if event.type in _DETAILS else logging.INFO


def _shown(value: object) -> str:
    """Users choose ids and models choose tool names, so neither may end the line or pose as a field."""
    text = f"{value:.6g}" if isinstance(value, float) else str(value)[:_MAX_VALUE]
    return text if _PLAIN.fullmatch(text) else json.dumps(text)
