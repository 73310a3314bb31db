"""Gemini's own API, as Google AI serves it."""

import re
from collections.abc import Hashable
from functools import cached_property
from typing import ClassVar, cast
from urllib.parse import quote, urlsplit

from attrs import evolve

from lanework.providers.adapters.base import HttpModel
from lanework.providers.adapters.body import Json, Part
from lanework.providers.adapters.gemini_contents import Rules, contents_of
from lanework.providers.adapters.gemini_reply import GeminiReader
from lanework.providers.adapters.levels import Levels, gemini_levels, gemini_version, nearest_level
from lanework.providers.adapters.notices import warn_once
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.adapters.transport import Api
from lanework.providers.model import ModelInfo, Request
from lanework.providers.provider_tools import ProviderTool
from lanework.providers.schema_subset import schema_subset
from lanework.providers.vendors import GOOGLE

_BUDGETS = {"off": 0, "minimal": 512, "low": 2048, "medium": 8192, "high": 24576}
_ROOM_FOR_AN_ANSWER = 1024
_TOOL_FIELDS = {"web_search": "googleSearch", "web_fetch": "urlContext", "code_execution": "codeExecution"}
_SHOW_SERVER_CALLS = "includeServerSideToolInvocations"


class GeminiModel(HttpModel):
    """A model on the Gemini API, named "google/<id>". For Vertex, see `VertexGeminiModel`.

    Nothing is sent, and no key is needed, until the first request.

    Example:
        agent = Agent(model=GeminiModel("gemini-3.8-flash", extra_body={"generationConfig": {"topK": 20}}))

    Args:
        id: Google's id of the model, without a prefix. It does not have to be a known one.
        base_url: By default `GOOGLE_GEMINI_BASE_URL`, or else Google's own server. "/v1beta" is added,
            unless the URL ends in a version.
        api_key: By default `GEMINI_API_KEY` or `GOOGLE_API_KEY`. An agent's key callback outranks it.
        context_window: The window in tokens. By default it is looked up, and may be unknown.
        images: False for a model that takes no images, which then gets a note in place of each.
        extra_body: Fields to add to each request, other than `contents`. Those in `generationConfig` and
            `toolConfig` are set beside Lanework's own. A value of None removes a field.
        profile: The rules of a server that differs from Google's.
        price: What the model costs, if the price list lacks it or is wrong.

    Raises:
        UsageError: The id is empty, or an option is wrong.

    Notes:
        Thinking is a level from Gemini 3 on, and a budget of tokens on 2.5. Thought signatures go back on the
        parts that carried them, and another model's calls get Google's documented stand-in. A search is
        billed by the query, and before Gemini 3 by the reply. What provider tools read counts as input
        tokens.

        A blocked prompt or reply is a "refusal". A malformed call or an empty reply is tried again. A reply
        that Gemini 4 stops with a continuation token ends as "length".
    """

    _vendor = GOOGLE
    _api = Api(follows_redirects=False)  # The key's header would go along to any host.
    _history_field = "contents"
    _api_version: ClassVar[str] = "v1beta"
    # Whether the server has to be asked for the parts that hold its own tools' calls.
    _asks_for_server_calls: ClassVar[bool] = True

    @cached_property
    def _is_before_3(self) -> bool:
        return gemini_version(self.id) < (3, 0)

    async def describe(self) -> ModelInfo:
        info = await super().describe()
        files = info.profile.files if info.images else ()
        return evolve(info, files=files, native_output=info.profile.native_output)

    def _levels(self) -> Levels:
        given = self._profile().thinking_levels
        return gemini_levels(self.id) if given is None else cast(Levels, given)

    def _resource(self) -> str:
        return self.id if "/" in self.id else f"models/{self.id}"

    def _request_path(self) -> str:
        has_version = re.search(r"/v\d+((alpha|beta)\d*)?/?$", urlsplit(self._url()).path)
        version = "" if has_version else f"/{self._api_version}"
        return f"{version}/{quote(self._resource(), safe='/@')}:streamGenerateContent?alt=sse"

    def _fields(self, request: Request) -> Json:
        # The URL names the model and asks for a stream.
        fields: Json = {"model": None, "stream": None, "generationConfig": self._config(request)}
        if request.system_prompt.strip():
            fields["systemInstruction"] = {"parts": [{"text": request.system_prompt}]}
        return fields | self._tools(request)

    def _config(self, request: Request) -> Json:
        options = request.options
        config: Json = {
            "maxOutputTokens": options.max_output_tokens,
            "temperature": options.temperature,
            "topP": options.top_p,
            "stopSequences": list(options.stop) or None,
            "seed": options.seed,
            "thinkingConfig": self._thinking(request),
        }
        if request.output_schema is not None:
            config["responseMimeType"] = "application/json"
            config["responseJsonSchema"] = self._output_schema(request.output_schema)
        refused = self._profile().refused_fields
        return {name: value for name, value in config.items() if value is not None and name not in refused}

    def _output_schema(self, schema: Json) -> Json:
        # The reply is held to this schema, so cutting off a recursion would forbid the deeper values.
        profile = self._profile()
        refused = tuple([name for name in profile.refused_in_schemas if name != "recursion"])
        return schema_subset(schema, evolve(profile, refused_in_schemas=refused))

    def _thinking(self, request: Request) -> Json | None:
        level = nearest_level(request.thinking, self._levels())
        if level is None:
            return None
        if self._is_before_3:
            budget = _BUDGETS[level]
            if limit := request.options.max_output_tokens:
                # Thinking counts towards the limit, so it has to leave room for an answer.
                budget = min(budget, max(_BUDGETS["minimal"], limit - _ROOM_FOR_AN_ANSWER))
            return {"thinkingBudget": budget, "includeThoughts": request.thinking != "off"}
        return {"thinkingLevel": level.upper(), "includeThoughts": request.thinking != "off"}

    def _tools(self, request: Request) -> Json:
        built_in: list[Json] = [
            {_TOOL_FIELDS[tool.type]: {}} for tool in request.provider_tools if self._takes(tool, request)
        ]
        functions = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
            for tool in request.tools
        ]
        tools: list[Json] = [{"functionDeclarations": functions}] if functions else []
        config: Json = {}
        if built_in and self._asks_for_server_calls and not self._is_before_3:
            config[_SHOW_SERVER_CALLS] = True
        # "auto" is the default, and the server refuses to be told so beside its own tools.
        if functions and request.options.tool_choice not in (None, "auto"):
            config["functionCallingConfig"] = _calling(request.options.tool_choice)
        return {"tools": [*tools, *built_in] or None, "toolConfig": config or None}

    def _takes(self, tool: ProviderTool, request: Request) -> bool:
        if tool.type not in self._profile().server_tools:
            reason = "its server has no such tool"
        elif getattr(tool, "allowed_domains", ()):
            reason = "it cannot keep to allowed_domains"
        elif self._is_before_3 and (request.tools or request.output_schema is not None):
            reason = "before Gemini 3 it cannot be combined with function tools or native output"
        else:
            return True
        warn_once(f"{self.name} is not given {tool.type}: {reason}.")
        return False

    def _variant(self, fields: Json, request: Request) -> Hashable:
        return Rules(
            signed_calls=not self._is_before_3,
            media_in_results=not self._is_before_3,
            server_calls=bool(fields.get("toolConfig", {}).get(_SHOW_SERVER_CALLS)),
        )

    def _encode(self, part: Part, variant: Hashable) -> list[Json]:
        return contents_of(part, cast(Rules, variant))

    def _reader(self, fields: Json) -> ReplyReader:
        # Older models are billed once for a grounded reply, however many searches it took.
        return GeminiReader(bills_each_query=not self._is_before_3)


def _calling(choice: str | None) -> Json:
    if choice == "none":
        return {"mode": "NONE"}
    if choice == "required":
        return {"mode": "ANY"}
    return {"mode": "ANY", "allowedFunctionNames": [choice]}
