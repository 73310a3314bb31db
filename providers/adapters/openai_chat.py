"""The Chat Completions API, as OpenAI and the servers compatible with it speak it."""

from collections.abc import Hashable
from typing import Any, Literal, cast, get_args

from lanework.providers import vendors
from lanework.providers.adapters import openai_shared as shared
from lanework.providers.adapters import openai_tools
from lanework.providers.adapters.body import Json, Part
from lanework.providers.adapters.levels import is_openai_model, nearest_level
from lanework.providers.adapters.openai_base import OpenAIStyleModel
from lanework.providers.adapters.openai_chat_messages import encode
from lanework.providers.adapters.openai_chat_reply import ChatReader
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.errors import UsageError
from lanework.providers.model import Request, ThinkingLevel
from lanework.providers.price import Price
from lanework.providers.profiles import Profile

Dialect = Literal["openai", "generic", "openrouter", "deepseek", "vllm"]


class OpenAIChatModel(OpenAIStyleModel):
    """A model on any server that speaks Chat Completions, named "openai-chat/<id>".

    Nothing is sent, and no key is needed, until the first request.

    Example:
        model = OpenAIChatModel("qwen3", base_url="http://localhost:8000/v1", api_key="none", dialect="vllm")

    Args:
        id: The provider's id of the model, without a prefix. It does not have to be a known one.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own server.
        api_key: By default `OPENAI_API_KEY`. An agent's key callback outranks it. If the server needs
            no key, give any value.
        context_window: The window in tokens. By default it is looked up, and may be unknown.
        images: False for a model that takes no images, which then gets a note in place of each.
        extra_body: Fields to add to each request, other than `model`, `stream` and `messages`. A value of
            None removes a field.
        profile: The vendor's address and rules, for a server that has its own.
        price: Used in place of the price list's.
        dialect: How the server spells the output limit, thinking and caching: "openai", "generic",
            "openrouter", "deepseek" or "vllm". By default the URL and the id decide.

    Raises:
        UsageError: The id is empty, or an option is wrong.

    Notes:
        The dialect "openai" is the default for OpenAI's and Azure's URLs and for OpenAI's ids. "openrouter"
        and "deepseek" are the defaults for those vendors' URLs, and "generic" for all others. The output
        limit is sent as `max_completion_tokens` in "openai", and otherwise as `max_tokens`. Thinking is
        `reasoning_effort` in "openai" and "generic", and `reasoning.effort` in "openrouter". It is only on or
        off in "deepseek", as `thinking.type`, and in "vllm", as `chat_template_kwargs.enable_thinking`.

        Images and files in tool results follow the results in a user message. A stream with no
        `finish_reason` is accepted if usage and `[DONE]` follow its last content. Otherwise it is retried, as
        is one that stops for a tool call and holds none.

        Each server gets its own reasoning back in the form that it needs. OpenRouter gets
        `reasoning_details`, Mistral thinking parts, and Groq nothing. DeepSeek's and Kimi's thinking models
        get `reasoning_content` on every reply, blank if there is none. Gemini 3 gets its thought signatures,
        or Google's placeholder for another model's call.
    """

    _vendor = vendors.OPENAI_CHAT
    _path = "/chat/completions"
    _history_field = "messages"
    _tool_forms = openai_tools.CHAT_FORMS

    def __init__(
        self,
        id: str,
        *,
        base_url: str | None = None,
        api_key: str | None = None,
        context_window: int | None = None,
        images: bool = True,
        extra_body: dict[str, Any] | None = None,
        dialect: Dialect | None = None,
        profile: Profile | None = None,
        price: Price | None = None,
    ) -> None:
        super().__init__(
            id,
            base_url=base_url,
            api_key=api_key,
            context_window=context_window,
            images=images,
            extra_body=extra_body,
            profile=profile,
            price=price,
        )
        if dialect is not None and dialect not in get_args(Dialect):
            raise UsageError(f"Unknown dialect {dialect!r}. Use one of: {', '.join(get_args(Dialect))}.")
        self._chosen_dialect = dialect

    def _guessed_rules(self) -> Profile:
        if self._chosen_dialect:
            return vendors.BY_DIALECT[self._chosen_dialect]
        is_openai = "api.openai.com" in self._url() or is_openai_model(self.id)
        return vendors.vendor_at(self._url()) or (vendors.OPENAI_CHAT if is_openai else vendors.GENERIC)

    def _fields(self, request: Request) -> Json:
        profile, options = self._profile(), request.options
        fields = openai_tools.chat_fields(self._offered_tools(request))
        functions = [{"type": "function", "function": shared.function(tool)} for tool in request.tools]
        tools = functions + fields.pop("tools")
        named = {"type": "function", "function": {"name": options.tool_choice}}
        fields |= {
            "stream_options": {"include_usage": True},
            "tools": tools or None,
            profile.max_tokens_field: options.max_output_tokens,
            "service_tier": "priority" if request.fast else None,
            "tool_choice": self._tool_choice(request, named) if tools else None,
            "temperature": options.temperature,
            "top_p": options.top_p,
            "stop": list(options.stop) or None,
            profile.seed_field: options.seed,
        }
        if request.system_prompt.strip():
            fields["messages"] = [{"role": "system", "content": request.system_prompt}]
        if profile.cache_field == "prompt_cache_key":
            fields["prompt_cache_key"] = shared.prompt_cache_key(request)
        elif profile.cache_field == "cache_control" and request.purpose != "summary":
            fields["cache_control"] = {"type": "ephemeral"}
        if level := nearest_level(request.thinking, self._levels()):
            fields[profile.thinking_field] = _thinking(level)[profile.thinking_field]
        if output := self._output_format(request):
            fields["response_format"] = {"type": "json_schema", "json_schema": output}
        return shared.without(fields, self._refused(request))

    def _variant(self, fields: Json, request: Request) -> Hashable:
        return self._profile()

    def _encode(self, part: Part, variant: Hashable) -> list[Json]:
        return encode(part, cast(Profile, variant))

    def _reader(self, fields: Json) -> ReplyReader:
        return ChatReader(fields, keeps_call_ids=self._profile().call_ids != "portable")


def _thinking(level: ThinkingLevel) -> Json:
    """Return a level as each of the fields that servers take it in."""
    return {
        "reasoning_effort": shared.effort(level),
        "reasoning": {"effort": shared.effort(level)},
        "thinking": {"type": "disabled" if level == "off" else "enabled"},
        "chat_template_kwargs": {"enable_thinking": level != "off"},
    }
