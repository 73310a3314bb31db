"""`lanework acp`, as a process that an editor has started."""

import base64
import io
import json
import os
import shlex
import signal
import subprocess
import sys

import PIL.Image
import pytest

from tests.runtime.acp import real
from tests.runtime.acp.editor import COMMAND, SERVED, Editor, call_of, check
from tests.strict_server import Call, StrictServer

MCP_SERVER = """
import os
from mcp.server.mcpserver import MCPServer

server = MCPServer("stock")
server.tool(name="where")(lambda: os.environ["SHELF"] + " in " + os.getcwd())
server.run()
"""


@pytest.fixture(scope="module")
def editor(tmp_path_factory):
    with Editor("--agent", SERVED, "--db", tmp_path_factory.mktemp("acp") / "a.db") as editor:
        yield editor
        editor.process.stdin.close()
        assert editor.process.wait() == 0


@pytest.fixture
def opened(editor, tmp_path):
    assert editor.call("initialize", protocolVersion=2)["protocolVersion"] == 1
    editor.open(tmp_path)
    return editor


def test_a_prompt_with_attachments_streams_and_is_replayed_and_listed(opened, tmp_path):
    PIL.Image.new("RGB", (8, 8)).save(png := io.BytesIO(), "PNG")
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(png.getvalue()).decode()}
    file = {"type": "resource", "resource": {"uri": "file:///p/a%20b.py", "text": "x = 'é'"}}
    link = {"type": "resource_link", "uri": "file:///p/c.py", "name": "c.py"}
    said = opened.prompt("Look", image, file, link)
    assert said == "Heard: Look image file @/p/c.py"
    assert opened.text("agent_thought_chunk") == "Hm."
    assert opened.of("usage_update")[0]["size"] == 100_000
    assert not opened.of("user_message_chunk")

    opened.open(tmp_path, opened.session)
    assert opened.text() == said
    _, shown_image, shown_file, _ = [update["content"] for update in opened.of("user_message_chunk")]
    assert shown_image == image and shown_file["resource"].items() >= file["resource"].items()
    opened.open(tmp_path, opened.session, method="session/resume")
    assert opened.text() == ""
    [listed] = opened.call("session/list", cwd=str(tmp_path))["sessions"]
    assert (listed["sessionId"], listed["title"]) == (opened.session, "Look @/p/c.py")
    opened.call("session/delete", sessionId=opened.session)
    assert opened.call("session/list", cwd=str(tmp_path))["sessions"] == []


def test_an_edit_is_shown_as_a_diff_asked_about_and_made_in_the_sessions_folder(opened, tmp_path):
    (file := tmp_path / "a.py").write_text("x = 1\n")
    edit = call_of("edit", path="a.py", old_text="1", new_text="2")
    diff = {"type": "diff", "path": str(file), "oldText": "x = 1\n", "newText": "x = 2\n"}
    for choice, statuses in [("reject_once", ["failed"]), ("allow_always", ["in_progress", "completed"])]:
        opened.begin(edit)
        request = opened.next()
        assert request["params"]["toolCall"]["content"] == [diff]
        assert file.read_text() == "x = 1\n"
        opened.choose(request, choice)
        opened.finish()
        assert opened.statuses() == ["pending", *statuses]
    [announced], done = opened.of("tool_call"), opened.of("tool_call_update")[-1]
    assert (announced["kind"], announced["title"]) == ("edit", "edit a.py")
    assert (done["content"], done["locations"]) == ([diff], [{"path": str(file), "line": 1}])
    opened.prompt(call_of("edit", path="a.py", old_text="2", new_text="3"))
    assert file.read_text() == "x = 3\n"


def test_a_sub_agents_call_is_asked_about(opened, tmp_path):
    opened.begin(call_of("helper", prompt="Pay."))
    opened.choose(opened.next(), "allow_once")
    assert opened.finish() == "Result: Helped."
    assert opened.statuses().count("completed") == 2
    assert (tmp_path / "effects").read_text() == "charge\n"


@pytest.mark.parametrize("when", ["at once", "in a tool", "at a request"])
def test_a_cancel_is_answered_as_cancelled_and_the_session_goes_on(opened, tmp_path, when):
    opened.begin(call_of("write", path="a", content="") if when == "at a request" else call_of("linger"))
    while when == "in a tool" and "Lingering" not in str(opened.updates):
        opened.receive()
    request = opened.next() if when == "at a request" else None
    opened.notify("session/cancel", sessionId=opened.session)
    if request:
        opened.respond(request, outcome={"outcome": "cancelled"})
    assert opened.result()["stopReason"] == "cancelled"
    assert when == "at once" or opened.statuses()[-1] == "failed"
    assert opened.prompt("Next") == "Heard: Next"
    assert not (tmp_path / "a").exists()


def test_a_question_is_answered_by_the_next_message_or_in_a_form(opened, tmp_path):
    question = call_of("ask_user", question="Which?", options=["Red", "Blue"])
    assert opened.prompt(question) == "\n\nWhich?\n\n- Red\n- Blue"
    assert "Blue" in opened.prompt("blue")
    opened.call("initialize", protocolVersion=1, clientCapabilities={"elicitation": {"form": {}}})
    opened.open(tmp_path)
    opened.begin(question)
    request = opened.next()
    assert request["params"]["message"] == "Which?"
    opened.respond(request, action="accept", content={"answer": "Red"})
    assert "Red" in opened.finish()


def test_commands_and_settings(opened, tmp_path):
    listed = opened.receive()["params"]["update"]["availableCommands"]
    assert [command["name"] for command in listed] == ["compact", "undo", "greet"]
    assert opened.prompt("/greet you") == "Hello, you."
    assert opened.prompt("/compact") == "There is too little to summarise."
    assert opened.prompt("/etc is a folder") == "Heard: /etc is a folder"

    def choose(id, value):
        menus = opened.call("session/set_config_option", sessionId=opened.session, configId=id, value=value)
        assert {menu["id"]: menu["currentValue"] for menu in menus["configOptions"]}[id] == value

    choose("mode", "read_only")
    assert "read-only" in opened.prompt(call_of("charge"))
    choose("mode", "auto")
    opened.prompt(call_of("write", path="a", content="new"))
    assert (tmp_path / "a").exists()
    assert opened.prompt("/undo").count("have been undone:\n- write") == 1
    assert not (tmp_path / "a").exists()
    assert opened.prompt("/undo") == "The last run has nothing to undo."
    choose("model", "other")
    assert opened.prompt("Who?") == "The other model."


def test_an_inner_call_is_asked_about_and_its_undo_is_shown_as_one(opened, tmp_path):
    opened.begin(call_of("shop"))
    request = opened.next()
    assert request["params"]["toolCall"]["content"][0]["newText"] == "Tea"
    opened.choose(request, "allow_once")
    assert opened.finish() == "Result: Ordered."
    assert [call["title"] for call in opened.of("tool_call")] == ["shop", "write order"]
    assert opened.statuses().count("completed") == 2
    opened.prompt("/undo")
    assert [call["title"] for call in opened.of("tool_call")] == ["Undo: write order"]
    assert opened.statuses()[-1] == "completed" and not opened.of("user_message_chunk")


def test_what_nobody_typed_is_not_replayed_as_the_users(opened, tmp_path):
    typed = [call_of("delete", title="Taxes"), call_of("sweep")]
    opened.prompt(typed[0])
    assert opened.of("tool_call")[0]["title"] == "delete Taxes"
    assert "cannot be undone" in opened.prompt("/undo")
    opened.prompt(typed[1])
    while "Heard: " not in opened.text():
        opened.receive()
    assert not opened.of("user_message_chunk")
    opened.open(tmp_path, opened.session)
    assert opened.text("user_message_chunk") == typed[0] + typed[1]
    assert "cannot be undone" in opened.text() and "Swept." in opened.text("agent_thought_chunk")


def test_the_editors_mcp_servers_serve_its_lane_alone_and_follow_a_handoff(opened, tmp_path):
    shelf = [{"name": "SHELF", "value": "Shelf 7"}]
    stock = {"name": "my stock", "command": sys.executable, "args": ["-c", MCP_SERVER], "env": shelf}
    broken = {"name": "broken", "command": "no-such-server", "args": [], "env": []}
    without = opened.session
    opened.open(tmp_path, servers=[stock, broken])
    opened.begin(call_of("my_stock__where"))
    opened.choose(opened.next(), "allow_once")
    assert opened.finish() == f"Result: Shelf 7 in {tmp_path}"
    opened.prompt(call_of("stocker", prompt="Look."))
    opened.prompt(call_of("transfer_to_clerk"))
    opened.begin(call_of("my_stock__where"))
    opened.choose(opened.next(), "allow_once")
    assert opened.finish() == f"Result: Shelf 7 in {tmp_path}"
    opened.session = without
    assert "There is no tool named" in opened.prompt(call_of("my_stock__where"))
    opened.begin(call_of("write", path="a", content="new"))
    request = opened.next()
    assert request["params"]["toolCall"]["content"][0]["oldText"] is None
    opened.choose(request, "reject_once")
    opened.finish()


def test_failures_and_bad_requests_are_errors_that_name_the_cause(opened, tmp_path):
    opened.begin("quota")
    assert opened.next()["error"]["data"]["kind"] == "quota"
    opened.begin("refusal")
    assert opened.result()["stopReason"] == "refusal"
    session, cwd = {"sessionId": opened.session}, {"cwd": str(tmp_path)}
    for method, params, code, words in [
        ("session/new", {"cwd": "relative"}, -32602, "absolute path"),
        ("session/new", cwd | {"mcpServers": [{"name": "x"}]}, -32602, "command"),
        ("session/load", cwd | {"sessionId": "none"}, -32002, "none"),
        ("session/prompt", {"sessionId": "none", "prompt": []}, -32002, "not open"),
        ("session/prompt", session | {"prompt": "text"}, -32602, "a list"),
        ("session/prompt", session | {"prompt": []}, -32602, "empty"),
        ("session/prompt", session | {"prompt": [{"type": "audio"}]}, -32602, "'audio'"),
        ("session/prompt", session | {"prompt": [{"type": "image", "data": "AAAA"}]}, -32602, "image"),
        (
            "session/set_config_option",
            session | {"configId": "model", "value": "openai/x"},
            -32602,
            "setting",
        ),
        ("session/list", {"cursor": 3}, -32602, "3"),
        ("session/fly", {}, -32601, "no such method"),
    ]:
        error = opened.error(method, **params)
        assert error["code"] == code and words in error["message"], (method, error)
    opened.write("not JSON")
    assert opened.next()["error"]["code"] == -32700
    opened.notify("_vendor/news")
    assert opened.prompt("Still") == "Heard: Still"


def test_after_a_kill_in_a_tool_nothing_repeats(tmp_path):
    arguments = "--agent", SERVED, "--db", tmp_path / "a.db", "--loop", "asyncio"
    with Editor(*arguments) as editor:
        waiting = editor.open(tmp_path)
        editor.begin(call_of("write", path="a", content="new"))
        editor.next()
        killed = editor.open(tmp_path)
        editor.begin(call_of("charge", then_die=True))
        assert editor.process.wait() == -signal.SIGKILL
    with Editor(*arguments) as editor:
        assert "unfinished work" in editor.error("session/load", sessionId=killed, cwd="/")["message"]
        editor.open(tmp_path, killed)
        assert editor.statuses() == ["pending", "failed"] and "unfinished" in editor.text()
        assert editor.prompt("Go on") == "Heard: Go on"
        assert "outcome unknown" in str(editor.of("tool_call_update"))
        assert (tmp_path / "effects").read_text() == "charge\n"

        editor.open(tmp_path, waiting)
        assert editor.statuses() == ["pending"]
        editor.begin("Go on")
        editor.choose(editor.next(), "allow_once")
        assert editor.finish() == "Heard: Go on"
        assert (tmp_path / "a").read_text() == "new"

        editor.begin(call_of("transfer", then_die=True))
        assert editor.process.wait() == -signal.SIGKILL
    with Editor(*arguments) as editor:
        editor.open(tmp_path, waiting)
        assert "Did it take effect?" in editor.prompt("Go on")
        assert editor.prompt("Perhaps") == "Answer with one of: yes, no, unknown."
        assert editor.prompt("Yes") == "Heard: Go on"
    assert (tmp_path / "effects").read_text() == "charge\n" * 2


@pytest.mark.servers
def test_acpx_drives_the_coding_agent_and_loads_its_session_after_a_kill(tmp_path):
    (project := tmp_path / "project").mkdir()
    pid_file = tmp_path / "pid"
    kill = f"echo once >> effects; kill -KILL $(cat {pid_file}); sleep 60"
    script = [
        [Call("write", {"path": "a.txt", "content": "new"})],
        Call("bash", {"command": kill}),
        "Went on.",
    ]
    with StrictServer(script) as server:
        agent = f"echo $$ > {pid_file}; exec {shlex.join(COMMAND)} --model {server.name('openai-chat')}"
        env = real.environment(tmp_path / "home") | server.variables()

        def acpx(*words):
            options = ["--agent", shlex.join(["sh", "-c", agent]), "--approve-all", "--format", "json"]
            command = ["acpx", *options, "--ttl", "1", "--timeout", "60", *words]
            done = subprocess.run(command, cwd=project, env=env, capture_output=True, text=True)
            return [json.loads(line) for line in done.stdout.splitlines()]

        try:
            acpx("sessions", "new")
            before, after = acpx("prompt", "Work."), acpx("prompt", "Go on.")
        finally:
            acpx("sessions", "close")
    for message in before + after:
        if message.get("method") in ("session/update", "session/request_permission"):
            check(message["method"], message["params"])
    assert [each.get("method") for each in before].count("session/request_permission") == 2
    assert after[-1]["result"]["stopReason"] == "end_turn"
    assert "outcome unknown" in server.requests[-1].results[-1]
    assert server.requests[-1].prompts == ["Work.", "Go on."]
    assert sorted(os.listdir(project)) == ["a.txt", "effects"]
    assert (project / "effects").read_text() == "once\n"
