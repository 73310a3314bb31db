"""Reading and answering what a `useChat` page holds."""

import pytest

from lanework.providers import ToolCall

both_versions = pytest.mark.parametrize("version", [6, 7])
REFUND = ToolCall("refund", {"cents": 5})


def shown(page, index=-1):
    """A message's parts in short: text as it is, and a call as its name, state and output."""
    assert page["error"] is None
    lines = []
    for part in page["messages"][index]["parts"]:
        if part["type"] == "text":
            lines.append(part["text"])
        elif part["type"].startswith("tool-"):
            lines.append((part["type"][5:], part["state"], part.get("output", part.get("errorText"))))
        elif part["type"] != "step-start":
            lines.append(part["type"])
    return lines


def texts(page):
    return [shown(page, index)[-1] for index in range(len(page["messages"]))]


def waiting(page, state):
    return [part for part in page["messages"][-1]["parts"] if part.get("state") == state]


async def decide(chat, page, approved, **more):
    id = waiting(page, "approval-requested")[0]["approval"]["id"]
    return await chat.do("addToolApprovalResponse", {"id": id, "approved": approved, **more})


async def reload(node, client, **options):
    chat = await node.use_chat(client, messages=(await client.get("ai-sdk/t/messages")).json(), **options)
    return chat, await chat.do("validate")


async def lane_of(runtime):
    return await (await runtime.session("t")).lane()


def body(*parts, role="user", id="m1", **more):
    return {"id": "t", "messages": [{"id": id, "role": role, "parts": list(parts)}], **more}


def text(words):
    return {"type": "text", "text": words}
