"""The OpenAI Responses API, used without server-side state."""

from collections.abc import Hashable

from lanework.providers import vendors
from lanework.providers.adapters import openai_shared as shared
from lanework.providers.adapters import openai_tools
from lanework.providers.adapters.body import Json, Part
from lanework.providers.adapters.levels import nearest_level
from lanework.providers.adapters.openai_base import OpenAIStyleModel
from lanework.providers.adapters.openai_responses_reply import ResponsesReader
from lanework.providers.adapters.reply import ReplyReader
from lanework.providers.encoding import dumps
from lanework.providers.loaded_tools import LateTools
from lanework.providers.messages import (
    AssistantMessage,
    File,
    InputBlock,
    ProviderToolCall,
    Text,
    Thinking,
    ToolResultMessage,
    UserMessage,
)
from lanework.providers.model import Request, ToolSpec

_MIN_OUTPUT_TOKENS = 16


class OpenAIResponsesModel(OpenAIStyleModel):
    """A model on the OpenAI Responses API, named "openai/<id>".

    Nothing is sent, and no key is needed, until the first request.

    Example:
        agent = Agent(model=OpenAIResponsesModel("gpt-5.4", extra_body={"service_tier": "flex"}))

    Args:
        id: The provider's id of the model, without a prefix. It does not have to be a known one.
        base_url: By default `OPENAI_BASE_URL`, or else OpenAI's own server.
        api_key: By default `OPENAI_API_KEY`. An agent's key callback outranks it.
        context_window: The window in tokens. By default it is looked up, and may be unknown.
        images: False for a model that takes no images, which then gets a note in place of each.
        extra_body: Fields to add to each request, other than `model`, `stream` and `input`. A value of
            None removes a field.
        profile: The vendor's address and rules, for a server that has its own.
        price: Used in place of the price list's.

    Raises:
        UsageError: The id is empty, or an option is wrong.

    Notes:
        Native output is strict, here and on Chat Completions, when the schema can be closed. A field that may
        be null or has a default then becomes required. A schema with any other optional field, an open
        mapping or a keyword that strict mode lacks is sent as not strict. The answer is validated against the
        original either way.
    """

    _vendor = vendors.OPENAI
    _path = "/responses"
    _history_field = "input"
    _tool_forms = openai_tools.RESPONSES_FORMS

    def _fields(self, request: Request) -> Json:
        options = request.options
        limit = options.max_output_tokens
        fields = openai_tools.responses_fields(self._offered_tools(request))
        late = LateTools.of(request).names
        tools = [_function(tool) for tool in request.tools if tool.name not in late]
        tools += fields.pop("tools")
        include = fields.pop("include")
        named = {"type": "function", "name": options.tool_choice}
        # This API has neither `stop` nor `seed`.
        fields |= {
            "store": False,
            "instructions": request.system_prompt if request.system_prompt.strip() else None,
            "tools": tools or None,
            "max_output_tokens": max(limit, _MIN_OUTPUT_TOKENS) if limit else None,
            "prompt_cache_key": shared.prompt_cache_key(request),
            "service_tier": "priority" if request.fast else None,
            "tool_choice": self._tool_choice(request, named) if tools else None,
            "temperature": options.temperature,
            "top_p": options.top_p,
        }
        if level := nearest_level(request.thinking, self._levels()):
            fields["reasoning"] = {"effort": shared.effort(level)}
            if level != "off":
                fields["reasoning"]["summary"] = "auto"
                include.append("reasoning.encrypted_content")
        fields["include"] = include or None
        if output := self._output_format(request):
            fields["text"] = {"format": {"type": "json_schema", **output}}
        return shared.without(fields, self._refused(request))

    def _variant(self, fields: Json, request: Request) -> Hashable:
        return LateTools.of(request)

    def _encode(self, part: Part, variant: Hashable) -> list[Json]:
        late = variant if isinstance(variant, LateTools) else LateTools()
        if isinstance(part, UserMessage):
            return [{"type": "message", "role": "user", "content": [_input(block) for block in part.content]}]
        if isinstance(part, AssistantMessage):
            return _output_items(part, late)
        items: list[Json] = [
            {"type": "function_call_output", "call_id": result.call_id, "output": _result(result)}
            for result in part
        ]
        if added := [_function(tool) for result in part for tool in late.loaded_by(result)]:
            items.append({"type": "additional_tools", "role": "developer", "tools": added})
        return items

    def _reader(self, fields: Json) -> ReplyReader:
        keeps_call_ids = self._profile().call_ids != "portable"
        return ResponsesReader(fields.get("max_output_tokens"), keeps_call_ids=keeps_call_ids)


def _function(tool: ToolSpec) -> Json:
    return {"type": "function", **shared.function(tool), "strict": False}


def _input(block: InputBlock) -> Json:
    if isinstance(block, Text):
        return {"type": "input_text", "text": block.text}
    if isinstance(block, File):
        return {"type": "input_file", **shared.file_fields(block)}
    return {"type": "input_image", "image_url": shared.data_url(block), "detail": "auto"}


def _result(result: ToolResultMessage) -> str | list[Json]:
    if all(isinstance(block, Text) for block in result.content):
        return shared.result_text(result)
    label = [Text("Error:")] if result.is_error else []
    return [_input(block) for block in (*label, *result.content)]


def _output_items(message: AssistantMessage, late: LateTools) -> list[Json]:
    items: list[Json] = []
    reasoned = False
    for block in message.content:
        opaque = block.opaque or {}
        if isinstance(block, Thinking | ProviderToolCall):
            if "item" in opaque:
                items.append(opaque["item"])
                reasoned = reasoned or isinstance(block, Thinking)
            continue
        # An item's id ties it to the reasoning before it, so the two are sent together or not at all.
        item: Json = {"id": opaque["id"]} if reasoned and "id" in opaque else {}
        if isinstance(block, Text):
            content = [{"type": "output_text", "text": block.text, "annotations": []}]
            item |= {"type": "message", "role": "assistant", "status": "completed", "content": content}
            item |= {"phase": opaque["phase"]} if "phase" in opaque else {}
        else:
            arguments = dumps(block.args)
            item |= {"type": "function_call", "call_id": block.id, "name": block.name, "arguments": arguments}
            # The server puts each added tool in a namespace of its own name, and refuses a call without that.
            if block.name in late.names:
                item["namespace"] = block.name
        items.append(item)
    while items and items[-1].get("type") == "reasoning":  # refused without the item that it led to
        items.pop()
    return items
