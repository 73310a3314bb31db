"""One call of an outside agent, as its updates tell of it."""

import time
from typing import Any

import anyio
from attrs import Factory, define

from lanework.lanes import ToolResult
from lanework.providers import Text, ToolCall, UsageError
from lanework.providers.encoding import dumps
from lanework.runtime._protocol.messages import Id, Json
from lanework.runtime.acp.content import Block, from_acp
from lanework.runtime.acp.peer import as_object, as_objects
from lanework.runtime.toolkit.changes import Change
from lanework.runtime.toolkit.unified import unified_diff

READ_ONLY_KINDS = ("read", "search", "think", "fetch")
KINDS = (*READ_ONLY_KINDS, "edit", "delete", "move", "execute", "switch_mode", "other")
_FIELDS = ("title", "kind", "status", "content", "locations", "rawInput", "rawOutput")
_MOST_OUTPUT = 2**20
_OPTIONS = {"allow": ("allow_once",), "reject": ("reject_once", "reject_always"), "cancel": ()}


@define
class Permission:
    """A request that the agent waits on."""

    request_id: Id
    options: list[Json]
    since: float = Factory(anyio.current_time)
    # The `essence` of the call as the lane was given it, once it has been.
    shown: Json | None = None

    def outcome(self, verb: str) -> Json:
        """The answer for a verb. An "allow_always" would cover calls that nobody has been shown."""
        for kind in _OPTIONS[verb]:
            for option in self.options:
                if option.get("kind") == kind:
                    return {"outcome": "selected", "optionId": option.get("optionId")}
        return {"outcome": "cancelled"}


@define(eq=False)
class OutsideCall:
    id: str
    fields: Json = Factory(dict)
    permission: Permission | None = None
    # The arguments that the lane was given for it. While they are set, a stand-in is due or running.
    relayed: Json | None = None
    # These are Unix times, and `running_since` is on the loop's clock.
    started: float = Factory(time.time)
    ended: float | None = None
    running_since: float | None = None
    terminal_output: str = ""

    def update(self, update: Json) -> None:
        self.fields |= {name: update[name] for name in _FIELDS if update.get(name) is not None}
        # Zed's extension, by which several agents report what a command prints.
        printed = as_object(as_object(update.get("_meta")).get("terminal_output")).get("data")
        if isinstance(printed, str):
            self.terminal_output = (self.terminal_output + printed)[-_MOST_OUTPUT:]
        status = self.fields.get("status")
        if status == "in_progress" and self.running_since is None:
            self.running_since = anyio.current_time()
        if status in ("completed", "failed") and self.ended is None:
            self.ended = time.time()

    @property
    def kind(self) -> str:
        kind: str = self.fields.get("kind", "other")
        return kind if kind in KINDS else "other"

    @property
    def paths(self) -> list[str]:
        places = as_objects(self.fields.get("locations")) + self._changes()
        return list(dict.fromkeys([each["path"] for each in places if isinstance(each.get("path"), str)]))

    def relay(self, granted: Json | None) -> ToolCall:
        """Return the call for the lane. One that was `granted` already needs no approval again."""
        self.relayed = args = self._arguments()
        if self.permission is not None:
            self.permission.shown = essence(self.kind, args)
            args["asks"] = granted != self.permission.shown
        return ToolCall(self.kind, args)

    @property
    def awaits_consent(self) -> bool:
        """A request that came after the call was relayed does not count: it has not been through approval."""
        return self.permission is not None and self.permission.shown is not None

    @property
    def has_changed(self) -> bool:
        """Whether it now asks for something else than the lane was shown."""
        return self.permission is not None and self.permission.shown != essence(self.kind, self._arguments())

    def _arguments(self) -> Json:
        args: Json = {"id": self.id, "title": str(self.fields.get("title", self.kind))}
        if "rawInput" in self.fields:
            args["input"] = self.fields["rawInput"]
        if self.paths:
            args["paths"] = self.paths
        if self.permission is not None:
            if diff := self._diff():
                args["diff"] = diff
            if self.latest_text:
                args["text"] = self.latest_text
        return args

    @property
    def latest_text(self) -> str:
        contents = [as_object(item.get("content")) for item in as_objects(self.fields.get("content"))]
        return self.terminal_output or "".join([str(each.get("text", "")) for each in contents])

    @property
    def output(self) -> list[Block]:
        blocks: list[Block] = []
        for item in as_objects(self.fields.get("content")):
            if item.get("type") == "content":
                blocks.append(shown(as_object(item.get("content"))))
        raw: Any = self.terminal_output or self.fields.get("rawOutput") or self._diff()
        if not blocks and raw:
            blocks.append(Text(raw if isinstance(raw, str) else dumps(raw)))
        return blocks

    def result(self) -> ToolResult:
        details: Json = {"started": self.started, "ended": self.ended}
        if (diff := self._diff()) and self.fields.get("status") == "completed":
            details |= {"path": self._changes()[0]["path"], "diff": diff}
        return ToolResult(self.output, details=details, is_error=self.fields.get("status") != "completed")

    def _changes(self) -> list[Json]:
        diffs = [item for item in as_objects(self.fields.get("content")) if item.get("type") == "diff"]
        return [each for each in diffs if isinstance(each.get("path"), str)]

    def _diff(self) -> str:
        diffs = []
        for each in self._changes():
            old, new = each.get("oldText"), str(each.get("newText") or "")
            change = Change(old.encode() if isinstance(old, str) else None, new.encode(), "")
            diffs.append(unified_diff(each["path"].lstrip("/"), change))
        return "".join(diffs)


def essence(kind: str, args: Json) -> Json:
    """What a person approved of a call: all but the agent's id for it."""
    return {name: value for name, value in args.items() if name not in ("id", "asks")} | {"kind": kind}


def shown(block: Json) -> Block:
    try:
        return from_acp(block)
    except UsageError:
        return Text(f"[Content of the type {block.get('type')!r:.40} was left out.]")
