"""Agents that the host defines, whose tools, policy and keys are calls back to it."""

from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, NotRequired, TypedDict

import anyio
from attrs import asdict, evolve, frozen

from lanework.hooks import (
    AskApproval,
    Block,
    Hook,
    PlannedAnswer,
    PlannedCall,
    PlannedInput,
    PlannedRequest,
    Refuse,
    Revise,
    Rewrite,
    RunInfo,
    before_answer,
    before_input,
    before_request,
    before_tool,
)
from lanework.lanes import CompactionPolicy
from lanework.providers import (
    AssistantMessage,
    CodeExecution,
    Message,
    ProviderToolCall,
    RequestOptions,
    ScriptedModel,
    Text,
    Thinking,
    ThinkingLevel,
    ToolCall,
    UsageError,
    WebFetch,
    WebSearch,
)
from lanework.runtime import Account, Agent, ContextProfile, Handoff, Memory, Output, Runtime, ToolContext
from lanework.runtime._protocol.shapes import given_shape
from lanework.runtime.rpc import host_calls
from lanework.runtime.rpc.host_calls import HostCalls
from lanework.runtime.rpc.host_tools import ToolDefinition, host_tool, whose


@frozen(kw_only=True)
class OutputDefinition:
    """The JSON Schema that every answer must fit. The options are those of `Output`."""

    schema: dict[str, Any]
    mode: Literal["prompt", "native", "tool"] = "prompt"
    or_text: bool = False


@frozen(kw_only=True)
class HandoffDefinition:
    """Of the past, the next agent `sees` "all", the "text" without calls, or what the "user" said."""

    agent: str
    description: str | None = None
    sees: Literal["all", "text", "user"] = "all"


@frozen(kw_only=True)
class MemoryDefinition:
    """Without a `scope`, the host is asked with `scope.get` at each turn and each use of the memory."""

    scope: str | dict[str, str] | None = None
    read_only: bool | list[str] = False


@frozen(kw_only=True)
class AccountDefinition:
    """Without `env` or `keyring`, the host is asked for its key with `key.get`."""

    name: str
    provider: str | None = None
    env: str | None = None
    keyring: str | None = None


@frozen
class Script:
    """A model for tests, which gives these replies in turn."""

    script: list[str | ToolCall | list[str | Text | Thinking | ToolCall | ProviderToolCall]]


class AgentDefinition(TypedDict):
    name: NotRequired[str]
    model: NotRequired[str | Script]
    models: NotRequired[list[str]]
    system_prompt: NotRequired[str]
    thinking: NotRequired[ThinkingLevel]
    max_turns: NotRequired[int]
    sequential_tools: NotRequired[bool]
    undo_on: NotRequired[list[Literal["failed", "aborted"]]]
    tools: NotRequired[list[ToolDefinition]]
    provider_tools: NotRequired[list[WebSearch | WebFetch | CodeExecution]]
    request_options: NotRequired[RequestOptions]
    output: NotRequired[OutputDefinition]
    handoffs: NotRequired[list[str | HandoffDefinition]]
    memory: NotRequired[MemoryDefinition]
    profiles: NotRequired[dict[str, ContextProfile]]
    accounts: NotRequired[list[AccountDefinition]]
    compaction: NotRequired[CompactionPolicy]
    policy: NotRequired[bool]
    check_input: NotRequired[bool]
    check_answers: NotRequired[bool]
    keys: NotRequired[bool]
    answer_timeout: NotRequired[float]


def _text_only(message: Message) -> Message | None:
    if isinstance(message, AssistantMessage) and message.text:
        return evolve(message, content=message.text, stop="stop")
    return _users_only(message)


def _users_only(message: Message) -> Message | None:
    return message if message.role == "user" else None


def _handoff(given: str | HandoffDefinition) -> Handoff:
    if isinstance(given, str):
        return Handoff(given)
    filters = {"all": None, "text": _text_only, "user": _users_only}
    return Handoff(given.agent, description=given.description, filter=filters[given.sees])


class HostAgents:
    def __init__(self, runtime: Runtime, host: HostCalls) -> None:
        self._runtime = runtime
        self._host = host
        self._written_in_python = runtime.agents
        self._defined: dict[str, Agent] = {}
        self.running: dict[str, ToolContext[Any]] = {}

    def define(self, definition: AgentDefinition) -> Agent:
        options: dict[str, Any] = dict(definition)
        given = self._written_in_python
        name = options.setdefault("name", "default" if "default" in given else next(iter(given), "default"))
        if (timeout := options.pop("answer_timeout", 60.0)) <= 0:
            raise UsageError("answer_timeout must be a number of seconds above 0.")
        if isinstance(model := options.get("model"), Script):
            options["model"] = ScriptedModel(model.script)
        if name not in given and model is None:
            raise UsageError(f'The agent {name!r} needs a model, such as "anthropic/<id>".')
        if (output := definition.get("output")) is not None:
            shape = given_shape(output.schema, "output.schema")
            options["output"] = Output(shape, mode=output.mode, or_text=output.or_text)
        base = given.get(name) or Agent(model=options["model"])
        added = [host_tool(each, self._host, self.running, timeout) for each in options.pop("tools", ())]
        # `base.tools` is empty if a function gives them.
        if base.tools:
            options["tools"] = [*base.tools, *added]
        else:
            options["tools"] = base.map_tools(lambda tools: [*tools, *added]).tools
        options["handoffs"] = [*base.handoffs, *map(_handoff, options.get("handoffs", ()))]
        options["hooks"] = list(base.hooks)
        if options.pop("policy", False):
            options["hooks"].append(self._policy(timeout))
        if options.pop("check_input", False):
            options["hooks"].append(before_input(self._message_check("input.check", timeout)))
        if options.pop("check_answers", False):
            options["hooks"].append(before_answer(self._message_check("answer.check", timeout)))
        if options.keys() & {"keys", "accounts"}:
            self._add_keys(options, timeout)
        if (memory := definition.get("memory")) is not None:
            scope = partial(self._scope, timeout) if memory.scope is None else memory.scope
            options["memory"] = Memory(scope=scope, read_only=memory.read_only)
        agent = self._defined[name] = base.replace(**options)
        # Setting an agent also sets its sub-agents as they were written, without what the host added.
        while stale := self._stale():
            self._runtime.set_agent(stale)
        return agent

    def _stale(self) -> Agent | None:
        current = self._runtime.agents
        return next((each for each in self._defined.values() if current.get(each.name) is not each), None)

    def _policy(self, timeout: float) -> Hook:
        async def host_policy(call: PlannedCall) -> Block | AskApproval | Rewrite | None:
            request = host_calls.CheckRequest(
                run=whose(call.run), call_id=call.id, name=call.name, args=call.args, recheck=call.recheck
            )
            with anyio.fail_after(timeout):
                verdict = await self._host.ask("tool.check", request)
            match verdict:
                case host_calls.AllowVerdict():
                    return None
                case host_calls.AskVerdict():
                    return AskApproval(verdict.reason, timeout=verdict.timeout)
                case host_calls.RewriteVerdict():
                    return Rewrite(verdict.args)
            return Block(verdict.reason, terminate=verdict.terminate)

        return before_tool(host_policy)

    def _message_check(self, method: str, timeout: float) -> Callable[[Any], Awaitable[Any]]:
        async def host_check(planned: PlannedInput | PlannedAnswer) -> Refuse | Revise | str | None:
            message = planned.message
            request = host_calls.MessageRequest(run=whose(planned.run), message=message, text=message.text)
            with anyio.fail_after(timeout):
                verdict = await self._host.ask(method, request)
            match verdict:
                case host_calls.AllowVerdict():
                    return None
                case host_calls.ReplaceVerdict():
                    return verdict.text
                case host_calls.ReviseVerdict():
                    return Revise(verdict.feedback)
            return Refuse(verdict.reason)

        return host_check

    def _add_keys(self, options: dict[str, Any], timeout: float) -> None:
        # A key callback is given only the host's context, so a hook in the same task notes the request.
        asking = ContextVar[tuple[RunInfo, str]]("asking")

        def note_request(request: PlannedRequest) -> None:
            asking.set((request.run, request.model))

        async def key(account: str | None, *_: object) -> Any:
            run, model = asking.get()
            with anyio.fail_after(timeout):
                request = host_calls.KeyRequest(run=whose(run), model=model, account=account)
                return await self._host.ask("key.get", request)

        def account_of(given: AccountDefinition) -> Account:
            is_hosts = given.env is None and given.keyring is None
            return Account(**asdict(given), key=partial(key, given.name) if is_hosts else None)

        options["hooks"].append(before_request(note_request))
        if options.pop("keys", False):
            options["api_key"] = partial(key, None)
        if "accounts" in options:
            options["accounts"] = list(map(account_of, options["accounts"]))

    async def _scope(self, timeout: float, run: RunInfo) -> Any:
        with anyio.fail_after(timeout):
            return await self._host.ask("scope.get", host_calls.ScopeRequest(run=whose(run)))
