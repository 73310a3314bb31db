"""A host's message is refused, with the cause, if it would not read back."""

import pytest

from lanework.providers import AssistantMessage, ToolCall, Usage, UsageError
from lanework.providers.encoding import checked_message


@pytest.mark.parametrize(
    ("message", "cause"),
    [
        (AssistantMessage("Hi.", stop="bored"), "cannot be stored.*bored"),
        (AssistantMessage("Hi.", usage=Usage(input="many")), "cannot be stored.*many"),
        (AssistantMessage("Hi.", usage=None), "cannot be stored"),
        (AssistantMessage(ToolCall("add", {"to": {1}})), "^The message is not JSON.*set"),
    ],
)
def test_a_message_that_cannot_be_stored_is_a_usage_error(message, cause):
    with pytest.raises(UsageError, match=cause):
        checked_message(message)
