"""Messages, usage, the model protocol and the models that implement it."""

from lanework.providers.adapters.anthropic_messages import AnthropicModel
from lanework.providers.adapters.openai_chat import OpenAIChatModel
from lanework.providers.adapters.openai_responses import OpenAIResponsesModel
from lanework.providers.catalog import known_models, resolve_model
from lanework.providers.encoding import to_json
from lanework.providers.errors import FailureKind, LaneworkError, ModelError, UsageError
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

__all__ = [
    "AnthropicModel",
    "AssistantMessage",
    "Delta",
    "Exchange",
    "FailureKind",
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
