"""All that a turn's request is made from, apart from its messages."""

from collections.abc import Sequence
from typing import Any

from attrs import evolve

from lanework.lanes._agents.setup import Setup
from lanework.lanes._context.healing import SAMPLING_OPTIONS, is_left_out, tools_without
from lanework.lanes._records.state import Omission
from lanework.providers import ModelInfo, RequestOptions


class RequestPlan:
    """A lane's setup as one model gets it: with its way to a typed answer, and less what it refused."""

    def __init__(
        self,
        setup: Setup,
        info: ModelInfo,
        system_prompt: str,
        omissions: tuple[Omission, ...],
        loaded: tuple[str, ...] | None = None,
    ) -> None:
        """`loaded` names the deferred tools to send. None is for a request that can load none: it has all."""
        self.key = setup, info, system_prompt, omissions, loaded
        self.setup = setup
        self.omissions = tuple([omission for omission in omissions if omission.model == info.name])
        self.info = with_learned_rules(info, self.omissions)
        self.system_prompt = system_prompt
        self.output_schema: dict[str, Any] | None = None
        self.provider_tools = self._unless_refused("provider_tools", setup.agent.provider_tools) or ()
        self.whole_tools = setup.specs
        if setup.output_type is not None:
            self._ask_for_output()
        self.late_tools = False
        if setup.deferred is not None and loaded is not None:
            self.whole_tools += setup.deferred.specs(loaded)
            self.late_tools = info.profile.late_tools and bool(self._unless_refused("late_tools", True))
        elif setup.deferred is not None:
            self.whole_tools += tuple([each.spec for each in setup.deferred.by_name.values()])
        self.tools = tools_without(self.whole_tools, self.omissions)
        self.thinking = self._unless_refused("thinking", setup.thinking)
        self.options = options_without(setup.options, self.omissions)

    def _ask_for_output(self) -> None:
        output = self.setup.output_type
        assert output is not None
        if output.mode == "tool":
            self.whole_tools += (output.tool,)
            return
        has_tools = bool(self.setup.tools or self.provider_tools)
        can_enforce = self.info.native_output and (self.info.profile.output_with_tools or not has_tools)
        if output.mode == "native" and can_enforce:
            self.output_schema = self._unless_refused("output_schema", output.schema)
        if self.output_schema is None:
            self.system_prompt = "\n\n".join(filter(None, [self.system_prompt, output.instructions]))

    def _unless_refused(self, what: str, value: Any) -> Any:
        return None if is_left_out(what, value, self.omissions) else value

    def options_for(self, *, has_made_forced_call: bool) -> RequestOptions:
        choice, output = self.options.tool_choice, self.setup.output_type
        if self.setup.rules.forces_a_call:
            is_offered = choice == "required" or choice in self.setup.tools
            # A model that is forced to call on every turn could never answer.
            if has_made_forced_call or not is_offered:
                choice = None
        if output is not None and output.mode == "tool" and not output.or_text:
            if choice == "none":
                choice = output.tool.name
            elif choice in (None, "auto"):
                choice = "required"
        if not self.tools or is_left_out("tool_choice", choice, self.omissions):
            choice = None
        return (
            self.options if choice == self.options.tool_choice else evolve(self.options, tool_choice=choice)
        )


def with_learned_rules(info: ModelInfo, omissions: Sequence[Omission]) -> ModelInfo:
    for omission in omissions:
        if omission.what == "roles":
            info = evolve(info, profile=evolve(info.profile, alternating_roles=True))
        elif omission.everywhere and omission.what == "images":
            info = evolve(info, images=False)
        elif omission.everywhere:
            info = evolve(info, files=())
    return info


def options_without(options: RequestOptions, omissions: Sequence[Omission]) -> RequestOptions:
    refused: dict[str, Any] = {
        name: None for name in SAMPLING_OPTIONS if is_left_out(name, getattr(options, name), omissions)
    }
    return evolve(options, **refused) if refused else options
