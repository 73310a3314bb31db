"""Which part of a request a server's refusal is about, in the words of `ModelError.refused`.

A refusal often names two things that do not go together. So the patterns are tried with the smaller loss
first, and a setting is blamed only if the request has it. A wrong guess costs one more try.
"""

import re
from itertools import takewhile
from typing import Any

from lanework.providers.adapters.body import Json
from lanework.providers.adapters.failures import ServerError
from lanework.providers.encoding import dumps
from lanework.providers.messages import AssistantMessage, File, Image
from lanework.providers.model import Request

_OUTPUT_FIELD = re.compile(
    r"response[_ ]?(format|schema|json_?schema|mime[_ ]?type)|text\.format|output_(config\.)?format"
    r"|structured[_ ]outputs?|json[_ ]mode|output schema"
)
_SCHEMA = re.compile(
    r"schema|grammar|function_parameters|function\.parameters|[\d\]]\.parameters"
    r"|(tool|function)('s)? parameters"
)
_SCHEMA_KEYWORD = re.compile(
    r"\b((any|one|all)of|(additional|pattern)properties|(prefix|min|max|unique)items|exclusivem(in|ax)imum)\b"
    r"|\$(ref|defs)\b"
)
_ABOUT_TOOLS = re.compile(r"tool|function|input_schema")
_DECLARATION_INDEX = re.compile(r"function_?declarations[\[.](\d{1,6})")
_TOOL_INDEX = re.compile(r"\btools?[\[. ](\d{1,6})\b")
# Without quotes, only an underscore or a colon tells a tool's name from the next word of the sentence.
_TOOL_NAME = re.compile(r"""(?:function|tool):? (?:['"`]([\w-]+)|([a-z\d-]+(?:_[\w-]+|(?=:))))""")
_OPTIONS = {
    "tool_choice": r"tool[_ ]?choice|function[_ ]?calling[_ ]?(config|mode)|forced (tool|function)",
    "top_p": r"\btop[_ -]?p\b",
    "temperature": r"temperature",
    "seed": r"(\b|_)seed\b",
    "stop": r"\bstop(\b|_?sequences)",
}
_PROVIDER_TOOLS = (
    r"web[_ ]?(search|fetch)|code[_ ]?(execution|interpreter)|google_?search|url[_ ]?context|grounding"
    r"|(built-?in|hosted|server|search)[_ -]tool|tool type|tool use with function calling"
)
_LATE_TOOLS = r"defer_?loading|deferred|tool[_ ]reference|additional_tools|namespace"
# Stored reasoning cannot be brought back, so only a request that does not think gets round these.
_REASONING_IS_MISSING = (
    r"must start with a thinking block|reasoning_content.{0,60}missing|must be passed back"
)
_STORED_REASONING = (
    r"signature|encrypted[_ ]content|reasoning[_ ](content|details|item)|(redacted_)?thinking`? blocks?"
    r"|\brs_\w+|type 'reasoning'|(messages|input)[\[.]\d+\S*\.(thinking|reasoning)|items are not persisted"
)
_THINKING = r"thinking|reasoning|effort|budget_tokens"
_CONTENT = {
    "files": r"\bpdf|document(?!ation|ed)|file_data|input_file|(unsupported|invalid)_file|'file'"
    r"|file (type|input|content)",
    "images": r"image|picture|(?<![a-z])vision|multi-?modal|mmproj",
    "roles": r"alternat|consecutive|successive|after (the )?role|expected last role|roles? (must|order)"
    r"|(call|response) turn comes immediately after|(turns|messages) in a row",
}
# Compacting a conversation of fewer bytes than this frees no room to speak of.
_SHORT_CONVERSATION = 16_000


def refused_part(
    error: ServerError, request: Request, fields: Json, *, body_bytes: int, is_listed: bool
) -> str | None:
    """Return what the next try might go without. The engine asks for that only when no retry is left.

    Args:
        fields: The request's body without its conversation.
        is_listed: The price list knows the model, so a vendor hosts it.
    """
    if error.kind == "context_overflow" and error.status == 413:
        return _oversized_attachments(request, body_bytes - len(dumps(fields).encode()))
    named = _named_part(error.words, request, fields)
    if error.refused is not None:
        return named or "unknown"
    # A vendor's bare 500 is an outage, but many a local server gives one for whatever it cannot take.
    if error.kind == "overloaded" and error.status == 500:
        return named or (None if is_listed else "unknown")
    return named if error.kind == "unknown" else None


def _oversized_attachments(request: Request, conversation_bytes: int) -> str | None:
    """Compaction keeps what the model has not seen yet, so it cannot help if that is nearly all the body."""
    unseen = takewhile(lambda message: not isinstance(message, AssistantMessage), reversed(request.messages))
    attached = [block for message in unseen for block in message.content if isinstance(block, Image | File)]
    size = sum(len(block.data) for block in attached)
    if not attached or conversation_bytes - size > max(size // 4, _SHORT_CONVERSATION):
        return None
    return "images" if isinstance(max(attached, key=lambda block: len(block.data)), Image) else "files"


def _named_part(words: str, request: Request, fields: Json) -> str | None:
    """`words` are the server's, in lower case."""
    if request.late_tools and re.search(_LATE_TOOLS, words):
        return "late_tools"
    if request.output_schema and _OUTPUT_FIELD.search(words):
        return "output_schema"
    # This comes before the options, because a schema's error quotes properties such as "temperature".
    is_about_schema = _SCHEMA.search(words) or _SCHEMA_KEYWORD.search(words)
    if is_about_schema and (schema := _refused_schema(words, request, fields)):
        return schema
    for option, pattern in _OPTIONS.items():
        if getattr(request.options, option) not in (None, ()) and re.search(pattern, words):
            return option
    if request.provider_tools and (
        re.search(_PROVIDER_TOOLS, words) or _tool_at(words, fields, request) == ""
    ):
        return "provider_tools"
    if request.thinking and re.search(_REASONING_IS_MISSING, words):
        return "thinking"
    if re.search(_STORED_REASONING, words):
        return "reasoning"
    for part, pattern in _CONTENT.items():
        if re.search(pattern, words):
            return part
    if re.search(_THINKING, words):
        return "thinking" if request.thinking else "reasoning"
    # A tool that is named apart from any call of it can only be faulted for its definition.
    if (name := _named_tool(words, request, fields)) and not re.search("call|message|result", words):
        return f"schema:{name}"
    return "files" if re.search(r"\bfiles?\b", words) else None


def _refused_schema(words: str, request: Request, fields: Json) -> str | None:
    name = _named_tool(words, request, fields)
    if name == "":
        return None
    if name:
        return f"schema:{name}"
    if request.output_schema and not (request.tools and _ABOUT_TOOLS.search(words)):
        return "output_schema"
    return "schema" if request.tools else None


def _named_tool(words: str, request: Request, fields: Json) -> str | None:
    """Return the tool that the server gave by index or name, or "" if that is not one of the host's."""
    if (name := _tool_at(words, fields, request)) is not None:
        return name
    named = {quoted or bare for quoted, bare in _TOOL_NAME.findall(words)}
    return next((tool.name for tool in request.tools if tool.name.lower() in named), None)


def _tool_at(words: str, fields: Json, request: Request) -> str | None:
    """Return the name of the tool whose index the server gave, or "" if that is not one of the host's."""
    sent: Any = fields.get("tools")
    try:
        if index := _DECLARATION_INDEX.search(words):
            return request.tools[int(index[1])].name
        if index := _TOOL_INDEX.search(words):
            tool = sent[int(index[1])]
            name = tool.get("function", tool).get("name")
            return next((spec.name for spec in request.tools if spec.name == name), "")
    except (LookupError, TypeError, AttributeError):  # a gateway counts the tools in its own way
        pass
    return None
