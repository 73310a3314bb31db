"""Structured output: answers that must be JSON for a type.

The three modes differ only in how the model is asked. Whatever it sends back is first turned into a plain
reply whose text is the JSON, so checking, correcting and storing an answer is the same for all of them.
"""

import json
import re
from types import UnionType
from typing import Any, Literal, get_args, get_origin

from attrs import evolve, field, frozen

from lanework.lanes._records.records import RunResult
from lanework.lanes._records.state import AnswerForm
from lanework.lanes._tools.schema import shape_of
from lanework.lanes._tools.shape import build
from lanework.lanes._tools.validation import InvalidArguments, Validator
from lanework.providers import AssistantMessage, Text, Thinking, ToolCall, ToolSpec
from lanework.providers.encoding import checked_json, dumps
from lanework.providers.errors import UsageError

OutputMode = Literal["prompt", "native", "tool"]
ANSWER_TOOL = "final_answer"
# Vendors take only an object as the root of a schema, so any other answer travels under this key.
_WRAPPER_KEY = "response"
# Prose that stands for an enforced answer is an object with this key, so that it is never taken for one.
_PROSE_KEY = "prose_answer"

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)


@frozen
class Output:
    """An answer's type, and how the model is held to it. Give it as `Agent(output=...)`.

    In every mode the answer is validated here, and the model is asked twice to correct one that does not fit.
    A bare type as `output=` means `Output(type)`.

    Example:
        agent = Agent(model="openai/gpt-5.5", output=Output(Triage, mode="native"))
        triage = (await lane.prompt("I was charged twice.")).output_as(Triage)

    Args:
        type: Any type that a tool's parameter may have.
        mode: "prompt" puts the schema in the system prompt, and works with any model. "native" has the
            provider enforce the schema, and falls back to "prompt" where it cannot. "tool" makes the model
            answer by calling a tool named `final_answer`.
        or_text: The model may answer in prose instead. `RunResult.output` is then None.

    Notes:
        Corrections count towards the turn limit, and their count survives a crash. In the mode "prompt", the
        JSON may be in a code fence. In every mode the answer is stored as a reply whose text is the JSON, so
        `final_answer` passes no tool hook. A `final_answer` beside other calls is dropped, and is given again
        after their results.
    """

    type: Any
    mode: OutputMode = field(default="prompt", kw_only=True)
    or_text: bool = field(default=False, kw_only=True)

    def __attrs_post_init__(self) -> None:
        if self.mode not in get_args(OutputMode):
            raise UsageError(f'mode must be "prompt", "native" or "tool", not {self.mode!r:.80}.')
        if not isinstance(self.or_text, bool):
            raise UsageError(f"or_text must be True or False, not {self.or_text!r:.80}.")


class OutputType:
    """An agent's `output=`: what the model is told about it, and how an answer is checked and typed."""

    def __init__(self, given: Any) -> None:
        output = given if isinstance(given, Output) else Output(given)
        self.mode, self.or_text = output.mode, output.or_text
        self._shape = shape_of(output.type)
        schema = self._shape.schema
        self._validator = Validator(schema)
        lead = "Give your final answer as JSON alone"
        if self.or_text:
            lead = "Answer in plain prose or, once you have what it asks for, as JSON alone"
        self.instructions = f"{lead}, valid for this JSON Schema:\n{dumps(schema)}"
        # An enforced schema leaves no way to answer in prose, unless the schema itself offers one.
        self._wraps_prose = self.or_text and self.mode == "native"
        self.is_wrapped = self.mode != "prompt" and (self._wraps_prose or "properties" not in schema)
        self.schema = _wrapped(schema, or_text=self._wraps_prose) if self.is_wrapped else schema
        self.tool = ToolSpec(ANSWER_TOOL, "Give your final answer. Call it alone, and last.", self.schema)

    def unwrapped(self, data: Any) -> tuple[Any, AnswerForm]:
        """Return the answer or the prose that JSON for `schema` holds."""
        if not (self.is_wrapped and isinstance(data, dict) and data.keys() == {_WRAPPER_KEY}):
            return data, "json"
        inner = data[_WRAPPER_KEY]
        if self._wraps_prose and isinstance(inner, dict) and isinstance(inner.get(_PROSE_KEY), str):
            return inner[_PROSE_KEY], "prose"
        return inner, "json"

    def without_wrapper(self, reply: AssistantMessage) -> tuple[AssistantMessage, AnswerForm | None]:
        """Return an enforced reply as a model in the mode "prompt" would have given it, and its form."""
        content, form = list(reply.content), None
        for position, block in enumerate(content):
            if isinstance(block, Text) and (data := _json_object(block.text)) is not None:
                answer, form = self.unwrapped(data)
                if answer is not data:
                    content[position] = evolve(block, text=answer if form == "prose" else dumps(answer))
        return evolve(reply, content=content), form

    def without_answer_call(self, reply: AssistantMessage) -> tuple[AssistantMessage, AnswerForm | None]:
        """Return a reply that calls the answer tool as a model in the mode "prompt" would have given it."""
        answers = [call for call in reply.tool_calls if call.name == ANSWER_TOOL]
        if not answers:
            return reply, None
        content = [
            block
            for block in reply.content
            if not (isinstance(block, ToolCall) and block.name == ANSWER_TOOL)
        ]
        # An answer that came beside other calls was given without their results, so the model gives it again.
        if len(answers) < len(reply.tool_calls):
            return evolve(reply, content=content), None
        answer = answers[-1]
        text = dumps(self.unwrapped(answer.args)[0]) if answer.malformed is None else answer.malformed
        # What the model said around its call is kept, but not as part of the answer's text.
        content = [Thinking(block.text) if isinstance(block, Text) else block for block in content]
        reply = evolve(reply, content=[*content, Text(text)])
        return evolve(reply, stop="stop") if reply.stop == "tool_use" else reply, "json"

    def parse(self, answer: str, form: AnswerForm | None) -> Any:
        """Return the answer's JSON, or None for prose. Raises `InvalidArguments` with text for the model."""
        if form == "prose":
            return None
        try:
            return self._parse(answer)
        except InvalidArguments:
            if self.or_text and form is None and not _is_meant_as_json(answer):
                return None
            raise

    def _parse(self, answer: str) -> Any:
        try:
            data = checked_json(_load(answer), "It")
        except UsageError as error:
            raise InvalidArguments(str(error)) from None
        except (ValueError, RecursionError) as error:
            raise InvalidArguments(f"It is not valid JSON ({error}).") from None
        self.build(data)
        # The JSON is what is stored. Whoever reads the result builds the type from it again.
        return data

    def build(self, data: Any) -> Any:
        """Return a copy of the JSON as the output type, or raise `InvalidArguments`."""
        if problems := self._validator.problems(data):
            raise InvalidArguments("; ".join(problems))
        return build(self._shape, data)


def _wrapped(schema: dict[str, Any], *, or_text: bool) -> dict[str, Any]:
    inner = {key: value for key, value in schema.items() if key != "$defs"}
    if or_text:
        inner = {"anyOf": [inner, _object_of(_PROSE_KEY, {"type": "string"})]}
    wrapper = _object_of(_WRAPPER_KEY, inner)
    # References point at the root, so the definitions have to stay there.
    if "$defs" in schema:
        wrapper["$defs"] = schema["$defs"]
    return wrapper


def _object_of(key: str, schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": {key: schema}, "required": [key], "additionalProperties": False}


def _json_object(text: str) -> dict[str, Any] | None:
    try:
        data = checked_json(json.loads(text), "It")
    except (ValueError, RecursionError):
        return None
    return data if isinstance(data, dict) else None


def _is_meant_as_json(answer: str) -> bool:
    return not answer.strip() or re.match(r'\s*(```json\s*)?(\{\s*["}]|\[\s*[{"])', answer) is not None


def _load(answer: str) -> Any:
    try:
        return json.loads(answer)
    except ValueError:
        # Models often put JSON in a code fence although they were asked for JSON alone.
        if fenced := _FENCED.search(answer):
            return json.loads(fenced[1])
        raise


def _as_type(output: Any, kind: Any) -> Any:
    name = getattr(kind, "__name__", kind)
    try:
        data = checked_json(output, "It")
    except UsageError:
        # The agent has built it already, and its JSON is not at hand: a type need not write what it reads.
        if _may_be(output, kind):
            return output
        raise UsageError(f"The run's output is no {name}, but a {type(output).__name__}.") from None
    try:
        return OutputType(kind).build(data)
    except InvalidArguments as error:
        raise UsageError(f"The run's output is no {name}: {error}") from None


def _may_be(value: Any, kind: Any) -> bool:
    try:
        return isinstance(value, kind if isinstance(kind, UnionType) else get_origin(kind) or kind)
    except TypeError:  # A `TypedDict`, say, has no instances to check against.
        return True


RunResult._as_type = staticmethod(_as_type)
