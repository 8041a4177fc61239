"""From a scenario to its model and its summary: the steps that a run and a sweep's trial share."""

from dataclasses import dataclass
from functools import cached_property

from aggsim.agents.models.gnn import Gnn
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.idle_keys import IdleKeys
from aggsim.scenarios.runs.measuring import Measurement
from aggsim.scenarios.runs.notes import notes
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import Engine, check_divisible, uses_batch
from aggsim.scenarios.runs.results import Summary
from aggsim.scenarios.runs.reuse import as_learned, experiment_for, in_order_of
from aggsim.scenarios.runs.storage import Stored
from aggsim.scenarios.runs.summarizing import summarize
from aggsim.scenarios.runs.trained import Trained

# A derived timeout is at least this where nodes are real processes, which simulated time ignores.
_REAL_TIMEOUT_S = 0.05


@dataclass(frozen=True, eq=False)
class Evaluation:
    # What the model is trained on; and what it runs on, which differs by any `[change]`.
    original: Experiment
    deployed: Experiment
    trained: Trained

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        supplied: Supplied,
        stored: Stored | None,
        engine: Engine,
        progress: bool = False,
        workers: int = 1,
    ) -> "Evaluation":
        """Whatever cannot run is refused before anything is trained."""
        if engine == "sockets":
            scenario = scenario.with_least_timeout(_REAL_TIMEOUT_S)
        problem = Problem.of(scenario, supplied)
        stored = in_order_of(problem, stored)
        problem = as_learned(scenario, problem, stored)
        original = experiment_for(scenario, problem, stored)
        deployed = original.after_change()
        IdleKeys().add(deployed).refuse()
        uses_batch(engine, deployed.deployment)
        if workers > 1:
            check_divisible(engine, deployed.deployment, problem.task.loop is not None)
        if stored is None:
            return cls(original, deployed, Trained.fresh(original, progress))
        return cls(original, deployed, Trained.loaded(stored, original))

    def on_real_nodes(self) -> "Evaluation":
        """With what is derived suited to processes in real time, whose datagrams can be lost."""
        original = self.original
        asked = original.asked.deriving({"protocol.name": "deadline"})
        asked = asked.with_least_timeout(_REAL_TIMEOUT_S)
        real = Experiment.of(asked, original.problem, original.selected, is_trained=True)
        return Evaluation(real, real.after_change(), self.trained)

    @cached_property
    def model(self) -> Gnn:
        """As it is deployed."""
        if self.deployed is self.original:
            return self.trained.model
        return Trained.loaded(self.trained.stored(), self.deployed).model

    def summary(self, measured: Measurement) -> Summary:
        problem, provenance = self.original.problem, self.trained.provenance
        found = notes(self.deployed, self.model, measured)
        if provenance.graph != problem.graph_digest and not measured.flights:
            found.append("The model was trained on another graph.")
        if provenance.data != problem.data_digest:
            found.append("The model was trained on other samples, so the overlap is unknown.")
        is_known = provenance.data == problem.data_digest and problem.gnn is None
        return summarize(measured, self.deployed, problem.overlap if is_known else None, found)
