"""Messages, usage, the model protocol and the models that implement it."""

import importlib
from typing import TYPE_CHECKING

from lanework.providers.catalog import known_models, resolve_model
from lanework.providers.encoding import to_json
from lanework.providers.errors import LaneworkError, ModelError, UsageError
from lanework.providers.messages import (
    AssistantMessage,
    Image,
    Message,
    Text,
    Thinking,
    ToolCall,
    ToolResultMessage,
    Usage,
    UserMessage,
)
from lanework.providers.model import (
    Delta,
    Exchange,
    Model,
    ModelInfo,
    Request,
    RequestOptions,
    ThinkingLevel,
    ToolSpec,
)
from lanework.providers.retry import RetryPolicy
from lanework.providers.scripted import ScriptedModel
from lanework.providers.scripted_reply import ScriptedReply

if TYPE_CHECKING:
    from lanework.providers.adapters.anthropic_messages import AnthropicModel
    from lanework.providers.adapters.openai_chat import OpenAIChatModel
    from lanework.providers.adapters.openai_responses import OpenAIResponsesModel

__all__ = [
    "AnthropicModel",
    "AssistantMessage",
    "Delta",
    "Exchange",
    "Image",
    "LaneworkError",
    "Message",
    "Model",
    "ModelError",
    "ModelInfo",
    "OpenAIChatModel",
    "OpenAIResponsesModel",
    "Request",
    "RequestOptions",
    "RetryPolicy",
    "ScriptedModel",
    "ScriptedReply",
    "Text",
    "Thinking",
    "ThinkingLevel",
    "ToolCall",
    "ToolResultMessage",
    "ToolSpec",
    "Usage",
    "UsageError",
    "UserMessage",
    "known_models",
    "resolve_model",
    "to_json",
]

# An adapter is loaded on first use, so that a program waits only for the one that it needs.
_ADAPTER_MODULES = {
    "AnthropicModel": "anthropic_messages",
    "OpenAIChatModel": "openai_chat",
    "OpenAIResponsesModel": "openai_responses",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _ADAPTER_MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__name__}.adapters.{_ADAPTER_MODULES[name]}"), name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_ADAPTER_MODULES})
