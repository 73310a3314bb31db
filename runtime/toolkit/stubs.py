"""Tools as Python functions: their names, the stubs that the model reads, and the values that they return."""

import builtins
import functools
import json
import keyword
import operator
import re
import textwrap
import typing
from types import NoneType, UnionType
from typing import Any

from attrs import Factory, define, frozen

from lanework.lanes import Tool, ToolResult, tool
from lanework.providers import File, Image, Text, ToolResultMessage

_SCALARS = {"string": "str", "integer": "int", "number": "float", "boolean": "bool", "null": "None"}


@frozen
class Function:
    """`returns` is the JSON Schema of an object whose property "value" is what the tool returns."""

    name: str
    tool: Tool
    returns: dict[str, Any]
    # A result is stored as text, and anything but a string as JSON. These are what its JSON can stand for.
    decoded: tuple[type, ...]

    @classmethod
    def of(cls, given: Tool) -> "Function":
        name = re.sub(r"^(?=\d)|-", "_", given.name)
        if keyword.iskeyword(name) or name in vars(builtins):
            name += "_"

        def stand_in(value: Any) -> None:
            """A return type gets its schema as a parameter's type does."""

        try:
            kinds = _kinds_returned(given)
            stand_in.__annotations__["value"] = functools.reduce(operator.or_, kinds)
            schema = tool(stand_in).parameters
        except Exception:  # Resolving an annotation runs the host's code, and a type need have no schema.
            kinds, schema = [Any], {"properties": {"value": {}}}
        decoded: tuple[type, ...] = (object,)
        if str in kinds and not {int, float, bool} & set(kinds):
            decoded = (list, dict) if set(kinds) - {str, NoneType} else ()
        return cls(name, given, schema, decoded)

    @property
    def parameters(self) -> dict[str, Any]:
        """Those that are required come first, as Python demands."""
        required = self.tool.parameters.get("required", ())
        properties = self.tool.parameters.get("properties", {})
        return dict(sorted(properties.items(), key=lambda item: item[0] not in required))

    def value_of(self, result: ToolResultMessage) -> Any:
        if not result.content:
            return None
        try:
            value = json.loads(result.text)
        except (ValueError, RecursionError):
            return result.text
        return value if isinstance(value, self.decoded) else result.text


def _kinds_returned(given: Tool) -> list[Any]:
    """Return the members of the annotation's union. Of a result that has blocks, a script gets the text."""
    returned = typing.get_type_hints(given.function).get("return", Any)
    is_union = typing.get_origin(returned) in (UnionType, typing.Union)
    kinds = typing.get_args(returned) if is_union else [returned]
    return [str if _has_blocks(each) else each for each in kinds]


def _has_blocks(kind: Any) -> bool:
    return kind in (ToolResult, Text, Image, File) or any(map(_has_blocks, typing.get_args(kind)))


def stubs_of(functions: list[Function]) -> str:
    writer = _StubWriter()
    stubs = [writer.function(each) for each in functions]
    return "\n\n".join([*writer.classes.values(), *stubs])


@define
class _StubWriter:
    classes: dict[str, str] = Factory(dict)
    # The names of the types that a `$ref` has led to, so that a type that holds itself comes to an end.
    _referred: dict[tuple[int, str], str] = Factory(dict)

    def function(self, function: Function) -> str:
        root = function.tool.parameters
        parameters, notes = [], []
        for name, schema in function.parameters.items():
            written = f"{name}: {self._type(schema, f'{function.name}_{name}', root)}"
            if not _is_name(name):
                notes.append(f"Pass by **kwargs: {written}")
            elif name in root.get("required", ()):
                parameters.append(written)
            else:
                parameters.append(f"{written} = {_default(schema)}")
            if note := _note(schema):
                notes.append(f"{name}: {note}")
        if "properties" not in root and root.keys() & {"anyOf", "oneOf", "allOf", "$ref"}:
            notes.append(f"The arguments must fit this JSON Schema: {json.dumps(root)}")
        if not all(map(_is_name, function.parameters)) or "properties" not in root:
            parameters.append("**kwargs: Any")
        returns = self._type(function.returns["properties"]["value"], function.name, function.returns)
        text = "\n".join(filter(None, [function.tool.description, *notes]))
        body = textwrap.indent(f'"""{text}"""' if text else "...", "    ")
        return f"async def {function.name}({', '.join(parameters)}) -> {returns}:\n{body}"

    def _type(self, schema: Any, name: str, root: dict[str, Any]) -> str:
        match schema:
            case {"$ref": str(reference)}:
                return self._referred_type(reference, root)
            case {"const": value}:
                return f"Literal[{value!r}]"
            case {"enum": list(values)}:
                return f"Literal[{', '.join(map(repr, values))}]"
            case {"anyOf": list(choices)} | {"oneOf": list(choices)}:
                return " | ".join(dict.fromkeys(self._type(each, name, root) for each in choices))
            case {"type": list(kinds)}:
                return " | ".join(self._type(schema | {"type": each}, name, root) for each in kinds)
            case {"type": "array"}:
                return f"list[{self._type(schema.get('items'), name, root)}]"
            case {"properties": dict()}:
                # A type that holds itself is written out once, and again under `$defs`.
                for defined, same in root.get("$defs", {}).items():
                    if same == schema and same is not schema:
                        return self._referred_type(f"#/$defs/{defined}", root)
                return self._class(schema, name, root)
            case {"type": "object"}:
                return f"dict[str, {self._type(schema.get('additionalProperties'), name, root)}]"
            case {"type": str(kind)}:
                return _SCALARS.get(kind, "Any")
        return "Any"

    def _referred_type(self, reference: str, root: dict[str, Any]) -> str:
        if (key := (id(root), reference)) not in self._referred:
            name = reference.rpartition("/")[2]
            schema = (root.get("$defs") or root.get("definitions") or {}).get(name)
            is_class = isinstance(schema, dict) and "properties" in schema
            self._referred[key] = self._free_name(name) if is_class else "Any"
            self._referred[key] = self._type(schema, name, root)
        return self._referred[key]

    def _class(self, schema: dict[str, Any], name: str, root: dict[str, Any]) -> str:
        name = self._free_name(name)
        self.classes[name] = ""
        lines = [f"class {name}(TypedDict):"]
        for key, member in schema["properties"].items():
            written = self._type(member, f"{name}_{key}", root)
            if key not in schema.get("required", ()):
                written = f"NotRequired[{written}]"
            note = _note(member)
            lines.append(f"    {key}: {written}" + f"  # {note}" * bool(note))
        self.classes[name] = "\n".join(lines) + " ..." * (len(lines) == 1)
        return name

    def _free_name(self, words: str) -> str:
        name = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", words)) or "Value"
        while name in self.classes:
            name += "_"
        return name


def _is_name(name: str) -> bool:
    return name.isidentifier() and not keyword.iskeyword(name)


def _default(schema: Any) -> str:
    return repr(schema["default"]) if isinstance(schema, dict) and "default" in schema else "..."


def _note(schema: Any) -> str:
    """What a type cannot say: the description, and the bounds that a call must keep."""
    if not isinstance(schema, dict):
        return ""
    bounds = [
        f"{key}={value!r}"
        for key, value in schema.items()
        if key.startswith(("min", "max", "exclusive")) or key in ("format", "pattern")
    ]
    return " ".join([*str(schema.get("description", "")).split(), *bounds])
