"""The vendors, each a row of data, and the rules that follow a family of models to any server."""

import re
from functools import lru_cache
from typing import Any

from attrs import evolve, frozen

from lanework.providers.profiles import Profile

_PDF = ("application/pdf",)
_PATTERNS = ("ecma_pattern", "backtracking_pattern")
# What these models take on any server. A limit on attachments leaves room for the text of the request.
_CLAUDE: dict[str, Any] = {
    "reasoning_bound_to_prefix": True,
    "refused_in_schemas": ("old_draft", "root_union", "ecma_pattern", "odd_property_name"),
    "max_image_side": 8000,
    "many_images": (20, 2000),
    "max_images": 100,
    "max_pdf_pages": 100,
    "max_attachment_bytes": 28_000_000,
}
_GROK: dict[str, Any] = {
    "refused_in_schemas": (
        *("old_draft", "root_union", "boolean_schema", "ecma_pattern"),
        *("minLength", "maxLength", "minItems", "maxItems", "minContains", "maxContains"),
    ),
    "image_types": ("image/jpeg", "image/png"),
}
# Behind an API other than its own, Gemini is given tools in its subset of OpenAPI.
_GEMINI_BY_PROXY = (
    *("old_draft", "root_union", "boolean_schema", "array_without_items", "type_list", "non_string_enum"),
    *("$schema", "$ref", "allOf", "oneOf", "const", "prefixItems", "patternProperties", "propertyNames"),
    *("exclusiveMinimum", "exclusiveMaximum", "ecma_pattern"),
)

ANTHROPIC = Profile(
    prefix="anthropic",
    protocol="messages",
    base_url="https://api.anthropic.com",
    url_variables=("ANTHROPIC_BASE_URL",),
    key_variables=("ANTHROPIC_API_KEY", "ANTHROPIC_AUTH_TOKEN"),
    price_list="anthropic",
    tool_prices=(("web_search", 0.01),),
    files=("application/pdf", "text/*"),
    server_tools=("web_search", "web_fetch", "code_execution"),
    **_CLAUDE,
)
# The clients of these two make the real URL of the region, so `base_url` only stands for the cloud.
BEDROCK = evolve(
    ANTHROPIC,
    prefix="bedrock",
    base_url="https://bedrock-runtime.amazonaws.com",
    url_variables=("ANTHROPIC_BEDROCK_BASE_URL", "AWS_ENDPOINT_URL_BEDROCK_RUNTIME"),
    key_variables=("AWS_BEARER_TOKEN_BEDROCK",),
    needs_key=False,
    price_list="aws",
    refused_fields=("speed",),
    server_tools=(),
)
VERTEX_CLAUDE = evolve(
    BEDROCK,
    prefix="vertex",
    base_url="https://aiplatform.googleapis.com/v1",
    url_variables=("ANTHROPIC_VERTEX_BASE_URL",),
    key_variables=("GOOGLE_OAUTH_ACCESS_TOKEN", "CLOUDSDK_AUTH_ACCESS_TOKEN"),
    price_list="google",
    server_tools=("web_search",),
)
OPENAI = Profile(
    prefix="openai",
    protocol="responses",
    base_url="https://api.openai.com/v1",
    url_variables=("OPENAI_BASE_URL",),
    key_variables=("OPENAI_API_KEY",),
    price_list="openai",
    # Code execution is billed by the container, and this is the smallest.
    tool_prices=(("web_search", 0.01), ("code_execution", 0.03)),
    files=_PDF,
    max_tokens_field="max_completion_tokens",
    cache_field="prompt_cache_key",
    server_tools=("web_search", "code_interpreter"),
    reasoning_bound_to_prefix=False,
    refused_in_schemas=("old_draft", "root_union", "array_without_items", *_PATTERNS),
    max_images=500,
    max_attachment_bytes=45_000_000,
)
OPENAI_CHAT = evolve(OPENAI, prefix="openai-chat", protocol="chat")
AZURE = evolve(
    OPENAI,
    prefix="azure",
    base_url="",
    base_path="/openai/v1",
    url_variables=("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_BASE_URL"),
    key_variables=("AZURE_OPENAI_API_KEY",),
    key_header="api-key",
    price_list="azure",
    max_images=50,
    max_pdf_pages=100,
)
AZURE_CHAT = evolve(AZURE, protocol="chat")
OPENROUTER = Profile(
    prefix="openrouter",
    base_url="https://openrouter.ai/api/v1",
    url_variables=("OPENROUTER_BASE_URL",),
    key_variables=("OPENROUTER_API_KEY",),
    price_list="openrouter",
    files=_PDF,
    output_with_tools=False,
    thinking_field="reasoning",
    server_tools=("openrouter:web_search", "openrouter:web_fetch"),
    reasoning_bound_to_prefix=False,
    refused_in_schemas=OPENAI.refused_in_schemas,
)
OLLAMA = Profile(
    prefix="ollama",
    base_url="http://localhost:11434/v1",
    base_path="/v1",
    url_variables=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
    key_variables=("OLLAMA_API_KEY",),
    needs_key=False,
    output_with_tools=False,
    thinking_levels=("off", "low", "medium", "high"),
    reasoning_bound_to_prefix=False,
    refused_in_schemas=("boolean_schema",),
    image_types=("image/jpeg", "image/png", "image/webp"),
)
GROQ = Profile(
    prefix="groq",
    base_url="https://api.groq.com/openai/v1",
    base_path="/openai/v1",
    url_variables=("GROQ_BASE_URL",),
    key_variables=("GROQ_API_KEY",),
    price_list="groq",
    output_with_tools=False,
    # It reports usage unasked, and most of its models refuse their own reasoning back.
    refused_fields=("stream_options", "service_tier", "messages.reasoning", "messages.reasoning_content"),
    tool_prices=(("web_search", 0.005), ("web_fetch", 0.001)),
    reasoning_bound_to_prefix=False,
    refused_in_schemas=("old_draft", *_PATTERNS),
    max_images=5,
    max_image_side=5760,
    max_attachment_bytes=3_500_000,
)
MISTRAL = Profile(
    prefix="mistral",
    base_url="https://api.mistral.ai/v1",
    base_path="/v1",
    url_variables=("MISTRAL_BASE_URL",),
    key_variables=("MISTRAL_API_KEY",),
    price_list="mistral",
    files=_PDF,
    file_part="document_url",
    output_with_tools=False,
    thinking_levels=("off", "high"),
    seed_field="random_seed",
    # It refuses every field that it does not know, and reports usage unasked.
    refused_fields=("stream_options", "service_tier", "messages.reasoning_content"),
    reasoning_bound_to_prefix=False,
    alternating_roles=True,
    call_ids="nine_characters",
    refused_in_schemas=("old_draft", "ecma_pattern"),
    max_images=8,
    max_image_side=10_000,
)
DEEPSEEK = Profile(
    prefix="deepseek",
    base_url="https://api.deepseek.com",
    url_variables=("DEEPSEEK_BASE_URL",),
    key_variables=("DEEPSEEK_API_KEY",),
    price_list="deepseek",
    native_output=False,
    thinking_field="thinking",
    thinks_by_default=True,
    refused_fields=("seed",),
    refused_while_thinking=("forced_call",),
    missing_reasoning="",
    reasoning_bound_to_prefix=False,
    refused_in_schemas=("old_draft", "ecma_pattern"),
)
XAI = Profile(
    prefix="xai",
    base_url="https://api.x.ai/v1",
    base_path="/v1",
    url_variables=("XAI_BASE_URL",),
    key_variables=("XAI_API_KEY",),
    price_list="x-ai",
    tool_prices=(("web_search", 0.005), ("code_execution", 0.005)),
    # Only its Responses API has these.
    server_tools=("web_search", "code_interpreter"),
    reasoning_bound_to_prefix=False,
    **_GROK,
)
GOOGLE = Profile(
    prefix="google",
    protocol="gemini",
    base_url="https://generativelanguage.googleapis.com",
    url_variables=("GOOGLE_GEMINI_BASE_URL",),
    key_variables=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    key_header="x-goog-api-key",
    price_list="google",
    call_ids="own",
    reasoning_bound_to_prefix=False,
    refused_in_schemas=(
        "$schema",
        "old_draft",
        "root_union",
        "recursion",
        "boolean_schema",
        "allOf",
        "const",
        "array_without_items",
    ),
    image_types=("image/jpeg", "image/png", "image/webp"),
    max_images=900,
    max_pdf_pages=900,
    tool_prices=(("web_search", 0.014),),
    # A text document reaches the model as text, which keeps its name and mends its encoding.
    files=("application/pdf",),
    server_tools=("web_search", "web_fetch", "code_execution"),
)
VERTEX_GEMINI = evolve(
    GOOGLE,
    prefix="vertex",
    base_url="https://aiplatform.googleapis.com",
    url_variables=("GOOGLE_VERTEX_BASE_URL",),
    key_variables=("GOOGLE_API_KEY", "GEMINI_API_KEY"),
)
# These two have no address. They are the rules of servers that a host runs, and names with `base_url=`.
GENERIC = Profile(
    output_with_tools=False,
    reasoning_bound_to_prefix=False,
)
VLLM = Profile(
    output_with_tools=False,
    thinking_field="chat_template_kwargs",
    reasoning_bound_to_prefix=False,
)

BY_DIALECT = {
    "openai": OPENAI_CHAT,
    "generic": GENERIC,
    "openrouter": OPENROUTER,
    "deepseek": DEEPSEEK,
    "vllm": VLLM,
}

# A model that is given a vendor's URL, and no profile, follows that vendor's rules.
_BY_URL = {
    r"openrouter\.ai/": OPENROUTER,
    r"api\.deepseek\.com": DEEPSEEK,
    r"openai\.azure\.com": AZURE,
    r"api\.groq\.com": GROQ,
    r"api\.mistral\.ai": MISTRAL,
    r"api\.x\.ai": XAI,
    r"//ollama\.com|:11434(/|$)": OLLAMA,
}

# A pattern that is searched for in a model's id, and the fields that it sets. Later rules win.
_FAMILIES: tuple[tuple[str, dict[str, Any]], ...] = (
    (r"gemma", {"alternating_roles": True}),
    (r"claude", _CLAUDE),
    (r"grok-", _GROK),
    (
        r"gemini",
        {
            "reasoning_bound_to_prefix": False,
            "refused_in_schemas": ("ecma_pattern",),
            "image_types": ("image/jpeg", "image/png", "image/webp"),
            "max_file_bytes": 66_000_000,
            "max_attachment_bytes": 90_000_000,
        },
    ),
    (r"deepseek", {"reasoning_bound_to_prefix": False}),
    (r"kimi", {"reasoning_bound_to_prefix": False, "call_ids": "numbered"}),
    (
        r"(mi|magi|mini|code|dev|math)stral|(mi|pi|vo)xtral",
        {"alternating_roles": True, "call_ids": "nine_characters"},
    ),
    (r"gemini-[12]\.", {"output_with_tools": False}),
)

# What single models take of OpenAI's two APIs: patterns for the prefix of the row whose rules apply and for
# the model's id, and the fields that they set. Later rules win.
_GPT = r"(^|openai[./])"
_MODELS: tuple[tuple[str, str, dict[str, Any]], ...] = (
    (
        "",
        _GPT + r"(o\d|gpt-([5-9]|\d\d(?!-turbo)))(?!.*-chat)",
        {
            "refused_fields": ("stop",),
            "refused_while_thinking": ("temperature", "top_p"),
            "thinks_by_default": True,
        },
    ),
    ("", _GPT + r"gpt-5\.[1-4](?!\d|.*-(pro|codex))", {"thinks_by_default": False}),
    (
        "openai|azure",
        r"^(gpt-3|gpt-4(-|$)|o1-(mini|preview))",
        {"files": (), "native_output": False, "server_tools": ()},
    ),
    ("openai|azure", r"^o3-mini|gpt-oss", {"files": ()}),
    ("^openai$", r"^gpt-(5\.([4-9]|\d\d)|[6-9])(?!.*-chat)", {"late_tools": True}),
    ("^anthropic$", r"^claude-[a-z]+-(4-[5-9]|[5-9])(?!\d)", {"late_tools": True}),
    (
        "openai",
        r"-search-(preview|api)",
        {
            "server_tools": ("web_search_options",),
            "refused_fields": ("temperature", "top_p", "seed", "stop"),
            "thinking_levels": (),
        },
    ),
    ("^(?!google|vertex)", r"gemini", {"refused_in_schemas": _GEMINI_BY_PROXY}),
    ("", r"deepseek-(reasoner|v[4-9])", {"missing_reasoning": ""}),
    ("deepseek", r"deepseek-chat", {"thinks_by_default": False}),
    # Kimi takes an empty string for no reasoning at all.
    ("", r"kimi-(k2-thinking|k2[.p][5-9]|k[3-9]|for-coding)", {"missing_reasoning": " "}),
    # Google documents this value for calls that Gemini did not make. OpenRouter adds it by itself.
    (
        "^(?!openrouter)",
        r"gemini-([3-9]|(pro|flash|flash-lite)-latest)",
        {"missing_signature": "skip_thought_signature_validator"},
    ),
    (
        "openrouter",
        r"^anthropic/",
        {"cache_field": "cache_control", "refused_while_thinking": ("temperature", "top_p", "forced_call")},
    ),
    ("openrouter", r"^(openai/(gpt-\d|o\d)|anthropic/)", {"output_with_tools": True}),
    ("groq", r"llama|kimi|compound", {"thinking_levels": ()}),
    ("groq", r"llama-?3|compound|qwen3-32b", {"native_output": False}),
    ("groq", r"qwen3-32b", {"thinking_levels": ("off",)}),
    ("groq", r"gpt-oss", {"server_tools": ("groq:browser_search", "groq:code_interpreter")}),
    (
        "groq",
        r"compound",
        {"server_tools": ("compound:web_search", "compound:visit_website", "compound:code_interpreter")},
    ),
    (
        "mistral",
        r"(magi|mini|code|dev)stral|[pmv][io]xtral|nemo|large-latest|-2[345]\d\d",
        {"thinking_levels": ()},
    ),
    ("xai", r"^grok-(?!2|3(?!-mini)|.*non-reasoning)", {"refused_fields": ("stop",)}),
    ("xai", r"^grok-([23]|4(-|$)|4\.20|code|build)", {"thinking_levels": ()}),
    ("xai", r"^grok-3-mini", {"thinking_levels": ("low", "high")}),
)


@frozen
class Route:
    """What a prefix of a model's name stands for. The first route that fits a name is taken.

    Attributes:
        adapter: The class, by its name in `catalog.ADAPTER_MODULES`.
        profile: None for the adapter's own vendor.
        ids: A pattern that is searched for in the id, where one prefix has several adapters.
        urls: Another, which is searched for in the URL that the profile's variables give.
    """

    prefix: str
    adapter: str
    profile: Profile | None = None
    ids: str = ""
    urls: str = ""


ROUTES = (
    Route("anthropic", "AnthropicModel"),
    Route("bedrock", "BedrockClaudeModel"),
    Route("vertex", "VertexClaudeModel", ids="claude"),
    Route("openai", "OpenAIResponsesModel"),
    Route("openai-chat", "OpenAIChatModel"),
    # Azure has no Responses API below a deployment's own URL.
    Route("azure", "OpenAIChatModel", AZURE_CHAT, urls="/deployments/"),
    Route("azure", "OpenAIResponsesModel", AZURE),
    Route("openrouter", "OpenAIChatModel", OPENROUTER),
    Route("ollama", "OpenAIChatModel", OLLAMA),
    Route("groq", "OpenAIChatModel", GROQ),
    Route("mistral", "OpenAIChatModel", MISTRAL),
    Route("deepseek", "OpenAIChatModel", DEEPSEEK),
    Route("xai", "OpenAIChatModel", XAI),
    Route("google", "GeminiModel"),
    Route("vertex", "VertexGeminiModel", ids="^(?!.*claude)"),
)


@lru_cache(maxsize=256)
def vendor_at(url: str) -> Profile | None:
    return next((profile for pattern, profile in _BY_URL.items() if re.search(pattern, url)), None)


def is_makers_server(url: str) -> bool:
    """Whether the server is a model maker's own, which always sets reasoning apart from the answer."""
    return re.match(r"https://(api\.(anthropic|openai)\.com|[\w.-]+\.googleapis\.com)(/|$)", url) is not None


@lru_cache(maxsize=256)
def profile_in_effect(rules: Profile, address: Profile, model_id: str) -> Profile:
    """Return the rules of one row at the address of another, with the rules of the model's family."""
    changes = {name: getattr(address, name) for name in _ADDRESS_FIELDS}
    for pattern, family_rules in _FAMILIES:
        if re.search(pattern, model_id, re.IGNORECASE):
            changes |= {name: _combined(rules, name, value) for name, value in family_rules.items()}
    for prefixes, ids, model_rules in _MODELS:
        if re.search(prefixes, rules.prefix) and re.search(ids, model_id, re.IGNORECASE):
            changes |= model_rules
    return evolve(rules, **changes)


def _combined(rules: Profile, name: str, of_family: Any) -> Any:
    """A server's own limit or form stands, since it may be tighter than that of the model's maker."""
    of_server = getattr(rules, name)
    if name == "refused_in_schemas":
        return tuple(dict.fromkeys([*of_server, *of_family]))
    return of_family if isinstance(of_family, bool) or of_server == getattr(Profile(), name) else of_server


_ADDRESS_FIELDS = (
    "prefix",
    "protocol",
    "base_url",
    "base_path",
    "url_variables",
    "key_variables",
    "key_header",
    "needs_key",
    "price_list",
)
