"""Getting a request past the quotas."""

import time
from collections.abc import Awaitable, Callable

import anyio

from lanework.lanes._agents.setup import OperationFailed
from lanework.lanes._engine.services import Services
from lanework.lanes._records.journal import View
from lanework.lanes._records.state import Reservation
from lanework.lanes._transitions import quotas
from lanework.lanes._transitions.admission import hidden_tokens
from lanework.lanes._transitions.quotas import Need, OverQuota
from lanework.providers import ModelInfo, RequestOptions, ThinkingLevel
from lanework.providers.encoding import dumps, utf8_size
from lanework.providers.history import History
from lanework.providers.token_estimates import BYTES_PER_TOKEN

Reserve = Callable[[Need], Awaitable[Reservation]]

_FIRST_PAUSE, _LONGEST_PAUSE = 0.01, 0.25
_USUAL_OUTPUT_TOKENS = 8192
# Thinking counts as output, and the highest budgets would leave nothing of the usual limit for an answer.
_OUTPUT_TOKENS_WITH_THINKING = 32_000
# Some servers take no lower limit, and no answer would be of use.
_LEAST_OUTPUT_TOKENS = 16


def caps_spending(engine: Services) -> bool:
    return any(each.cost is not None or each.tokens is not None for each in engine.quotas)


def need_of(
    info: ModelInfo,
    history: History,
    options: RequestOptions,
    thinking: ThinkingLevel | None,
    output_schema: object,
    fast: bool,
) -> Need:
    """No tokenizer makes more than one token of a byte."""
    tokens = history.tokens * BYTES_PER_TOKEN + info.added_tokens
    tokens += sum(map(hidden_tokens, history.messages()))
    if output_schema is not None:
        tokens += utf8_size(dumps(output_schema))
    usual = _USUAL_OUTPUT_TOKENS if thinking in (None, "off") else _OUTPUT_TOKENS_WITH_THINKING
    if info.context_window:
        # Many servers refuse a limit that does not fit into the window beside the input, which is a guess.
        usual = min(usual, max(_LEAST_OUTPUT_TOKENS, (info.context_window - history.tokens) // 2))
    return Need(
        model=info.name,
        fast=fast,
        price=(info.fast_price if fast else None) or info.price,
        input_tokens=min(tokens, info.context_window or tokens),
        least_output=options.max_output_tokens or _LEAST_OUTPUT_TOKENS,
        most_output=options.max_output_tokens or usual,
    )


async def reserve_when_possible(
    engine: Services,
    session: str,
    run_id: str | None,
    need: Need,
    commit: Callable[[], Awaitable[Reservation | OverQuota | None]],
    *,
    holds_up: bool = False,
) -> Reservation:
    """Try `commit` until it gives a reservation. Others may settle in any process, so the wait polls."""

    def is_worth_a_try(view: View) -> bool:
        try:
            accounts = quotas.accounts(view, engine.quotas, run_id, time.time())
            return quotas.output_limit(view, accounts, need, holds_up=holds_up) is not None
        except OverQuota:
            return True

    pause = _FIRST_PAUSE
    while True:
        with anyio.CancelScope(shield=True):
            verdict = await commit()
        if isinstance(verdict, OverQuota):
            raise OperationFailed("budget", str(verdict))
        if verdict is not None:
            return verdict
        while True:
            await anyio.sleep(pause)
            pause = min(2 * pause, _LONGEST_PAUSE)
            if await engine.journal.read(session, is_worth_a_try):
                break
