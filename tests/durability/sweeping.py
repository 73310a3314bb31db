"""Puts a scenario, its world and the promises together."""

import os

from tests.durability.promises import Promises
from tests.durability.scenarios import SCENARIOS
from tests.durability.world import World

LONG = os.environ.get("LANEWORK_LONG") == "1"
SEED = int(os.environ.get("LANEWORK_SEED", "0"))
# Generous, since it only bounds a test that has already failed.
TIMEOUT = 30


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
