"""Messages, usage, the model protocol and the models that implement it."""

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

__all__ = [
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
    "Request",
    "RequestOptions",
    "Text",
    "Thinking",
    "ThinkingLevel",
    "ToolCall",
    "ToolResultMessage",
    "ToolSpec",
    "Usage",
    "UsageError",
    "UserMessage",
    "to_json",
]
