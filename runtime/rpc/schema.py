"""The whole protocol as one JSON Schema document, made from the types that the server itself uses."""

from lanework.runtime.rpc.connection import METHODS, OWN
from lanework.runtime.rpc.errors import CODES, ErrorObject
from lanework.runtime.rpc.host_calls import CALLS
from lanework.runtime.rpc.methods import PROTOCOL_VERSION
from lanework.runtime.rpc.notifications import NOTIFICATIONS
from lanework.runtime.rpc.shapes import Definitions, Schema

_ABOUT = (
    "The root describes a request to the server. `methods`, `calls` (from the server to its host) and "
    "`notifications` point to the schemas of their params and results. Later versions may add members "
    "and event types to what the server sends."
)


def protocol_schema() -> Schema:
    types, methods = Definitions(), dict(sorted(METHODS.methods.items()))

    def named(name: str, schema: Schema) -> Schema:
        types.named[name] = schema
        return {"$ref": f"#/$defs/{name}"}

    params = {name: named(f"{name}.params", types.object(each.params)) for name, each in methods.items()}
    answers = {name: named(f"{name}.result", types.of(answer)) for name, (_, answer) in CALLS.items()}
    types.reading = False
    error = types.of(ErrorObject)
    types.named["ErrorObject"]["properties"]["code"] = {"enum": list(CODES.values())}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "Lanework protocol",
        "description": _ABOUT,
        "version": PROTOCOL_VERSION,
        "type": "object",
        "properties": {"jsonrpc": {"const": "2.0"}, "id": {"type": ["string", "number", "null"]}},
        "required": ["jsonrpc", "method"],
        "oneOf": [
            {
                "properties": {"method": {"const": name}, "params": params[name]},
                "required": ["params"] if any(member.required for member in each.params.values()) else [],
            }
            for name, each in methods.items()
        ],
        "methods": {
            name: {
                "description": each.summary,
                "doors": ["stdio"] if name in OWN.methods else ["stdio", "http"],
                "params": params[name],
                "result": named(f"{name}.result", types.of(each.result)),
            }
            for name, each in methods.items()
        },
        "calls": {
            name: {"params": types.of(request), "result": answers[name]}
            for name, (request, _) in CALLS.items()
        },
        "notifications": {name: {"params": types.of(notice)} for name, notice in NOTIFICATIONS.items()},
        "error": error,
        "error_codes": CODES,
        "$defs": types.named,
    }
