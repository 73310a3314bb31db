"""What the host has decided about a chat endpoint."""

from collections.abc import Collection
from typing import Any

from attrs import Factory, frozen

from lanework.providers import UsageError

CLIENT_TOOL_TIMEOUT = 600.0


@frozen(kw_only=True)
class ChatOptions:
    """The fields are the arguments of `create_app`, `ag_ui_response` and `ai_sdk_response`."""

    owner: dict[str, Any] = Factory(dict)
    metadata: dict[str, Any] | None = None
    agent: str | None = None
    by: str | None = None
    client_tools: bool | Collection[str] = False
    client_tool_timeout: float | None = CLIENT_TOOL_TIMEOUT
    client_context: bool = False

    def __attrs_post_init__(self) -> None:
        if not isinstance(self.owner, dict) or None in self.owner.values():
            raise UsageError(
                f'owner must be metadata such as {{"user": 7}}, without None: {self.owner!r:.80}.'
            )
        if isinstance(self.client_tools, str) or not isinstance(self.client_tools, bool | Collection):
            raise UsageError(
                f"client_tools must be a bool or a list of names, not {self.client_tools!r:.80}."
            )
        timeout = self.client_tool_timeout
        if timeout is not None and not (isinstance(timeout, int | float) and timeout > 0):
            raise UsageError(f"client_tool_timeout must be a number above 0, or None, not {timeout!r:.80}.")

    def allows_tool(self, name: str) -> bool:
        if isinstance(self.client_tools, bool):
            return self.client_tools
        return name in self.client_tools
