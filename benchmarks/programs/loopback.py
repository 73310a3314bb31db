"""A provider on the loopback interface. A request to /COUNT/v1/... gets a reply of COUNT text deltas.

It prints its port, and ends when its standard input closes.
"""

import functools
import json
import sys
import threading
from collections.abc import Iterator
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

WORD = "word "
Events = Iterator[dict[str, Any] | str]


def _messages(count: int) -> Events:
    usage = {"input_tokens": 100, "output_tokens": 1}
    message = {"id": "msg_1", "type": "message", "role": "assistant", "model": "m", "content": []}
    yield {"type": "message_start", "message": message | {"usage": usage}}
    yield {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}
    for _ in range(count):
        yield {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": WORD}}
    yield {"type": "content_block_stop", "index": 0}
    yield {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": count}}
    yield {"type": "message_stop"}


def _responses(count: int) -> Events:
    response = {"id": "resp_1", "object": "response", "model": "m", "status": "in_progress", "output": []}
    item = {"id": "msg_1", "type": "message", "role": "assistant", "status": "in_progress", "content": []}
    part = {"type": "output_text", "text": "", "annotations": []}
    place = {"item_id": "msg_1", "output_index": 0, "content_index": 0}
    yield {"type": "response.created", "response": response}
    yield {"type": "response.output_item.added", "output_index": 0, "item": item}
    yield {"type": "response.content_part.added", "part": part, **place}
    for number in range(count):
        fields = {"delta": WORD, "logprobs": [], "sequence_number": number}
        yield {"type": "response.output_text.delta", **fields, **place}
    whole = item | {"status": "completed", "content": [part | {"text": WORD * count}]}
    yield {"type": "response.output_item.done", "output_index": 0, "item": whole}
    usage = {"input_tokens": 100, "output_tokens": count, "total_tokens": 100 + count}
    response |= {"status": "completed", "output": [whole], "usage": usage}
    yield {"type": "response.completed", "response": response}


def _completions(count: int) -> Events:
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    for delta in [{"role": "assistant"}, *[{"content": WORD}] * count]:
        yield head | {"choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield head | {"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]}
    usage = {"prompt_tokens": 100, "completion_tokens": count, "total_tokens": 100 + count}
    yield head | {"choices": [], "usage": usage}
    yield "[DONE]"


@functools.cache
def _body(path: str) -> bytes:
    """Each event is an HTTP chunk of its own, as it is from a real provider."""
    _, count, *_, endpoint = path.partition("?")[0].split("/")
    events = {"messages": _messages, "responses": _responses, "completions": _completions}[endpoint]
    chunks = []
    for event in events(int(count)):
        name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
        chunks.append(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
    return b"".join(b"%x\r\n%s\r\n" % (len(chunk), chunk) for chunk in [*chunks, b""])


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(200)
        self.send_header("content-type", "text/event-stream")
        self.send_header("transfer-encoding", "chunked")
        self.end_headers()
        self.wfile.write(_body(self.path))

    def log_message(self, format: str, *args: Any) -> None:
        pass


if __name__ == "__main__":
    server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    print(server.server_port, flush=True)
    sys.stdin.read()
