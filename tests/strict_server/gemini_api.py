"""Gemini's streamGenerateContent, on Google AI and on Vertex: its rules, its events and its errors."""

import base64
import json
import re

from attrs import evolve

from tests.strict_server.received import Item, check_image, check_rounds, digest, only_fields, require
from tests.strict_server.script import Call, Redacted, Think, halves

PATH = (
    r"/v1(?:beta1?)?/(?:(?:projects/[^/]+/locations/[^/]+/)?publishers/google/)?"
    r"models/([^/:]+):streamGenerateContent\?alt=sse"
)
PING = {}
FIELDS = "contents systemInstruction tools toolConfig generationConfig safetySettings labels serviceTier"
CONFIG = (
    "maxOutputTokens temperature topP topK stopSequences seed thinkingConfig responseMimeType "
    "responseJsonSchema"
)
SERVER_PARTS = ("executableCode", "codeExecutionResult", "toolCall", "toolResponse")
# Google's own Gemini CLI sends the words as they are, and its SDKs encode them as they do any bytes.
SKIP = "skip_thought_signature_validator"
STAND_IN = base64.b64encode(SKIP.encode()).decode()
OVER_QUOTA = "You exceeded your current quota. See https://ai.google.dev/gemini-api/docs/rate-limits."
ERRORS = {
    "auth": (400, "INVALID_ARGUMENT", "API key not valid. Please pass a valid API key."),
    "quota": (429, "RESOURCE_EXHAUSTED", OVER_QUOTA),
    "rate_limit": (429, "RESOURCE_EXHAUSTED", OVER_QUOTA),
    "overloaded": (503, "UNAVAILABLE", "The model is overloaded. Please try again later."),
    "timeout": (504, "DEADLINE_EXCEEDED", "Deadline expired before operation could complete."),
    "context_overflow": (
        400,
        "INVALID_ARGUMENT",
        "The input token count ({tokens}) exceeds the maximum number of tokens allowed ({window}).",
    ),
    "model_not_found": (404, "NOT_FOUND", "models/{model} is not found for API version v1beta."),
    "invalid_request": (400, "INVALID_ARGUMENT", "Request contains an invalid argument."),
    "unknown": (200, "NOVEL", "Something new"),
}
# A day's quota and a minute's have the same words. Only the details tell them apart.
DETAILS = {
    "auth": ("ErrorInfo", {"reason": "API_KEY_INVALID"}),
    "quota": ("QuotaFailure", {"violations": [{"quotaId": "GenerateRequestsPerDayPerProjectPerModel"}]}),
    "rate_limit": ("QuotaFailure", {"violations": [{"quotaId": "GenerateRequestsPerMinutePerProject"}]}),
}


def error(kind, message, **facts):
    status, name, usual = ERRORS[kind]
    fields = {"code": status, "message": message or usual.format(**facts), "status": name}
    if kind in DETAILS:
        detail_type, detail = DETAILS[kind]
        fields["details"] = [{"@type": f"type.googleapis.com/google.rpc.{detail_type}", **detail}]
    return status, {"error": fields}


def error_event(body):
    return body


def model_of(received):
    return re.fullmatch(PATH, received.path)[1]


def is_before_3(received):
    return re.match(r"gemini-[12]\.", model_of(received)) is not None


def sign(received, *values):
    """A signature is bound to the model and the part, and not to the conversation before it."""
    return digest(model_of(received), values)


def read(received):
    body = received.body
    only_fields(body, FIELDS, "Invalid JSON payload received")
    if "systemInstruction" in body:
        received.system = "\n".join(part["text"] for part in body["systemInstruction"]["parts"])
        require(received.system.strip(), "system_instruction must have a text parameter")
    read_tools(received)
    read_config(received, body.get("generationConfig", {}))
    calls = []
    for content in body["contents"]:
        only_fields(content, "role parts", "contents")
        require(content["parts"], "contents.parts must not be empty.")
        answers = [part["functionResponse"] for part in content["parts"] if "functionResponse" in part]
        require(
            [answer["name"] for answer in answers] == calls and len(answers) in (0, len(content["parts"])),
            "Please ensure that the number of function response parts is equal to the number of function "
            "call parts of the function call turn.",
        )
        calls = [part["functionCall"]["name"] for part in content["parts"] if "functionCall" in part]
        {"user": read_user, "model": read_model}[content["role"]](received, content["parts"])
    check_rounds(received.items, 64)
    require(body["contents"][-1]["role"] == "user", "Requests ending with a model turn are not supported.")


def read_tools(received):
    tools, config = received.body.get("tools", []), received.body.get("toolConfig", {})
    for tool in tools:
        only_fields(tool, "functionDeclarations googleSearch urlContext codeExecution", "tools")
        for function in tool.get("functionDeclarations", []):
            only_fields(function, "name description parametersJsonSchema", "function_declarations")
            received.add_tool(function["name"], function["parametersJsonSchema"])
    only_fields(config, "functionCallingConfig includeServerSideToolInvocations", "tool_config")
    shows_calls = config.get("includeServerSideToolInvocations")
    require(not (shows_calls and is_before_3(received)), "Tool call context circulation is not enabled.")
    if received.tools and any("functionDeclarations" not in tool for tool in tools):
        require(not is_before_3(received), "Built-in tools and Function Calling cannot be combined.")
        require(
            shows_calls or "/publishers/" in received.path,
            "Please enable tool_config.include_server_side_tool_invocations to use Built-in tools with "
            "Function calling.",
        )
    if choice := config.get("functionCallingConfig"):
        require(received.tools, "Function calling config is set without function_declarations.")
        require(choice["mode"] in ("AUTO", "ANY", "NONE", "VALIDATED"), "unknown function calling mode")
        names = choice.get("allowedFunctionNames", [])
        require(set(names) <= set(received.tools), "allowed_function_names must be declared functions")


def read_config(received, config):
    only_fields(config, CONFIG, "generation_config")
    require(len(config.get("stopSequences", [])) <= 5, "the number of stop_sequences must not exceed 5")
    require(-(2**31) <= config.get("seed", 0) < 2**31, "Invalid value at 'generation_config.seed'")
    if "responseJsonSchema" in config:
        require(config.get("responseMimeType") == "application/json", "a schema needs response_mime_type")
        require(
            not (is_before_3(received) and received.body.get("tools")),
            "Tool use with a response mime type: 'application/json' is unsupported",
        )
    thinking, model = config.get("thinkingConfig", {}), model_of(received)
    only_fields(thinking, "includeThoughts thinkingBudget thinkingLevel", "thinking_config")
    require(not (thinking and re.match(r"gemini-(1|2\.0)", model)), "Thinking is not supported by the model.")
    if level := thinking.get("thinkingLevel"):
        require("thinkingBudget" not in thinking, "You can only set one of thinking budget and level.")
        require(not is_before_3(received), "Thinking level is not supported for this model.")
        lacks_minimal = re.search(r"-pro|gemini-(3\.[78]|4)", model)
        require(not (level == "MINIMAL" and lacks_minimal), "Thinking level MINIMAL is not supported.")
    if thinking.get("thinkingBudget") == 0:
        require("-pro" not in model, "Budget 0 is invalid. This model only works in thinking mode.")
        require(not thinking.get("includeThoughts"), "include_thoughts needs thinking to be enabled.")


def read_media(part):
    only_fields(part, "inlineData", "part")
    only_fields(part["inlineData"], "mimeType data", "inline_data")
    media_type, data = part["inlineData"]["mimeType"], part["inlineData"]["data"]
    if media_type == "application/pdf":
        require(base64.b64decode(data).startswith(b"%PDF-"), "The document has no pages.")
        return Item("file", name=media_type, data=data)
    require(media_type != "image/gif", f"Unsupported MIME type: {media_type}")
    return check_image(media_type, data)


def read_user(received, parts):
    for part in parts:
        if "text" in part:
            received.add_text("user", part["text"])
        elif answer := part.get("functionResponse"):
            only_fields(answer, "id name response parts", "function_response")
            require(
                not ("parts" in answer and is_before_3(received)),
                "Multimodal function responses are not supported for this model.",
            )
            text = "\n".join(map(str, answer["response"].values()))
            received.items.append(Item("result", text, answer["id"]))
            received.items += [evolve(read_media(item), id=answer["id"]) for item in answer.get("parts", [])]
        else:
            received.items.append(read_media(part))


def read_model(received, parts):
    first_call = next((part for part in parts if "functionCall" in part), None)
    for part in parts:
        signature = part.get("thoughtSignature")
        if call := part.get("functionCall"):
            only_fields(call, "id name args", "function_call")
            if part is first_call:
                require(
                    signature or is_before_3(received),
                    "Function call is missing a thought_signature in functionCall parts.",
                )
                expected = (None, SKIP, STAND_IN, sign(received, call["name"]))
                require(signature in expected, "Corrupted thought signature.")
            else:
                require(signature is None, "Thought signature is not valid.")
            received.add_call(call["id"], call["name"], call["args"])
        elif part.get("thought"):
            require(signature == sign(received, part["text"]), "Corrupted thought signature.")
            received.items.append(Item("thinking", part["text"]))
        elif "text" in part:
            only_fields(part, "text thoughtSignature", "part")
            if part["text"].strip() or not signature:
                received.add_text("assistant", part["text"])
        else:
            require(any(name in part for name in SERVER_PARTS), f"unexpected part {sorted(part)}")


def chunk(*parts, **candidate):
    return {"candidates": [{"content": {"role": "model", "parts": list(parts)}, **candidate}]}


def events(reply, received):
    """A call comes whole, so one whose arguments are no JSON object ends the reply as malformed."""
    tokens = reply.tokens(received)
    usage = {"promptTokenCount": tokens.input + tokens.cache_read + tokens.cache_write}
    if tokens.cache_read:
        usage["cachedContentTokenCount"] = tokens.cache_read
    stop = {"length": "MAX_TOKENS", "refusal": "SAFETY", None: "STOP"}.get(reply.stop, reply.stop)
    has_called = False
    for index, step, faults in reply.blocks():
        parts = []
        if isinstance(step, Call):
            try:
                call = {"name": step.name, "args": {**json.loads(step.text or "{}")}}
            except (ValueError, TypeError):
                stop = "MALFORMED_FUNCTION_CALL"
                break
            if step.id != "":
                call["id"] = step.id or f"fc{received.number}x{index}"
            signature = {} if has_called else {"thoughtSignature": sign(received, step.name)}
            parts, has_called = [{"functionCall": call, **signature}], True
        elif isinstance(step, Think | Redacted):
            text = getattr(step, "text", "")
            parts = [{"text": piece, "thought": True} for piece in halves(text) or [""]]
            parts[-1]["thoughtSignature"] = sign(received, text)
        elif step is not None:
            parts = [{"text": piece} for piece in halves(step)]
        for part in parts:
            yield chunk(part) | {"usageMetadata": usage}
        yield from faults
    counts = {
        "candidatesTokenCount": tokens.output - tokens.reasoning,
        "thoughtsTokenCount": tokens.reasoning,
    }
    total = usage["promptTokenCount"] + tokens.output
    last = chunk({"text": ""}, finishReason=stop)
    yield last | {"usageMetadata": {**usage, **counts, "totalTokenCount": total}}
