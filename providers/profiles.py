"""A vendor as a row of data: where it is, and what its servers take. `vendors` has the rows."""

from typing import Literal

from attrs import field, fields, frozen

from lanework.providers.errors import UsageError

WireProtocol = Literal["chat", "responses", "messages", "gemini"]
ThinkingField = Literal["reasoning_effort", "reasoning", "thinking", "chat_template_kwargs"]

# Marks a field that only the built-in rows set. It is not public, and may go when its vendor changes.
_QUIRK = {"quirk": True}


@frozen(kw_only=True, cache_hash=True)
class Profile:
    """What Lanework knows of a vendor. Pass one as `profile=` to a model whose server has rules of its own.

    With neither `prefix` nor `base_url`, it gives only rules: the model keeps its usual name, URL and key.
    Only the fields below are public. The others serve the built-in vendors, and may change.

    A model without a profile has the rules of its `dialect`, or of the vendor whose URL it has. Some rules
    follow a family of models to any server, such as Gemma's alternating roles. They are judged from the id,
    and are applied on top of the profile.

    Args:
        prefix: The start of its models' names, as in "groq/<id>".
        protocol: The API that its servers speak.
        base_url: Where requests go by default.
        url_variables: The environment variables that may name another place, the usual one first.
        key_variables: The environment variables that may hold the key, the usual one first.
        key_header: The header that holds the bare key, if the server does not take it the protocol's way.
        needs_key: False for a server that answers without a key.
        tool_prices: Pairs of a provider tool's name and US dollars for one use, where the list has no price.
        think_tags: A reply that begins with `<think>` has its reasoning set apart, except on the servers of
            Anthropic, OpenAI and Google.
        alternating_roles: Its servers refuse two messages of one role in a row.
        output_with_tools: A model that is held to an output schema can still call tools.
        call_ids: The form of call ids. "portable" is up to 40 letters, digits, `_` and `-`. "own" gives the
            vendor its own ids back, "nine_characters" is Mistral's form, and "numbered" is Kimi's
            `functions.NAME:N`. For all but "portable", the adapter keeps the id that the vendor issued.
        refused_in_schemas: JSON Schema keywords that its servers refuse, and shapes such as "root_union".
            The notes describe the shapes.
        image_types: The media types of the images that it takes. Another is re-encoded.
        max_image_side: In pixels. A larger image is scaled down.
        max_image_bytes: Of one image, as base64. A larger one is compressed or scaled down.
        max_images: In one request. The oldest give way to notes.
        max_file_bytes: Of one file, as base64. The model is sent the text of a larger one.
        max_pdf_pages: In one request. The oldest files give way to their text.
        max_attachment_bytes: Of all the images and files in one request, as base64.
        files: The media types of the files that it takes. This and the fields down to `thinking_field` are
            read by the adapters for OpenAI's two APIs. The one for Messages reads `files`, `native_output`,
            and "speed" in `refused_fields`.
        native_output: It can hold a model to an output schema.
        thinking_levels: The levels that its models take. By default they are judged from the id.
        refused_fields: Fields of a request that are never sent. One of an assistant message is named as in
            "messages.reasoning", and "forced_call" stands for a `tool_choice` that forces one.
        max_tokens_field: Where Chat Completions takes the output limit.
        thinking_field: Where it takes the thinking level.
        late_tools: It takes a deferred tool at the point where the model loaded it, on Messages or Responses.

    Notes:
        `refused_in_schemas` may name these shapes, which are then rewritten:

        - "root_union": the branches of a top-level `anyOf`, `oneOf`, `allOf` or `$ref` become one object.
        - "$ref": references are written out, and a cycle ends in a plain object.
        - "recursion": the same, but only in a recursive schema.
        - "allOf" is merged, "oneOf" and "type_list" become `anyOf`, and "const" becomes `enum`.
        - "prefixItems" and "array_without_items" become an array with `items`.
        - "boolean_schema": `true` and `false` become objects.
        - "old_draft": tuples and exclusive bounds are spelled as in 2020-12.

        These shapes are moved into the description:

        - "ecma_pattern": a pattern that only JavaScript reads.
        - "backtracking_pattern": a pattern with lookaround or a back reference.
        - "non_string_enum": an `enum` of other values than strings.
        - "odd_property_name": a name that is not 1 to 64 of `A-Za-z0-9_.-`.
    """

    prefix: str = ""
    protocol: WireProtocol = "chat"
    base_url: str = ""
    url_variables: tuple[str, ...] = ()
    key_variables: tuple[str, ...] = ()
    key_header: str = ""
    needs_key: bool = True
    tool_prices: tuple[tuple[str, float], ...] = ()
    think_tags: bool = True
    alternating_roles: bool = False
    output_with_tools: bool = True
    call_ids: Literal["portable", "own", "nine_characters", "numbered"] = "portable"
    refused_in_schemas: tuple[str, ...] = ()
    image_types: tuple[str, ...] = ("image/jpeg", "image/png", "image/gif", "image/webp")
    max_image_side: int | None = None
    max_image_bytes: int = 5 * 2**20
    max_images: int | None = None
    max_file_bytes: int | None = None
    max_pdf_pages: int | None = None
    max_attachment_bytes: int | None = None
    files: tuple[str, ...] = ()
    native_output: bool = True
    thinking_levels: tuple[str, ...] | None = None
    refused_fields: tuple[str, ...] = ()
    max_tokens_field: str = "max_tokens"
    thinking_field: ThinkingField = "reasoning_effort"
    late_tools: bool = False

    # Completes a URL that names only the server, or only the start of this path.
    base_path: str = field(default="", metadata=_QUIRK)
    # The vendor's id in genai-prices, where prices and windows are looked up.
    price_list: str = field(default="", metadata=_QUIRK)
    # Signed reasoning is refused once anything before it has changed.
    reasoning_bound_to_prefix: bool = field(default=True, metadata=_QUIRK)
    # A count and a side: in a request with more images than that, none may be larger.
    many_images: tuple[int, int] | None = field(default=None, metadata=_QUIRK)
    # Its models think when no level is set.
    thinks_by_default: bool = field(default=False, metadata=_QUIRK)
    # Fields that are not sent in a request in which the model thinks.
    refused_while_thinking: tuple[str, ...] = field(default=(), metadata=_QUIRK)
    # Where Chat Completions takes the seed.
    seed_field: str = field(default="seed", metadata=_QUIRK)
    # The field with which it is asked to cache, if it has one.
    cache_field: Literal["", "prompt_cache_key", "cache_control"] = field(default="", metadata=_QUIRK)
    # The type of the content part that holds a file.
    file_part: Literal["file", "document_url"] = field(default="file", metadata=_QUIRK)
    # The `reasoning_content` of a reply that has none, if every reply must have some.
    missing_reasoning: str | None = field(default=None, metadata=_QUIRK)
    # The thought signature of a call that has none, if every round must have one.
    missing_signature: str = field(default="", metadata=_QUIRK)
    # The forms in which it takes provider tools.
    server_tools: tuple[str, ...] = field(default=(), metadata=_QUIRK)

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
