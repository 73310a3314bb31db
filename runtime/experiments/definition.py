"""An experiment's definition, checked in full before anything runs."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from attrs import evolve, field, frozen

from lanework.hooks import RunInfo
from lanework.lanes import Agent
from lanework.providers import Model, UsageError
from lanework.runtime.experiments.case_files import read_cases
from lanework.runtime.experiments.cases import Case, with_ids
from lanework.runtime.experiments.dialogues import user_agent
from lanework.runtime.experiments.folders import as_folder
from lanework.runtime.experiments.scorers import Check, Judge, Scorer


def _as_cases(cases: str | os.PathLike[str] | Iterable[Case | str]) -> tuple[Case, ...]:
    if isinstance(cases, str | os.PathLike):
        return tuple(read_cases(cases))
    listed = list(cases) if isinstance(cases, Iterable) else []
    if not listed or not all(isinstance(case, Case | str) for case in listed):
        raise UsageError("cases must be a file's path, or a list of one or more Case records or prompts.")
    return with_ids(Case(case) if isinstance(case, str) else case for case in listed)


def _as_variants(variants: Mapping[str, Agent | Sequence[Agent]]) -> dict[str, tuple[Agent, ...]]:
    if not isinstance(variants, Mapping) or not variants:
        raise UsageError('variants must map names to agents, as in {"baseline": agent}.')
    checked = {}
    for name, given in variants.items():
        agents: tuple[Any, ...] = tuple(given) if isinstance(given, list | tuple) else (given,)
        if not agents or not all(isinstance(agent, Agent) for agent in agents):
            raise UsageError(f"The variant {name!r} must be an Agent, such as agent.replace(model=...).")
        checked[_checked_name(name, "A variant")] = agents
    return checked


def _as_scorers(scorers: Iterable[Scorer] | Mapping[str, Scorer]) -> dict[str, Scorer]:
    if isinstance(scorers, Mapping):
        named = dict(scorers)
    elif isinstance(scorers, Iterable) and not isinstance(scorers, str):
        named, taken = {}, Counter[str]()
        for scorer in scorers:
            name = scorer.name if isinstance(scorer, Check | Judge) else getattr(scorer, "__name__", "")
            name = name if name.isidentifier() else "score"
            taken[name] += 1
            named[name if taken[name] == 1 else f"{name} {taken[name]}"] = scorer
    else:
        raise UsageError("scorers must be a list, or a dict of them by name.")
    for name, scorer in named.items():
        _checked_name(name, "A scorer")
        if not (callable(scorer) or isinstance(scorer, Judge)):
            raise UsageError(f"A scorer is a function of the answer, not {scorer!r:.80}.")
        if getattr(scorer, "__module__", "") == Check.__module__ and not isinstance(scorer, Check | Judge):
            raise UsageError(f"Call the scorer to make it: {getattr(scorer, '__name__', name)}().")
    return named


def _checked_name(name: object, what: str) -> str:
    if not isinstance(name, str) or not name.strip():
        raise UsageError(f"{what} needs a name that is text, not {name!r:.80}.")
    return name


@frozen(kw_only=True, eq=False)
class Experiment:
    """Every case, put to every variant, `repeats` times.

    This is only the definition, which is checked at once. `run_experiment` runs it.

    Example:
        experiment = Experiment(
            cases=[Case("What is the capital of Norway?", "Oslo")],
            variants={"plain": agent, "terse": agent.replace(system_prompt="Answer in one word.")},
            scorers=[contains()],
        )

    Args:
        cases: `Case` records or prompts, or the path of a case file.
        variants: Agents by name. In a list, the first answers and the rest are there to delegate or
            hand off to.
        scorers: A list, or a dict by name. Without any, the report has only cost, time and failures.
        name: The report's title. It is part of each cell's id, so under a new name every cell runs again.
        repeats: How often each variant gets each case.
        baseline: The variant that the others are compared with. By default, the first.
        context: Builds the host's object, as for `open_runtime`.
        approve_all: Approve every call that would wait for a person.
        run_unsafe_tools: Let forked cells run all their tools for real.
        user_model: The model that plays the user in the cases that have a `user_brief`.
        max_user_replies: How often that model may reply in one cell, before the cell is scored as it stands.
        folder: A project, of which each cell gets a copy as its lane's `cwd`. Scorers find what the agent
            made of it in `Answer.folder`.

    Raises:
        UsageError: An option is wrong, the case file cannot be read, or a ready-made scorer has nothing to
            look for in some case.
    """

    cases: tuple[Case, ...] = field(converter=_as_cases)
    variants: dict[str, tuple[Agent, ...]] = field(converter=_as_variants)
    scorers: dict[str, Scorer] = field(default=(), converter=_as_scorers)
    name: str = "experiment"
    repeats: int = 1
    baseline: str | None = None
    context: Callable[[RunInfo], Any] | None = None
    approve_all: bool = False
    run_unsafe_tools: bool = False
    user_model: Model | str | None = None
    max_user_replies: int = 10
    folder: Path | None = field(default=None, converter=as_folder)

    def __attrs_post_init__(self) -> None:
        _checked_name(self.name, "An experiment")
        if type(self.repeats) is not int or self.repeats < 1:
            raise UsageError(f"repeats must be a whole number of 1 or more, not {self.repeats!r:.80}.")
        if self.baseline not in (None, *self.variants):
            raise UsageError(f"The baseline {self.baseline!r} is not one of: {', '.join(self.variants)}.")
        if not (isinstance(self.approve_all, bool) and isinstance(self.run_unsafe_tools, bool)):
            raise UsageError("approve_all and run_unsafe_tools must be True or False.")
        if type(self.max_user_replies) is not int or self.max_user_replies < 1:
            raise UsageError(f"max_user_replies must be 1 or more, not {self.max_user_replies!r:.80}.")
        if self.user_model is not None:
            user_agent(self.user_model)
        elif played := [case.id for case in self.cases if case.user_brief]:
            raise UsageError(
                f"The case {played[0]!r} has a user_brief, so the experiment needs a user_model."
            )
        for name, scorer in self.scorers.items():
            if not isinstance(scorer, Check):
                continue
            for case in self.cases:
                try:
                    scorer.target(case)
                except UsageError as error:
                    which = f"the case {case.id!r} ({case.prompt!r:.40})"
                    raise UsageError(f"The scorer {name!r} cannot score {which}: {error}.") from None

    def replace(self, **changes: Any) -> "Experiment":
        """Return a copy with some options changed."""
        return evolve(self, **changes)
