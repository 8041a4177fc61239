"""The test of `traffic` on a CSMA radio, under `auto` against the agents."""

from functools import partial
from statistics import median

from workload import speeds

from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.trained import Trained


def main() -> None:
    draft = load("traffic").changed({"network.medium": "radio", "training.epochs": 0})
    scenario = Scenario.of(draft.table)
    problem = Problem.of(scenario, Supplied())
    experiment = Experiment.of(scenario, problem)
    model = Trained.fresh(experiment).model

    def test(engine: Engine) -> int:
        measured = measure(experiment, model, problem.task.test, engine)
        return sum(outcome.ledger.delivered for outcome in measured.outcomes)

    with one_thread():
        rate, found = speeds(partial(test, "agents"), {"auto": partial(test, "auto")}, repeats=3)
    ratios = found["auto"].ratios
    print(f"The agents deliver {rate:,.0f} messages a second.")
    print(f"auto is {median(ratios):.1f} times as fast ({ratios[0]:.1f} to {ratios[-1]:.1f}).")


if __name__ == "__main__":
    main()
