"""Models by name."""

import importlib
import re
from collections.abc import Callable

from lanework.providers.adapters.address import server_url
from lanework.providers.errors import UsageError
from lanework.providers.model import Model
from lanework.providers.vendors import ROUTES, Route

# An adapter is imported on first use, so that a program waits only for the one that it needs.
ADAPTER_MODULES = {
    "AnthropicModel": "lanework.providers.adapters.anthropic_messages",
    "BedrockClaudeModel": "lanework.providers.adapters.anthropic_clouds",
    "VertexClaudeModel": "lanework.providers.adapters.anthropic_clouds",
    "GeminiModel": "lanework.providers.adapters.gemini",
    "VertexGeminiModel": "lanework.providers.adapters.gemini_vertex",
    "OpenAIChatModel": "lanework.providers.adapters.openai_chat",
    "OpenAIResponsesModel": "lanework.providers.adapters.openai_responses",
}

_CURRENT = {
    "anthropic/claude-": "opus-5-6 sonnet-5-6 fable-5-2 mythos-5-2 opus-5-5 sonnet-5-5 haiku-5-5 fable-5-1"
    " mythos-5-1 opus-5 sonnet-5 fable-5 mythos-5 opus-4-8 opus-4-7 opus-4-6 sonnet-4-6 haiku-4-5",
    "openai/gpt-": "6.3-astra 6.2-astra 6.2-sol 6.1-sol 6.1-terra 6-astra 6-sol 6-luna 5.6-sol 5.6-terra"
    " 5.6-luna 5.5 5.4 5.4-mini 5.4-nano",
    "google/gemini-": "4-neon 4-hydrogen 4-carbon 4-argon 3.8-flash 3.6-flash 3.5-flash-lite 3.1-flash-lite",
}


def load_adapter(class_name: str) -> Callable[..., Model]:
    module = importlib.import_module(ADAPTER_MODULES[class_name])
    adapter: Callable[..., Model] = getattr(module, class_name)
    return adapter


def resolve_model(name: str) -> Model:
    """Return the model for a name such as "anthropic/<id>". The id does not have to be a known one.

    The prefix is "anthropic", "openai" (the Responses API), "openai-chat" (any Chat Completions server) or
    another vendor's, such as "azure", "ollama" or "openrouter". The id may hold slashes of its own.
    Nothing is sent and no key is needed until the first request.

    Raises:
        UsageError: The name has another prefix, or no id.
    """
    prefix = model_id = ""
    if isinstance(name, str):
        prefix, _, model_id = name.partition("/")
    routes = [route for route in ROUTES if route.prefix == prefix and _fits(route, model_id)]
    if not routes or not model_id.strip():
        known = sorted({route.prefix for route in ROUTES})
        # Other libraries put a colon there.
        if isinstance(name, str) and name.partition(":")[0] in known and name.partition(":")[2]:
            raise UsageError(f"{name!r} is not a model name. Write it as {name.replace(':', '/', 1)!r}.")
        prefixes = ", ".join(known)
        raise UsageError(
            f'{name!r} is not a model name. Use "anthropic/<id>", "openai/<id>" (Responses API) '
            f'or "openai-chat/<id>" (any Chat Completions server). All the prefixes are: {prefixes}.'
        )
    return load_adapter(routes[0].adapter)(model_id, profile=routes[0].profile)


def _fits(route: Route, model_id: str) -> bool:
    url = server_url(None, route.profile) if route.urls and route.profile else ""
    return bool(re.search(route.ids, model_id) and re.search(route.urls, url))


def known_models() -> list[str]:
    """Return the names of the current hosted models, for a menu."""
    return [prefix + model for prefix, models in _CURRENT.items() for model in models.split()]
