"""A vendor as a row of data: where it is, and what its servers take. `vendors` has the rows."""

from typing import Literal

from attrs import fields, frozen

from lanework.providers.errors import UsageError

WireProtocol = Literal["chat", "responses", "messages", "gemini"]
ThinkingField = Literal["reasoning_effort", "reasoning", "thinking", "chat_template_kwargs"]


@frozen(kw_only=True)
class Profile:
    """What Lanework knows of a vendor. Pass one as `profile=` to a model whose server has rules of its own.

    With neither `prefix` nor `base_url`, it gives only rules: the model keeps its usual name, URL and key.

    Args:
        prefix: The start of its models' names, as in "groq/<id>".
        protocol: The API that its servers speak.
        base_url: Where requests go by default.
        base_path: Completes a URL that names only the server, or only the start of this path.
        url_variables: The environment variables that may name another place, the usual one first.
        key_variables: The environment variables that may hold the key, the usual one first.
        key_header: The header that holds the bare key, if the server does not take it the protocol's way.
        needs_key: False for a server that answers without a key.
        price_list: The vendor's id in genai-prices, where prices and windows are looked up.
        tool_prices: Pairs of a provider tool's name and US dollars for one use, where the list has no price.
        think_tags: A reply that begins with `<think>` has its reasoning set apart, except on the servers of
            Anthropic, OpenAI and Google.
        alternating_roles: Its servers refuse two messages of one role in a row.
        output_with_tools: A model that is held to an output schema can still call tools.
        call_ids: The form of call ids. "portable" is up to 40 letters, digits, `_` and `-`. "own" gives the
            vendor its own ids back, "nine_characters" is Mistral's form, and "numbered" is Kimi's
            `functions.NAME:N`. For all but "portable", the adapter keeps the id that the vendor issued.
        reasoning_bound_to_prefix: Signed reasoning is refused once anything before it has changed.
        refused_in_schemas: JSON Schema keywords that its servers refuse, and shapes such as "root_union".
            docs/providers.md lists the shapes.
        image_types: The media types of the images that it takes. Another is re-encoded.
        max_image_side: In pixels. A larger image is scaled down.
        max_image_bytes: Of one image, as base64. A larger one is compressed or scaled down.
        max_images: In one request. The oldest give way to notes.
        many_images: A count and a side: in a request with more images than that, none may be larger.
        max_file_bytes: Of one file, as base64. The model is sent the text of a larger one.
        max_pdf_pages: In one request. The oldest files give way to their text.
        max_attachment_bytes: Of all the images and files in one request, as base64.
        files: The media types of the files that it takes. This and the fields down to `server_tools` are read
            by the adapters for OpenAI's two APIs. The one for Messages reads `files`, `native_output`,
            `server_tools`, and "speed" in `refused_fields`.
        native_output: It can hold a model to an output schema.
        thinking_levels: The levels that its models take. By default they are judged from the id.
        thinks_by_default: Its models think when no level is set.
        refused_fields: Fields of a request that are never sent. One of an assistant message is named as in
            "messages.reasoning", and "forced_call" stands for a `tool_choice` that forces one.
        refused_while_thinking: More of those, for a request in which the model thinks.
        max_tokens_field: Where Chat Completions takes the output limit.
        seed_field: Where it takes the seed.
        thinking_field: Where it takes the thinking level.
        cache_field: The field with which it is asked to cache, if it has one.
        file_part: The type of the content part that holds a file.
        missing_reasoning: The `reasoning_content` of a reply that has none, if every reply must have some.
        missing_signature: The thought signature of a call that has none, if every round must have one.
        server_tools: The forms in which it takes provider tools. docs/vendors.md lists them.
        late_tools: It takes a deferred tool at the point where the model loaded it, on Messages or Responses.
    """

    prefix: str = ""
    protocol: WireProtocol = "chat"
    base_url: str = ""
    base_path: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_header: str = ""
    needs_key: bool = True
    price_list: str = ""
    tool_prices: tuple[tuple[str, float], ...] = ()
    think_tags: bool = True
    alternating_roles: bool = False
    output_with_tools: bool = True
    call_ids: Literal["portable", "own", "nine_characters", "numbered"] = "portable"
    reasoning_bound_to_prefix: bool = True
    refused_in_schemas: tuple[str, ...] = ()
    image_types: tuple[str, ...] = ("image/jpeg", "image/png", "image/gif", "image/webp")
    max_image_side: int | None = None
    max_image_bytes: int = 5 * 2**20
    max_images: int | None = None
    many_images: tuple[int, int] | None = None
    max_file_bytes: int | None = None
    max_pdf_pages: int | None = None
    max_attachment_bytes: int | None = None
    files: tuple[str, ...] = ()
    native_output: bool = True
    thinking_levels: tuple[str, ...] | None = None
    thinks_by_default: bool = False
    refused_fields: tuple[str, ...] = ()
    refused_while_thinking: tuple[str, ...] = ()
    max_tokens_field: str = "max_tokens"
    seed_field: str = "seed"
    thinking_field: ThinkingField = "reasoning_effort"
    cache_field: Literal["", "prompt_cache_key", "cache_control"] = ""
    file_part: Literal["file", "document_url"] = "file"
    missing_reasoning: str | None = None
    missing_signature: str = ""
    server_tools: tuple[str, ...] = ()
    late_tools: bool = False

    def __attrs_post_init__(self) -> None:
        # Profiles are keys of caches, so a list is kept as a tuple.
        for each in fields(Profile):
            value = getattr(self, each.name)
            if isinstance(value, list):
                items = [tuple(item) if isinstance(item, list) else item for item in value]
                object.__setattr__(self, each.name, tuple(items))
            elif isinstance(value, dict | set) or (
                isinstance(each.default, tuple) and type(value) is not tuple
            ):
                raise UsageError(f"The profile's {each.name} cannot be {value!r:.80}. Sequences are tuples.")
