"""Finding the recorded request that is most like a new one, and saying in a line how the two differ."""

import difflib
import json
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from lanework.runtime.replay.content import Content, Json, Link, links_up_to
from lanework.runtime.replay.lines import Take
from lanework.runtime.replay.wording import as_released

_BEFORE, _AFTER = 30, 90  # characters shown around the first that differs
_COMPARED = 500  # characters of a message that decide between requests that are otherwise as near


def contrast(recorded: object, now: object) -> str:
    """Show two values around the first place where they differ."""
    both_text = isinstance(recorded, str) and isinstance(now, str)
    texts = [str(value) if both_text else _json(value) for value in (recorded, now)]
    first = next((place for place, (one, other) in enumerate(zip_longest(*texts)) if one != other), 0)
    was, is_now = [excerpt(text, max(0, first - _BEFORE), quoted=both_text) for text in texts]
    if texts[0].split() == texts[1].split():
        was, is_now = was.replace(" ", "·"), is_now.replace(" ", "·")
    return f"was {was}, now {is_now}"


def excerpt(text: str, start: int = 0, *, quoted: bool = True) -> str:
    end = start + _BEFORE + _AFTER
    shown = "…" * (start > 0) + text[start:end] + "…" * (end < len(text))
    return _json(shown) if quoted else shown


def nearest(content: Content, takes: Sequence[Take]) -> Take:
    links = links_up_to(content.last)
    # For each recorded link: how many messages it shares with the request, and the first that it does not.
    forks: dict[str, tuple[int, Link | None]] = {link.key: (link.length, None) for link in links}

    def fork_of(link: Link | None) -> tuple[int, Link | None]:
        walked = []
        while link is not None and link.key not in forks:
            walked.append(link)
            link = link.before
        shared, first = forks[link.key] if link else (0, None)
        fork = shared, first or (walked[-1] if walked else None)
        forks.update({each.key: fork for each in walked})
        return fork

    def closeness(take: Take) -> tuple[float, ...]:
        other, (shared, first) = take.content, fork_of(take.content.last)
        fields = ("model", "settings", "system_prompt", "tools")
        likeness = 0.0
        if first is not None and shared < len(links):
            texts = [_json(link.message)[:_COMPARED] for link in (first, links[shared])]
            likeness = difflib.SequenceMatcher(None, texts[0], texts[1]).quick_ratio()
        return (
            other.purpose == content.purpose,
            shared,
            -abs((other.last.length if other.last else 0) - len(links)),
            sum(getattr(other, name) == getattr(content, name) for name in fields),
            likeness,
        )

    return max(takes, key=closeness)


def first_difference(recorded: Content, now: Content) -> str | None:
    return next(_differences(recorded, now), None)


def _differences(recorded: Content, now: Content) -> Iterator[str]:
    old, new = [
        {"the model": each.model, "the purpose": each.purpose, "the system prompt": each.system_prompt}
        | each.settings
        for each in (recorded, now)
    ]
    for name in old | new:
        if old.get(name) != new.get(name):
            yield f"{name} {contrast(old.get(name), new.get(name))}."
    yield from tool_differences(recorded.tools, now.tools)
    for number, (was, link) in enumerate(zip_longest(links_up_to(recorded.last), links_up_to(now.last)), 1):
        if was is None or link is None:
            message, fate = (was or link).message, "is new" if link else "is gone"
            yield f"message {number} ({_speaker(message)}) {fate}: {excerpt(spoken(message))}."
        elif was.message_key != link.message_key:
            speaker, other = _speaker(was.message), _speaker(link.message)
            texts = spoken(was.message), spoken(link.message)
            if speaker != other:
                yield f"message {number} {contrast(f'{speaker}: {texts[0]}', f'{other}: {texts[1]}')}."
            else:
                shown = contrast(*texts) if texts[0] != texts[1] else contrast(was.message, link.message)
                yield f"message {number} ({speaker}) {shown}."


def tool_differences(recorded: Sequence[Json], now: Sequence[Json]) -> Iterator[str]:
    old, new = [{spec["name"]: as_released(spec) for spec in specs} for specs in (recorded, now)]
    for name in old | new:
        if name not in old or name not in new:
            yield f"the tool {name} is {'new' if name in new else 'gone'}."
            continue
        for part in old[name] | new[name]:
            if _json(old[name].get(part)) != _json(new[name].get(part)):
                yield f"the tool {name}: {part} {contrast(old[name].get(part), new[name].get(part))}."
    if old.keys() == new.keys() and list(old) != list(new):
        yield f"the order of the tools {contrast(list(old), list(new))}."


def spoken(message: Json) -> str:
    return "\n".join([block if isinstance(block, str) else _json(block) for block in message["content"]])


def _speaker(message: Json) -> str:
    if message["role"] != "tool_result":
        return str(message["role"])
    return f"{'error from' if message.get('is_error') else 'result of'} {message.get('name')}"


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, sort_keys=True, default=repr)
