"""A scenario's graph and samples."""

import hashlib
import json
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.tasks.authorship.settings import AuthorshipTask
from aggsim.scenarios.tasks.overlap import fingerprints
from aggsim.scenarios.tasks.signals.settings import SignalsTask
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    from aggsim.agents.models.cnn import CnnFactory


@dataclass(frozen=True)
class Supplied:
    """What a Python caller passes in place of files and settings."""

    graph: Any = None
    signals: Any = None
    labels: Any = None
    cnn: "CnnFactory | None" = None

    def overrides(self) -> dict[str, str]:
        """The kinds that stand for these in a scenario."""
        if (self.signals is None) != (self.labels is None):
            raise InputError("signals and labels go together: pass both or neither")
        kinds = {"graph.kind": (self.graph, "python"), "task.kind": (self.signals, "signals")}
        return {key: kind for key, (given, kind) in kinds.items() if given is not None}


@dataclass(frozen=True, eq=False)
class Problem:
    """A graph and a task on it."""

    graph: Graph
    task: Task

    @classmethod
    def of(cls, scenario: Scenario, supplied: Supplied) -> "Problem":
        source, task, seed = scenario.graph, scenario.task, scenario.seed
        if isinstance(task, AuthorshipTask):
            if source.kind != "word-adjacency":
                raise InputError('graph.kind: authorship makes its own graph, "word-adjacency"')
            return cls(*task.build_with_graph(seed))
        adopted = isinstance(source, PythonGraph) and supplied.graph is not None
        graph = source.adopt(supplied.graph) if adopted else source.build(seed)  # type: ignore[union-attr]
        if isinstance(task, SignalsTask) and supplied.signals is not None:
            return cls(graph, task.adopt(graph, seed, supplied.signals, supplied.labels))
        return cls(graph, task.build(graph, seed))

    @cached_property
    def graph_digest(self) -> str:
        """Of the labels, links and weights."""
        matrix = self.graph.adjacency
        digest = hashlib.sha256(json.dumps([str(label) for label in self.graph.labels]).encode())
        for array, kind in ((matrix.indptr, "<i8"), (matrix.indices, "<i8"), (matrix.data, "<f4")):
            digest.update(array.astype(kind).tobytes())
        return digest.hexdigest()

    @cached_property
    def _training_prints(self) -> Any:
        return fingerprints(self.task.train)

    @property
    def data_digest(self) -> str:
        """Of the training samples and their classes."""
        labels = self.task.train.labels.astype("<i8").tobytes()
        return hashlib.sha256(self._training_prints.tobytes() + labels).hexdigest()

    @cached_property
    def overlap(self) -> float:
        """The share of test samples that also occur in training."""
        return float(np.isin(fingerprints(self.task.test), self._training_prints).mean())
