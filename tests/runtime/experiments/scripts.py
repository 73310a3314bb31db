"""Models whose requests are counted in a file, so that the count outlives a process."""

from lanework.providers import AssistantMessage, ScriptedModel, Usage
from lanework.runtime import Agent
from lanework.runtime.experiments import run_experiment


def echo(effects, label="echo", *, cost=0.0, **options):
    def reply(request):
        effects.add(f"{label} {request.messages[-1].text}")
        return AssistantMessage(request.messages[-1].text, usage=Usage(input=10, output=2, cost=cost))

    return Agent(model=ScriptedModel(reply, name=label), **options)


async def run(experiment, db, **options):
    return await run_experiment(experiment, db, durability="process", **options)


def scores(report, scorer):
    return {(cell.case, cell.variant, cell.repeat): cell.scores[scorer] for cell in report.cells}
