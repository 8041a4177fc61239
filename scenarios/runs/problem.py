"""A scenario's graph and samples."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.sparse import csr_array

from aggsim.agents.objective import objective_named
from aggsim.agents.samples import Samples
from aggsim.scenarios.config.scenario import Scenario, Table, TaskSettings, section
from aggsim.scenarios.files.labels import natural_order
from aggsim.scenarios.graphs.adoption import (
    DataTensors,
    Snapshots,
    given_links,
    is_data,
    is_data_list,
)
from aggsim.scenarios.graphs.graph import Graph
from aggsim.scenarios.graphs.moving import Swarm
from aggsim.scenarios.graphs.settings import PythonGraph
from aggsim.scenarios.runs.results import Scoring
from aggsim.scenarios.runs.seen import Seen
from aggsim.scenarios.tasks.authorship import AuthorshipTask
from aggsim.scenarios.tasks.control import ControlKeys
from aggsim.scenarios.tasks.forecast import ForecastTask
from aggsim.scenarios.tasks.nodes import NodesTask
from aggsim.scenarios.tasks.signals.keys import SampleKeys
from aggsim.scenarios.tasks.signals.readings import real_array
from aggsim.scenarios.tasks.signals.settings import SignalsTask
from aggsim.scenarios.tasks.source_localization import SourceLocalization
from aggsim.scenarios.tasks.task import Task, TaskKeys, fingerprints
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    from aggsim.agents.models.cnn import CnnFactory
    from aggsim.scenarios.runs.storage import Stored

_SIGNALS_ALONE = "a forecast takes its targets from the signals; pass those alone"
_TOGETHER = "signals and labels go together, or signals and targets: pass both or neither"


@dataclass(frozen=True)
class Supplied:
    """What a Python caller passes in place of files and settings."""

    graph: Any = None
    signals: Any = None
    labels: Any = None
    cnn: "CnnFactory | None" = None
    targets: Any = None
    # A trained PyG module; and a model to use in place of training one.
    gnn: Any = None
    model: "Stored | None" = None
    link_signals: Any = None
    # Whether the link signals are the edge_attr of a list of Data, and the same in every Data.
    has_fixed_edge_attr: bool = False

    def unpacked(self) -> "Supplied":
        """A copy in which a list of `Data` has become a graph and its samples."""
        if not is_data_list(self.graph):
            return self
        if any(given is not None for given in (self.signals, self._answers, self.link_signals)):
            raise InputError("graph: a list of Data brings its own samples, so pass no others")
        graph, signals, y, link_signals = Snapshots.of(self.graph)
        own = replace(self, graph=graph, signals=signals, link_signals=link_signals)
        if link_signals is not None:
            own = replace(own, has_fixed_edge_attr=bool((link_signals == link_signals[0]).all()))
        if y is None:
            return own
        # A trained module with such targets is a classifier, as under a binary cross-entropy.
        is_binary = self.gnn is not None and y.ndim < 3 and {*np.unique(y)} == {0, 1}
        is_numbers = y.dtype.kind == "f" and not is_binary
        return replace(own, targets=y) if is_numbers else replace(own, labels=y.astype(np.int64))

    @property
    def _answers(self) -> Any:
        return self.targets if self.labels is None else self.labels

    def overrides(self, table: Table, asked: Table) -> dict[str, str]:
        """The `kind` keys that these objects imply, such as `graph.kind = "python"`.

        `table` is the scenario's, and `asked` has the caller's overrides. Objects that do not go
        together are refused.
        """
        task = section(table, "task") | dict(asked.get("task") or {})
        has_objective = asked.get("task.objective", task.get("objective")) is not None
        is_forecast = asked.get("task.kind", task.get("kind")) == "forecast"
        if self.link_signals is not None and self.signals is None:
            raise InputError(
                "link_signals go with signals, which can be all ones if nodes read none"
            )
        if self._answers is not None and section(table, "task").get("kind") == "forecast":
            raise InputError(_SIGNALS_ALONE)
        if self.labels is not None and self.targets is not None:
            raise InputError("pass labels for classes or targets for numbers, not both")
        if self.signals is None and self._answers is not None:
            raise InputError(_TOGETHER)
        if self.gnn is not None and (
            isinstance(self.gnn, type) or not hasattr(self.gnn, "state_dict")
        ):
            raise InputError(f"gnn: should be a torch module, not {self.gnn!r:.60}")
        kinds = [
            ("graph.kind", self.graph, "python"),
            (
                "task.kind",
                getattr(self.graph, "y", None)
                if is_data(self.graph) and self.signals is None
                else None,
                "nodes",
            ),
            ("task.kind", self._answers, "signals"),
            ("task.kind", self.signals if has_objective and not is_forecast else None, "signals"),
            ("model.kind", self.gnn, "pyg"),
        ]
        found = {key: kind for key, given, kind in kinds if given is not None}
        if self.gnn is not None and is_data(self.graph) and "kind" not in section(table, "task"):
            found.setdefault("task.kind", "nodes")  # which will say what the Data lacks
        return found

    def graph_of(self, scenario: Scenario) -> Graph:
        source = scenario.graph
        if isinstance(source, PythonGraph) and self.graph is not None:
            return source.adopt(self.graph)
        return source.build(scenario.seed)

    def completed(self, task: Task, scenario: Scenario, graph: Graph) -> Task:
        """The task with its link signals and its objective."""
        settings = scenario.task
        has_any = self.link_signals is not None
        if has_any and scenario.model.kind == "pyg" and settings.objective is None:
            # The Data's own edge_attr is known to a node's neighbors too, as weights need to be.
            has_any = not self.has_fixed_edge_attr
        if not has_any and settings.objective is None:
            return task
        links = given_links(self.graph, graph, getattr(scenario.graph, "format", None))
        if has_any:
            if graph.motion is not None:
                raise InputError("link_signals: not where nodes move, as the links are not fixed")
            signals = real_array(self.link_signals, "link_signals")
            task = task.with_link_signals(
                signals[..., None] if signals.ndim == 2 else signals, links
            )
        if settings.objective is None:
            return task
        has_answers = self._answers is not None or getattr(settings, "has_answers", True)
        return task.scored_by(objective_named(settings.objective), links, has_answers)

    def split_seed(self, seed: int) -> int:
        """The seed of the split. A stored model must not be tested on what it was trained on."""
        return seed if self.model is None else self.model.split_seed(seed)

    def task_on(self, graph: Graph, settings: Any, seed: int) -> Task:
        split_seed = self.split_seed(seed)
        if self.signals is not None:
            return self._with_signals(settings, graph, split_seed)
        if isinstance(settings, NodesTask) and is_data(self.graph):
            return settings.adopt(graph, self.graph, self.gnn is not None)
        if isinstance(settings, SourceLocalization):
            return settings.build(graph, seed, split_seed=split_seed)
        # Of recorded samples, the seed draws only the split.
        return settings.build(graph, split_seed if isinstance(settings, SampleKeys) else seed)

    def _with_signals(self, settings: TaskSettings, graph: Graph, seed: int) -> Task:
        if isinstance(settings, ForecastTask):
            if self._answers is not None:
                raise InputError(_SIGNALS_ALONE)
            return settings.adopt(graph, seed, self.signals)
        if self._answers is None and settings.objective is None:
            raise InputError(
                f'{_TOGETHER}, unless task.kind is "forecast" or there is an objective'
            )
        if not isinstance(settings, SignalsTask):
            raise InputError(f"task.kind: {settings.kind} makes its own signals, so pass none")
        return settings.adopt(graph, seed, self.signals, self.labels, self.targets)


@dataclass(frozen=True, eq=False)
class Problem:
    """A graph and a task on it."""

    graph: Graph
    task: Task
    cnn: "CnnFactory | None" = None
    # For a PyG model: a trained module, and the other tensors of a Data.
    gnn: Any = None
    attributes: DataTensors | None = None

    @classmethod
    def of(cls, scenario: Scenario, supplied: Supplied) -> "Problem":
        source, task, seed = scenario.graph, scenario.task, scenario.seed
        if isinstance(task, ControlKeys):
            if supplied.signals is not None:
                raise InputError(f"task.kind: {task.kind} makes its own signals, so pass none")
            if source.kind == "motion":
                raise InputError('graph.kind: an environment moves the nodes itself; use "swarm"')
            graph = supplied.graph_of(scenario)
            built = replace(task.build(graph, seed, supplied.model is not None), lags=task.lags)
            return cls(graph, built, supplied.cnn, supplied.gnn)
        if isinstance(source, Swarm):
            raise InputError('graph.kind: "swarm" needs a task that moves it, such as "flocking"')
        if (
            source.kind == "motion"
            and getattr(task, "split", "chronological") != "chronological"
            and task.period
        ):
            raise InputError('task.split: samples meet a motion in order; use "chronological"')
        if isinstance(task, AuthorshipTask):
            if source.kind != "word-adjacency":
                raise InputError('graph.kind: authorship makes its own graph, "word-adjacency"')
            if supplied.signals is not None:
                raise InputError(_TOGETHER)
            graph, built = task.build_with_graph(supplied.split_seed(seed))
        else:
            graph = supplied.graph_of(scenario)
            built = supplied.task_on(graph, task, seed)
        built = supplied.completed(built, scenario, graph)
        problem = cls(graph, built, supplied.cnn, supplied.gnn)
        if isinstance(source, PythonGraph) and is_data(supplied.graph):
            problem = replace(problem, attributes=DataTensors(supplied.graph, graph, source))
        return problem.with_task(built, task)

    def with_task(self, task: Task, keys: TaskKeys) -> "Problem":
        task = replace(task, period_s=keys.period or task.period_s, lags=keys.lags)
        if task.lags > 1 and (task.period_s is None or getattr(keys, "split", None) == "random"):
            raise InputError("task.lags: it needs a stream in order of time; set task.period")
        motion = self.graph.motion
        return replace(self, task=task if motion is None else task.in_motion(motion))

    @property
    def scoring(self) -> Scoring:
        if (objective := self.task.objective) is not None:
            return Scoring(objective.name, objective.higher_is_better, is_objective=True)
        if self.task.loop:
            return Scoring("cost", False)
        return Scoring("accuracy", True) if self.task.classes else Scoring("rmse", False)

    @cached_property
    def probes(self) -> Floats:
        """Inputs to try a model on, [3, nodes, features]: a real sample, and two noisy ones."""
        real = self.task.train.lagged(self.task.lags).signals(
            np.array([0, 0, len(self.task.train) - 1])
        )
        noise = np.random.default_rng(0).random(real[1:].shape) * (real[0].std() or 1) / 2
        return np.concatenate([real[:1], real[1:] + noise])

    @property
    def labels_digest(self) -> str:
        return hashlib.sha256(json.dumps([*map(str, self.graph.labels)]).encode()).hexdigest()

    @property
    def stored_order(self) -> list[int] | None:
        """`order` as a model stores it: None if the graph is in natural order already."""
        return None if (np.diff(self.order) == 1).all() else self.order.tolist()

    @cached_property
    def order(self) -> Ints:
        """Each node's place in the natural order of the labels."""
        names = [*map(str, self.graph.labels)]
        places = {name: place for place, name in enumerate(natural_order(names))}
        return np.array([places[name] for name in names])

    def reordered(self, nodes: Ints) -> "Problem":
        """A copy with the graph and the training samples in another order, to compare digests."""
        graph, task = self.graph, self.task
        adjacency = csr_array(graph.adjacency[nodes][:, nodes]).sorted_indices()
        graph = replace(graph, labels=tuple(graph.labels[n] for n in nodes), adjacency=adjacency)
        labels = task.train.labels[:, nodes] if task.sizes.everywhere else task.train.labels
        signals = task.train.signals
        train = Samples(
            labels, lambda some: signals(some)[:, nodes], len(nodes), task.train.features
        )
        return Problem(graph, replace(task, train=train))

    def has_nodes_of(self, stored: "Stored") -> bool:
        """Whether a model was made for these nodes, whatever their links. 0.1 kept only a count."""
        labels = stored.record.provenance.labels
        return stored.record.nodes == self.graph.nodes and labels in (None, self.labels_digest)

    @cached_property
    def graph_digest(self) -> str:
        """A digest of the labels, links and weights."""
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
        """A digest of the training samples and their labels. It is empty for a closed loop."""
        if self.task.loop:
            return ""
        labels = self.task.train.labels.astype("<i8" if self.task.classes else "<f4").tobytes()
        return hashlib.sha256(self._training_prints.tobytes() + labels).hexdigest()

    @cached_property
    def seen(self) -> Seen | None:
        return Seen.of(self.task, self.order, self.graph_digest)

    @cached_property
    def overlap(self) -> float | None:
        """The share of test samples that also occur in training. Not for episodes or nodes."""
        if self.task.loop or self.task.by_node:
            return None
        return float(np.isin(fingerprints(self.task.test), self._training_prints).mean())
