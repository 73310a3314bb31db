"""Structured output: answers that must be JSON for a type."""

import json
import re
from typing import Any

from lanework.lanes.schema import schema_of, structure
from lanework.lanes.validation import InvalidArguments, Validator
from lanework.providers import UsageError
from lanework.providers.encoding import checked_json, dumps

_FENCED = re.compile(r"```(?:json)?[ \t]*\r?\n(.*)\n[ \t]*```", re.DOTALL | re.IGNORECASE)


class OutputType:
    def __init__(self, annotation: Any) -> None:
        self._annotation = annotation
        schema = schema_of(annotation)
        self._validator = Validator(schema)
        self.instructions = (
            f"Give your final answer as JSON alone, valid for this JSON Schema:\n{dumps(schema)}"
        )

    def parse(self, answer: str) -> Any:
        """Return the answer's JSON, or raise `InvalidArguments` with text that the model can act on."""
        try:
            data = checked_json(_load(answer), "It")
        except (ValueError, RecursionError) as error:
            problem = error if isinstance(error, UsageError) else f"It is not valid JSON ({error})."
            raise InvalidArguments(str(problem)) from None
        if problems := self._validator.problems(data):
            raise InvalidArguments("; ".join(problems))
        self.build(data)
        return data

    def build(self, data: Any) -> Any:
        return structure(data, self._annotation)


def _load(answer: str) -> Any:
    try:
        return json.loads(answer)
    except ValueError:
        if fenced := _FENCED.search(answer):
            return json.loads(fenced[1])
        raise
