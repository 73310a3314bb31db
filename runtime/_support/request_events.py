"""The events by which a call begins to wait for a person or a client. Each has the `request`."""

from lanework.lanes import events

RequestEvent = (
    events.ApprovalRequested | events.QuestionRequested | events.ClientToolRequested | events.OutcomeRequested
)
