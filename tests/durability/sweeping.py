"""Puts a scenario, its world and the promises together."""

import os
import random

import pytest

from tests.durability.promises import Promises
from tests.durability.scenarios import SCENARIOS
from tests.durability.world import World
from tests.support.postgres import connect, schema_of

LONG = os.environ.get("LANEWORK_LONG") == "1"
# A plain `make test` has to be quick, so it takes smaller samples than CI and a bare pytest do.
QUICK = os.environ.get("LANEWORK_REQUIRE_SERVERS") == "0" and not LONG
SEED = int(os.environ.get("LANEWORK_SEED", "0"))
# Generous, since it only bounds a test that has already failed.
TIMEOUT = 30


def on_postgres(count):
    """The scenarios to run on PostgreSQL too: all of them, or by default a seeded few."""
    return list(SCENARIOS) if LONG else random.Random(f"postgres {SEED}").sample(list(SCENARIOS), count)


def case(store, *values):
    return pytest.param(store, *values, marks=[pytest.mark.servers] if store == "postgres" else [])


def new_schemas(server):
    """Yield new URLs, and drop each schema when the next is asked for: a long sweep makes thousands."""
    while True:
        yield (url := server.fresh_url(application_name="sweep"))
        with connect(url) as connection:
            connection.execute(f"DROP SCHEMA IF EXISTS {schema_of(url)} CASCADE")


class Subject:
    def __init__(self, name):
        self.world = world = World()
        scenario = SCENARIOS[name](world)
        self.agents = scenario.agents
        self.stages = [world.subscribed(stage) for stage in scenario.stages]
        self.options = {"durability": "process", "listeners": [world.listener], **scenario.options}
        self.promises = Promises(world, scenario.varies)

    def sweep_options(self):
        return {
            "effects": self.world.effects,
            "reset": self.world.reset,
            "after_crash": self.promises.after_crash,
            "check": self.promises.at_the_end,
            "runtime_options": self.options,
            "timeout": TIMEOUT,
        }
