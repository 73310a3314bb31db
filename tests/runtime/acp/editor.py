"""An editor's end of `lanework acp`. If the protocol's schema is installed, all that arrives must fit it."""

import functools
import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

from jsonschema import Draft202012Validator

from tests.runtime.acp.real import MODULES

SERVED = str(Path(__file__).with_name("served.py"))
COMMAND = (sys.executable, "-m", "lanework.runtime.cli", "acp")
SCHEMA = MODULES / "@agentclientprotocol/sdk/schema/v1/schema.json"


@functools.cache
def validator(method, is_response):
    definitions = json.loads(SCHEMA.read_text())["$defs"]
    [name] = [
        name
        for name, each in definitions.items()
        if each.get("x-method") == method and name.endswith("Response") == is_response
    ]
    return Draft202012Validator({"$defs": definitions, "$ref": f"#/$defs/{name}"})


def check(method, value, *, is_response=False):
    if SCHEMA.exists() or os.environ.get("LANEWORK_REQUIRE_SERVERS") == "1":
        validator(method, is_response).validate(value)


def call_of(name, **args):
    return json.dumps([name, args])


class Editor:
    def __init__(self, *arguments, **options):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen([*COMMAND, *map(str, arguments)], text=True, **pipes | options)
        self.updates = []
        self._methods = {}
        self._ids = itertools.count()

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self.process.kill()
        self.process.__exit__(*error)

    def write(self, line):
        print(line, file=self.process.stdin, flush=True)

    def notify(self, method, **params):
        self.write(json.dumps({"jsonrpc": "2.0", "method": method, "params": params}))

    def send(self, method, **params):
        self._methods[id := next(self._ids)] = method
        self.write(json.dumps({"jsonrpc": "2.0", "id": id, "method": method, "params": params}))

    def respond(self, request, **result):
        self.write(json.dumps({"jsonrpc": "2.0", "id": request["id"], "result": result}))

    def choose(self, request, kind):
        [option] = [each for each in request["params"]["options"] if each["kind"] == kind]
        self.respond(request, outcome={"outcome": "selected", "optionId": option["optionId"]})

    def receive(self):
        message = json.loads(self.process.stdout.readline())
        if "method" in message:
            check(message["method"], message["params"])
        elif "result" in message:
            check(self._methods.pop(message["id"]), message["result"], is_response=True)
        if message.get("method") == "session/update":
            self.updates.append(message["params"]["update"])
        return message

    def next(self):
        """Return the next request or response."""
        while "id" not in (message := self.receive()):
            pass
        return message

    def result(self):
        message = self.next()
        assert "result" in message, message
        return message["result"]

    def call(self, method, **params):
        self.updates.clear()
        self.send(method, **params)
        return self.result()

    def error(self, method, **params):
        self.send(method, **params)
        return self.next()["error"]

    def open(self, folder, session=None, *, servers=(), method="session/load"):
        if session is None:
            self.session = self.call("session/new", cwd=str(folder), mcpServers=servers)["sessionId"]
        else:
            self.session = session
            self.call(method, sessionId=session, cwd=str(folder), mcpServers=servers)
        return self.session

    def begin(self, *blocks):
        self.updates.clear()
        prompt = [{"type": "text", "text": each} if isinstance(each, str) else each for each in blocks]
        self.send("session/prompt", sessionId=self.session, prompt=prompt)

    def prompt(self, *blocks):
        self.begin(*blocks)
        return self.finish()

    def finish(self):
        assert self.result()["stopReason"] == "end_turn"
        return self.text()

    def of(self, *kinds):
        return [update for update in self.updates if update["sessionUpdate"] in kinds]

    def text(self, kind="agent_message_chunk"):
        return "".join(update["content"].get("text", "") for update in self.of(kind))

    def statuses(self):
        return [update["status"] for update in self.of("tool_call", "tool_call_update") if "status" in update]
