"""What OpenAI's two APIs have in common."""

import hashlib
from collections.abc import Collection
from typing import Any

from lanework.providers.adapters.body import Json
from lanework.providers.adapters.reply import count
from lanework.providers.adapters.transport import Api
from lanework.providers.encoding import is_number
from lanework.providers.messages import File, Image, ToolResultMessage, Usage
from lanework.providers.model import Request, ThinkingLevel, ToolSpec

OPENAI_API = Api(
    headers=(("accept", "application/json"),),
    header_variables=(("openai-organization", "OPENAI_ORG_ID"), ("openai-project", "OPENAI_PROJECT_ID")),
    more_headers_variable="OPENAI_CUSTOM_HEADERS",
)
_TICKS_PER_DOLLAR = 10**10


def effort(level: ThinkingLevel) -> str:
    return "none" if level == "off" else level


def prompt_cache_key(request: Request) -> str | None:
    """Hashed, because the field holds 64 characters and a session's id is the host's business."""
    key = request.cache_key.encode("utf-8", "surrogatepass")
    return hashlib.sha256(key).hexdigest()[:32] if key else None


def function(tool: ToolSpec) -> Json:
    # An object schema without "properties" is refused.
    parameters = {**tool.parameters, "properties": tool.parameters.get("properties", {})}
    return {"name": tool.name, "description": tool.description, "parameters": parameters}


def without(fields: Json, names: Collection[str]) -> Json:
    return {name: value for name, value in fields.items() if name not in names}


def data_url(block: Image | File) -> str:
    return f"data:{block.media_type};base64,{block.data}"


def file_fields(file: File) -> Json:
    """The server wants a name, and tells a file's type by the ending."""
    name = file.name or "document"
    if file.media_type == "application/pdf" and not name.endswith(".pdf"):
        name += ".pdf"
    return {"filename": name, "file_data": data_url(file)}


def result_text(result: ToolResultMessage) -> str:
    """These APIs have no error flag, so the text has to say it."""
    text = result.text
    if result.is_error and text[:5].lower() != "error":
        return f"Error: {text or 'the call failed.'}"
    return text


def read_usage(usage: Json, input_name: str, output_name: str) -> Usage:
    details = usage.get(f"{input_name}_details") or {}
    cached = details.get("cached_tokens") or usage.get("prompt_cache_hit_tokens")
    cache_read = count(cached or usage.get("num_cached_tokens") or usage.get("cached_tokens"))
    cache_write = count(details.get("cache_write_tokens"))
    sent, output = count(usage.get(input_name)), count(usage.get(output_name))
    reasoning = count((usage.get(f"{output_name}_details") or {}).get("reasoning_tokens"))
    # xAI and Gemini count reasoning in the total but not in the output, and Gemini does not name it at all.
    # A gateway that counts cached tokens outside the input has such a remainder too.
    remainder = count(usage.get("total_tokens")) - sent - output
    if remainder > 0 and (remainder == reasoning or remainder != cache_read + cache_write):
        output, reasoning = output + remainder, reasoning or remainder
    return Usage(
        input=count(sent - cache_read - cache_write),
        output=output,
        cache_read=cache_read,
        cache_write=cache_write,
        reasoning=reasoning,
    )


def read_cost(usage: Json) -> float | None:
    """Return the US dollars that the server says the request cost, if it says."""
    if _is_amount(usage.get("cost_in_usd_ticks")):
        return float(usage["cost_in_usd_ticks"]) / _TICKS_PER_DOLLAR
    if not _is_amount(usage.get("cost")):
        return None
    # With the user's own key for the upstream vendor, OpenRouter's `cost` is only its fee.
    upstream = (usage.get("cost_details") or {}).get("upstream_inference_cost")
    return float(usage["cost"] + (upstream if usage.get("is_byok") and _is_amount(upstream) else 0))


def _is_amount(value: Any) -> bool:
    return is_number(value) and value >= 0


def read_tier(response: Json) -> dict[str, str]:
    tier = response.get("service_tier")
    return {"service_tier": tier} if tier in ("priority", "fast", "flex") else {}
