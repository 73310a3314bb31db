"""What OpenAI's two APIs have in common."""

from tests.strict_server.received import require

EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
ERRORS = {
    "auth": (401, "invalid_request_error", "invalid_api_key", "Incorrect API key provided."),
    "quota": (429, "insufficient_quota", "credit_balance_exhausted", "You exceeded your current quota."),
    "rate_limit": (429, "tokens", "rate_limit_exceeded", "Request too large for tokens per min (TPM)."),
    "overloaded": (503, "server_error", "server_error", "The server is overloaded."),
    "timeout": (504, "timeout_error", None, "Request timed out."),
    "context_overflow": (400, "invalid_request_error", "context_length_exceeded", ""),
    "model_not_found": (
        404,
        "invalid_request_error",
        "model_not_found",
        "The model `{model}` does not exist.",
    ),
    "invalid_request": (400, "invalid_request_error", None, "Bad request."),
    "unknown": (200, "novel_error", None, "Something new"),
}


def error(kind, message, overflow, **facts):
    status, error_type, code, usual = ERRORS[kind]
    message = message or (usual or overflow).format(**facts)
    return status, {"error": {"message": message, "type": error_type, "param": None, "code": code}}


def read_function(received, function):
    require("properties" in function["parameters"], "object schema missing properties")
    received.add_tool(function["name"], function["parameters"])


def check_settings(body, effort):
    require(effort in (None, *EFFORTS), f"unknown effort {effort!r}")
    require(len(body.get("prompt_cache_key", "")) <= 64, "prompt_cache_key is longer than 64")
    require(body.get("tools") or "tool_choice" not in body, "tool_choice needs tools")


def usage(tokens, input_name, output_name):
    total_input = tokens.input + tokens.cache_read + tokens.cache_write
    return {
        input_name: total_input,
        f"{input_name}_details": {
            "cached_tokens": tokens.cache_read,
            "cache_write_tokens": tokens.cache_write,
        },
        output_name: tokens.output,
        f"{output_name}_details": {"reasoning_tokens": tokens.reasoning},
        "total_tokens": total_input + tokens.output,
    }
