"""What a lane stores of its outside agents."""

from attrs import Factory, frozen

from lanework.lanes import Document


@frozen(kw_only=True)
class Conversation:
    """An outside agent's own session."""

    id: str
    # The session, the lane and the folder that it was begun for. A fork must not write into it too.
    place: list[str]
    # The last entry that it has been told of, and the number of the session's last event at that time.
    told: str | None = None
    event: int = 0
    # A digest of the last system prompt that it was sent.
    instructions: str = ""
    # What it has cost so far by its own count, in US dollars.
    cost: float = 0.0


@frozen(kw_only=True)
class Prompt:
    """A prompt that went out and was not refused. It is stored first, so the agent may never have got it."""

    # The run that it was sent in, or None once the agent has answered it with an error.
    run: str | None
    child: str
    # The lane's tip at that time.
    after: str | None
    # The last call whose request for permission was answered, which set the agent going again.
    answered: str | None = None


@frozen(kw_only=True)
class Record:
    # By the name of the agent's model.
    conversations: dict[str, Conversation] = Factory(dict)
    prompt: Prompt | None = None


RECORD = Document("lanework.acp", Record)
