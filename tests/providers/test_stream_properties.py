"""However a server mangles its stream, an adapter gives a reply that can be stored, or a `ModelError`."""

import copy
import json

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st

from lanework.providers import AssistantMessage, Exchange, ModelError, Request
from lanework.providers.encoding import checked_message, checked_usage
from tests.providers.adapter_calls import HI, PRICED, TOOLS, close_clients, every_api_and_gemini
from tests.strict_server import (
    Call,
    HttpError,
    Redacted,
    Reply,
    StrictServer,
    Think,
    anthropic_api,
    chat_api,
    gemini_api,
    responses_api,
)

WIRES = {"anthropic": anthropic_api, "openai": responses_api, "openai-chat": chat_api, "google": gemini_api}
REPLY = Reply(Think("Let me see."), Redacted(), "Héllo there.", Call("look", {"q": "x"}), Call("look"))
ODD_VALUES = [None, True, -1, 7, 10**30, 1.5, float("nan"), "", "x", "\ud800\0", [], [None], {}, {"type": 1}]

places = st.integers(0, 999)
manglings = st.one_of(
    st.tuples(
        st.sampled_from(["drop", "repeat", "move", "delete a field", "cut a line"]), places, places, st.none()
    ),
    st.tuples(st.just("replace a field"), places, places, st.sampled_from(ODD_VALUES)),
)


def fields(value):
    """Every container inside `value`, with each of its keys."""
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    return [found for key in keys for found in [(value, key), *fields(value[key])]]


def mangled(events, changes):
    for how, first, second, value in changes:
        at = first % len(events)
        if how == "drop":
            del events[at]
        elif how in ("repeat", "move"):
            events.insert(
                second % len(events), events.pop(at) if how == "move" else copy.deepcopy(events[at])
            )
        elif how == "cut a line":
            line = json.dumps(events[at])
            events[at] = line[: second % len(line)]
        elif inside := fields(events[at]):
            container, key = inside[second % len(inside)]
            if how == "delete a field":
                del container[key]
            else:
                container[key] = copy.deepcopy(value)
    return "".join(f"data: {each if isinstance(each, str) else json.dumps(each)}\n\n" for each in events)


@pytest.fixture
def loop():
    with start_blocking_portal("trio") as portal:
        yield portal


@every_api_and_gemini
def test_a_mangled_stream_gives_a_sound_reply_or_a_model_error(api, loop):
    changes, clients, seen = [], {}, set()

    def respond(received):
        events = json.loads(json.dumps(list(WIRES[api].events(REPLY, received))))
        return HttpError(200, mangled(events, changes), {"content-type": "text/event-stream"})

    @settings(max_examples=60, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
    @given(st.lists(manglings, max_size=4))
    @example([("replace a field", 998, 27, float("nan"))])
    @example([("replace a field", 5, 469, True)])
    @example([("drop", 1, 0, None), ("replace a field", 0, 34, 10**30)])
    def check(drawn):
        changes[:], deltas = drawn, []
        exchange = Exchange(clients=clients, on_delta=deltas.append)
        try:
            reply = loop.call(model.generate, Request(messages=[HI], tools=TOOLS), exchange)
        except ModelError:
            assert drawn
            seen.add(ModelError)
        else:
            assert checked_message(reply) == reply
            assert all(isinstance(call.args, dict) for call in reply.tool_calls)
            seen.add(AssistantMessage)
        checked_usage(exchange.usage)
        assert all(isinstance(delta.text, str) and isinstance(delta.name, str) for delta in deltas)

    with StrictServer(respond) as server:
        model = server.model(api, PRICED[api])
        try:
            check()
        finally:
            loop.call(close_clients, Exchange(clients=clients))
    assert seen == {AssistantMessage, ModelError}
