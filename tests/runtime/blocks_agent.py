"""A small help desk that has one of each building block, for the tests of the doors."""

from lanework.hooks import Revise, before_answer
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, ToolContext, client_tool, tool
from tests.lanes.blocks.test_documents import add
from tests.lanes.blocks.test_guards import mask

CALLS = {
    "pay": ToolCall("transfer_to_billing"),
    "escalate": ToolCall("escalate"),
    "add": ToolCall("add", {"item": "tea"}),
    "refund": ToolCall("refund", {"cents": 900}),
    "locate": ToolCall("locate"),
}


def reply(request):
    said = request.messages[-1].text
    return CALLS.get(said) or ("I promise." if said == "promise" else f"Re: {said}")


def escalate(context: ToolContext) -> str:
    context.hand_off("billing")
    return "escalated"


@tool(approval=True)
def refund(cents: int) -> str:
    return f"refunded {cents}"


@before_answer
def no_promises(answer):
    return Revise("Be careful.") if "promise" in answer.message.text else None


def billing_tools(run):
    return [add, refund, client_tool("locate")]


billing = Agent(model=ScriptedModel(reply), name="billing", tools=billing_tools, hooks=[mask, no_promises])
triage = Agent(model=ScriptedModel(reply), name="triage", tools=[escalate], hooks=[mask], handoffs=[billing])


async def visit(lane, first="pay"):
    """Use every block once. A repeat finds the same runs."""
    for word in (first, "add", "refund", "locate", "promise"):
        result = await lane.prompt(word, request_id=word)
        for request in result.pending:
            if request.kind == "tool":
                await (await lane.provide(request.id, "Oslo")).result()
            else:
                await (await lane.approve(request.id, args={"cents": 500})).result()
