"""The two replies of a chat in each protocol: a tool call in 10 steps, and an answer of 60 words in 62."""

import json
from collections.abc import Iterator
from typing import Any

PROMPTS = 3
PACE_SECONDS = 0.02
# The server writes a reply's number in place of this. It is in the ids, and is the first word of an answer.
MARK = "#####"
WORDS = [f"{MARK} ", *(f"word{number} " for number in range(1, 60))]
# What the tool returns for the key that the call asks for.
ORDER = "order".ljust(200, "x")

_ARGUMENTS = ['{"', "key", '":', ' "', "ord", "er", '"}']
_INPUT_TOKENS, _OUTPUT_TOKENS = 100, 60
_GPT, _CLAUDE = "gpt-5.5", "claude-opus-5"
MODELS = {"openai-chat": _GPT, "openai": _GPT, "anthropic": _CLAUDE}

Event = dict[str, Any] | str
# Each step is the events that are sent together.
Steps = Iterator[list[Event]]


def _completions(is_answer: bool) -> Steps:
    head = {"id": f"chatcmpl-{MARK}", "object": "chat.completion.chunk", "created": 1, "model": _GPT}
    deltas: list[dict[str, Any]] = [{"content": word} for word in WORDS]
    if not is_answer:
        call = {"id": f"call_{MARK}", "type": "function", "function": {"name": "lookup", "arguments": ""}}
        pieces = [call, *({"function": {"arguments": piece}} for piece in _ARGUMENTS)]
        deltas = [{"tool_calls": [{"index": 0} | piece]} for piece in pieces]
    deltas[0]["role"] = "assistant"
    for delta in deltas:
        yield [head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}]
    reason = "stop" if is_answer else "tool_calls"
    yield [head | {"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}]
    usage = {"prompt_tokens": _INPUT_TOKENS, "completion_tokens": _OUTPUT_TOKENS}
    yield [head | {"choices": [], "usage": usage | {"total_tokens": sum(usage.values())}}, "[DONE]"]


def _responses(is_answer: bool) -> Steps:
    response = {"id": f"resp_{MARK}", "object": "response", "created_at": 1, "model": _GPT, "output": []}
    response |= {"status": "in_progress", "parallel_tool_calls": True, "tool_choice": "auto", "tools": []}
    opening = [{"type": f"response.{stage}", "response": response} for stage in ("created", "in_progress")]
    added = {"type": "response.output_item.added", "output_index": 0}
    if is_answer:
        item = {"id": f"msg_{MARK}", "type": "message", "role": "assistant", "content": []}
        place = {"item_id": item["id"], "output_index": 0, "content_index": 0}
        part = {"type": "output_text", "text": "", "annotations": []}
        yield [
            *opening,
            added | {"item": item | {"status": "in_progress"}},
            {"type": "response.content_part.added", "part": part, **place},
        ]
        for word in WORDS:
            yield [{"type": "response.output_text.delta", "delta": word, "logprobs": [], **place}]
        part = part | {"text": "".join(WORDS)}
        item = item | {"content": [part], "status": "completed"}
        closing = [
            {"type": "response.output_text.done", "text": part["text"], "logprobs": [], **place},
            {"type": "response.content_part.done", "part": part, **place},
        ]
    else:
        item = {"id": f"fc_{MARK}", "type": "function_call", "call_id": f"call_{MARK}", "name": "lookup"}
        place = {"item_id": item["id"], "output_index": 0}
        yield [*opening]
        yield [added | {"item": item | {"arguments": "", "status": "in_progress"}}]
        for piece in _ARGUMENTS:
            yield [{"type": "response.function_call_arguments.delta", "delta": piece, **place}]
        item = item | {"arguments": "".join(_ARGUMENTS), "status": "completed"}
        closing = [{"type": "response.function_call_arguments.done", "arguments": item["arguments"], **place}]
    usage = {
        "input_tokens": _INPUT_TOKENS,
        "input_tokens_details": {"cached_tokens": 0},
        "output_tokens": _OUTPUT_TOKENS,
        "output_tokens_details": {"reasoning_tokens": 0},
        "total_tokens": _INPUT_TOKENS + _OUTPUT_TOKENS,
    }
    response = response | {"status": "completed", "output": [item], "usage": usage}
    yield [
        *closing,
        {"type": "response.output_item.done", "output_index": 0, "item": item},
        {"type": "response.completed", "response": response},
    ]


def _messages(is_answer: bool) -> Steps:
    message = {"id": f"msg_{MARK}", "type": "message", "role": "assistant", "model": _CLAUDE, "content": []}
    usage = {"input_tokens": _INPUT_TOKENS, "output_tokens": 1}
    opening = {"type": "message_start", "message": message | {"usage": usage}}
    block = {"type": "content_block_start", "index": 0}
    if is_answer:
        yield [opening, block | {"content_block": {"type": "text", "text": ""}}]
        deltas = [{"type": "text_delta", "text": word} for word in WORDS]
    else:
        call = {"type": "tool_use", "id": f"toolu_{MARK}", "name": "lookup", "input": {}}
        yield [opening]
        yield [block | {"content_block": call}]
        deltas = [{"type": "input_json_delta", "partial_json": piece} for piece in _ARGUMENTS]
    for delta in deltas:
        yield [{"type": "content_block_delta", "index": 0, "delta": delta}]
    stop = {"stop_reason": "end_turn" if is_answer else "tool_use", "stop_sequence": None}
    yield [
        {"type": "content_block_stop", "index": 0},
        {"type": "message_delta", "delta": stop, "usage": {"output_tokens": _OUTPUT_TOKENS}},
        {"type": "message_stop"},
    ]


def text_in(event: dict[str, Any]) -> str:
    """The text that an event of any of the protocols adds to an answer."""
    match event:
        case (
            {"choices": [{"delta": {"content": text}}]}
            | {"type": "response.output_text.delta", "delta": text}
            | {"delta": {"text": text}}
        ):
            return text
    return ""


def _chunk(event: Event, number: int) -> bytes:
    """Each event is an HTTP chunk of its own, as it is from a real provider."""
    if isinstance(event, str):
        text = f"data: {event}\n\n"
    elif "type" not in event:
        text = f"data: {json.dumps(event)}\n\n"
    else:
        if event["type"].startswith("response."):
            event = event | {"sequence_number": number}
        text = f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"
    return f"{len(text):x}\r\n{text}\r\n".encode()


def _encoded(steps: Steps) -> list[tuple[bytes, bool]]:
    encoded, count = [], 0
    for step in steps:
        chunks = b"".join(_chunk(event, number) for number, event in enumerate(step, count))
        encoded.append((chunks, bool(text_in(step[0]))))
        count += len(step)
    encoded[-1] = (encoded[-1][0] + b"0\r\n\r\n", False)
    return encoded


def encoded_replies() -> dict[tuple[str, bool], list[tuple[bytes, bool]]]:
    """By endpoint, and whether it is the answer: the bytes of each step, and whether they hold a word."""
    protocols = {"completions": _completions, "responses": _responses, "messages": _messages}
    return {
        (endpoint, is_answer): _encoded(steps(is_answer))
        for endpoint, steps in protocols.items()
        for is_answer in (False, True)
    }
