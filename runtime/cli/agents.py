"""From --agent, --model, --tools, --mcp and --cwd to the agents that a command runs."""

import importlib
import importlib.util
import inspect
import itertools
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

from attrs import frozen

from lanework.hooks import RunInfo
from lanework.runtime import Agent, LaneworkError, Quota, UsageError
from lanework.runtime.cli.errors import WRONG_USAGE, CommandError

_TOOLS = ("read", "write", "edit", "bash")

Context = Callable[[RunInfo], Any]


@frozen
class LoadedAgents:
    """`contexts` has, by each agent's name, the `context` function of the module that it came from.

    `modules` has the modules themselves, by the names that they were given under, and `quotas` has
    their lists of that name together, or is None if none has one.
    """

    agents: tuple[Agent, ...]
    contexts: dict[str, Context | None]
    modules: dict[str, ModuleType]
    quotas: list[Quota] | None


def load_agents(
    specs: Sequence[str], *, model: str | None = None, tools: str | None = None, cwd: str | None = None
) -> LoadedAgents:
    """Import the agents that `specs` name, and apply the other options to them.

    Without `specs` or `model` there are none: a provider is never picked from the environment.
    """
    names = list(dict.fromkeys((tools or "").replace(",", " ").split()))
    if unknown := [name for name in names if name not in _TOOLS]:
        raise CommandError(f"--tools takes {','.join(_TOOLS)}, not {unknown[0]!r}.", status=WRONG_USAGE)
    if cwd is not None and not os.path.isdir(cwd):
        raise CommandError(f"There is no folder {cwd}.", status=WRONG_USAGE)
    found: dict[Agent, Context | None] = {}
    modules: dict[str, ModuleType] = {}
    earlier = dict(sys.modules)
    for spec in specs:
        source, _, name = spec.rpartition(":")
        if not source or not name.isidentifier():
            source, name = spec, "agent"
        module = _imported_since(earlier, source) if modules else None
        module = module or import_code(source)
        modules[source] = module
        own = _agents_in(module, source, name)
        found |= dict.fromkeys(own, _context_in(module, source, own))
    agents = [_with_model(each, model) for each in found]
    if not agents and model is not None:
        agents = [Agent(model=model)]
    agents = [_with_tools(each if cwd is None else each.replace(cwd=cwd), names) for each in agents]
    contexts = {each.name: context for each, context in found.items()}
    return LoadedAgents(tuple(agents), contexts, modules, _quotas_in(modules))


def _imported_since(earlier: dict[str, ModuleType], source: str) -> ModuleType | None:
    """A file that is named twice, or that another has imported, must not make its agents twice."""
    path = Path(os.path.realpath(os.path.expanduser(source)))
    for name, module in list(sys.modules.items()):
        file = getattr(module, "__file__", None) if earlier.get(name) is not module else None
        if file and os.path.realpath(file) == str(path):
            return module
    return None


def _context_in(module: ModuleType, source: str, agents: tuple[Agent, ...]) -> Context | None:
    """The name is a common one: what is no function, or is a tool, was not meant for the runtime."""
    context: Any = getattr(module, "context", None)
    is_tool = any(each.function is context for agent in agents for each in agent.tools)
    if is_tool or not (
        inspect.isfunction(context) or inspect.ismethod(context) or isinstance(context, partial)
    ):
        return None
    try:
        inspect.signature(context).bind(None)
    except TypeError:
        raise CommandError(
            f"The function `context` in {source} must take one argument, the run.",
            "It builds the object that tools and hooks get. If it is for something else, rename it.",
            status=WRONG_USAGE,
        ) from None
    return context


def _quotas_in(modules: dict[str, ModuleType]) -> list[Quota] | None:
    """What holds no `Quota` was not meant for the runtime, unless it is an empty list."""
    lists: list[Sequence[Any]] = []
    for module in modules.values():
        found = getattr(module, "quotas", None)
        if isinstance(found, Quota):
            lists.append([found])
        elif isinstance(found, list | tuple) and (not found or any(isinstance(it, Quota) for it in found)):
            lists.append(found)
    quotas: list[Quota] = []
    for each in itertools.chain(*lists):
        # Two modules may import the same list.
        if each not in quotas:
            quotas.append(each)
    return quotas if lists else None


def _with_tools(agent: Agent, names: list[str]) -> Agent:
    if not names:
        return agent
    from lanework.runtime.toolkit import bash_tool, file_tools
    from lanework.runtime.toolkit.options import checked_folder

    if taken := [each.name for each in agent.tools if each.name in names]:
        raise CommandError(
            f"The agent already has a tool named {taken[0]!r}.",
            "Leave it out of --tools.",
            status=WRONG_USAGE,
        )
    added = [each for each in file_tools(approval=True) if each.name in names]
    added += [bash_tool(approval=True)] if "bash" in names else []
    # The tools follow the lane's folder, whose default is fixed now so that a later `chdir` does not move it.
    return _adding(agent.replace(cwd=checked_folder(agent.cwd or ".", "The agent's cwd")), added)


def with_servers(agents: tuple[Agent, ...], file: str) -> tuple[Agent, ...]:
    """Give each agent the file's MCP servers, which start in its folder."""
    from lanework.runtime.toolkit import load_mcp_servers

    try:
        folders = {agent.cwd for agent in agents}
        servers = {folder: load_mcp_servers(file, approval=True, cwd=folder) for folder in folders}
        return tuple([_adding(agent, servers[agent.cwd]) for agent in agents])
    except UsageError as error:
        raise CommandError(str(error), status=WRONG_USAGE) from None


def _adding(agent: Agent, added: Sequence[Any]) -> Agent:
    # `agent.tools` is empty if a function gives them.
    if agent.tools:
        return agent.replace(tools=[*agent.tools, *added])
    return agent.map_tools(lambda tools: [*tools, *added])


def _with_model(agent: Agent, name: str | None) -> Agent:
    if name is None:
        return agent
    # The name is first looked up among the agent's own models, which may carry a base URL or a key.
    known = {model.name: model for model in (*agent.models, agent.model)}
    return agent.replace(model=known.get(name, name), models=known.values())


def _agents_in(module: ModuleType, source: str, name: str) -> tuple[Agent, ...]:
    found = getattr(module, name, None)
    agents = tuple(found) if isinstance(found, list | tuple) else (found,)
    if agents and all(isinstance(agent, Agent) for agent in agents):
        return agents
    others = [key for key, value in vars(module).items() if isinstance(value, Agent)]
    if hasattr(module, name):
        problem = f"{name!r} in {source} is a {type(found).__name__}, not an Agent or a list of them."
    else:
        problem = f"{source} defines no {name!r}."
    hint = f"Its agents are: {', '.join(others)}." if others else "Define one with agent = Agent(model=...)."
    raise CommandError(problem, hint, status=WRONG_USAGE)


def import_code(source: str) -> ModuleType:
    """Import a file or a module of the user's. As under `python`, it can import its neighbours."""
    is_file = source.endswith(".py") or os.sep in source
    path = Path(os.path.abspath(os.path.expanduser(source)))
    if is_file and not os.path.isfile(path):
        raise CommandError(f"There is no file {source}.", status=WRONG_USAGE)
    if (folder := str(path.parent) if is_file else os.getcwd()) not in sys.path:
        sys.path.insert(0, folder)
    try:
        return _import_file(path) if is_file else importlib.import_module(source)
    except (Exception, SystemExit) as error:
        raise CommandError(f"{source} does not import: {_cause(error, folder)}", status=WRONG_USAGE) from None


def _import_file(path: Path) -> ModuleType:
    name = f"_lanework_{path.stem}" if path.stem in sys.modules else path.stem
    spec = importlib.util.spec_from_file_location(name, path)
    if spec is None or spec.loader is None:
        raise ImportError("it is not a Python file")
    module = sys.modules[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _cause(error: BaseException, folder: str) -> str:
    cause = str(error) if isinstance(error, LaneworkError) else f"{type(error).__name__}: {error}"
    for frame in reversed(traceback.extract_tb(error.__traceback__)):
        if frame.name == "<module>" and frame.filename.startswith(folder) and frame.filename != sys.argv[0]:
            return f"{cause} ({os.path.basename(frame.filename)}, line {frame.lineno})"
    return cause
