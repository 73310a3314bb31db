"""The last look at a request's messages, after hooks: which of the server's own blocks may go back.

Two rules depend on the body as it is sent, and so cannot be left to `History`.

A thinking block is signed together with all that came before it: the model, the tools, the system prompt
and the earlier messages. So each block is stored with a digest of what was sent when it was made, and goes
back only where the same digest comes out again.

A server tool's use needs its result, and the reverse. The two may be in different replies, after a pause or
a client's call. But once a person has spoken the turn is over, and a use that is still open is an error.
"""

import hashlib
import json
from collections.abc import Sequence
from typing import Any

from lanework.providers.adapters.anthropic_encoder import said
from lanework.providers.adapters.anthropic_server_tools import SERVER_USES, is_server_result
from lanework.providers.adapters.body import Json
from lanework.providers.encoding import dumps
from lanework.providers.messages import Thinking
from lanework.providers.model import Request

_SIGNED = ("thinking", "redacted_thinking")
_canonical = json.JSONEncoder(sort_keys=True).encode


def head_of(fields: Json) -> bytes:
    """Return what a signature covers besides the messages. A deferred tool counts from its reference on."""
    tools = [tool for tool in _bare(fields.get("tools")) if not tool.get("defer_loading")]
    return _canonical([fields.get("model"), tools, _bare(fields.get("system"))]).encode()


class Replay:
    """Takes the messages that are meant to be sent, as JSON, and has in `chunks` those that can be.

    Each message is looked at once, for as long as `source` only grows.
    """

    def __init__(self, head: bytes, source: list[bytes], tools: list[Json] | None) -> None:
        self.head = head
        self.source = source
        self._has_tools = tools is not None
        self._deferred = {tool["name"]: tool for tool in tools or () if tool.get("defer_loading")}
        # Each signed block with the digest that it was made under, which is None if that was not stored.
        self._signed: set[tuple[str, str | None]] = set()
        self._messages_seen = 0
        self._abandoned: set[str] = set()
        self._begin()

    def _begin(self) -> None:
        self.chunks: list[bytes] = []
        self.open_uses: dict[str, Json] = {}
        self._digest = hashlib.sha256(self.head)
        self._position = 0

    @property
    def prefix(self) -> str:
        return self._digest.hexdigest()[:16]

    def catch_up(self, request: Request) -> None:
        for message in request.messages[self._messages_seen :]:
            for block in message.content:
                if isinstance(block, Thinking) and block.opaque:
                    self._learn(block, block.opaque, request)
        self._messages_seen = len(request.messages)
        while self._position < len(self.source):
            chunk = self.source[self._position]
            message = json.loads(chunk)
            if self.open_uses and _ends_turn(message):
                # Leaving a use out changes the prefix of all that follows it.
                self._abandoned.update(self.open_uses)
                self._begin()
            else:
                self._add(message, chunk)
                self._position += 1

    def _learn(self, block: Thinking, opaque: Json, request: Request) -> None:
        prefix = opaque.get("sent_prefix")
        # Version 0.2 stored no digest. Its blocks go back unless the tools are known to have changed.
        if prefix is None and (request.provider_tools or (self._has_tools and opaque.get("no_tools"))):
            return
        self._signed.update([(_identity(wire), prefix) for wire in said(block)])

    def _add(self, message: Json, chunk: bytes) -> None:
        content = message["content"]
        if message["role"] == "assistant" and isinstance(content, list):
            kept = self._kept(content)
            if not kept:
                return
            if len(kept) < len(content):
                message["content"] = kept
                chunk = dumps(message).encode()
        self.chunks.append(chunk)
        blocks = _bare(message["content"])
        self._digest.update(_canonical([message["role"], blocks]).encode())
        for name in _referenced(blocks) if self._deferred else ():
            self._digest.update(_canonical(self._deferred.get(name)).encode())

    def _kept(self, blocks: Sequence[Json]) -> list[Json]:
        kept: list[Json] = []
        prefix = self.prefix
        for block in blocks:
            if block["type"] in _SIGNED:
                identity = _identity(block)
                # Thinking in the middle of a reply also follows from that reply's earlier blocks.
                fits = bool(prefix) and not self._signed.isdisjoint([(identity, prefix), (identity, None)])
            elif block["type"] in SERVER_USES:
                if fits := block["id"] not in self._abandoned:
                    self.open_uses[block["id"]] = block
            else:
                fits = not is_server_result(block) or bool(self.open_uses.pop(block["tool_use_id"], None))
            if fits:
                kept.append(block)
            else:
                prefix = ""
        while kept and len(kept) < len(blocks) and kept[-1]["type"] in _SIGNED:
            kept.pop()  # The server refuses a reply that ends in thinking.
        return kept


def _identity(block: Json) -> str:
    """A hook that edits the text of thinking breaks its signature, so the text is part of this."""
    parts = [block.get("signature"), block.get("thinking"), block.get("data")]
    return hashlib.sha256(_canonical(parts).encode()).hexdigest()


def _referenced(blocks: list[Json]) -> list[str]:
    parts = [part for block in blocks if block["type"] == "tool_result" for part in block["content"]]
    return [part["tool_name"] for part in parts if part["type"] == "tool_reference"]


def _ends_turn(message: Json) -> bool:
    blocks = _bare(message["content"])
    return message["role"] == "user" and any(block["type"] != "tool_result" for block in blocks)


def _bare(content: Any) -> list[Json]:
    """Return blocks without their cache markers, which move from request to request and are not signed."""
    if isinstance(content, str):
        return [{"type": "text", "text": content}]
    blocks = [{name: block[name] for name in block if name != "cache_control"} for block in content or ()]
    for block in blocks:
        if block.get("type") == "tool_result":
            block["content"] = _bare(block.get("content"))
    return blocks
