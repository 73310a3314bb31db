"""The chat as a person sees it, on a pseudo-terminal. A test tries several things, since a start is slow."""

import json
import signal
import termios
from pathlib import Path

import pytest

from tests.runtime.cli.conftest import effects, offered, read
from tests.runtime.cli.test_chat_commands import STUDIO, chat

UP, DOWN, ESC = "\x1b[A", "\x1b[B", "\x1b"


@pytest.fixture
def start(on_terminal):
    def start(*options):
        terminal = on_terminal("chat", "--session", "s", "--agent", STUDIO, *options)
        terminal.shows("\ncontext ")
        return terminal

    return start


def call(name, **args):
    return f"call {name} {json.dumps(args)}"


def said():
    entries = read("show", "s")["entries"]
    return [each["message"]["content"][0]["text"] for each in entries if each["message"]["role"] == "user"]


def until_idle(terminal):
    terminal.until(lambda: terminal.text().split("\n")[-1].startswith("context "))


def test_markdown_and_code_are_drawn_while_they_stream(start):
    terminal = start()
    Path("reply").write_text(
        "# Plan\nBe **bold**.\n\n- one\n\n```python\ndef f():<go1>\n    pass\n```\nDone."
    )
    terminal.enter("say reply", "Plan\n\nBe bold.\n\n • one\n\ndef f():\n>")
    assert terminal.cell("bold").bold and not terminal.cell("Be").bold
    assert terminal.cell("def").fg != "default"
    Path("go1").touch()
    terminal.shows("> say reply\nPlan\n\nBe bold.\n\n • one\n\ndef f():\n    pass\n\nDone.\n>")
    until_idle(terminal)
    assert terminal.cell("def").fg != "default"

    # A reply that outgrows the screen can be read from its start before it ends, and is printed once.
    paragraphs = [f"Paragraph {number}." for number in range(50)]
    code = [f"line_{number} = {number}" for number in range(70)] + ["pass"]
    Path("reply").write_text("\n\n".join(paragraphs) + "\n```python\n" + "\n".join(code) + "<go2>\n```\nEnd.")
    terminal.enter("say reply", "line_69 = 69\npass\n>")
    assert "\n\n".join(paragraphs) in terminal.scrolled_text()
    assert terminal.cell("pass").fg != "default"
    Path("go2").touch()
    terminal.shows("End.\n>")
    until_idle(terminal)
    whole = "\n\n".join(["> say reply\n" + paragraphs[0], *paragraphs[1:], "\n".join(code), "End."])
    assert whole in terminal.scrolled_text()

    Path("reply").write_text("\n\n".join(paragraphs) + "<failing>")
    terminal.enter("say reply", "Paragraph 49.\n>")
    Path("failing").touch()
    terminal.shows("[That reply was dropped before its end.]")
    terminal.shows("The second try.\n>")
    assert "Paragraph 49." not in terminal.text()


def test_a_change_is_approved_as_a_diff_and_a_script_line_by_line(start, loop):
    Path("calc.py").write_bytes(b"def add(a, b):\r\n    return a - b\r\n")
    terminal = start(*loop)
    edit = call("edit", path="calc.py", old_text="a - b", new_text="a + b  # \x1b]0;title\x07")
    diff = "   def add(a, b):\n  -    return a - b\n  +    return a + b  # \\x1b]0;title\\x07\n"
    terminal.enter(edit, f'Waiting for approval: edit(path="calc.py")\n  @@ -1,2 +1,2 @@\n{diff}Allow it?')
    assert (terminal.cell("-    return").fg, terminal.cell("+    return").fg) == ("red", "green")
    assert "a - b" in Path("calc.py").read_text()
    terminal.enter("a", f"{diff}  edit: Edited calc.py at line 2.\nGot: ")
    assert terminal.screen.title == ""

    # A change that nobody was asked about is shown with its result.
    terminal.enter(call("edit", path="calc.py", old_text="add", new_text="plus"), "  +def plus(a, b):")
    until_idle(terminal)

    script = "seq 11 17\nuntil [ -e go ]; do sleep 0.02; done"
    terminal.enter(call("bash", command=script), "  command:\n  │ seq 11 17\n  │ until [ -e go ]")
    terminal.enter("y", "… Bash running\n  14\n  15\n  16\n  17\n>")
    terminal.enter("/new", "A run is under way.")
    Path("go").touch()
    terminal.shows("  14\n  … 3 more lines")
    terminal.type("\x0f")
    terminal.shows("  bash: 11\n  12\n  13\n  14\n  15\n  16\n  17\n")


def test_input_of_several_lines_and_from_earlier_sessions(start, monkeypatch):
    chat("from last week", "and another", session="old")
    Path("editor").write_text('test -t 1 && echo " and edited" >> "$1"')
    monkeypatch.setenv("VISUAL", "sh editor")
    terminal = start()
    terminal.enter(UP + UP, "Got: from last week\n")
    terminal.type("one\x1b\rtwo\\\rthree\x1b[13;2ufour\x1b[200~\rfive\r\nsix\x1b[201~")
    terminal.shows("\n> one\n  two\n  three\n  four\n  five\n  six\n")
    terminal.enter("", "Got: one\ntwo")
    terminal.type("\x12anoth")
    terminal.shows("> and another\nSearch earlier input: anoth")
    terminal.enter("\r", "Got: and another\n")
    terminal.type("typed\x07")
    terminal.shows("> typed and edited\n")
    terminal.enter("", "Got: typed and edited\n")
    assert said() == ["from last week", "one\ntwo\nthree\nfour\nfive\nsix", "and another", "typed and edited"]

    terminal.enter("\x1b[200~" + "log\n" * 24 + "end\x1b[201~", "> log\n> … 5 more lines\nGot: log")
    assert said()[-1].endswith("log\nend")

    # Alt with a key stops nothing, and Esc stops the run and keeps the line.
    Path("reply").write_text("Half<go1> more<go2>")
    terminal.enter("say reply", "Half\n")
    terminal.type("\x1bzdraft")
    terminal.shows("> draft\n")
    Path("go1").touch()
    terminal.shows("Half more\n> draft\n")
    terminal.type(ESC)
    terminal.shows("The run was aborted (Esc).\n> draft\n")


def test_files_and_commands_are_completed(start):
    for name in ("src/parser.py", "src/my notes.md", "build/parser.o", "odd\x1b]0;title\x07"):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).touch()
    Path(".gitignore").write_text("build/\n")
    terminal = start()
    terminal.type("See @")
    terminal.shows("@src/parser.py")
    assert "build" not in terminal.text() and "odd" not in terminal.text()
    terminal.type("prsr")
    terminal.shows("> See @prsr\n @src/parser.py\ncontext")
    terminal.type("\tand @notes")
    terminal.shows('@"src/my notes.md"')
    terminal.type(DOWN + "\rof me@src")
    terminal.enter("", 'Got: See @src/parser.py and @"src/my notes.md" of me@src\n')

    terminal.type("/mo")
    terminal.shows("/model  List the models")
    terminal.type("\t")
    terminal.shows("small  50k window")
    terminal.enter(DOWN + DOWN, "The model is now small.")


def test_the_footer_follows_the_lane_and_the_chat_follows_the_person(start):
    terminal = start("--model", "big")
    terminal.enter("settings", "context 5% of 100k · $0.0125 · big")
    terminal.enter(
        "/model small\r/thinking low\rsettings", "context 10% of 50k · $0.0250 · small · thinking low"
    )
    terminal.enter("/new\rall", "You said ['all'].\n>\ncontext ")
    terminal.shows("· $0.0000 · small")
    until_idle(terminal)
    terminal.enter("/sessions s", "small thinks low.\n>\ncontext 10% of 50k")
    terminal.enter("/tree 3", "lists the commands.]\n> settings\nbig thinks None.\n> settings\n")
    terminal.enter("\x15all", "You said ['settings', 'all'].")

    termios.tcsetwinsize(terminal.device, (60, 20))
    terminal.child.send_signal(signal.SIGWINCH)
    terminal.until(lambda: terminal.text().endswith("…") and len(terminal.text().split("\n")[-1]) < 20)
    terminal.enter("/quit", "Go on with: ")
    assert terminal.exit_status() == 0
    [again] = offered(terminal.text().replace("\n", ""), "chat")
    assert again[:3] + again[-2:] == ["chat", "--session", "s", "--model", "small"]
    assert termios.tcgetattr(terminal.device) == terminal.settings


def test_after_a_kill_the_outcome_is_asked_for_and_inner_calls_can_be_undone(start):
    terminal = start()
    terminal.type("call pay {}\r")
    assert terminal.exit_status() == -signal.SIGKILL
    terminal = start()
    terminal.shows("Did it take effect?\n[y]es")
    terminal.enter("y", "  pay: Done.\nGot: Done.\n")
    inner = '  * book(room="a")\n    book: booked a\n  trip: planned\nGot: planned\n>\ncontext'
    terminal.enter(call("trip", rooms=["a"]), inner)
    terminal.enter("/undo", "have been undone")
    assert effects() == ["paid", "booked a", "unbooked a"]
    terminal.enter("/quit", "Go on with")
    assert terminal.exit_status() == 0

    # The report is a message to the model, but not one that the person typed.
    terminal = start()
    terminal.type(UP)
    terminal.shows(f"\n> {call('trip', rooms=['a'])}\ncontext")
