"""What an MCP server asks of a person, as questions: one for each field of a form."""

import contextlib
import json
import math
from typing import Any

from mcp import types

from lanework.lanes import ToolContext, tool
from lanework.providers import LaneworkError, UsageError

_ACCEPT, _DECLINE, _SKIP = "(accept)", "(decline)", "(skip)"


class _Declined(Exception):
    pass


async def fill_in(
    context: ToolContext[Any], server_name: str, params: types.ElicitRequestParams
) -> types.ElicitResult:
    heading = f"The MCP server {server_name!r} asks: {params.message}"
    content: dict[str, Any] | None = None
    try:
        if isinstance(params, types.ElicitRequestURLParams):
            await _confirm(context, f"{heading}\nOpen {params.url} and accept when you are done there.")
        else:
            content = await _fields(context, heading, params.requested_schema)
    except _Declined:
        return types.ElicitResult(action="decline")
    return types.ElicitResult(action="accept", content=content)


async def _confirm(context: ToolContext[Any], text: str) -> None:
    if await context.ask(text, options=[_ACCEPT, _DECLINE]) == _DECLINE:
        raise _Declined


async def _fields(context: ToolContext[Any], heading: str, form: dict[str, Any]) -> dict[str, Any]:
    content = {}
    if not form.get("properties"):
        await _confirm(context, heading)
    for name, schema in (form.get("properties") or {}).items():
        is_required = name in (form.get("required") or ()) and "default" not in schema
        value = await _field(context, heading, name, schema, is_required)
        if value is not None:
            content[name] = value
    return content


async def _field(
    context: ToolContext[Any], heading: str, name: str, schema: dict[str, Any], is_required: bool
) -> Any:
    text = ": ".join(filter(None, [schema.get("title") or name, schema.get("description")]))
    if schema.get("default") is not None:
        text += f" (default: {json.dumps(schema['default'], ensure_ascii=False)})"
    is_list = schema.get("type") == "array"
    choices = _choices(schema.get("items", {}) if is_list else schema)
    options = [*choices, _DECLINE] if is_required else [*choices, _SKIP, _DECLINE]
    problem = None
    while True:
        question = "\n".join(filter(None, [heading, text, problem]))
        answer = await context.ask(question, options=options, multiple=is_list, free_text=not choices)
        chosen = answer if is_list else [answer]
        if _DECLINE in chosen:
            raise _Declined
        if _SKIP in chosen and not is_required:
            return schema.get("default")
        values = [choices.get(each, _typed(each, schema)) for each in chosen]
        value = values if is_list else values[0]
        if (problem := _problem(name, schema, value)) is None:
            return value


def _choices(schema: dict[str, Any]) -> dict[str, Any]:
    """Return the values that a field may have, by what a person is shown."""
    if schema.get("type") == "boolean":
        return {"yes": True, "no": False}
    if "enum" in schema:
        pairs = list(zip(schema.get("enumNames") or schema["enum"], schema["enum"], strict=False))
    else:
        titled = [each for each in schema.get("oneOf") or schema.get("anyOf") or () if "const" in each]
        pairs = [(each.get("title") or each["const"], each["const"]) for each in titled]
    if len({str(title) for title, _ in pairs}) < len(pairs):
        return {str(value): value for _, value in pairs}
    return {str(title): value for title, value in pairs}


def _typed(text: str, schema: dict[str, Any]) -> str | float:
    """Text that is no number stays text, which the field's schema then refuses."""
    if schema.get("type") in ("integer", "number"):
        with contextlib.suppress(ValueError):
            return int(text)
        with contextlib.suppress(ValueError):
            if math.isfinite(float(text)):
                return float(text)
    return text


def _problem(name: str, schema: dict[str, Any], value: object) -> str | None:
    try:
        form = tool(lambda **fields: None, name="form", parameters={"properties": {name: schema}})
    except UsageError:
        return None  # The server has the last word on a schema that cannot be read.
    try:
        form.validate({name: value})
    except LaneworkError as error:
        return "That does not fit:\n" + str(error).partition("\n")[2]
    return None
