"""Saying what a run waits for, and how to answer."""

from collections.abc import Sequence
from datetime import datetime

from lanework.lanes import Pending
from lanework.runtime.cli.invocation import Invocation
from lanework.runtime.cli.output import Line
from lanework.runtime.cli.transcript import call_text

# The kinds of request that a person at the terminal can end.
FOR_PEOPLE = ("approval", "question", "tool", "outcome")


def local_time(when: float) -> str:
    return datetime.fromtimestamp(min(when, 2**37)).strftime("%Y-%m-%d %H:%M:%S")


def request_lines(request: Pending) -> list[Line]:
    """Arguments are never cut here: they are what a person approves."""
    until = "" if request.deadline is None else f" (until {local_time(request.deadline)})"
    if request.kind == "approval":
        lines = [Line(f"Waiting for approval{until}: {call_text(request.tool, request.args)}", "notice")]
        return [*lines, Line(f"  {request.text}")] if request.text else lines
    if request.kind == "question":
        options = [Line(f"  {number}. {option}") for number, option in enumerate(request.options, 1)]
        return [Line(f"Waiting for an answer{until}: {request.text}", "notice"), *options]
    if request.kind == "outcome":
        called = call_text(request.tool, request.args)
        return [Line(f"Waiting for an outcome{until}: {called}", "notice"), Line(f"  {request.text}")]
    if request.kind == "tool":
        return [
            Line(f"Waiting for a client's result{until}: {call_text(request.tool, request.args)}", "notice")
        ]
    what = f"the signal {request.text!r}" if request.kind == "signal" else f"its {request.kind}"
    return [Line(f"Waiting for {what}{until}: {call_text(request.tool, request.args)}", "notice")]


def pending_lines(call: Invocation, session: str, pending: Sequence[Pending]) -> list[Line]:
    """Each request, with the commands that answer it."""
    lines = []
    for request in pending:
        choices: list[tuple[str, ...]] = []
        if request.kind == "approval":
            choices = [("approve",), ("deny",)]
        elif request.kind == "question":
            choices = [("answer", option) for option in request.options]
            choices += [("answer", "YOUR ANSWER")] if request.free_text else []
        elif request.kind == "tool":
            choices = [("provide", "THE RESULT")]
        lines += request_lines(request)
        for name, *words in choices:
            lines.append(Line("  " + call.hint(name, session, request.id, *words, drives=True)))
        for verdict in ("--done", "--not-done", "--unknown") if request.kind == "outcome" else ():
            lines.append(Line("  " + call.hint("settle", session, request.id, drives=True, flags=[verdict])))
        if request.multiple:
            lines.append(Line("  Give several answers as separate arguments.", "faint"))
    return lines
