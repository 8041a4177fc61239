"""Getting a model for an experiment: by training, or from one that is stored."""

import os
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.local.gnn import LocalGnn
from aggsim.agents.models.settings import PYG, StreamingSettings
from aggsim.agents.training.fitting import Epoch, seeded_torch
from aggsim.agents.training.imitation import teach_controller
from aggsim.agents.training.memory import check_memory
from aggsim.agents.training.training import train
from aggsim.scenarios.files.saving import check_new_file, write_atomically
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.runs.storage import Provenance, Stored
from aggsim.scenarios.tasks.control import Mission


@dataclass(frozen=True, repr=False)
class Trained:
    """What `run.model` is. Only `module` and `save` are public."""

    model: Gnn
    provenance: Provenance
    cnn: CnnFactory | None = None

    @property
    def module(self) -> nn.Module:
        """In float64: the PyG module or the `aggsim.Model`, or else all weights and constants."""
        if not isinstance(self.model, LocalGnn):
            return self.model
        local = self.model.local
        return local.get_submodule("module") if self.model.settings.kind == PYG else local

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a new safetensors file, for `model=` and `--model`."""
        check_new_file(Path(path))
        write_atomically(Path(path), self.dump())

    @classmethod
    def fresh(
        cls, experiment: Experiment, cnn: CnnFactory | None = None, progress: bool = False
    ) -> "Trained":
        scenario, problem, history = experiment.scenario, experiment.problem, list[Epoch]()
        task, settings, architecture = problem.task, scenario.training, scenario.model
        is_given = getattr(architecture, "is_given", False)
        learns = not is_given and architecture.kind != "ridge"
        learns &= task.sizes.controller in (None, "learned")
        with bar("Training", settings.epochs, progress and learns) as advance:

            def after_epoch(epoch: Epoch) -> None:
                history.append(epoch)
                advance()

            deployment, seed = experiment.deployment, scenario.seed
            model: Gnn
            if isinstance(task, Mission):
                assert isinstance(architecture, StreamingSettings)
                how = task.sizes, task.gain, settings, seed, cnn, after_epoch
                model = teach_controller(deployment, architecture, (task.train, task.valid), *how)
            else:
                check_memory(architecture, settings, len(task.train), task.sizes, cnn is not None)
                samples = task.train, task.valid
                model = train(
                    deployment,
                    lambda: experiment.untrained(cnn),
                    samples,
                    settings,
                    seed,
                    after_epoch,
                )
        if isinstance(model, LocalGnn) and history:  # a global branch may have begun at zero
            model.check(problem.probes)
        provenance = Provenance(
            graph=problem.graph_digest,
            data=problem.data_digest,
            classes=list(task.classes),
            meaning=task.meaning,
            training=settings,
            labels=problem.labels_digest,
            order=problem.stored_order,
            communities=None
            if (found := getattr(task, "detected", None)) is None
            else found.tolist(),
            history=history,
        )
        return cls(model, provenance, cnn)

    @classmethod
    def loaded(cls, stored: Stored, experiment: Experiment, cnn: CnnFactory | None) -> "Trained":
        provenance, problem = stored.record.provenance, experiment.problem
        with seeded_torch(0):
            model = stored.into(experiment.untrained(cnn), problem.has_nodes_of(stored))
        if isinstance(model, LocalGnn):
            model.check(problem.probes)
        return cls(model, provenance, cnn)

    def stored(self) -> Stored:
        return Stored.of(self.model, self.provenance)

    def dump(self) -> bytes:
        return self.stored().dump()

    def __repr__(self) -> str:
        return f"Trained({self.model.settings.kind!r})"
