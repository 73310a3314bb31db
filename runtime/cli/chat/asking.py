"""Putting a pending request to the person, and taking a typed line as the decision."""

import json
import re

from attrs import evolve

from lanework.lanes import Pending
from lanework.runtime import Done, Lane, NotDone
from lanework.runtime.cli.chat.diffs import diff_lines
from lanework.runtime.cli.inputs import login_name
from lanework.runtime.cli.output import Line, Printer
from lanework.runtime.cli.text import one_line
from lanework.runtime.cli.waiting import request_lines

_FAILURE = re.compile(r"error:\s*(.+)", re.DOTALL | re.IGNORECASE)
_DONE = re.compile(r"y(?:es)?(?::\s*(.+))?", re.DOTALL | re.IGNORECASE)
_DENIAL = re.compile(r"no?(?:[\s,.:]+(.*))?", re.DOTALL | re.IGNORECASE)


def prompt_for(request: Pending | None) -> str:
    if request is None:
        return "> "
    if request.kind == "approval":
        return "Allow it? [y]es, [a]lways, [n]o [reason]: "
    if request.kind == "outcome":
        return "[y]es[: its result], [n]o and run it again, [u]nknown: "
    if request.kind == "tool":
        return "Result (or 'error: CAUSE'): "
    return "Answers, with commas between: " if request.multiple else "Answer: "


def readable_request(request: Pending, diff: str | None) -> list[Line]:
    """As `request_lines`, but with a change as its diff, and an argument of several lines written out.

    Nothing is cut, since this is what the person approves.
    """
    if diff:
        return request_lines(evolve(request, args={"path": request.args["path"]})) + diff_lines(diff)
    long = {key: value for key, value in request.args.items() if isinstance(value, str) and "\n" in value}
    if request.kind != "approval" or not long:
        return request_lines(request)
    lines = request_lines(evolve(request, args={k: v for k, v in request.args.items() if k not in long}))
    for key, value in long.items():
        lines.append(Line(f"  {key if key.isidentifier() else one_line(json.dumps(key))}:", "notice"))
        # The rail keeps a line of the argument from passing for one of ours.
        lines += [Line(f"  │ {line}") for line in value.removesuffix("\n").split("\n")]
    return lines


async def decide(lane: Lane, request: Pending, text: str, out: Printer) -> bool:
    """Return whether `text` was a decision. Anything else is a message for after it."""
    by = login_name()
    if request.kind == "question":
        several = request.multiple and text not in request.options
        choices = [_option(request, part.strip()) for part in (text.split(",") if several else [text])]
        await lane.answer(request.id, choices if request.multiple else choices[0], by=by)
    elif request.kind == "outcome":
        return await _settle(lane, request, text, out)
    elif request.kind == "tool":
        failure = _FAILURE.fullmatch(text)
        await lane.provide(request.id, failure[1] if failure else text, is_error=bool(failure), by=by)
    elif text.lower() in ("y", "yes", "a", "always"):
        await lane.approve(request.id, by=by, always=text.lower().startswith("a"))
    elif denial := _DENIAL.fullmatch(text):
        await lane.deny(request.id, by=by, reason=denial[1] or None)
    else:
        out.note(Line("That is queued as a message. The call still needs y, a or n.", "notice"))
        return False
    return True


async def _settle(lane: Lane, request: Pending, text: str, out: Printer) -> bool:
    """Only the bare word counts as a no, since "no idea" must not repeat a payment."""
    verdict: Done | NotDone | None
    if done := _DONE.fullmatch(text):
        verdict = Done(done[1]) if done[1] else Done()
    elif text.lower() in ("n", "no"):
        verdict = NotDone()
    elif text.lower() in ("u", "unknown"):
        verdict = None
    else:
        out.note(Line("That is queued as a message. The call still needs y, n or u.", "notice"))
        return False
    await lane.settle(request.id, verdict, by=login_name())
    return True


def _option(request: Pending, choice: str) -> str:
    """An option may be given by its number."""
    numbered = {str(number): option for number, option in enumerate(request.options, 1)}
    return choice if choice in request.options else numbered.get(choice, choice)
