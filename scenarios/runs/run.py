"""What `aggsim.run` returns, and a run's folder: writing it, and reading it back."""

import io
import json
import tomllib
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeVar

import numpy as np
import tomli_w

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.samples import Labels, Samples
from aggsim.agents.training.fitting import Epoch, one_thread
from aggsim.scenarios.config.scenario import Table
from aggsim.scenarios.files.saving import csv_text, data_frame, unused, write_atomically, writing
from aggsim.scenarios.files.text import read_bytes, read_text
from aggsim.scenarios.migration import MALFORMED, format_of
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.results import Details, Inference, Record, Summary, json_text, versions
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import DamagedError, InputError
from aggsim.simulator.topology import Label

if TYPE_CHECKING:
    import networkx as nx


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
    # By dotted key, those of its settings that aggsim worked out, such as timers.
    derived: Table = field(default_factory=dict, compare=False)

    @property
    def nodes(self) -> list[Label]:
        """Those that have outputs, in the graph's order, which need not be that of a table."""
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

        own = evaluation_of(self).deployed.problem.graph
        graph = nx.from_scipy_sparse_array(
            own.adjacency, create_using=nx.DiGraph if own.directed else nx.Graph
        )
        network = evaluation_of(self).deployed.deployment.network
        if not evaluation_of(
            self
        ).deployed.scenario.change.aware:  # links that nodes only believe in
            dead = network.links.loss == 1
            graph.remove_edges_from(
                zip(network.topology.senders[dead], network.topology.receivers[dead], strict=True)
            )
        if own.positions is not None:
            nx.set_node_attributes(graph, dict(enumerate(own.positions.tolist())), "pos")
        return nx.relabel_nodes(graph, dict(enumerate(own.labels)))

    def samples(self, part: Literal["train", "valid", "test"] = "test") -> tuple[Floats, Labels]:
        """The task's signals [samples, nodes, features] and labels, with any warm-up."""
        samples = self._samples(part)
        return samples.signals(np.arange(len(samples))).copy(), samples.labels.copy()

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
                seen = engine.infer(samples.signals(np.array([index]))[0], index).seen
            else:
                seen = next(islice(engine.each(samples), index, None)).seen
        stages: defaultdict[int, dict[Label, Floats]] = defaultdict(dict)
        for (stage, node), register in sorted(seen.registers.items()):
            stages[stage][experiment.problem.graph.labels[node]] = register.values
        return [stages[stage] for stage in range(max(stages, default=-1) + 1)]

    def to_frame(self) -> Any:
        """The rows of inferences.csv, as a pandas data frame."""
        return data_frame(inference.model_dump(exclude={"logits"}) for inference in self.inferences)

    def _samples(self, part: str) -> Samples:
        task = evaluation_of(self).deployed.problem.task
        samples = getattr(task.loop or task, part, None)
        if not isinstance(samples, Samples):
            raise InputError(f"this run has no {part!r} samples; a closed loop has none at all")
        return samples

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_evaluation": None}

    def __repr__(self) -> str:
        score = self.summary.score
        return f"Run({score.name}={score.value}, inferences={len(self.inferences)})"


def evaluation_of(run: Run) -> Evaluation:
    if run._evaluation is None:
        raise InputError("a pickled run has only its results; save its model beforehand")
    return run._evaluation


# A run's folder: writing it, and reading it back.

if TYPE_CHECKING:  # it needs torch, and reading a folder does not
    pass

R = TypeVar("R", bound=Record)


class NotSavedError(InputError):
    """A run has ended, but its files could not be written. `run` has its results."""

    run: "Run"


def save_run(run: "Run", details: Details, model: bytes, folder: Path) -> Path:
    """Returns where it went: beside `folder`, if something else has taken that meanwhile.

    If it fails, it leaves the folder empty, so that the same command can be given again.
    """
    columns = [name for name in Inference.model_fields if name != "logits"]
    contents: dict[str, str | bytes] = {
        "scenario.toml": tomli_w.dumps(run.scenario),
        "versions.json": json.dumps(versions(), indent=2) + "\n",
        "model.safetensors": model,
        "inferences.csv": csv_text(columns, map(dict, run.inferences)),
        "details.json": json_text(details),
        **_arrays(run),
        # Last, so that a folder with a summary is whole.
        "summary.json": json_text(run.summary, indent=2),
    }
    with writing(folder):
        target = _claim(folder)
    try:
        for name, content in contents.items():
            write_atomically(target / name, content)
    except BaseException:
        for name in contents:
            (target / name).unlink(missing_ok=True)
        raise
    return target


def _arrays(run: "Run") -> dict[str, bytes]:
    """inferences.csv has room for one class, but not for numbers or for every node's."""
    if run.outputs is None or run.targets is None or run.targets.ndim == 1:
        return {}
    np.savez(
        file := io.BytesIO(), outputs=run.outputs, targets=run.targets, nodes=np.array(run.nodes)
    )
    return {"outputs.npz": file.getvalue()}


def _claim(folder: Path) -> Path:
    while True:
        target = unused(folder)
        target.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (target / "scenario.toml").touch(exist_ok=False)
            return target


def read_record(kind: type[R], path: Path, migrate: Callable[[Table], Table] = dict) -> R:
    """Read a stored record, refusing one from a later release."""
    data = read_bytes(path)
    try:
        format_of(table := json.loads(data), path)
        return kind.model_validate(migrate(table))
    except InputError:
        raise
    except MALFORMED as error:
        raise DamagedError(f"{path}: damaged ({str(error).splitlines()[0]})") from None


def read_scenario(folder: Path) -> Table:
    try:
        return tomllib.loads(read_text(folder / "scenario.toml"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{folder / 'scenario.toml'}: damaged ({error})") from None
