"""An agent is code: a model, a prompt, tools and hooks. Lanes store only its name."""

import os
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping
from typing import Any, cast, get_args

from attrs import Factory, asdict, evolve, field, frozen

from lanework.hooks import Hook, RunInfo
from lanework.hooks.host_code import call_host
from lanework.hooks.pipeline import Pipeline
from lanework.lanes._agents.accounts import Account, with_providers
from lanework.lanes._agents.compaction_policy import CompactionPolicy
from lanework.lanes._agents.handoff import Handoff, transfer_tool
from lanework.lanes._agents.memory import Memory, tools_of
from lanework.lanes._agents.output import ANSWER_TOOL, OutputType
from lanework.lanes._agents.per_run import ToolsOfRun
from lanework.lanes._agents.profiles import ContextProfile
from lanework.lanes._agents.resources import Resources
from lanework.lanes._agents.sourced_tools import SourcedTools, as_tools, mapped, without_stand_ins
from lanework.lanes._records.entries import CustomEntry
from lanework.lanes._records.limits import checked_count, checked_list, checked_name, checked_seconds
from lanework.lanes._records.records import RunResult
from lanework.lanes._records.state import DrainMode, Settings
from lanework.lanes._tools.documents import Document, checked_document
from lanework.lanes._tools.sources import ToolSource
from lanework.lanes._tools.tool_context import ToolContext
from lanework.lanes._tools.tool_results import ToolResult
from lanework.lanes._tools.tools import Tool, tool
from lanework.lanes._tools.validation import InvalidArguments
from lanework.providers import Message, Model, RequestOptions, RetryPolicy, ThinkingLevel, UsageError
from lanework.providers.catalog import resolve_model
from lanework.providers.encoding import is_number
from lanework.providers.loaded_tools import LOADER
from lanework.providers.model_checks import checked_string
from lanework.providers.provider_tools import ProviderTool

Projector = Callable[[CustomEntry], str | Message | None]


def _as_model(model: Model | str) -> Model:
    if not isinstance(model, Model | str):
        raise UsageError(f'A model is a name such as "anthropic/<id>" or a Model, not {model!r:.80}.')
    if isinstance(model, str):
        return resolve_model(model)
    checked_string(getattr(model, "name", None), "The name of a model")
    return model


def _as_models(models: Iterable[Model | str]) -> tuple[Model, ...]:
    return tuple(map(_as_model, checked_list(models, "models")))


def _as_tools(
    tools: Iterable[Tool | ToolSource | Callable[..., Any]] | Callable[[RunInfo], Any],
) -> tuple[Tool, ...]:
    if isinstance(tools, ToolsOfRun | SourcedTools):
        return tools
    if callable(tools) and not isinstance(tools, Tool | Iterable):
        return ToolsOfRun(tools)
    return as_tools(checked_list(cast(Iterable[Any], tools), "tools"))


def _as_handoffs(given: Iterable["Agent | str | Handoff"]) -> tuple[Handoff, ...]:
    handoffs = [
        each if isinstance(each, Handoff) else Handoff(each) for each in checked_list(given, "handoffs")
    ]
    for each in handoffs:
        if not isinstance(each.agent, Agent | str):
            raise UsageError(f"A handoff goes to an Agent or to an agent's name, not {each.agent!r:.80}.")
    return tuple(handoffs)


def _as_documents(documents: Iterable[Document[Any]]) -> tuple[Document[Any], ...]:
    return tuple(map(checked_document, checked_list(documents, "documents")))


def _as_provider_tools(given: Iterable[ProviderTool]) -> tuple[ProviderTool, ...]:
    tools = tuple(checked_list(given, "provider_tools"))
    for each in tools:
        if not isinstance(each, ProviderTool):
            raise UsageError(
                f"A provider tool is WebSearch(), WebFetch() or CodeExecution(), not {each!r:.80}."
            )
    if len({type(each) for each in tools}) < len(tools):
        raise UsageError("provider_tools may hold each kind of tool once.")
    return tools


def _as_endings(given: Iterable[str]) -> tuple[str, ...]:
    endings = tuple(checked_list(given, "undo_on"))
    if not all(each in ("failed", "aborted") for each in endings):
        raise UsageError(f'undo_on may hold "failed" and "aborted", not {endings!r:.80}.')
    return endings


def _as_accounts(given: Iterable[Account]) -> tuple[Account, ...]:
    accounts = tuple(checked_list(given, "accounts"))
    if not all(isinstance(each, Account) for each in accounts):
        raise UsageError("accounts must be a list of Account.")
    if len({each.name for each in accounts}) < len(accounts):
        raise UsageError("Two accounts have the same name.")
    return accounts


def _as_hooks(hooks: Iterable[Hook]) -> tuple[Hook, ...]:
    return tuple(checked_list(hooks, "hooks"))


@frozen(kw_only=True, eq=False)
class Agent:
    """What runs on a lane: a model, a system prompt, tools and hooks.

    An agent is code, and is never stored. A lane stores only its agent's name, so any process that has an
    agent of that name can resume the lane after a crash, and a deploy reaches old sessions. It is frozen,
    and one agent serves any number of lanes.

    Example:
        def weather(city: str) -> str:
            "Tell the weather in a city."
            return "Sunny."

        agent = Agent(model=ScriptedModel(["Hello."]), system_prompt="Be brief.", tools=[weather])

    Args:
        model: A name such as "anthropic/<id>", or a `Model`.
        name: What a lane stores. Each of a runtime's agents needs its own.
        system_prompt: Text, or a function of the host's context, which may be async. One whose parameter is
            annotated `RunInfo` is given that.
        tools: What the model may call. A plain function counts as a `tool` with the default options, and
            an `McpServer` stands for its tools. In place of the list, give a function of the `RunInfo` that
            returns one. It may be async, and is called whenever a run starts or is taken up.
        provider_tools: Tools that the vendor's own server runs: `WebSearch`, `WebFetch`, `CodeExecution`.
            Hooks and approvals do not see their calls. A model that lacks one goes without it.
        hooks: Host code that watches or changes the steps of a run; see `lanework.hooks`.
        handoffs: The agents that the model may give the lane to, by calling `transfer_to_<name>`. Each is an
            `Agent`, the name of one, or a `Handoff`.
        documents: The documents that its tools use, so that `Runtime.preflight` can try their types.
        resources: Skills, prompt templates and host commands, or a function of the `RunInfo` that gives them.
        memory: What it remembers beyond a session.
        profiles: By name, choices of what goes into the prompt, of which a lane picks one.
        accounts: Several keys for its providers, which take over from each other. They come before `api_key`.
        output: A type that every answer must be JSON for, or an `Output`. `RunResult.output` has the value.
        models: Further models that a lane may switch to with `Lane.configure`.
        fallbacks: Models that take over in turn, for the rest of a run, when one keeps failing in a way
            that another may not.
        api_key: A function of the host's context and the model's name, which may be async. The key that it
            returns is never stored.
        thinking: How hard the model thinks.
        fast: Whether to use the provider's priority tier.
        steering_mode: Whether a turn takes queued steering "one_at_a_time" or "all" at once.
        follow_up_mode: The same, for follow-ups.
        max_turns: How many turns a run may take before it fails as "turn_limit".
        request_options: Limits, timeouts, headers and sampling options for each request.
        retry: How often a failed request is tried, and how long to wait in between.
        compaction: When the older context is summarised.
        sequential_tools: Run the calls of a round one at a time.
        undo_on: The endings, "failed" or "aborted", after which a run is undone as by `Lane.undo`. Whoever
            waits for the run hears of its end once the undo is over.
        projectors: By a custom entry's kind, a function that turns it into text, a `UserMessage` or None.
            The model sees no other custom entries.
        cwd: What tools get as `ToolContext.cwd`. A lane's own setting comes first, and the default is
            the process's folder.

    Raises:
        UsageError: An option is wrong, a model's name is unknown, or two tools have the same name.

    Notes:
        If `tools` is given as a function, `agent.tools` is empty, so add or wrap tools with `map_tools`. A
        sub-agent that only such a function names must also be given to `open_runtime`.
    """

    model: Model = field(converter=_as_model)
    name: str = "default"
    system_prompt: str | Callable[[Any], str | Awaitable[str]] = ""
    tools: tuple[Tool, ...] = field(default=(), converter=_as_tools)
    provider_tools: tuple[ProviderTool, ...] = field(default=(), converter=_as_provider_tools)
    hooks: tuple[Hook, ...] = field(default=(), converter=_as_hooks)
    handoffs: tuple[Handoff, ...] = field(default=(), converter=_as_handoffs)
    documents: tuple[Document[Any], ...] = field(default=(), converter=_as_documents)
    resources: Resources | Callable[[RunInfo], Resources | Awaitable[Resources | None] | None] | None = None
    memory: Memory | None = None
    profiles: Mapping[str, ContextProfile] = Factory(dict)
    accounts: tuple[Account, ...] = field(default=(), converter=_as_accounts)
    output: Any = None
    models: tuple[Model, ...] = field(default=(), converter=_as_models)
    fallbacks: tuple[Model, ...] = field(default=(), converter=_as_models)
    api_key: Callable[[Any, str], str | Awaitable[str | None] | None] | None = field(default=None, repr=False)
    thinking: ThinkingLevel | None = None
    fast: bool = False
    steering_mode: DrainMode = "one_at_a_time"
    follow_up_mode: DrainMode = "one_at_a_time"
    max_turns: int = 1000
    request_options: RequestOptions = RequestOptions()
    retry: RetryPolicy = RetryPolicy()
    compaction: CompactionPolicy = CompactionPolicy()
    sequential_tools: bool = False
    undo_on: tuple[str, ...] = field(default=(), converter=_as_endings)
    projectors: Mapping[str, Projector] = Factory(dict)
    cwd: str | os.PathLike[str] | None = None
    _pipeline: Pipeline = field(init=False, repr=False)
    _output_type: OutputType | None = field(init=False, repr=False)
    _own_tools: tuple[Tool, ...] = field(init=False, repr=False)

    def __attrs_post_init__(self) -> None:
        checked_name(self.name, "An agent's name")
        if not (isinstance(self.system_prompt, str) or callable(self.system_prompt)):
            raise UsageError("system_prompt must be a string, or a function of the host's context.")
        if not (self.api_key is None or callable(self.api_key)):
            raise UsageError("api_key must be a function of the host's context and the model's name.")
        kinds: dict[str, type] = {"retry": RetryPolicy, "compaction": CompactionPolicy, "projectors": Mapping}
        if not (self.resources is None or callable(self.resources)):
            kinds["resources"] = Resources
        if self.memory is not None:
            kinds["memory"] = Memory
        if not isinstance(self.profiles, Mapping) or not all(
            isinstance(each, ContextProfile) for each in self.profiles.values()
        ):
            raise UsageError("profiles must be a dict of names and ContextProfile.")
        for option, kind in kinds.items():
            if not isinstance(value := getattr(self, option), kind):
                raise UsageError(f"{option} must be a {kind.__name__}, not {value!r:.80}.")
        if self.name in [each.target for each in self.handoffs]:
            raise UsageError(f"The agent {self.name!r} cannot hand off to itself. Give each its own name=.")
        # The class is frozen, so the fields that follow from the others are set past its guard.
        if self.accounts:
            object.__setattr__(self, "accounts", with_providers(self.accounts, self.model.name))
        memory_tools = tools_of(self.memory, self.name) if self.memory else ()
        object.__setattr__(self, "_own_tools", (*map(transfer_tool, self.handoffs), *memory_tools))
        names = [each.name for each in all_tools(self)]
        if twice := sorted(name for name, count in Counter(names).items() if count > 1):
            raise UsageError(f"Two tools are named {twice[0]!r}. Give one another name with tool(name=...).")
        if LOADER in names and any(each.deferred for each in self.tools):
            raise UsageError(f"Deferred tools need the name {LOADER!r}. Give that tool another.")
        check_settings(default_settings(self))
        object.__setattr__(self, "_pipeline", Pipeline(self.hooks))
        object.__setattr__(self, "_output_type", None if self.output is None else OutputType(self.output))
        if self._output_type is not None and self._output_type.mode == "tool" and ANSWER_TOOL in names:
            raise UsageError(f'Output(mode="tool") needs the name {ANSWER_TOOL!r}. Give that tool another.')
        check_tool_choice(self, self.request_options)

    def replace(self, **changes: Any) -> "Agent":
        """Return a copy with some options changed.

        To put it to work in an open runtime, pass it to `Runtime.set_agent`.
        """
        return evolve(self, **changes)

    def map_tools(self, change: Callable[[tuple[Tool, ...]], Iterable[Tool]]) -> "Agent":
        """Return a copy whose tools are what `change` makes of these, or of those that a run is given.

        An MCP server's tools go through `change` by themselves, and a name that is then taken is left out.
        """
        if not isinstance(self.tools, ToolsOfRun):
            return self.replace(tools=mapped(self.tools, change))
        function = self.tools.function

        async def changed(run: RunInfo) -> Iterable[Tool]:
            return mapped(as_tools(checked_list(await call_host(function, run), "What it returns")), change)

        return self.replace(tools=changed)

    def as_tool(self, description: str, *, name: str | None = None, **options: Any) -> Tool:
        """Return a tool that hands a task to this agent, on a lane of its own.

        The sub-agent sees only the prompt that the model gives it, and its answer is the call's result. If
        it fails or is aborted, the result is an error. After a crash its lane goes on from its last commit.

        Example:
            researcher = Agent(model=ScriptedModel(["Found it."]), name="researcher")
            lead = agent.replace(tools=[researcher.as_tool("Look something up.")])

        Args:
            description: Tells the calling model what the agent is for.
            name: The tool's name. By default, the agent's.
            options: Those of `tool`, such as `background`, `approval` and `timeout`.
        """
        # The call is safe to replay, because a second try only finds the lane that the first one made. It
        # counts as read-only, because each of the sub-agent's own calls is checked against the policy.
        options = {"replay": "safe", "read_only": True, **options}
        return tool(
            _Delegate(self, options.get("timeout")).run,
            name=name or self.name,
            description=description,
            **options,
        )


@frozen
class _Delegate:
    _delegates_to: Agent
    timeout: float | None

    async def run(self, prompt: str, context: ToolContext[Any]) -> ToolResult:
        """Hand over a task.

        Args:
            prompt: The whole task. The agent sees nothing else of this conversation.
        """
        result = await context.delegate(self._delegates_to.name, prompt, timeout=self.timeout)
        details = {"run_id": result.run_id}
        if result.status == "completed":
            return ToolResult(result.text, details=details)
        why = f"failed: {result.failure.message}" if result.failure else "was aborted."
        return ToolResult(f"The agent {self._delegates_to.name} {why}", details=details, is_error=True)


def resources_of(agent: Agent) -> Resources | None:
    """Those that a function gives count only once `for_run` has called it."""
    return agent.resources if isinstance(agent.resources, Resources) else None


def all_tools(agent: Agent) -> tuple[Tool, ...]:
    resources = resources_of(agent)
    return without_stand_ins(agent.tools) + (resources.tools if resources else ()) + agent._own_tools


def varies_by_run(agent: Agent) -> bool:
    return isinstance(agent.tools, ToolsOfRun | SourcedTools) or callable(agent.resources)


async def for_run(agent: Agent, run: RunInfo) -> Agent:
    """Return the agent with the tools and resources that its functions give for this run."""
    changes: dict[str, Any] = {}
    if isinstance(agent.tools, ToolsOfRun):
        changes["tools"] = list(checked_list(await call_host(agent.tools.function, run), "What it returns"))
    if callable(agent.resources):
        changes["resources"] = await call_host(agent.resources, run)
    return agent.replace(**changes) if changes else agent


def with_subagents(agent: Agent) -> Iterator[Agent]:
    yield agent
    for other in [each.agent for each in agent.tools] + [each.agent for each in agent.handoffs]:
        if isinstance(other, Agent):
            yield from with_subagents(other)


def with_output(result: RunResult, agent: Agent | None) -> RunResult:
    """Give a structured answer its type. It stays JSON without the agent, or if the type changed."""
    if result.output is None or agent is None or agent._output_type is None:
        return result
    try:
        return evolve(result, output=agent._output_type.build(result.output))
    except (InvalidArguments, TypeError, LookupError, AttributeError):
        return result


def default_settings(agent: Agent) -> Settings:
    return Settings(
        model=agent.model.name,
        thinking=agent.thinking,
        fast=agent.fast,
        steering_mode=agent.steering_mode,
        follow_up_mode=agent.follow_up_mode,
        active_tools=tuple([each.name for each in all_tools(agent)]),
        max_turns=agent.max_turns,
        request_options=agent.request_options,
        cwd=None if agent.cwd is None else os.fspath(agent.cwd),
    )


def effective_settings(agent: Agent, overrides: Settings) -> Settings:
    changes = {name: value for name, value in asdict(overrides, recurse=False).items() if value is not None}
    return evolve(default_settings(agent), **changes)


def find_model(agent: Agent, name: str) -> Model:
    known = (agent.model, *agent.models, *agent.fallbacks)
    return next((model for model in known if model.name == name), None) or resolve_model(name)


def check_settings(settings: Settings) -> None:
    choices = {
        "thinking": get_args(ThinkingLevel),
        "fast": (False, True),
        "steering_mode": get_args(DrainMode),
        "follow_up_mode": get_args(DrainMode),
    }
    for name, allowed in choices.items():
        value = getattr(settings, name)
        if value is not None and value not in allowed:
            raise UsageError(f"{name} must be one of {', '.join(map(repr, allowed))}, not {value!r:.80}.")
    if settings.max_turns is not None:
        checked_count(settings.max_turns, "max_turns")
    if (options := settings.request_options) is None:
        return
    if not isinstance(options, RequestOptions):
        raise UsageError(f"request_options must be a RequestOptions, not {type(options).__name__}.")
    if options.max_output_tokens is not None:
        checked_count(options.max_output_tokens, "max_output_tokens")
    checked_seconds(options.stall_timeout, "stall_timeout")
    checked_seconds(options.timeout, "timeout")
    _check_sampling(options)
    if not isinstance(options.headers, dict):
        raise UsageError(f"headers must be a dict, not {type(options.headers).__name__}.")
    for name, value in options.headers.items():
        if not all(isinstance(text, str) and text.isascii() and text.isprintable() for text in (name, value)):
            raise UsageError(f"The header {name!r:.80} must have a name and a value of printable ASCII.")


def _check_sampling(options: RequestOptions) -> None:
    temperature, top_p = options.temperature, options.top_p
    if not (temperature is None or (is_number(temperature) and temperature >= 0)):
        raise UsageError(f"temperature must be a number, 0 or more, not {temperature!r:.80}.")
    if not (top_p is None or (is_number(top_p) and 0 <= top_p <= 1)):
        raise UsageError(f"top_p must be a number from 0 to 1, not {top_p!r:.80}.")
    if not (options.seed is None or (type(options.seed) is int and abs(options.seed) < 2**63)):
        raise UsageError(f"seed must be a whole number that fits in 64 bits, not {options.seed!r:.80}.")
    if not isinstance(options.tool_choice, str | None):
        raise UsageError(f"tool_choice must be a string, not {options.tool_choice!r:.80}.")


def check_tool_choice(agent: Agent, options: RequestOptions | None) -> None:
    if varies_by_run(agent):
        return
    choices = ["auto", "none", "required", *[each.name for each in all_tools(agent)]]
    if options is not None and options.tool_choice not in (None, *choices):
        raise UsageError(f"tool_choice must be one of {', '.join(choices)}, not {options.tool_choice!r:.80}.")
