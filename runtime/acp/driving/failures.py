"""What an outside agent reports of a prompt's end, as our failures and usage."""

import os
import re
from typing import Any

from attrs import evolve

from lanework.providers import ModelError, Price, Usage
from lanework.providers.adapters.failures import stream_failure, without_secrets
from lanework.providers.encoding import dumps
from lanework.providers.price import cost_at
from lanework.runtime.acp.driving.process import Launch
from lanework.runtime.acp.peer import AUTH_REQUIRED, AcpError, as_object

_STATUS = re.compile(r"(?<![\w.:/-])(40[123]|429|50[023]|529)(?![\w/-])")
_NO_LOGIN = re.compile(r"unauthori[sz]ed|authenticat|not logged in|api key", re.IGNORECASE)
_RATE_LIMIT = re.compile(r"rate[_ -]?limit|too many requests", re.IGNORECASE)
_SECRET_NAME = re.compile(r"KEY|TOKEN|SECRET|PASSWORD", re.IGNORECASE)


def failure_of(error: AcpError) -> ModelError:
    """The protocol has a code only for a missing login. For the rest, agents pass on their vendor's words."""
    said = str(error)
    if error.data is not None:
        said += f" {dumps(error.data)}"
    status = _STATUS.search(f"{error.code} {said[:4000]}")
    kind = stream_failure({"message": said, "code": status and status[0]}).kind
    if error.code == AUTH_REQUIRED or (kind == "unknown" and _NO_LOGIN.search(said)):
        kind = "auth"
    elif kind == "unknown" and _RATE_LIMIT.search(said):
        kind = "rate_limit"
    return ModelError(kind, f"failed: {said}")


def named(failure: ModelError, launch: Launch) -> ModelError:
    """Put the agent's name before what it did, and hide the keys that it may have echoed."""
    variables = {**os.environ, **launch.env}
    secrets = [value for key, value in variables.items() if value and _SECRET_NAME.search(key)]
    whole = ModelError(failure.kind, f"{launch.name} {failure}", retryable=failure.retryable)
    return without_secrets(whole, [secret for secret in secrets if len(secret) >= 8])


def usage_of(reported: Any, cost: float | None, price: Price | None) -> Usage:
    """Agents differ in whether input includes cached tokens, and output thoughts. The total tells."""

    def count(name: str) -> int:
        value = as_object(reported).get(name)
        return value if type(value) is int and 0 <= value < 2**40 else 0

    given, made, thought = count("inputTokens"), count("outputTokens"), count("thoughtTokens")
    read, written = count("cachedReadTokens"), count("cachedWriteTokens")
    beyond = count("totalTokens") - given - made
    if beyond in (0, thought) and given >= read + written:
        given -= read + written
    if beyond in (thought, thought + read + written) or thought > made:
        made += thought
    usage = Usage(
        input=given, output=made, cache_read=read, cache_write=written, reasoning=thought, cost=cost
    )
    if cost is None and price is not None and usage.total:
        return evolve(usage, cost=cost_at(price, usage))
    return usage
