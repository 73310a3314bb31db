"""Small Pi session files, built line by line."""

import json

from lanework.runtime import open_runtime
from lanework.runtime.transfer import export_session, import_pi

TIME = "2025-03-01T10:00:00.250Z"
SECONDS = 1740823200.25
PNG = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
HEADER = {"type": "session", "version": 3, "id": "trip-1", "timestamp": TIME, "cwd": "/trip"}
USAGE = {
    "input": 10,
    "output": 5,
    "cacheRead": 100,
    "cacheWrite": 20,
    "cost": {"input": 0.125, "output": 0.125, "total": 0.25},
}


def line(type, id, parent, **fields):
    return {"type": type, "id": id, "parentId": parent, "timestamp": TIME, **fields}


def message(id, parent, role, **fields):
    return line("message", id, parent, message={"role": role, "timestamp": 1740823200000, **fields})


def text(words):
    return {"type": "text", "text": words}


def call(id, name, **arguments):
    return {"type": "toolCall", "id": id, "name": name, "arguments": arguments}


def user(id, parent, content):
    return message(id, parent, "user", content=content)


def reply(id, parent, *content, stop="stop", **fields):
    usual = {"api": "anthropic-messages", "provider": "anthropic", "model": "small", "usage": USAGE}
    return message(id, parent, "assistant", content=list(content), stopReason=stop, **usual | fields)


def result(id, parent, call_id, words):
    fields = {"toolCallId": call_id, "toolName": "weather", "isError": False, "details": {"km": 2.5e-7}}
    return message(id, parent, "toolResult", content=[text(words)], **fields)


def shell(id, parent, command, **fields):
    return message(id, parent, "bashExecution", command=command, output="a.txt\n", exitCode=2, **fields)


THINKING = {"type": "thinking", "thinking": "Look it up.", "thinkingSignature": "SIGNED-FOR-PI"}
FILES = {"readFiles": ["map.txt"], "modifiedFiles": ["plan.md"]}
FOREIGN_ID = "call_1|fc_" + "x" * 80

# One of everything. "left" ends a branch that was abandoned.
TRIP = [
    HEADER,
    user("ask", None, "Plan a trip."),
    reply("plan", "ask", text("Where to?")),
    user(
        "zurich",
        "plan",
        [text("Zürich\u2028or 東京 🚆"), {"type": "image", "data": PNG, "mimeType": "image/png"}],
    ),
    reply(
        "calls",
        "zurich",
        THINKING,
        call(FOREIGN_ID, "weather", city="Zürich"),
        call("c2", "fares"),
        stop="toolUse",
    ),
    result("rain", "calls", FOREIGN_ID, "Rain."),
    user("oslo", "rain", "Oslo, then."),
    reply("left", "oslo", text("Oslo is cold.")),
    line("branch_summary", "back", "rain", fromId="left", summary="Oslo was too cold.", details=FILES),
    line("label", "mark", "back", targetId="plan", label="start"),
    line("label", "mark2", "mark", targetId="left", label="gone"),
    line("label", "unmark", "mark2", targetId="left"),
    line(
        "compaction",
        "short",
        "unmark",
        summary="A trip.",
        firstKeptEntryId="zurich",
        tokensBefore=900,
        details=FILES,
    ),
    line("custom", "state", "short", customType="budget", data={"euros": 300, "firm": False, "cap": None}),
    line("custom_message", "note", "state", customType="hint", content="Trains only.", display=False),
    message("note2", "note", "custom", customType="hint", content=[text("No night trains.")], display=True),
    shell("ls", "note2", "ls tickets"),
    shell("secret", "ls", "cat pin", excludeFromContext=True),
    reply("cut", "secret", call("c3", "book", to="Zü") | {"partialJson": '{"to": "Zü'}, stop="aborted"),
    reply("broke", "cut", stop="error", errorMessage="Overloaded"),
    line("thinking_level_change", "level", "broke", thinkingLevel="high"),
    line("model_change", "switch", "level", provider="openai", modelId="large"),
    line("session_info", "named", "switch", name="Spring trip"),
]


def encoded(lines):
    return "".join(json.dumps(each, ensure_ascii=False) + "\n" for each in lines).encode()


def parsed(exported):
    return [json.loads(each) for each in exported.splitlines()]


def written(folder, content):
    path = folder / "session.jsonl"
    path.write_bytes(content if isinstance(content, bytes) else encoded(content))
    return path


async def imported(runtime, folder, content, id="trip", **options):
    report = await import_pi(runtime, written(folder, content), session=id, **options)
    return report, await runtime.session(id, create=False)


async def round_trip(folder, content):
    async with open_runtime(":memory:") as runtime:
        report, session = await imported(runtime, folder, content)
        return report, parsed(await export_session(session, format="pi"))
