"""What a model on either of OpenAI's APIs can do, and which options it takes, by its profile."""

from typing import ClassVar, cast

from attrs import evolve

from lanework.providers.adapters import openai_shared as shared
from lanework.providers.adapters.base import HttpModel
from lanework.providers.adapters.body import Json
from lanework.providers.adapters.levels import Levels, nearest_level, openai_levels
from lanework.providers.adapters.notices import warn_once
from lanework.providers.adapters.openai_strict import output_format
from lanework.providers.adapters.openai_tools import form_of
from lanework.providers.model import ModelInfo, Request
from lanework.providers.provider_tools import ProviderTool
from lanework.providers.schema_subset import schema_subset


class OpenAIStyleModel(HttpModel):
    _api = shared.OPENAI_API
    _tool_forms: ClassVar[dict[str, type]]

    async def describe(self) -> ModelInfo:
        info = await super().describe()
        # A model reads a PDF by looking at its pages.
        files = info.profile.files if info.images else ()
        return evolve(info, files=files, native_output=info.profile.native_output)

    def _levels(self) -> Levels:
        levels = self._profile().thinking_levels
        return openai_levels(self.id) if levels is None else cast(Levels, levels)

    def _refused(self, request: Request) -> tuple[str, ...]:
        profile = self._profile()
        level = nearest_level(request.thinking, self._levels())
        thinks = level != "off" if level else profile.thinks_by_default
        return profile.refused_fields + (profile.refused_while_thinking if thinks else ())

    def _tool_choice(self, request: Request, named: Json) -> str | Json | None:
        """`named` is the API's way to force the call that `tool_choice` names, if it names one."""
        choice = request.options.tool_choice
        if choice in (None, "auto", "none"):
            return choice
        if "forced_call" in self._refused(request):
            return None
        return choice if choice == "required" else named

    def _output_format(self, request: Request) -> Json | None:
        profile = self._profile()
        if request.output_schema is None or not profile.native_output:
            return None
        return output_format(schema_subset(request.output_schema, profile))

    def _offered_tools(self, request: Request) -> list[tuple[str, ProviderTool]]:
        """Return the provider tools that the server has, each with its form."""
        offered = []
        for tool in request.provider_tools:
            if form := form_of(tool, self._tool_forms, self._profile()):
                offered.append((form, tool))
            else:
                warn_once(f"{self.name} cannot be given {tool!r}, so the tool is left out.")
        return offered
