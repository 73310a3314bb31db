"""An ACP agent that does as its prompt says, faults included: `outside_agent.py FOLDER [MODE]`.

A prompt that names one of the functions below runs it, and any other is echoed. Every message that arrives is
added to FOLDER/heard.jsonl, each effect to FOLDER/effects, and each process id to FOLDER/pids.
"""

import itertools
import json
import os
import subprocess
import sys
import time
from pathlib import Path

FOLDER, MODE = Path(sys.argv[1]), "".join(sys.argv[2:3])
OPTIONS = [
    {"optionId": kind.upper(), "name": kind, "kind": kind}
    for kind in ("allow_always", "reject_once", "allow_once")
]
numbers = itertools.count()
session = None


class Refusal(Exception):
    pass


def note(file, line):
    with open(FOLDER / file, "a") as lines:
        lines.write(f"{line}\n")


def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)


def receive():
    if not (line := sys.stdin.readline()):
        sys.exit()
    note("heard.jsonl", line.strip())
    return json.loads(line)


def update(what, **fields):
    send(method="session/update", params={"sessionId": session, "update": {"sessionUpdate": what, **fields}})


def say(text, what="agent_message_chunk"):
    update(what, content={"type": "text", "text": text})


def begin(id, kind="execute", status="in_progress", **fields):
    update("tool_call", toolCallId=id, title=f"Do {id}", kind=kind, status=status, **fields)


def end(id, text, status="completed"):
    content = [{"type": "content", "content": {"type": "text", "text": text}}]
    update("tool_call_update", toolCallId=id, status=status, content=content)


def ask(id, options=OPTIONS):
    why = [{"type": "content", "content": {"type": "text", "text": "It is due."}}]
    params = {"sessionId": session, "toolCall": {"toolCallId": id, "content": why}, "options": options}
    send(id=next(numbers), method="session/request_permission", params=params)


def answer():
    while "result" not in (message := receive()):
        pass
    return message["result"]["outcome"].get("optionId", "cancelled")


def wait_for(file):
    while not (FOLDER / file).exists():
        time.sleep(0.005)


def work():
    say("Where is it?", "agent_thought_chunk")
    say("Let me ")
    say("look.")
    begin("a", "read", "pending")
    update("tool_call_update", toolCallId="a", rawInput={"file": "x.py"}, locations=[{"path": "/p/x.py"}])
    end("a", "x = 1")
    diff = {"type": "diff", "path": "/p/x.py", "oldText": "x = 1\n", "newText": "x = 2\n"}
    begin("b", "edit", "completed", content=[diff])
    say("Fixed.")
    update("usage_update", used=1, size=9, cost={"amount": 0.25 * (next(numbers) + 1), "currency": "USD"})
    usage = {"inputTokens": 100, "cachedReadTokens": 60, "outputTokens": 7, "totalTokens": 107}
    return {"stopReason": "end_turn", "usage": usage}


def pay(then=lambda: None):
    begin("pay", rawInput={"cents": 5})
    ask("pay")
    if (choice := answer()) == "cancelled":
        return {"stopReason": "cancelled"}
    if choice == "ALLOW_ONCE":
        note("effects", "paid")
        then()
    end("pay", choice, "completed" if choice == "ALLOW_ONCE" else "failed")
    say(choice)


def pay_slowly():
    pay(then=leave_a_daemon_and_hang)


def pay_always():
    begin("pay")
    ask("pay", OPTIONS[:1])
    say(answer())


def pay_more():
    """It changes the call while a person decides."""
    begin("pay", rawInput={"cents": 5})
    ask("pay")
    wait_for("go")
    update("tool_call_update", toolCallId="pay", rawInput={"cents": 500})
    send(id="sync", method="_vendor/ping")
    receive()
    note("effects", "changed")
    end("pay", answer())


def pay_again():
    """It asks about a call that has failed, as an agent does that wants to leave its sandbox."""
    begin("pay", status="failed")
    wait_for("go")
    ask("pay")
    end("pay", answer())


def nest():
    """A call that runs for a while, and cannot end until another has been allowed."""
    begin("outer", "think")
    wait_for("go")
    pay()
    end("outer", "All done.")


def ask_late():
    begin("pay")
    wait_for("go")
    pay()


def linger():
    begin("long")
    while not (FOLDER / "go").exists():
        update("tool_call_update", toolCallId="long", _meta={"terminal_output": {"data": "z"}})
        time.sleep(0.02)
    end("long", "Slept.")
    say("Awake.")


def obey():
    say("Working")
    while receive().get("method") != "session/cancel":
        pass
    time.sleep(0.3)
    return {"stopReason": "cancelled"}


def leave_a_daemon_and_hang():
    script = 'trap "" TERM; sleep 100 & echo $! >> pids'
    subprocess.run(["sh", "-c", script], cwd=FOLDER, start_new_session=True, check=True)
    note("effects", "hanging")
    say("Working")
    time.sleep(100)


def work_and_fail():
    begin("a", status="completed")
    raise Refusal(-32603, "Rate limit exceeded.")


def ask_and_crash():
    ask("pay")
    answer()
    sys.exit(f"Bad key {os.environ['A_KEY']}")


def propose():
    diff = {"type": "diff", "path": "/p/x.py", "oldText": "x = 1\n", "newText": "x = 2\n"}
    call = {"toolCallId": "b", "kind": "edit", "content": [diff]}
    send(id=0, method="session/request_permission", params={"toolCall": call, "options": OPTIONS})
    answer()


def count():
    say("Counted.")
    return {"stopReason": "end_turn", "usage": {"inputTokens": 100, "outputTokens": 10, "totalTokens": 110}}


def pay_aloud():
    say("Paying.")
    pay()


def keep_quiet():
    pass


def crash():
    sys.exit("Segmentation fault")


def chatter():
    print("Update available!\n\x00\n[1, 2]\n{}", flush=True)
    send(method="_vendor/news", params=3)
    send(id="x", method="fs/read_text_file", params={})
    update("tool_call", toolCallId="odd", kind=["?"], status="completed", content=3, locations=[7])
    say("Still \ud800 here.")


def flood_junk():
    while True:
        print("y")


def flood_line():
    while True:
        sys.stdout.write("y" * 2**20)


def flood_text():
    while True:
        say("y" * 2**16)


def flood_calls():
    for number in itertools.count():
        begin(str(number), status="pending")


def hang():
    time.sleep(100)


def handle(method, params):
    global session
    if method == "initialize":
        if MODE == "mute":
            hang()
        can = {"loadSession": MODE != "forgetful", "promptCapabilities": {"image": MODE == "seeing"}}
        return {"protocolVersion": 1, "agentCapabilities": can}
    if method == "session/new":
        if MODE == "logged_out":
            raise Refusal(-32000, "Authentication required")
        session = f"session-{os.getpid()}"
        (FOLDER / session).touch()
        say("Welcome!")
        return {"sessionId": session}
    if method == "session/load":
        if not (FOLDER / (session := params["sessionId"])).exists():
            raise Refusal(-32002, "Resource not found")
        say("An old reply.")
        return None
    if MODE.startswith("error:"):
        raise Refusal(-32603, MODE.removeprefix("error:"))
    text = params["prompt"][-1].get("text", "")
    if "is now allowed" in text:
        text = "pay"
    act = globals()[text] if text.isidentifier() and text.islower() else lambda: say(f"Heard: {text}")
    return act() or {"stopReason": "end_turn"}


note("pids", os.getpid())
while True:
    request = receive()
    try:
        if "id" in request and "method" in request:
            send(id=request["id"], result=handle(request["method"], request["params"]))
    except Refusal as refusal:
        send(id=request["id"], error={"code": refusal.args[0], "message": refusal.args[1]})
