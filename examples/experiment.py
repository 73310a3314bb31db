"""Does an atlas help an agent to name capitals? The model is scripted, so this needs no key.

lanework experiment examples/experiment.py --html report.html
"""

from pathlib import Path

import trio

from lanework.providers import Request, ScriptedModel, ToolCall, ToolResultMessage
from lanework.runtime import Agent, tool
from lanework.runtime.experiments import Answer, Experiment, contains, run_experiment

EASY = {"France": "Paris", "Japan": "Tokyo", "Kenya": "Nairobi", "Peru": "Lima"}
GUESSES = EASY | {"Australia": "Sydney", "Canada": "Toronto", "Turkey": "Istanbul", "Brazil": "Rio"}
ATLAS = EASY | {"Australia": "Canberra", "Canada": "Ottawa", "Turkey": "Ankara"}


@tool(replay="safe")
async def atlas(country: str) -> str:
    """Look up a country's capital."""
    return ATLAS.get(country, "not in the atlas")


def reply(request: Request) -> str | ToolCall:
    """Stands in for a real model, such as "anthropic/<id>"."""
    last = request.messages[-1]
    if isinstance(last, ToolResultMessage):
        return f"I looked it up: it is {last.text}."
    country = last.text.split()[-1].rstrip("?")
    return ToolCall("atlas", {"country": country}) if request.tools else f"{GUESSES[country]}."


def words(answer: Answer) -> int:
    return len(answer.text.split())


agent = Agent(model=ScriptedModel(reply), system_prompt="Answer briefly.")

experiment = Experiment(
    name="capitals",
    cases=Path(__file__).with_name("experiment_cases.csv"),
    variants={"memory": agent, "atlas": agent.replace(tools=[atlas])},
    scorers={"correct": contains(), "brief": lambda answer: words(answer) <= 3},
    repeats=2,
)

if __name__ == "__main__":
    print(trio.run(run_experiment, experiment, ":memory:").to_table())
