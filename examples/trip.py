"""Book a trip, get killed inside every step, find out what happened, and take it all back.

    python examples/trip.py

The service is a fake that keeps its orders in a file. It is not idempotent: whatever it is asked twice, it
does twice. The model is scripted, so this needs no key.
"""

import json
import multiprocessing
import os
import signal
import sys
import tempfile
from pathlib import Path

import trio

from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Done, NotDone, ToolContext, ToolResult, open_runtime, tool

KILLS = [
    "after flight booked",
    "before hotel booked",
    "after payment refused",
    "after hotel cancelled",
    "before flight cancelled",
]
EXPECTED = ["flight booked", "hotel booked", "payment refused", "hotel cancelled", "flight cancelled"]


class Service:
    """Stands for an airline, a hotel and a bank. It can kill its caller just before or after it acts."""

    def __init__(self, folder: Path, kill: str | None = None) -> None:
        self._file = folder / "orders.jsonl"
        self._kill = kill

    def orders(self) -> list[list[str]]:
        return list(map(json.loads, self._file.read_text().splitlines())) if self._file.exists() else []

    def act(self, key: str, what: str) -> str:
        self._pass(f"before {what}")
        with self._file.open("a") as file:
            print(json.dumps([key, what]), file=file)
        print(f"   the service: {what}", flush=True)
        self._pass(f"after {what}")
        return what

    def find(self, key: str) -> str | None:
        found = dict(self.orders()).get(key)
        print(f"   recover asks the service, and finds: {found or 'nothing'}", flush=True)
        return found

    def _pass(self, moment: str) -> None:
        if moment == self._kill:
            os.kill(os.getpid(), signal.SIGKILL)


def as_result(answer: str) -> ToolResult:
    return ToolResult(answer, is_error=answer.endswith("refused"))


def look_up(service: Service, key: str) -> Done | NotDone:
    answer = service.find(key)
    return NotDone() if answer is None else Done(as_result(answer))


def was_it_done(context: ToolContext[Service]) -> Done | NotDone:
    return look_up(context.context, context.call_id)


def was_it_cancelled(context: ToolContext[Service]) -> Done | NotDone:
    return look_up(context.context, f"undo {context.call_id}")


# An undo gets the id of the call that it takes back. As a tool with its own `recover`, it too happens once.
@tool(recover=was_it_cancelled)
def cancel(context: ToolContext[Service], result: str) -> str:
    return context.context.act(f"undo {context.call_id}", f"{result.split()[0]} cancelled")


@tool(recover=was_it_done, undo=cancel)
def book_flight(context: ToolContext[Service], city: str) -> str:
    return context.context.act(context.call_id, "flight booked")


@tool(recover=was_it_done, undo=cancel)
def book_hotel(context: ToolContext[Service], city: str) -> str:
    return context.context.act(context.call_id, "hotel booked")


@tool(recover=was_it_done, undo=cancel)
def pay(context: ToolContext[Service], euros: int) -> ToolResult:
    answer = "payment refused" if euros > 500 else "payment taken"
    return as_result(context.context.act(context.call_id, answer))


@tool(replay="safe")
async def book_trip(context: ToolContext[Service], city: str) -> ToolResult:
    """Book a flight and a hotel, and pay for both."""
    # After a kill this runs again from here, and each call that has ended returns its stored result.
    for step, args in [(book_flight, {"city": city}), (book_hotel, {"city": city}), (pay, {"euros": 900})]:
        result = await context.call(step, args)
        if result.is_error:
            return ToolResult(f"{step.name}: {result.text}", is_error=True)
    return ToolResult("The trip is booked.")


model = ScriptedModel([ToolCall("book_trip", {"city": "Oslo"}), "Sorry, the bank refused the payment."])
agent = Agent(model=model, tools=[book_trip])


async def serve(folder: Path, service: Service) -> None:
    """Every process runs this from its first line. The `request_id` and the undo are safe to repeat."""
    async with open_runtime(folder / "trips.db", agent, context=lambda run: service) as runtime:
        lane = await (await runtime.session("ann")).lane()
        result = await lane.prompt("Book me a trip to Oslo.", request_id="message-1")
        messages = await lane.context_messages()
        if any(message.role == "tool_result" and message.is_error for message in messages):
            report = await lane.undo(result.run_id)
            print(f"   the agent: {result.text}")
            print(f"   undone: {', '.join(call.tool for call in report.undone)}")


def live(folder: Path, kill: str | None) -> None:
    trio.run(serve, folder, Service(folder, kill))


def demonstrate(folder: Path) -> None:
    print("An agent books a trip. Its process is killed inside each step, and inside each undo.", flush=True)
    processes = multiprocessing.get_context("spawn")
    for number, kill in enumerate(KILLS, 1):
        print(f"Process {number}", flush=True)
        child = processes.Process(target=live, args=(folder, kill))
        child.start()
        child.join()
        if child.exitcode != -signal.SIGKILL:
            sys.exit(f"The process ended with status {child.exitcode}, and not by SIGKILL.")
        print(f"   SIGKILL {kill}")
    print(f"Process {len(KILLS) + 1}")
    live(folder, None)
    done = [what for _, what in Service(folder).orders()]
    if done != EXPECTED:
        sys.exit(f"FAILED. The service has: {', '.join(done)}.")
    print(f"\nThe service did each thing once: {', '.join(done)}.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="lanework-trip-") as temporary:
        demonstrate(Path(temporary))
