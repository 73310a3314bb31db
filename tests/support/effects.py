"""Side effects that outlive a process, so that they can be counted."""

import anyio

from lanework.runtime import tool
from tests.support.children import die


class Effects:
    def __init__(self, path):
        self.path = path

    @property
    def lines(self):
        return self.path.read_text().splitlines() if self.path.exists() else []

    def add(self, line):
        with self.path.open("a") as file:
            file.write(f"{line}\n")

    async def wait_for(self, line):
        while line not in self.lines:
            await anyio.sleep(0.005)

    def charge(self, *, kill=False, **options):
        """Return a tool that adds its argument `what` as a line and, with `kill`, then dies."""

        async def charge(what: str = "charge") -> str:
            """Charge for something."""
            self.add(what)
            if kill:
                die()
            return "charged"

        return tool(charge, **options)
