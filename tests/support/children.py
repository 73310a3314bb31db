"""Running an async function in a child process, where it can really be killed."""

import multiprocessing
import os
import signal
import traceback

import anyio
import trio

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(["tests.support.preloaded"])
_POLL = 0.005


def die():
    assert multiprocessing.parent_process() is not None, "die() was called in the test's own process"
    os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()


def _main(report, function, args):
    try:
        report.send(("returned", trio.run(function, *args)))
    except BaseException:
        report.send(("raised", traceback.format_exc()))


class Child:
    def __init__(self, function, *args):
        self._report, self._childs_end = _CONTEXT.Pipe(duplex=False)
        self._process = _CONTEXT.Process(target=_main, args=(self._childs_end, function, args))

    def __enter__(self):
        with self._childs_end:
            self._process.start()
        self.pid = self._process.pid
        return self

    def __exit__(self, *error):
        self._process.kill()
        self._process.join()
        self._process.close()
        self._report.close()

    async def kill(self):
        self._process.kill()
        await self.killed()

    async def killed(self):
        how, value = await self._end()
        assert (how, value) == ("exited", -signal.SIGKILL), f"The child was not killed. It {how}: {value}"

    async def result(self):
        how, value = await self._end()
        assert how == "returned", f"The child {how}: {value}"
        return value

    async def _end(self):
        while not self._report.poll():
            await anyio.sleep(_POLL)
        try:
            outcome = self._report.recv()
        except EOFError:
            outcome = None
        while self._process.exitcode is None:
            await anyio.sleep(_POLL)
        return outcome or ("exited", self._process.exitcode)


async def run_until_killed(function, *args):
    with Child(function, *args) as child:
        await child.killed()


async def run_in_child(function, *args):
    with Child(function, *args) as child:
        return await child.result()
