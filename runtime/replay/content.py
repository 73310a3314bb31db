"""A request as its content alone: the same in every session that says the same."""

import hashlib
import json
import operator
import re
from typing import Any

from attrs import frozen

from lanework.providers import (
    Exchange,
    File,
    Image,
    Message,
    ProviderToolCall,
    Request,
    Text,
    ToolCall,
    ToolResultMessage,
    to_json,
)
from lanework.runtime.replay.wording import as_released

Json = dict[str, Any]

ENGINE_ID = re.compile(r"call_[0-9a-f]+-\d+_\d+")
SAMPLING_OPTIONS = ("temperature", "top_p", "stop", "seed", "tool_choice")
_PLACEHOLDER = re.compile(r"call_#(#*)(\d+)")


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=repr).encode()).hexdigest()[:16]


@frozen(eq=False, repr=False)
class Link:
    """A message, and through `before` all those ahead of it. `key` stands for them all."""

    before: "Link | None"
    message: Json
    message_key: str
    key: str
    length: int

    @staticmethod
    def after(before: "Link | None", message: Json) -> "Link":
        own = digest(message)
        return Link(
            before, message, own, digest(before and before.key, own), before.length + 1 if before else 1
        )


def links_up_to(link: Link | None) -> list[Link]:
    links = []
    while link is not None:
        links.append(link)
        link = link.before
    return links[::-1]


@frozen(kw_only=True, eq=False)
class Content:
    """All that decides a reply. Headers and deadlines are no part of it."""

    model: str
    purpose: str
    settings: Json
    system_prompt: str
    tools: list[Json]
    last: Link | None

    @property
    def key(self) -> str:
        head = self.model, self.purpose, self.settings, self.system_prompt, list(map(as_released, self.tools))
        return digest(*head, self.last and self.last.key)


class CallIds:
    """Numbers the engine's call ids in the order that a conversation mentions them, as call_#1 and so on."""

    def __init__(self) -> None:
        self._ids: list[str] = []
        self._numbers: dict[str, int] = {}

    def hide(self, data: Any, *, learn: bool) -> Any:
        def number(match: re.Match[str]) -> str:
            if learn and match[0] not in self._numbers:
                self._ids.append(match[0])
                self._numbers[match[0]] = len(self._ids)
            return f"call_#{self._numbers[match[0]]}" if match[0] in self._numbers else match[0]

        # Text that only looks like a placeholder gets one more mark, which `restore` takes off.
        text = _PLACEHOLDER.sub(r"call_##\1\2", json.dumps(data, default=repr))
        return json.loads(ENGINE_ID.sub(number, text))

    def restore(self, data: Any) -> Any:
        def original(match: re.Match[str]) -> str:
            if match[1]:
                return f"call_{match[1]}{match[2]}"
            return self._ids[int(match[2]) - 1] if 0 < int(match[2]) <= len(self._ids) else match[0]

        return json.loads(_PLACEHOLDER.sub(original, json.dumps(data)))


class _Conversation:
    def __init__(self) -> None:
        self.messages: list[Message] = []
        self.ids = CallIds()
        self.last: Link | None = None


def content_of(model: str, request: Request, exchange: Exchange) -> tuple[Content, CallIds]:
    """Only the messages that are new since the last request of this conversation are encoded."""
    known, messages = exchange.cache.get(_Conversation), request.messages
    if (
        not known
        or len(known.messages) > len(messages)
        or not all(map(operator.is_, known.messages, messages))
    ):
        known = exchange.cache[_Conversation] = _Conversation()
    for message in messages[len(known.messages) :]:
        known.messages.append(message)
        known.last = Link.after(known.last, known.ids.hide(message_json(message), learn=True))
    content = Content(
        model=model,
        purpose=request.purpose,
        settings=_settings(request),
        system_prompt=request.system_prompt,
        tools=[to_json(spec) for spec in request.tools],
        last=known.last,
    )
    return content, known.ids


def _settings(request: Request) -> Json:
    """Only what is set is listed, so a recording still matches after a new option has been added."""
    settings: Json = {
        "thinking": request.thinking,
        "fast": request.fast or None,
        "max_output_tokens": request.options.max_output_tokens,
        "provider_tools": [to_json(each) for each in request.provider_tools] or None,
        "output_schema": request.output_schema,
        **{name: getattr(request.options, name) for name in SAMPLING_OPTIONS},
        "stop": list(request.options.stop) or None,
    }
    # 0 and 0.0 are the same temperature, but their JSON differs.
    settings |= {
        name: float(settings[name]) for name in ("temperature", "top_p") if settings[name] is not None
    }
    return {name: value for name, value in settings.items() if value is not None}


def message_json(message: Message) -> Json:
    """Thinking is left out: the host has no say in it, and its signature is bound to one session's ids."""
    data: Json = {"role": message.role}
    if isinstance(message, ToolResultMessage):
        data |= {"call": message.call_id, "name": message.name, "is_error": message.is_error}
    content: list[object] = []
    for block in message.content:
        if isinstance(block, Text):
            content.append(block.text)
        elif isinstance(block, Image):
            content.append({"image": block.media_type, "digest": digest(block.data)})
        elif isinstance(block, File):
            content.append({"file": block.media_type, "name": block.name, "digest": digest(block.data)})
        elif isinstance(block, ProviderToolCall):
            content.append({"provider_tool": block.name, "args": block.args, "result": block.result})
        elif isinstance(block, ToolCall):
            content.append({"call": block.id, "name": block.name, "args": block.args})
    return data | {"content": content}
