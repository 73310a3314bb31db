"""Typed state that changes with a call's result and follows the branch."""

from dataclasses import dataclass, field

import anyio
import pytest

from lanework.hooks import after_tool
from lanework.lanes import CompactionPolicy, fold_frame
from lanework.providers import ScriptedModel, ToolCall
from lanework.runtime import Agent, Document, ToolContext, UsageError, open_runtime, tool
from tests.lanes.transitions.waits.scripts import calling, open_session, result_texts
from tests.support import both_loops, die, open_lane, run_until_killed, say_hello


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)


CART = Document("cart", Cart)


def add(context: ToolContext, item: str) -> None:
    context.update(CART, lambda cart: cart.items.append(item))


def shop(adding=add, **options):
    """An agent that adds each word of a prompt, all in one round."""

    def reply(request):
        last = request.messages[-1]
        if last.role != "user":
            return "Added."
        return [ToolCall("add", {"item": word}) for word in last.text.split()]

    model = ScriptedModel(reply, summary="Shopping.")
    return Agent(model=model, tools=[tool(adding, name="add")], **options)


@both_loops
async def test_parallel_calls_lose_no_update(db):
    words = [f"w{number}" for number in range(20)]
    async with open_lane(db, shop()) as lane:
        assert await lane.read(CART) == Cart()
        await lane.prompt(" ".join(words))
    async with open_lane(db) as lane:
        assert sorted((await lane.read(CART)).items) == sorted(words)
    await say_hello(db, shop())


@both_loops
async def test_it_follows_forks_lanes_and_navigation_and_outlasts_a_summary(db):
    async with open_session(db, shop(compaction=CompactionPolicy(keep_tokens=1))) as (session, lane):
        await lane.prompt("tea")
        earlier = (await lane.state()).tip
        await lane.prompt("jam")
        forked = await (await session.fork(at=earlier)).lane()
        await forked.prompt("egg")
        side = await session.lane("side", at=earlier)
        assert await lane.compact()
        carts = [(await each.read(CART)).items for each in (lane, forked, side)]
        assert carts == [["tea", "jam"], ["tea", "egg"], ["tea"]]
        await lane.navigate(earlier)
        assert await lane.documents() == {"cart": {"items": ["tea"]}}
        await lane.navigate(None)
        assert await lane.read(CART) == Cart()


@both_loops
async def test_a_fork_keeps_it_after_its_source_is_deleted(db):
    async with open_runtime(db, shop(), durability="process") as runtime:
        session = await runtime.session("source")
        await (await session.lane()).prompt("tea")
        forked = await (await session.fork()).lane()
        await runtime.delete_session("source")
        assert await forked.read(CART) == Cart(["tea"])
        assert await runtime.check() == []


@both_loops
async def test_frames_carry_it(db):
    async with open_lane(db, shop()) as lane, lane.frames() as frames:
        view = fold_frame(None, await anext(frames))
        assert view["documents"] == {}
        await lane.prompt("tea")
        while not view["documents"]:
            view = fold_frame(view, await anext(frames))
        assert view["documents"] == {"cart": {"items": ["tea"]}}


@both_loops
async def test_a_call_reads_its_own_updates_and_nobody_else_does_yet(db):
    async def peek(context: ToolContext, item: str):
        add(context, item)
        return [(await context.read(CART)).items, (await context.run.handle.read(CART)).items]

    async with open_lane(db, shop(peek)) as lane:
        await lane.prompt("tea")
        assert [text.replace(" ", "") for text in await result_texts(lane)] == ['[["tea"],[]]']


def raising(context: ToolContext, item: str):
    add(context, item)
    raise ValueError("out of stock")


def spoiling(value):
    def spoil(context: ToolContext, item: str):
        context.update(Document("count", int), lambda count: count + 1)
        context.update(CART, lambda cart: cart.items.append(value))

    return spoil


@both_loops
@pytest.mark.parametrize(
    ("agent", "why"),
    [
        (shop(raising), "out of stock"),
        (shop(spoiling(object())), "cart"),
        (shop(spoiling(7)), "does not fit"),
        (shop(hooks=[after_tool(lambda call: 1 / 0)]), "withheld"),
    ],
    ids=["tool fails", "not JSON", "wrong type", "review fails"],
)
async def test_an_error_result_changes_no_document(db, agent, why):
    async with open_lane(db, agent) as lane:
        await lane.prompt("tea")
        assert why in (await result_texts(lane))[0]
        assert await lane.documents() == {}


async def dying(context: ToolContext, item: str):
    add(context, item)
    die()


async def first_life(db):
    async with open_lane(db, shop(dying)) as lane:
        await lane.prompt("tea")


@both_loops
async def test_a_killed_call_leaves_no_update(db):
    await run_until_killed(first_life, db)
    async with open_lane(db, shop()) as lane:
        await lane.resume()
        assert await lane.read(CART) == Cart()


@both_loops
async def test_a_call_that_waits_in_between_updates_once(db):
    async def confirm(context: ToolContext, item: str):
        add(context, item)
        await context.ask("Sure?")

    async with open_lane(db, shop(confirm)) as lane:
        [question] = (await lane.prompt("tea")).pending
        assert await lane.read(CART) == Cart()
        await (await lane.answer(question.id, "Yes.")).result()
        assert await lane.read(CART) == Cart(["tea"])


@both_loops
async def test_a_background_task_updates_when_it_ends(db):
    release = anyio.Event()

    async def later(context: ToolContext):
        await release.wait()
        add(context, "tea")

    async with open_lane(db, calling([tool(later, background=True)])) as lane:
        await lane.prompt("Go.")
        release.set()
        await lane.wait()
        assert await lane.read(CART) == Cart(["tea"])


@both_loops
async def test_a_type_that_has_gained_a_field_still_loads_and_another_is_refused(db):
    @dataclass
    class Grown(Cart):
        coupon: str = "none"

    async with open_lane(db, shop()) as lane:
        await lane.prompt("tea")
        assert await lane.read(Document("cart", Grown)) == Grown(["tea"], "none")
        with pytest.raises(UsageError, match="'cart' does not fit"):
            await lane.read(Document("cart", int))


def test_a_type_that_cannot_start_empty_is_refused():
    @dataclass
    class Order:
        number: int

    with pytest.raises(UsageError, match="default"):
        Document("order", Order)


@pytest.mark.parametrize(
    ("kind", "first", "second", "expected", "is_refused"),
    [
        (dict, lambda it: it.update(a={"x": 1}, b=2), lambda it: it.pop("a"), {"a": {"x": 1}, "b": 2}, True),
        (dict, lambda it: it.update(a={"x": 1}, b=2), lambda it: it.pop("b"), {"a": {"x": 1}}, False),
        (dict, lambda it: it.update(a=1), lambda it: it | {"b": 2}, {"a": 1, "b": 2}, False),
        (float, lambda it: it + 2.5, lambda it: 0, 0, False),
    ],
)
async def test_what_an_update_returns_is_neither_mistaken_for_the_value_nor_dropped(
    db, kind, first, second, expected, is_refused
):
    state = Document("state", kind)

    def change(context: ToolContext, number: int) -> None:
        context.update(state, [first, second][number])

    async with open_lane(db, Agent(model=ScriptedModel([]), tools=[change])) as lane:
        await lane.call("change", {"number": 0})
        result = await lane.call("change", {"number": 1})
        assert (await lane.read(state), "only one of the two" in result.text) == (expected, is_refused)
