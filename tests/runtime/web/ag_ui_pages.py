"""Reading and answering what an AG-UI client holds."""


async def say(agent, content, **options):
    await agent.do("addMessage", {"id": f"id of {content}", "role": "user", "content": content})
    return await agent.do("runAgent", options)


def contents(page):
    return [message.get("content") or "" for message in page["messages"]]


def outcome(page):
    return page["events"][-1]["outcome"]


def resolving(page, payload):
    return [{"interruptId": outcome(page)["interrupts"][0]["id"], "status": "resolved", "payload": payload}]
