"""All that is outside the process under test: effects, what the model was sent, what the host was told.

It is a list of notes that survives a crash. Under real SIGKILL the notes also go to a file.
"""

import contextlib
import io
import pickle
import threading

import anyio

from lanework.lanes import RuntimeClosed
from lanework.providers import Delta, Model, ModelError, ScriptedModel, UserMessage
from lanework.runtime import ToolContext, tool
from lanework.runtime.testing import crash_point

SESSION = "s"


class World:
    def __init__(self):
        self.notes = []
        self.file = None
        self.tools_running = 0
        self._waiters = []
        self._loop_thread = threading.get_ident()

    def reset(self):
        self.notes.clear()
        self._waiters.clear()

    def add(self, *note):
        self.notes.append(note)
        if self.file is not None:
            self.file.write(pickle.dumps(note))
        while self._waiters and threading.get_ident() == self._loop_thread:
            self._waiters.pop().set()

    def load(self, path):
        """A kill may have cut the last note short."""
        stream = io.BytesIO(path.read_bytes())
        self.reset()
        with contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                self.notes.append(pickle.load(stream))

    def all(self, kind):
        return [note[1:] for note in self.notes if note[0] == kind]

    def effects(self):
        return [what for what, _ in self.all("effect")]

    # Gates hold a tool or a reply still until the script has done something.

    def mark(self, name):
        self.add("mark", name)

    def has(self, name):
        return (name,) in self.all("mark")

    async def until(self, name):
        while not self.has(name):
            self._waiters.append(changed := anyio.Event())
            await changed.wait()

    async def gate(self, name):
        self.mark(f"at {name}")
        await self.until(f"open {name}")

    # Tools

    def effect(self, what, key=None):
        """Like a payment service, this ignores a repeat that has the same key."""
        if key is None or (what, key) not in self.all("effect"):
            self.add("effect", what, key)

    def entered(self, context, replay):
        self.add("entered", context.run.session, context.call_id, replay)

    def tool(self, function, **options):
        """Make a tool of `async def function(what, context)`, whose every entry is noted."""

        async def run(context: ToolContext, what: str = ""):
            self.entered(context, "recovered" if "recover" in options else options.get("replay", "unsafe"))
            self.tools_running += 1
            try:
                return await function(what, context)
            finally:
                with anyio.CancelScope(shield=True):
                    await anyio.sleep(0)
                self.tools_running -= 1

        return tool(run, **{"name": function.__name__, "description": "A tool.", **options})

    # The host

    def listener(self, event):
        if event.seq is not None:
            self.add("heard", event)

    def last_events(self):
        """Each session's last event number. Nobody heard of what was stored just before a crash."""
        last = {}
        for kind, *note in self.notes:
            if kind == "heard":
                last[note[0].session] = note[0].seq
            elif kind == "crash":
                last |= note[2]
        return last

    def subscribed(self, stage):
        """Follow the session's events beside `stage`, from where the last life's subscriber stopped."""

        async def follow(session):
            with contextlib.suppress(RuntimeClosed):
                async with session.events(after=len(self.all("followed"))) as events:
                    async for event in events:
                        if event.seq is not None:
                            self.add("followed", event)

        async def run(runtime):
            session = await runtime.session(SESSION)
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(follow, session)
                await stage(runtime, session, await session.lane())
                tasks.cancel_scope.cancel()

        return run

    async def send(self, verb, text, **options):
        """Send input as a client that retries would, and note the receipt."""
        submission = await verb(text, request_id=text, **options)
        self.add("receipt", verb.__self__.session_id, verb.__self__.name, text, submission.id)
        return submission

    async def ask(self, lane, text, **options):
        return await (await self.send(lane.submit, text, **options)).result()

    async def once(self, session, action, type, **fields):
        """Do `action` unless its event is stored already, and note that it was acknowledged."""
        if not has_event(await session.past_events(), type, fields):
            await action()
            self.add("acknowledged", session.id, type, fields)


def has_event(events, type, fields):
    return any(
        event.type == type and all(getattr(event, name) == value for name, value in fields.items())
        for event in events
    )


class Stall:
    """A reply that streams a few words, and goes on only once its gate is open."""

    def __init__(self, gate, reply):
        self.gate, self.reply = gate, reply


class Actor(Model):
    """Plays the replies listed for the last thing that the user said, or else says that it heard.

    A reply may be a function of the request. `plays` itself may be one too.
    """

    def __init__(self, world, plays, **options):
        self._world, self._plays = world, plays
        self._scripted = ScriptedModel(self._reply, **{"summary": "What came before.", **options})
        self.name = self._scripted.name

    async def describe(self):
        return await self._scripted.describe()

    async def generate(self, request, exchange):
        world, number = self._world, len(self._world.all("request"))
        sent = request.system_prompt, request.tools, list(request.messages)
        heard = world.last_events()
        world.add("request", request.cache_key, request.purpose, request.turn, request.attempt, sent, heard)
        if request.purpose == "turn" and isinstance(stall := self._line(request), Stall):
            exchange.on_delta(Delta("text", 0, "Let me see. "))
            crash_point("mid-stream")
            await world.gate(stall.gate)
        try:
            reply = await self._scripted.generate(request, exchange)
        except ModelError:
            world.add("answered", number, exchange.usage)
            raise
        world.add("answered", number, exchange.usage)
        return reply

    def _reply(self, request):
        line = self._line(request)
        return line.reply if isinstance(line, Stall) else line

    def _line(self, request):
        if callable(self._plays):
            return self._plays(request)
        replies = 0
        for message in reversed(request.messages):
            if isinstance(message, UserMessage):
                lines = self._plays.get(message.text, [])
                line = lines[replies] if replies < len(lines) else f"Heard {message.text[:20]}"
                return line(request) if callable(line) else line
            replies += message.role == "assistant"
