"""The chunks of a Chat Completions stream, in all the forms that compatible servers give them."""

from lanework.providers.adapters import openai_shared as shared
from lanework.providers.adapters.body import Json
from lanework.providers.adapters.failures import stream_failure
from lanework.providers.adapters.reply import Draft, ReplyReader, count, parse_arguments, refusal
from lanework.providers.encoding import dumps
from lanework.providers.errors import ModelError
from lanework.providers.messages import AssistantMessage, StopReason, Usage

REASONING_FIELDS = ("reasoning_content", "reasoning", "reasoning_text")
_READABLE_DETAILS = {"reasoning.text": "text", "reasoning.summary": "summary"}
_SERVER_FAILURES = ("error", "network_error", "insufficient_system_resource", "aborted", "abort")
_STOPS: dict[str, StopReason] = {"length": "length", "model_length": "length", "tool_calls": "tool_use"}
# By the type that Groq gives a tool that it ran.
_EXECUTED_TOOLS = {
    "search": "web_search",
    "browser_search": "web_search",
    "browser.search": "web_search",
    "visit": "web_fetch",
    "browser.open": "web_fetch",
    "python": "code_execution",
}


class ChatReader(ReplyReader):
    def __init__(self, fields: Json, *, keeps_call_ids: bool) -> None:
        super().__init__()
        self._limit = fields.get("max_completion_tokens") or fields.get("max_tokens")
        self._keeps_call_ids = keeps_call_ids
        self._text = Draft("text")
        self._thinking = Draft("thinking")
        self._details: list[Json] = []
        self._calls: list[Draft] = []
        self._calls_by_index: dict[int | None, list[Draft]] = {}
        self._executed: dict[object, Draft] = {}
        self._refusal = ""
        self._signature: Json | None = None  # Gemini's, when it signs the message and not a call
        self._progress_at_usage: int | None = None
        if "web_search_options" in fields:  # Such a model searches once for every request.
            self.tool_uses["web_search"] = 1

    def read(self, event: Json) -> None:
        if "service_tier" in event:
            self.tier = shared.read_tier(event) or self.tier
        has_failed = event.get("error") or "error" in (event.get("object"), event.get("type"))
        if has_failed:
            self.failure, self.finished = stream_failure(event), True
        for choice in () if has_failed else event.get("choices") or ():
            if not choice.get("index"):
                self._read_delta(choice.get("delta") or {})
                if choice.get("finish_reason"):
                    self._finish(choice)
        if usage := event.get("usage") or (event.get("x_groq") or {}).get("usage"):
            self._read_usage(usage)

    def _read_usage(self, usage: Json) -> None:
        self.usage = shared.read_usage(usage, "prompt_tokens", "completion_tokens")
        self.billed = shared.read_cost(usage)
        self._progress_at_usage = self.progress
        server_tools = usage.get("server_tool_use_details") or usage.get("server_tool_use") or {}
        for name in ("web_search", "web_fetch"):
            if uses := count(server_tools.get(f"{name}_requests")):
                self.tool_uses[name] = uses

    def _read_delta(self, delta: Json) -> None:
        if len(delta) == 1 and "content" in delta:  # as nearly all are
            self._read_content(delta["content"])
            return
        field = next((name for name in REASONING_FIELDS if delta.get(name)), None)
        if field:
            self._think(field, delta[field])
        for detail in delta.get("reasoning_details") or ():
            self._keep_detail(detail)
            # Most servers repeat a detail's text in a reasoning field, but some give it only here.
            if not self._thinking.opaque:
                self.write(self._thinking, detail.get(_READABLE_DETAILS.get(detail.get("type"))))
        for tool in delta.get("executed_tools") or ():
            self._read_executed(tool)
        self._read_content(delta.get("content"))
        for annotation in delta.get("annotations") or ():
            if source := annotation.get("url_citation"):
                self.cite(self._text, source.get("url"), source.get("title"), source.get("content"))
        if delta.get("refusal"):
            self._refusal += delta["refusal"]
            self.progress += 1
        for piece in delta.get("tool_calls") or ():
            self._read_call(piece)
        self._signature = delta.get("extra_content") or self._signature

    def _read_content(self, content: str | list[Json] | None) -> None:
        if not isinstance(content, list):
            self.write(self._text, content)
            return
        for part in content:
            thinking = part.get("thinking")
            if isinstance(thinking, list):
                thinking = "".join([piece.get("text", "") for piece in thinking])
            if thinking:
                self._think("content", thinking)
            self.write(self._text, part.get("text"))

    def _think(self, field: str, text: str) -> None:
        """Reasoning goes back in the field that it came in."""
        self._thinking.opaque = self._thinking.opaque or {"field": field}
        self.write(self._thinking, text)

    def _keep_detail(self, detail: Json) -> None:
        """Readable details come in pieces, and their signature only holds for the whole."""
        self.progress += 1
        if not self.drafts:
            self.place(self._thinking)
        field = _READABLE_DETAILS.get(detail.get("type", ""))
        last = self._details[-1] if self._details else {}
        same = all(last.get(name) == detail.get(name) for name in ("type", "index"))
        if field and same and not last.get("signature"):
            text = (last.get(field) or "") + (detail.get(field) or "")
            last |= {name: value for name, value in detail.items() if value} | {field: text}
        else:
            self._details.append(dict(detail))

    def _read_executed(self, tool: Json) -> None:
        """Groq names a tool when it starts to run it, and again with the output."""
        key = tool.get("index", len(self._executed))
        if key not in self._executed:
            kind = str(tool.get("name") if tool.get("type") == "function" else tool.get("type"))
            name = _EXECUTED_TOOLS.get(kind, kind)
            self._executed[key] = Draft("provider_tool_call", name)
            self.tool_uses[name] = self.tool_uses.get(name, 0) + 1
        draft = self._executed[key]
        self.place(draft)
        if arguments := tool.get("arguments"):
            is_json = parse_arguments(arguments) is not None
            draft.pieces = [arguments if is_json else dumps({"code": arguments})]
        draft.result = str(tool.get("output") or draft.result)
        for source in (tool.get("search_results") or {}).get("results") or ():
            self.cite(self._text, source.get("url"), source.get("title"))

    def _read_call(self, piece: Json) -> None:
        function = piece.get("function") or {}
        index, call_id, name = piece.get("index"), piece.get("id") or "", function.get("name") or ""
        arguments = function.get("arguments")
        if not isinstance(arguments, str | None):
            arguments = dumps(arguments)
        draft = self._continued(index, call_id, name, arguments or "")
        if draft is None:
            draft = Draft("tool_call", name, call_id)
            self._calls.append(draft)
            self._calls_by_index.setdefault(index, []).append(draft)
            self.place(draft)
        draft.name, draft.id = draft.name or name, draft.id or call_id
        if piece.get("extra_content"):  # where Gemini signs a call
            draft.opaque = {"extra_content": piece["extra_content"]}
        self.write(draft, arguments)

    def _continued(self, index: int | None, call_id: str, name: str, arguments: str) -> Draft | None:
        """Return the call that a piece belongs to. Servers leave out or repeat both index and id."""
        for draft in reversed(self._calls if index is None else self._calls_by_index.get(index, [])):
            if call_id and draft.id and call_id != draft.id and (name or index is None):
                continue
            if name and draft.name:
                whole = arguments.lstrip().startswith("{") or (index is None and not arguments)
                if name != draft.name or (whole and parse_arguments(draft.text) is not None):
                    return None
            return draft
        return None

    def _finish(self, choice: Json) -> None:
        reason = choice["finish_reason"]
        self.stop = _STOPS.get(reason, "stop")
        self.window_is_full = reason == "model_length"
        if self._refusal or reason == "content_filter":
            self.failure = refusal(self._refusal)
        elif choice.get("error"):
            self.failure = stream_failure(choice)
        elif reason in _SERVER_FAILURES:
            self.failure = ModelError("overloaded", f"The server ended the reply early ({reason}).")

    def message(self, model: str, usage: Usage) -> AssistantMessage:
        if self.stop is None and not self.failure:
            self._finish_without_reason(usage)
        self._sign_calls()
        self._store_details()
        if self.stop != "length":  # The last block of a cut reply has to stay the one that was cut.
            self._add_unseen_tools()
        return super().message(model, usage)

    def _finish_without_reason(self, usage: Usage) -> None:
        """Some gateways never give a reason. Others add [DONE] to a stream that broke off behind them.

        Usage tells the two apart, since a server counts the tokens when the model has stopped.
        """
        if not (self.finished and self._progress_at_usage == self.progress and self.progress):
            return
        has_whole_calls = all(parse_arguments(call.text or "{}") is not None for call in self._calls)
        if self._limit and usage.output >= self._limit:
            self._finish({"finish_reason": "length"})
        elif self._refusal or (has_whole_calls and (self._calls or self._text.pieces)):
            self._finish({"finish_reason": "stop"})

    def _sign_calls(self) -> None:
        if self._signature and self._calls and not self._calls[0].opaque:
            self._calls[0].opaque = {"extra_content": self._signature}
        signed_ids = [detail.get("id") for detail in self._details]
        for call in self._calls:
            if call.id and (self._keeps_call_ids or call.id in signed_ids):
                call.opaque = {**(call.opaque or {}), "call_id": call.id}

    def _store_details(self) -> None:
        """A signature may come after the answer. History drops thinking at a reply's end, so a block that
        it keeps has to carry the details then."""
        if not self._details:
            return
        carriers = [self._thinking] if self._thinking.index == 0 else [*self._calls, self._text]
        carriers[0].opaque = {**(carriers[0].opaque or {}), "details": self._details}

    def _add_unseen_tools(self) -> None:
        """OpenRouter and OpenAI show a search only by its count and its sources."""
        for name, uses in () if self._executed else self.tool_uses.items():
            sources = self._text.citations if name == "web_search" else []
            result = "\n".join(dict.fromkeys(f"{source.title} {source.url}".strip() for source in sources))
            self.place(Draft("provider_tool_call", name, opaque={"uses": uses}, result=result))
