"""What a server says about a failure, turned into a `ModelError` of the right kind."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from lanework.providers.adapters.complaint import Complaint, read_complaint
from lanework.providers.errors import FailureKind, ModelError

_MAX_MESSAGE = 2000

_QUOTA = re.compile(
    r"insufficient[_ ](quota|balance)|billing_(error|not_active|hard_limit)|credit_balance_exhausted"
    r"|(spend(ing)?|usage)[_ ]?limit|credit balance is too low|exceeded_current_quota|key limit exceeded"
    r"|budget(_| has been )exceeded"
    # Google has the same sentence for its limits by the minute, and then links to its page on rate limits.
    r"|exceeded your current quota(?!.*rate-limit)"
)
_DAILY = re.compile(r"per[ _-]?(day|month)|daily|monthly")
_RATE_LIMIT = re.compile(r"rate[_ -]?limit|throttl|too many requests")
_OVER = r"(exceed(s|ed|ing)?|(greater|longer|larger|more) than|overflows?|too (large|long) for)"
_LIMIT = (
    r"(context[ _](window|size|limit|length)|max(imum)?[ _](model|sequence|seq|prompt|input)[ _]len"
    r"|(allowed )?input (length|tokens?)|model token limit|max(imum number of)? tokens allowed)"
)
_OVERFLOW = re.compile(
    rf"{_OVER}[^.]{{0,50}}{_LIMIT}|context[ _]?(window|length|size|limit)?[ _]?(is |was |has been )?"
    r"(exceed|overflow|too[ _](large|long))|exceed_context_size|request_too_large|max_prompt_tokens"
    r"|(prompt|input|conversation)[ _](is |was )?too[ _]long|maximum (context|prompt) length"
    r"|reduce the length of the (messages|prompt|input)|too many (input |total text )?(tokens|bytes)"
    r"|(input|prompt) (token count|tokens|length)[^.]{0,40}exceed|range of input length|prompt exceeds max"
    r"|token limit exceeded|configured context size|supports only \d+k context|tokens_limit_reached"
    r"|`inputs` (tokens \+|must have less)|string with maximum length \d{6}|context length (of|is) only"
    r"|max_tokens must be at least 1, got -"
)
_WINDOW = re.compile(
    r"(?:tokens >|context limit: \d+ \+ \d+ >"
    r"|(?:context|prompt|input|model) (?:length|size) (?:is|of)(?: only)?"
    r"|context (?:size|length) \(|tokens allowed \(|(?:configured|exceeds the) limit of|model token limit:"
    r"|for model with|allowed length \(|should be \[1,|while limit is) ?(\d[\d,]{2,11})(?![\dk])"
)
_BAD_KEY = re.compile(r"api_key_invalid|api key (not valid|expired)|(incorrect|invalid) api key")
_CONTENT_POLICY = re.compile(
    r"content[_ ]?(filter|policy|management policy|exists risk)|policy_?violation|\b(cyber|bio)_policy"
    r"|moderation_blocked|(input|prompt|content|request) was flagged|prohibited_content"
    r"|data_?inspection_?failed"
    r"|violates? (our )?usage (polic|guidelines)|limited access to this content for safety"
)
# The request was good, and the model's answer to it was not. Another sample may be.
_BAD_OUTPUT = re.compile(
    r"tool_use_failed|json_validate_failed|output_parse_failed|malformed_function_call|failed_generation"
    r"|model (produced|generated) (an )?invalid|error parsing tool call|failed to parse tool call"
)
# Local servers send these with a 500, and OpenRouter with a 404, though no later try could succeed.
_CANNOT_TAKE = re.compile(
    r"no endpoints found that (support|can handle)|image input is not supported|required for image input"
    r"|roles must alternate|schema conversion failed|failed to (load|decode|process) (the )?image"
    r"|items are not persisted|(item|container) with id \S+ not found"
    r"|(not|n't) (support|accept|allow|include) (\w+ )?(image|vision|multi-?modal|pdf)"
)
_WRONG_API = re.compile(
    r"(use|only (supported|available) (in|on|with|through)) (the )?/?(v1/responses|responses api)"
)
_NO_MODEL = re.compile(
    r"model_not_found|model.{0,200}(not found|not exist)|not a valid model"
    r"|(unknown|invalid)[ _]model\b(?! input)"
    r"|deploymentnotfound|model_decommissioned|no endpoints found for|model identifier is invalid"
)
_INVALID_CODE = re.compile(r"invalid_|unsupported_|image_|validationexception")
_KIND_BY_CODE: dict[str, FailureKind] = {
    "authentication_error": "auth",
    "permission_error": "auth",
    "invalid_api_key": "auth",
    "overloaded_error": "overloaded",
    "api_error": "overloaded",
    "server_error": "overloaded",
    "server_is_overloaded": "overloaded",
    "internalserverexception": "overloaded",
    "modelstreamerrorexception": "overloaded",
    "serviceunavailableexception": "overloaded",
    "modeltimeoutexception": "timeout",
    "timeout_error": "timeout",
    "not_found_error": "model_not_found",
}
_KIND_BY_STATUS: dict[int, FailureKind] = {
    401: "auth",
    403: "auth",
    408: "timeout",
    409: "overloaded",
    413: "context_overflow",
    501: "invalid_request",
    504: "timeout",
}


class ServerError(ModelError):
    """A failure that a server reported. `blame` tells from it whether a part of the request is at fault."""

    words: str
    status: int | None


class NotConnected(ModelError):
    """No connection came about, so the server has seen nothing of the request."""


def http_failure(status: int, text: str, headers: Mapping[str, str]) -> ModelError:
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = text
    error = _failure(body, status, _retry_after(headers))
    # The header speaks of the status alone, so it does not outrank what the words have shown.
    is_settled = error.kind == "quota" or (error.kind == "unknown" and error.retryable)
    if not is_settled and (advice := headers.get("x-should-retry")) in ("true", "false"):
        error.retryable = advice == "true"
    return error


def stream_failure(event: Any) -> ModelError:
    """Classify an error that came inside a stream, where the HTTP status says nothing."""
    return _failure(event, None, None)


def without_secrets(error: ModelError, secrets: Iterable[str]) -> ModelError:
    """Return a short copy of `error` that is safe to store: servers echo keys."""
    message = str(error)
    for secret in filter(None, secrets):
        # A placeholder such as "x" is hidden only where it stands alone.
        pattern = re.escape(secret) if len(secret) >= 8 else rf"(?<![\w-]){re.escape(secret)}(?![\w-])"
        message = re.sub(pattern, "[key]", message)
    return ModelError(
        error.kind,
        message if len(message) <= _MAX_MESSAGE else message[:_MAX_MESSAGE] + "...",
        retryable=error.retryable,
        retry_after=error.retry_after,
        context_window=error.context_window,
        refused=error.refused,
    )


def root_cause(error: BaseException) -> str:
    reason = type(error).__name__
    cause: BaseException | None = error
    for _ in range(10):
        if cause is None:
            break
        reason = str(cause) or reason
        cause = cause.exceptions[0] if isinstance(cause, BaseExceptionGroup) else cause.__cause__
    return reason


def _failure(body: Any, status: int | None, retry_after: float | None) -> ModelError:
    complaint = read_complaint(body)
    words = complaint.words
    message = f"HTTP {status}: {complaint}" if status else f"The reply broke off with an error: {complaint}"
    # A stream's status says nothing, and a gateway's 5xx may stand for any failure of the server behind it.
    if status is None or not 400 <= status < 500:
        status = complaint.status or status
    if _BAD_OUTPUT.search(words) and (status or 0) < 500:
        return ModelError("unknown", message, retryable=True)
    kind = _kind(status, complaint.codes, words, retry_after)
    refused = None
    if _WRONG_API.search(words):
        message += ' (name the model "openai/<id>", or use OpenAIResponsesModel)'
    elif kind == "invalid_request" and status in (404, 405) and not _CANNOT_TAKE.search(words):
        message += " (check the base URL)"
    elif kind == "invalid_request":
        refused = "unknown"
    wait = complaint.retry_after if retry_after is None else retry_after
    window = _window(complaint) if kind == "context_overflow" else None
    error = ServerError(kind, message, retry_after=wait, context_window=window, refused=refused)
    error.words, error.status = words, status
    return error


def _kind(status: int | None, codes: list[str], words: str, retry_after: float | None) -> FailureKind:
    if _QUOTA.search(words) or (status == 402 and retry_after is None):
        return "quota"
    # Before overflow, because rate limits also speak of too many tokens.
    if status in (402, 429) or any(map(_RATE_LIMIT.match, codes)):
        return "quota" if retry_after is None and _DAILY.search(words) else "rate_limit"
    if _OVERFLOW.search(words):
        return "rate_limit" if _RATE_LIMIT.search(words) else "context_overflow"
    if _CONTENT_POLICY.search(words):
        return "refusal"
    if _BAD_KEY.search(words):
        return "auth"
    if _CANNOT_TAKE.search(words):
        return "invalid_request"
    if _NO_MODEL.search(words) or (status == 404 and re.search(r"\bmodel\b", words)):
        return "model_not_found"
    if status is not None and status >= 400:
        return _KIND_BY_STATUS.get(status, "overloaded" if status >= 500 else "invalid_request")
    for code in codes:
        if code in _KIND_BY_CODE:
            return _KIND_BY_CODE[code]
    return "invalid_request" if any(map(_INVALID_CODE.match, codes)) else "unknown"


def _window(complaint: Complaint) -> int | None:
    named = _WINDOW.search(complaint.words)
    return complaint.window or (named and int(named[1].replace(",", ""))) or None


def _retry_after(headers: Mapping[str, str]) -> float | None:
    for name, per_second in (("retry-after-ms", 1000), ("retry-after", 1)):
        with suppress(ValueError):
            if math.isfinite(seconds := float(headers.get(name, "")) / per_second):
                return max(seconds, 0.0)
    with suppress(ValueError, OverflowError):
        if date := parsedate_tz(headers.get("retry-after", "")):
            return max(mktime_tz(date) - time.time(), 0.0)
    return None
