"""What an experiment asks."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

from attrs import evolve, field, frozen

from lanework.providers import UsageError


def _as_replies(replies: Sequence[str]) -> tuple[str, ...]:
    if not isinstance(replies, list | tuple) or not all(isinstance(it, str) and it.strip() for it in replies):
        raise UsageError(f"A case's user_replies must be a list of texts, not {replies!r:.80}.")
    return tuple(replies)


@frozen
class Case:
    """A prompt, or a point in a stored session, or a prompt that follows such a point.

    Args:
        prompt: What the agent is asked.
        expected: For scorers only. Changing it rescores the case without running it again.
        id: Names the case in reports. By default it is made from the case's content.
        metadata: JSON that tools and hooks find in `run.metadata`.
        session: A session in the experiment's database, which is forked and left as it is.
        entry: Where to fork. By default, the end of the session's main lane.
        user_replies: What the user says next, one after each answer.
        user_brief: Who the user is and what they want. With it, the experiment's `user_model` plays them
            from where the `user_replies` end. The agent never sees it.

    Raises:
        UsageError: There is neither a prompt nor a session, an entry has no session, or a field has the
            wrong type.
    """

    prompt: str = ""
    expected: Any = None
    id: str = field(default="", kw_only=True)
    metadata: dict[str, Any] = field(factory=dict, kw_only=True)
    session: str | None = field(default=None, kw_only=True)
    entry: str | None = field(default=None, kw_only=True)
    user_replies: tuple[str, ...] = field(default=(), kw_only=True, converter=_as_replies)
    user_brief: str = field(default="", kw_only=True)

    def __attrs_post_init__(self) -> None:
        for name in ("prompt", "id", "session", "entry", "user_brief"):
            value = getattr(self, name)
            if not (isinstance(value, str) or (value is None and name in ("session", "entry"))):
                raise UsageError(f"A case's {name} must be text, not {value!r:.80}.")
        if self.entry is not None and self.session is None:
            raise UsageError("A case with an entry needs the session that holds it.")
        if not self.prompt.strip() and self.session is None:
            raise UsageError("A case needs a prompt, or a session to fork.")
        if not isinstance(self.metadata, dict) or not all(isinstance(key, str) for key in self.metadata):
            raise UsageError("A case's metadata must be a dict with text keys.")
        try:
            json.dumps(self.metadata, allow_nan=False)
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"A case's metadata must be JSON: {error}.") from None


def later_turns(case: Case) -> list[Any]:
    """Return what a dialogue adds to an id. A case of one turn adds nothing, and keeps its released id."""
    return [case.user_replies, case.user_brief] if case.user_replies or case.user_brief else []


def digest(*parts: Any, length: int = 20) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:length]


def with_ids(cases: Iterable[Case]) -> tuple[Case, ...]:
    """An id never comes from a position, so adding or moving a row leaves the other cells as they are."""
    named = []
    alike: Counter[str] = Counter()
    for case in cases:
        if not case.id:
            made = digest(case.prompt, case.metadata, case.session, case.entry, *later_turns(case), length=8)
            alike[made] += 1
            case = evolve(case, id=f"case-{made}" + (f"-{alike[made]}" if alike[made] > 1 else ""))
        named.append(case)
    if twice := [id for id, count in Counter(case.id for case in named).items() if count > 1]:
        raise UsageError(f"Two cases have the id {twice[0]!r}.")
    return tuple(named)
