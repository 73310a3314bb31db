"""Named choices of what goes into an agent's prompt."""

from collections.abc import Iterable
from fnmatch import fnmatchcase

from attrs import field, frozen
from attrs.converters import optional

from lanework.lanes._records.limits import checked_list
from lanework.providers import UsageError


def _as_texts(given: Iterable[str]) -> tuple[str, ...]:
    texts = tuple(checked_list(given, "Each option of a ContextProfile"))
    if not all(isinstance(text, str) for text in texts):
        raise UsageError("Each option of a ContextProfile must be a list of strings.")
    return texts


@frozen(kw_only=True)
class ContextProfile:
    """One choice of what goes into the prompt. Give some by name as `Agent(profiles=...)`.

    A lane picks one with `configure(profile=...)`, and otherwise has the one named "default", if there is
    one. `Lane.render_prompt` shows what the model would get, and `Runtime.runs` lists runs by their profile.

    Example:
        profiles = {"terse": ContextProfile(rules=["Answer in one sentence."], blocks=[], skills=[])}

    Args:
        rules: Texts that follow the agent's system prompt.
        blocks: The memory's blocks that are shown, as names or patterns such as "profile.md" or "team/*".
            With several scopes, a name may begin with its folder. By default, all.
        skills: The names of the skills that are listed. By default, all.
    """

    rules: tuple[str, ...] = field(default=(), converter=_as_texts)
    blocks: tuple[str, ...] | None = field(default=None, converter=optional(_as_texts))
    skills: tuple[str, ...] | None = field(default=None, converter=optional(_as_texts))


def shows_block(profile: ContextProfile, folder: str, name: str) -> bool:
    if profile.blocks is None:
        return True
    return any(fnmatchcase(name, each) or fnmatchcase(f"{folder}/{name}", each) for each in profile.blocks)
