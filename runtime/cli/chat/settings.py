"""`/model`, `/thinking` and `/cost`, and the footer that keeps the same facts in view."""

from collections import defaultdict
from typing import cast, get_args

from lanework.lanes import Stats
from lanework.providers import ThinkingLevel, Usage, UsageError
from lanework.runtime import Lane
from lanework.runtime.cli.chat.seat import Choice, Seat
from lanework.runtime.cli.options import model_prefixes
from lanework.runtime.cli.tables import cost, table
from lanework.runtime.cli.text import one_line


async def model_choices(seat: Seat) -> list[Choice]:
    current = (await seat.lane.state()).model
    windows = {info.name: info.context_window for info in await seat.lane.models()}
    if current is not None:
        windows[current] = (await seat.lane.stats()).context_window
    return [Choice(name, f"{_short(size)} window" if size else "") for name, size in windows.items()]


async def model(seat: Seat, name: str) -> None:
    if name.isdecimal() or not name:
        choices = await model_choices(seat)
        numbered = {str(number): choice for number, choice in enumerate(choices, 1)}
        if not name:
            current = (await seat.lane.state()).model
            rows = [
                [key, each.text, each.about, "now" * (each.text == current)] for key, each in numbered.items()
            ]
            seat.call.out.say(*table(["", "MODEL", "", ""], rows))
            seat.say(f"Change it with /model NUMBER, or /model PROVIDER/ID with one of {model_prefixes()}.")
            return
        if name not in numbered:
            raise UsageError(f"There is no model {name}. /model lists them.")
        name = numbered[name].text
    await seat.lane.configure(model=name)
    # The command that is printed on leaving repeats --model, and must not bring the old one back.
    if "model" in seat.call.given:
        seat.call.given["model"] = name
        seat.renew_farewell()
    seat.say(f"The model is now {name}.")


async def thinking_choices(seat: Seat) -> list[Choice]:
    current = (await seat.lane.state()).model
    known = {info.name: info.thinking_levels for info in await seat.lane.models()}
    levels = known.get(current or "", get_args(ThinkingLevel))
    return [*map(Choice, levels), Choice("default", "as the agent has it")]


async def thinking(seat: Seat, level: str) -> None:
    if level:
        await seat.lane.configure(thinking=None if level == "default" else cast(ThinkingLevel, level))
    state = await seat.lane.state()
    seat.say(f"Thinking is {state.thinking or 'left to the model'}.")
    levels = [choice.text for choice in await thinking_choices(seat)]
    if len(levels) == 1:
        seat.say(f"{state.model} takes no thinking level.")
    elif level not in levels:
        seat.say(f"With this model, /thinking takes {', '.join(levels)}.")


async def spending(seat: Seat, argument: str) -> None:
    by_model = defaultdict[str, list[Usage]](list)
    for line in await seat.session.ledger():
        by_model[line.model or line.purpose].append(line.usage)
    rows = [_spending_row(name, lines) for name, lines in by_model.items()]
    if len(rows) != 1:
        rows.append(_spending_row("total", [usage for lines in by_model.values() for usage in lines]))
    seat.call.out.say(
        *table(["MODEL", "REQUESTS", "INPUT", "CACHE READ", "CACHE WRITE", "OUTPUT", "COST"], rows)
    )
    stats = await seat.lane.stats()
    window = f" of {stats.context_window:,}" if stats.context_window else ""
    seat.say(f"The context holds about {stats.context_tokens:,}{window} tokens.")


def _spending_row(name: str, lines: list[Usage]) -> list[str]:
    total = sum(lines, Usage())
    counts = len(lines), total.input, total.cache_read, total.cache_write, total.output
    return [name, *[f"{count:,}" for count in counts], cost(total)]


async def footer(lane: Lane) -> str:
    """What matters most comes first, since a narrow screen cuts off the end."""
    state, stats = await lane.state(), await lane.stats()
    facts = [_context_use(stats), "cost unknown" if stats.usage.cost is None else cost(stats.usage)]
    facts.append(state.model or "")
    facts.append(f"thinking {state.thinking}" if state.thinking else "")
    facts.append("" if state.agent == "default" else state.agent)
    return one_line(" · ".join(filter(None, facts)))


def _context_use(stats: Stats) -> str:
    if not stats.context_window:
        return f"context {_short(stats.context_tokens)}"
    return f"context {stats.context_tokens / stats.context_window:.0%} of {_short(stats.context_window)}"


def _short(tokens: int) -> str:
    if tokens >= 999_500:
        return f"{tokens / 1_000_000:.3g}M"
    return f"{tokens / 1000:.3g}k" if tokens >= 1000 else str(tokens)
