"""The settings that an editor shows as menus."""

from lanework.lanes import Lane
from lanework.providers import UsageError
from lanework.runtime import Session
from lanework.runtime._protocol.messages import Json

_MODES = {"ask": "Ask first", "auto": "Allow all", "read_only": "Read only"}
_DEFAULT = "default"


async def config_options(session: Session, lane: Lane) -> list[Json]:
    policy, state = await session.approval_policy(), await lane.state()
    mode = "auto" if policy.approve_all else "ask"
    menus = [_menu("mode", "Mode", "read_only" if policy.read_only else mode, _MODES)]
    models = {info.name: info for info in await lane.models()}
    if state.model is not None and len(names := dict.fromkeys([*models, state.model])) > 1:
        menus.append(_menu("model", "Model", state.model, {name: name for name in names}))
    if state.model in models and (levels := models[state.model].thinking_levels):
        current = state.overrides.get("thinking", _DEFAULT)
        choices = {level: level.capitalize() for level in (_DEFAULT, *levels, current)}
        menus.append(_menu("thought_level", "Thinking", current, choices))
    return menus


async def set_config_option(session: Session, lane: Lane, id: object, value: object) -> None:
    menus = await config_options(session, lane)
    offered = [choice["value"] for menu in menus if menu["id"] == id for choice in menu["options"]]
    if value not in offered:
        raise UsageError(f"There is no setting {id!r:.80} with the value {value!r:.80}.")
    chosen = offered[offered.index(value)]
    if id == "mode":
        await session.set_approval_policy(approve_all=chosen == "auto", read_only=chosen == "read_only")
    elif id == "model":
        await lane.configure(model=chosen)
    else:
        await lane.configure(thinking=None if chosen == _DEFAULT else chosen)


def _menu(id: str, name: str, current: str, choices: dict[str, str]) -> Json:
    options = [{"value": value, "name": label} for value, label in choices.items()]
    return {
        "id": id,
        "category": id,
        "name": name,
        "type": "select",
        "currentValue": current,
        "options": options,
    }
