"""An agent in a plain script: no async, no await and no key.

Run it twice. The second run finds its `request_id` in orders.db, and cancels nothing again.
"""

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, tool
from lanework.runtime.blocking import open_runtime


@tool(approval=True)
def cancel_order(number: int) -> str:
    """Cancel an order."""
    print(f"Cancelling order {number}.")
    return "cancelled"


model = ScriptedModel([ToolCall("cancel_order", {"number": 1187}), "Order 1187 is cancelled."])
agent = Agent(model=model, tools=[cancel_order])


def main() -> None:
    with open_runtime("orders.db", agent) as runtime:
        session = runtime.session("customer-3")
        lane = session.lane()
        result = lane.prompt("Cancel my order.", request_id="message-1")
        for request in result.pending:
            print("Approving", request.tool, request.args)
            result = lane.approve(request.id, by="script").result()
        print(result.status, result.text)

        with session.events(after=0) as events:
            for event in events:
                if event.type.startswith("run_"):
                    print(event.type)
                if event.type == "run_end":
                    break


if __name__ == "__main__":
    main()
