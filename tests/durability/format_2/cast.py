"""The agents, the experiment and the conversation that the frozen files were made with."""

import anyio

from lanework.hooks import Revise, after_tool, before_answer, before_input
from lanework.lanes import CompactionPolicy
from lanework.providers import (
    AssistantMessage,
    Citation,
    CodeExecution,
    Delta,
    File,
    GeminiModel,
    Image,
    ModelError,
    ModelInfo,
    Price,
    Profile,
    ProviderToolCall,
    RequestOptions,
    ScriptedModel,
    Text,
    Thinking,
    ToolCall,
    Usage,
    UserMessage,
    WebSearch,
)
from lanework.runtime import (
    Account,
    Agent,
    ContextProfile,
    Document,
    Done,
    Handoff,
    Memory,
    NotDone,
    Output,
    Quota,
    ToolContext,
    client_tool,
    open_runtime,
    tool,
)
from lanework.runtime.experiments import Case, Experiment, contains
from lanework.runtime.toolkit import code_tool, search_tools
from tests.durability import freeze_format_1

CART = Document("cart", list[str])
QUOTAS = [Quota("spend", per="tenant", cost=10, tokens=10**6, concurrent=1)]
PICTURE = Image("R0lGODlhAQABAAAAACH5BAEKAAEALAAAAAABAAEAAAICTAEAOw==", "image/gif")
SALES = File.from_bytes(b"month,total\nMay,12\n", name="sales.csv")
CITED = (
    Thinking("Hm.", opaque={"signature": "c2ln"}),
    ProviderToolCall("web_search", {"query": "May"}, "One page."),
    Text("Twelve.", citations=(Citation("https://example.com/may", "May", quote="12"),)),
)
SPENT = Usage(input=10, output=2, cost=0.25)


def call(name, what):
    return ToolCall(name, {"what": what})


def remember(path, text):
    return ToolCall("memory", {"command": "create", "path": path, "file_text": text})


# The reply to each of these prompts. A prompt such as "!tool:what" makes that call, and all else is echoed.
PLAYS = {
    "Cite.": AssistantMessage(CITED, usage=SPENT),
    "Spend.": AssistantMessage("Spent.", usage=SPENT),
    "Load.": ToolCall("load_tools", {"query": "seldom"}),
    "Remember.": [remember("blocks/taste.md", "Tea."), call("long", "one")],
    "Transfer.": ToolCall("transfer_to_billing"),
    "Transfer later.": [ToolCall("transfer_to_billing"), call("gated", "first")],
    "Locate.": ToolCall("locate"),
    "Promise.": "Promised.",
    "Fail.": ModelError("auth", "No key."),
    "Ramble.": "word " * 200,
}


class Player(ScriptedModel):
    """It also streams half a reply, has an account run out, and refuses a seed."""

    def __init__(self, cast, **options):
        super().__init__(self.reply, price=Price(input=1, output=5), **options)
        self.cast = cast

    async def reply(self, request):
        last = request.messages[-1]
        if last.text == "Hold." or (last.text == "Heal." and request.options.seed is None):
            await self.cast.stop_at(last.text)
        if request.options.seed is not None:
            return ModelError("invalid_request", "No seed.", refused="seed")
        if last.text == "Switch." and request.attempt <= 2:
            return ModelError("quota", "Used up.", retry_after=3600)
        if last.text == "Retry." and request.attempt == 1:
            return ModelError("overloaded", retry_after=0)
        if last.text.startswith("!"):
            return [call(*word.split(":")) for word in last.text[1:].split()]
        return PLAYS.get(last.text, f"Heard: {last.text}")

    async def generate(self, request, exchange):
        if self.cast.stopping and request.messages[-1].text == "Stream.":
            exchange.on_delta(Delta("text", 0, "Half a"))
            await self.cast.stop_at("Stream.")
        return await super().generate(request, exchange)


class Cast(freeze_format_1.Cast):
    """The agent "default" is that of format 1, and the others use what format 2 added."""

    def tools(self):
        async def refund(what: str):
            self.effects.append(f"refund {what}")
            if what == "middle":
                await self.stop_at("refund")

        def was_paid(what: str):
            return Done(f"found {what}") if what == "cut" else NotDone()

        async def pay(what: str) -> str:
            self.effects.append(f"pay {what}")
            if what == "cut":
                await self.stop_at("pay")
            return f"paid {what}"

        async def hang(what: str) -> str:
            await anyio.sleep_forever()

        async def add(what: str, context: ToolContext) -> str:
            context.update(CART, lambda items: items.append(what))
            return "added"

        async def flow(what: str, context: ToolContext) -> str:
            results = [await context.call(name, {"what": what}) for name in ("pay", "gated")]
            return " and ".join(result.text for result in results)

        async def long(what: str) -> str:
            return "word " * 120

        return [
            *self.agent().tools,
            tool(pay, recover=was_paid, undo=tool(refund, recover=lambda: Done())),
            tool(hang, recover="ask", timeout=0.01),
            tool(add, replay="safe"),
            tool(flow, replay="safe"),
            tool(long, replay="safe"),
            tool(long, name="seldom", deferred=True),
            client_tool("locate"),
        ]

    def agents(self):
        async def summary(request):
            await self.stop_at("ahead")
            return "A summary."

        @after_tool
        def broken(finished):
            raise ValueError("Broken.")

        def roles(request):
            return " ".join(message.role for message in request.messages)

        billing = Agent(name="billing", model=ScriptedModel(roles))
        text_only = Handoff(billing, filter=lambda message: message if message.role == "user" else None)
        profiles = {"terse": ContextProfile(rules=["Be short."])}
        desk = Agent(name="desk", model=Player(self), tools=self.tools(), profiles=profiles)
        mask = before_input(lambda given: given.message.text.replace(" 4111", ""))
        review = before_answer(lambda answer: Revise("No.") if answer.message.text == "Promised." else None)
        small = {"context_window": 1000}
        ahead = CompactionPolicy(background_at=0.5, keep_tokens=50)
        return [
            self.agent(),
            desk,
            desk.replace(name="triage", handoffs=[text_only]),
            desk.replace(name="guarded", hooks=[mask, review, broken]),
            desk.replace(name="rash", undo_on=["aborted"]),
            desk.replace(
                name="keeper",
                memory=Memory(scope="user/7"),
                compaction=CompactionPolicy(keep_tokens=10, prune_tokens=100),
            ),
            desk.replace(
                name="spare",
                accounts=[Account(name, key=lambda context: "key") for name in "ab"],
                fallbacks=[ScriptedModel(lambda request: "Fell back.", name="other/model")],
            ),
            Agent(name="ahead", model=Player(self, summary=summary, **small), compaction=ahead),
        ]


def experiment():
    """Made of Lanework's parts alone, so that its cells' ids are the same on every version of Python."""

    def agent(**options):
        model = ScriptedModel(['["Done."]'] * 2, price=Price(input=1, output=2, cache_read=0.1))
        return Agent(model=model, **options)

    profile = Profile(max_images=2, refused_fields=("seed",))
    gemini = GeminiModel("gemini", base_url="http://127.0.0.1:9", api_key="dummy", profile=profile)
    variants = {
        "models": agent(models=[gemini], request_options=RequestOptions(temperature=0.5, stop=("END",))),
        "provider tools": agent(provider_tools=[WebSearch(max_uses=2), CodeExecution()]),
        "output": agent(output=Output(list[str], or_text=True)),
        "blocks": agent(
            documents=[CART],
            handoffs=[Handoff(agent(name="billing"), description="For bills.")],
            profiles={"terse": ContextProfile(rules=["Be short."])},
            compaction=CompactionPolicy(background_at=0.5, prune_tokens=100),
            undo_on=["failed"],
        ),
        "memory": agent(memory=Memory(scope="lab")),
        "tools": agent(tools=[client_tool("locate", timeout=5), code_tool(search_tools("/"), calls=5)]),
    }
    cases = [Case("Go.", "Done", user_replies=["Again."])]
    return Experiment(cases=cases, variants=variants, scorers=[contains()])


class Vendor(ScriptedModel):
    """A model with rules of its own, which takes files and enforces a schema."""

    async def describe(self):
        profile = Profile(alternating_roles=True, refused_in_schemas=("title",), late_tools=True)
        return ModelInfo(self.name, files=("text/*",), native_output=True, profile=profile)


def recorded_agent(script=()):
    return Agent(
        model=Vendor(script),
        provider_tools=[WebSearch(allowed_domains=("example.com",))],
        request_options=RequestOptions(temperature=0.5, seed=1),
        output=Output(dict[str, int], mode="native"),
    )


async def converse(agent):
    async with open_runtime(":memory:", agent) as runtime:
        lane = await (await runtime.session("s")).lane()
        result = await lane.prompt(UserMessage(["Read.", SALES, PICTURE]))
        return result, (await lane.entries())[-1].message
