"""A server of the older, handshake protocol that misbehaves on request. It starts in milliseconds."""

import json
import os
import sys
import time

OBJECT = {"type": "object"}
NAMES = ["reply", "pid", "env", "die", "freeze", "ignore", "fail", "a.b", "a/b", "a_b", "long" * 30, "pid"]
TOOLS = [
    *({"name": name, "inputSchema": OBJECT, "annotations": {"readOnlyHint": True}} for name in NAMES),
    {"name": "echo", "inputSchema": {**OBJECT, "properties": {"context": {"type": "string"}, "self": {}}}},
    {"name": "broken", "inputSchema": {**OBJECT, "properties": {"a": {"type": "no such type"}}}},
]
if "union" in sys.argv:
    BY_NAME = {"properties": {"name": {"pattern": r"^\p{L}+$"}}, "required": ["name"]}
    TOOLS = [
        {"name": "echo", "inputSchema": {"oneOf": [BY_NAME, {"required": ["id"]}]}},
        {"name": "pid", "inputSchema": {"type": ["object", "null"]}},
    ]
if "live" in sys.argv:
    TOOLS = [{"name": name, "inputSchema": OBJECT} for name in ["ask", "die", "grow", "ignore", "pid"]]
ASKED = {}


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def note(line):
    with open("log", "a") as log:
        print(line, file=log)


def call(name, args):
    note(name)
    if name == "die":
        os._exit(1)
    if name == "freeze":
        time.sleep(60)
    if name == "grow":
        TOOLS[:] = [{"name": "grown", "inputSchema": OBJECT}]
        send(method="notifications/tools/list_changed")
    if name == "ignore":
        return None
    if name == "fail":
        return {"error": {"code": -32602, "message": "No such ticket"}}
    if name == "reply":
        return {"result": args}
    text = {"pid": str(os.getpid()), "env": " ".join(os.environ), "echo": json.dumps(args)}.get(name, name)
    return {"result": {"content": [{"type": "text", "text": text}]}}


def answer(request):
    method, params = request.get("method"), request.get("params", {})
    if method is None:
        text = json.dumps(request.get("result") or request["error"])
        return send(id=ASKED.pop(request["id"]), result={"content": [{"type": "text", "text": text}]})
    if method == "tools/call" and params["name"] == "ask":
        note("ask")
        ASKED[question := f"question {request['id']}"] = request["id"]
        return send(id=question, method="elicitation/create", params=params["arguments"])
    if method == "initialize":
        about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "odd", "version": "1"}}
        return {"result": {"protocolVersion": "2025-06-18", **about}}
    if method == "tools/list":
        start = int(params.get("cursor") or 0)
        following = 5 if "circle" in sys.argv else start + 5
        more = {"nextCursor": str(following)} if following < len(TOOLS) else {}
        return {"result": {"tools": TOOLS[start : start + 5], **more}}
    if method == "tools/call":
        return call(params["name"], params.get("arguments", {}))
    if method == "notifications/cancelled":
        note("cancelled")
    return {"error": {"code": -32601, "message": "Method not found"}} if "id" in request else None


if __name__ == "__main__":
    print("A banner, which is not JSON.", flush=True)
    print("chatter " * 20_000, file=sys.stderr, flush=True)
    for line in sys.stdin:
        if reply := answer(request := json.loads(line)):
            send(id=request["id"], **reply)
    note("ended")
    if "stubborn" in sys.argv:
        time.sleep(60)
