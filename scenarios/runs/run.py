"""What `aggsim.run` returns."""

from collections import defaultdict
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.samples import Labels, Samples
from aggsim.agents.training.fitting import Epoch, one_thread
from aggsim.scenarios.config.scenario import Table
from aggsim.scenarios.files.saving import data_frame
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.results import Details, Inference, Summary
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.figure import Figure


@dataclass(frozen=True, repr=False)
class Run:
    """The result of `aggsim.run`."""

    summary: Summary
    inferences: list[Inference]
    # Every setting, defaults included.
    scenario: Table
    # Where it was saved, if it was.
    folder: Path | None
    # [inferences, outputs], or [inferences, nodes, outputs] in the order of `nodes`.
    # NaN marks one that did not come. For classes, they are logits.
    outputs: Floats | None = field(default=None, compare=False)
    # What they were scored against: numbers, or positions in `summary.classes` (-1: none).
    targets: Labels | None = field(default=None, compare=False)
    _evaluation: Evaluation | None = field(default=None, compare=False)
    # The settings that aggsim derived, such as timers, by dotted key.
    derived: Table = field(default_factory=dict, compare=False)
    _details: Callable[[], Details] | None = field(default=None, compare=False)

    @property
    def nodes(self) -> list[Label]:
        """The nodes that have outputs, in the graph's order, which may differ from a table's."""
        return self.summary.selected if self.summary.everywhere else self.summary.selected[:1]

    @property
    def model(self) -> Trained:
        """The trained model, for `model=`. It has the torch `module`, and can `save` itself."""
        return evaluation_of(self).trained

    @property
    def history(self) -> list[Epoch]:
        """For each epoch of training: `epoch`, `loss`, `valid_loss` and `valid_accuracy`."""
        return [*self.model.provenance.history]

    @property
    def graph(self) -> "nx.Graph[Label]":
        """A copy of the graph that it ran on, with `weight` on the edges and any `pos`."""
        import networkx as nx  # most runs need none of it, and it would slow every start

        experiment = evaluation_of(self).original
        own, scenario = experiment.problem.graph, experiment.scenario
        if scenario.change:  # as it truly is, whatever the nodes believe
            own = scenario.change.changed(aware=True).applied(own, scenario.seed).graph
        graph = nx.from_scipy_sparse_array(
            own.adjacency, create_using=nx.DiGraph if own.directed else nx.Graph
        )
        if own.positions is not None:
            nx.set_node_attributes(graph, dict(enumerate(own.positions.tolist())), "pos")
        return nx.relabel_nodes(graph, dict(enumerate(own.labels)))

    def samples(self, part: Literal["train", "valid", "test"] = "test") -> tuple[Floats, Any]:
        """The task's signals [samples, nodes, features] and labels, with any warm-up."""
        samples = self._samples(part)
        labels = samples.targets if self.summary.by_objective else samples.labels
        return samples.signals(np.arange(len(samples))).copy(), copy(labels)

    def registers(self, inference: int = 0) -> list[dict[Label, Floats]]:
        """For each stage, the register [width, q] of each node that filled one.

        A local model has a stage for each round, with what the node sent as [width, 1]. The
        inference runs again on the agents for this, and a stream up to it.
        """
        evaluation, samples = evaluation_of(self), self._samples("test")
        if not 0 <= inference < len(self.inferences):
            raise InputError(f"inference: this run has {len(self.inferences):,}, counted from 0")
        experiment, index = evaluation.deployed, samples.warm_up + inference
        engine = AgentEngine(
            experiment.deployment, experiment.in_role(evaluation.model), experiment.scenario.seed
        )
        with one_thread():
            if experiment.deployment.schedule.ticks is None:
                seen = engine.sample(samples, index).seen
            else:
                seen = next(islice(engine.each(samples), index, None)).seen
        stages: defaultdict[int, dict[Label, Floats]] = defaultdict(dict)
        for (stage, node), register in sorted(seen.registers.items()):
            stages[stage][experiment.problem.graph.labels[node]] = register.values
        return [stages[stage] for stage in range(max(stages, default=-1) + 1)]

    def to_frame(self) -> Any:
        """The rows of inferences.csv, as a pandas data frame."""
        return data_frame(inference.model_dump(exclude={"logits"}) for inference in self.inferences)

    def plot(self, name: str | None = None) -> "Figure":
        """A figure of its report, by the name of its file or else the first, to restyle or save."""
        from aggsim.scenarios.report import notebook

        return notebook.plot_of_run(self, details_of(self), name)

    def _repr_html_(self) -> str:
        from aggsim.scenarios.report import notebook

        return notebook.run_html(self)

    def _samples(self, part: str) -> Samples:
        task = evaluation_of(self).deployed.problem.task
        samples = getattr(task.loop or task, part, None)
        if not isinstance(samples, Samples):
            raise InputError(f"this run has no {part!r} samples; a closed loop has none at all")
        return samples

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_evaluation": None, "_details": None}

    def __repr__(self) -> str:
        score = self.summary.score
        return f"Run({score.name}={score.value}, inferences={len(self.inferences)})"


def evaluation_of(run: Run) -> Evaluation:
    if run._evaluation is None:
        raise InputError("a pickled run has only its results; save its model beforehand")
    return run._evaluation


def details_of(run: Run) -> Details:
    if run._details is None:
        raise InputError("a pickled run has only its results; save it with out=, and report that")
    return run._details()
