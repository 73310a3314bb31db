"""Anthropic Messages: its rules, its events and its errors."""

from attrs import evolve

from tests.strict_server.received import Item, check_image, check_pdf, check_rounds, only_fields, require
from tests.strict_server.script import Call, Redacted, Think, halves

PATH = "/v1/messages"
PING = {"type": "ping"}
FIELDS = (
    "model messages max_tokens stream system tools tool_choice thinking output_config cache_control "
    "speed service_tier metadata stop_sequences"
)
TOOL_FIELDS = "name description input_schema cache_control eager_input_streaming strict defer_loading"
ERRORS = {
    "auth": (401, "authentication_error", "invalid x-api-key"),
    "quota": (429, "rate_limit_error", "You have reached your spend limit."),
    "rate_limit": (429, "rate_limit_error", "This request would exceed your input tokens per minute."),
    "overloaded": (529, "overloaded_error", "Overloaded"),
    "timeout": (504, "timeout_error", "Request timed out"),
    "context_overflow": (
        400,
        "invalid_request_error",
        "prompt is too long: {tokens} tokens > {window} maximum",
    ),
    "model_not_found": (404, "not_found_error", "model: {model}"),
    "invalid_request": (400, "invalid_request_error", "Bad request"),
    "unknown": (200, "novel_error", "Something new"),
}


def error(kind, message, **facts):
    status, error_type, usual = ERRORS[kind]
    fields = {"type": error_type, "message": message or usual.format(**facts)}
    if kind == "quota":
        fields["details"] = {"error_code": "enforced_spend_limit_reached"}
    return status, {"type": "error", "error": fields}


def error_event(body):
    return body


def unmarked(value):
    if isinstance(value, str):
        return [{"type": "text", "text": value}]
    return [{name: item for name, item in block.items() if name != "cache_control"} for block in value]


def read(received):
    body = received.body
    only_fields(body, FIELDS, "body")
    require("anthropic-version" in received.headers, "anthropic-version: header is required")
    require(isinstance(body.get("max_tokens"), int) and body["max_tokens"] > 0, "max_tokens is required")
    read_thinking_settings(body)
    system = unmarked(body.get("system", []))
    require(all(block["text"].strip() for block in system), "system text must not be blank")
    received.system = "\n".join(block["text"] for block in system)
    for tool in body.get("tools", []):
        if tool.get("type") == "memory_20250818":
            only_fields(tool, "type name cache_control", "the memory tool")
            require(tool["name"] == "memory", "the memory tool must be named memory")
            received.add_tool("memory", {"type": "object"})
            continue
        only_fields(tool, TOOL_FIELDS, "tool")
        if tool.get("defer_loading"):
            require("cache_control" not in tool, "a tool with defer_loading cannot have cache_control")
        else:
            received.add_tool(tool["name"], tool["input_schema"])
    require(received.tools or not body.get("tools"), "at least one tool must have defer_loading=false")
    require(received.tools or "tool_choice" not in body, "tool_choice needs tools")
    at_the_start = [tool for tool in unmarked(body.get("tools", [])) if not tool.get("defer_loading")]
    received.bind(body["model"], system, at_the_start)

    for message in body["messages"]:
        only_fields(message, "role content", "message")
        require(message["content"], "messages must not be empty")
        blocks = unmarked(message["content"])
        {"user": read_user, "assistant": read_assistant}[message["role"]](received, blocks)
        received.bind(message["role"], blocks)
    check_rounds(received.items, 64)
    require(received.tools or not received.results, "a request with tool_use blocks must define tools")

    lists = [body.get("system"), body.get("tools"), *(message["content"] for message in body["messages"])]
    blocks = [body, *(block for blocks in lists if isinstance(blocks, list) for block in blocks)]
    require(sum("cache_control" in block for block in blocks) <= 4, "at most four cache markers")


def read_thinking_settings(body):
    thinking = body.get("thinking", {"type": "disabled"})
    require(thinking["type"] in ("adaptive", "enabled", "disabled", "between_tools"), "unknown thinking type")
    if thinking["type"] == "enabled":
        budget = thinking["budget_tokens"]
        require(1024 <= budget < body["max_tokens"], "budget_tokens must be from 1024 to below max_tokens")
    effort = body.get("output_config", {}).get("effort", "high")
    require(effort in ("low", "medium", "high", "xhigh", "max"), f"unknown effort {effort!r}")


def read_attachment(block):
    if block["type"] == "document" and block["source"]["type"] == "text":
        require(block["source"]["data"].strip(), "a text document must not be blank")
        return Item("file", block["source"]["data"], name="text/plain")
    if block["type"] == "document":
        return check_pdf(block["source"]["data"])
    require(block["type"] == "image", f"unexpected block {block['type']!r}")
    return check_image(block["source"]["media_type"], block["source"]["data"])


def read_user(received, blocks):
    if any(block["type"] == "tool_result" for block in blocks):
        after_result = received.items and received.items[-1].id and received.items[-1].kind != "call"
        require(not after_result, "all results of a turn must be in one message")
    for block in blocks:
        if block["type"] == "text":
            received.add_text("user", block["text"])
        elif block["type"] == "tool_result":
            only_fields(block, "type tool_use_id content is_error", "tool_result")
            parts = unmarked(block["content"])
            if any(part["type"] == "tool_reference" for part in parts):
                read_references(received, block["tool_use_id"], parts)
                continue
            texts = [part["text"] for part in parts if part["type"] == "text"]
            images = [read_attachment(part) for part in parts if part["type"] != "text"]
            require(parts and all(text.strip() for text in texts), "result text must not be blank")
            require(not (block.get("is_error") and images), "an error result must be text only")
            received.items.append(Item("result", "\n".join(texts), block["tool_use_id"]))
            received.items += [evolve(image, id=block["tool_use_id"]) for image in images]
        else:
            received.items.append(read_attachment(block))


def read_references(received, call_id, parts):
    """A deferred tool is seen, and signed, from its reference on."""
    require(all(part["type"] == "tool_reference" for part in parts), "a tool_reference must stand alone")
    deferred = {tool["name"]: tool for tool in received.body["tools"] if tool.get("defer_loading")}
    for part in parts:
        only_fields(part, "type tool_name", "tool_reference")
        require(tool := deferred.get(part["tool_name"]), "tool reference not found in available tools")
        received.add_tool(tool["name"], tool["input_schema"])
        received.bind(tool)
    received.items.append(Item("result", " ".join(part["tool_name"] for part in parts), call_id))


def read_assistant(received, blocks):
    ordinal = 0
    for block in blocks:
        if block["type"] == "text":
            received.add_text("assistant", block["text"])
        elif block["type"] == "tool_use":
            only_fields(block, "type id name input", "tool_use")
            received.add_call(block["id"], block["name"], block["input"])
        else:
            require(block["type"] in ("thinking", "redacted_thinking"), f"unexpected block {block['type']!r}")
            redacted = block["type"] == "redacted_thinking"
            only_fields(block, "type data" if redacted else "type thinking signature", block["type"])
            signature = received.sign(ordinal, None if redacted else block["thinking"])
            require(block.get("data" if redacted else "signature") == signature, "invalid thinking signature")
            received.items.append(Item("thinking", block.get("thinking", "")))
            ordinal += 1


def events(reply, received):
    tokens = reply.tokens(received)
    usage = {
        "input_tokens": tokens.input,
        "cache_read_input_tokens": tokens.cache_read,
        "cache_creation_input_tokens": tokens.cache_write,
        "output_tokens": 1,
    }
    message = {"id": f"msg_{received.number}", "type": "message", "role": "assistant", "content": []}
    start = {**usage, "speed": received.body.get("speed", "standard")}
    yield {"type": "message_start", "message": {**message, "model": received.body["model"], "usage": start}}
    yield PING
    ordinal = 0
    for index, step, faults in reply.blocks():
        if step is None:
            yield from faults
            continue
        if isinstance(step, Call):
            call_id = f"toolu_{received.number}_{index}" if step.id is None else step.id
            block = {"type": "tool_use", "id": call_id, "name": step.name, "input": {}}
            block = {name: value for name, value in block.items() if value != ""}
            deltas = [{"type": "input_json_delta", "partial_json": text} for text in ["", *halves(step.text)]]
        elif isinstance(step, Think):
            block = {"type": "thinking", "thinking": "", "signature": ""}
            deltas = [{"type": "thinking_delta", "thinking": text} for text in halves(step.text)]
            deltas.append({"type": "signature_delta", "signature": received.sign(ordinal, step.text)})
        elif isinstance(step, Redacted):
            block, deltas = {"type": "redacted_thinking", "data": received.sign(ordinal, None)}, []
        else:
            block = {"type": "text", "text": ""}
            deltas = [{"type": "text_delta", "text": text} for text in halves(step)]
        ordinal += isinstance(step, Think | Redacted)
        yield {"type": "content_block_start", "index": index, "content_block": block}
        for delta in deltas:
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield from faults
        yield {"type": "content_block_stop", "index": index}
    usual = "tool_use" if reply.has_calls else "end_turn"
    stop = {"length": "max_tokens", None: usual}.get(reply.stop, reply.stop)
    details = {"thinking_tokens": tokens.reasoning}
    usage = {**usage, "output_tokens": tokens.output, "output_tokens_details": details}
    yield {"type": "message_delta", "delta": {"stop_reason": stop, "stop_sequence": None}, "usage": usage}
    yield {"type": "message_stop"}
