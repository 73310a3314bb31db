"""OpenAI Responses: its rules, its events and its errors."""

from attrs import evolve

from tests.strict_server import openai_shared as shared
from tests.strict_server.received import (
    Item,
    check_data_url,
    check_pdf,
    check_rounds,
    only_fields,
    parse_arguments,
    require,
)
from tests.strict_server.script import Call, Redacted, Think, halves

PATH = "/v1/responses"
PING = {"type": "keepalive"}
FIELDS = (
    "model input instructions stream store tools tool_choice parallel_tool_calls max_output_tokens reasoning "
    "include prompt_cache_key prompt_cache_options service_tier metadata temperature top_p text truncation"
)
# Ends the id of an item that directly followed a reasoning item.
AFTER_REASONING = "_r"


def error(kind, message, **facts):
    return shared.error(kind, message, "Your input exceeds the context window of this model.", **facts)


def error_event(body):
    fields = body["error"]
    code = fields["type"] if fields["type"] == "insufficient_quota" else fields["code"] or fields["type"]
    return {"type": "error", "code": code, "message": fields["message"], "param": None}


def read(received):
    body = received.body
    only_fields(body, FIELDS, "body")
    shared.check_settings(body, body.get("reasoning", {}).get("effort"))
    require(body.get("max_output_tokens", 16) >= 16, "max_output_tokens must be at least 16")
    received.system = body.get("instructions", "")
    read_tools(received, body.get("tools", []))
    # Encrypted reasoning is tied to its model, but not to the conversation before it.
    received.bind(body["model"])

    ids = [item["id"] for item in body["input"] if "id" in item]
    require(len(ids) == len(set(ids)), "item ids must be unique")
    previous, ordinal = None, 0
    for item in body["input"]:
        kind = item.get("role") if item["type"] == "message" else item["type"]
        if kind in ("assistant", "reasoning", "function_call"):
            paired = item.get("id", "").endswith(AFTER_REASONING)
            require(previous == "reasoning" or not paired, "an item was sent without its reasoning item")
        else:
            require(previous != "reasoning", "a reasoning item was sent without its following item")
        if kind == "reasoning":
            ordinal = read_reasoning(received, item, ordinal)
        else:
            read_item(received, kind, item)
        previous = kind
    require(previous != "reasoning", "a reasoning item was sent without its following item")
    check_rounds(received.items, 64)


def read_tools(received, tools):
    for tool in tools:
        only_fields(tool, "type name description parameters strict", "tool")
        require(tool.get("strict") is False, "this schema is not valid in strict mode")
        shared.read_function(received, tool)


def read_reasoning(received, item, ordinal):
    """The item is the next of its reply, or the first of another. Return the number of the one after it."""
    only_fields(item, "type id summary content encrypted_content status", "reasoning")
    text = "".join(part["text"] for part in item["summary"])
    valid = {received.sign(each, text): each for each in (0, ordinal)}
    require(item.get("encrypted_content") in valid, "invalid thinking signature in encrypted_content")
    received.items.append(Item("thinking", text))
    return valid[item["encrypted_content"]] + 1


def read_item(received, kind, item):
    if kind == "additional_tools":
        only_fields(item, "type role tools", kind)
        require(item["role"] == "developer", "only the developer adds tools")
        read_tools(received, item["tools"])
    elif kind == "function_call":
        only_fields(item, "type id call_id name namespace arguments status", kind)
        if item["name"] in received.tools[len(received.body.get("tools", [])) :]:
            require(item.get("namespace") == item["name"], "missing namespace for function_call")
        require(item.get("id", "fc").startswith("fc"), "a call's item id must start with fc")
        received.add_call(item["call_id"], item["name"], parse_arguments(item["arguments"]))
    elif kind == "function_call_output":
        only_fields(item, "type id call_id output status", kind)
        parts = as_parts(item["output"], "input_text")
        texts = [part["text"] for part in parts if part["type"] == "input_text"]
        require(parts and all(text.strip() for text in texts), "result text must not be blank")
        received.items.append(Item("result", "\n".join(texts), item["call_id"]))
        received.items += [
            evolve(read_attachment(p), id=item["call_id"]) for p in parts if p["type"] != "input_text"
        ]
    else:
        require(kind in ("user", "assistant"), f"unexpected item {kind!r}")
        only_fields(item, "type id role content status phase", "message")
        require(item["content"], "messages must not be empty")
        text_type = "input_text" if kind == "user" else "output_text"
        for part in as_parts(item["content"], text_type):
            if part["type"] == text_type:
                received.add_text(kind, part["text"])
            else:
                received.items.append(read_attachment(part))


def as_parts(content, text_type):
    return [{"type": text_type, "text": content}] if isinstance(content, str) else content


def read_attachment(part):
    if part["type"] == "input_file":
        require(part["filename"], "a file must have a name")
        return check_pdf(part["file_data"])
    require(part["type"] == "input_image", f"unexpected part {part['type']!r}")
    return check_data_url(part["image_url"])


def events(reply, received):
    response = {"id": f"resp_{received.number}", "model": received.body["model"], "status": "in_progress"}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.in_progress", "response": response}
    output, ordinal = [], 0
    for index, step, faults in reply.blocks():
        if step is None:
            yield from faults
            continue
        paired = output and output[-1]["type"] == "reasoning"
        tag = f"{received.number}_{index}_{received.prefix[:8]}{AFTER_REASONING if paired else ''}"
        if isinstance(step, Call):
            call_id = f"call_{received.number}_{index}" if step.id is None else step.id
            item = {"type": "function_call", "id": f"fc_{tag}", "call_id": call_id, "name": step.name}
            item = {name: value for name, value in item.items() if value != ""}
            name, text, empty = "function_call_arguments", step.text, {"arguments": ""}
            whole = {"arguments": text}
        elif isinstance(step, Think | Redacted):
            item = {"type": "reasoning", "id": f"rs_{tag}"}
            name, text = "reasoning_summary_text", getattr(step, "text", "")
            empty = {"summary": [], "encrypted_content": "partial"}
            summary = [{"type": "summary_text", "text": text}] if text else []
            whole = {"summary": summary, "encrypted_content": received.sign(ordinal, text)}
            ordinal += 1
        else:
            phase = "commentary" if reply.has_calls else "final_answer"
            item = {"type": "message", "id": f"msg_{tag}", "role": "assistant", "phase": phase}
            name, text, empty = "output_text", step, {"content": []}
            whole = {"content": [{"type": "output_text", "text": text, "annotations": []}]}
            if reply.stop == "refusal":
                name, whole = "refusal", {"content": [{"type": "refusal", "refusal": text}]}
        yield {"type": "response.output_item.added", "output_index": index, "item": item | empty}
        for piece in halves(text):
            yield {
                "type": f"response.{name}.delta",
                "output_index": index,
                "item_id": item["id"],
                "delta": piece,
            }
        yield from faults
        output.append(item | whole)
        yield {"type": "response.output_item.done", "output_index": index, "item": output[-1]}

    reason = {"length": "max_output_tokens", "refusal": None if output else "content_filter"}
    reason = reason.get(reply.stop, reply.stop)
    response = response | {
        "status": "incomplete" if reason else "completed",
        "incomplete_details": {"reason": reason} if reason else None,
        "output": output,
        "service_tier": received.body.get("service_tier", "default"),
        "usage": shared.usage(reply.tokens(received), "input_tokens", "output_tokens"),
    }
    yield {"type": f"response.{response['status']}", "response": response}
