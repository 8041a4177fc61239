"""Getting a model for an experiment: by training, or from one that is stored."""

import os
from dataclasses import dataclass
from pathlib import Path

from torch import nn

from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import PYG
from aggsim.agents.models.wrapped import Wrapped
from aggsim.agents.training.fitting import Epoch, seeded_torch
from aggsim.agents.training.imitation import imitate
from aggsim.agents.training.memory import check_memory
from aggsim.agents.training.training import Trainer
from aggsim.scenarios.files.saving import check_new_file, write_atomically
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.runs.storage import Provenance, Stored


@dataclass(frozen=True, repr=False)
class Trained:
    """What `run.model` is. Only `module` and `save` are public."""

    model: Gnn
    provenance: Provenance

    @property
    def module(self) -> nn.Module:
        """In float64: the PyG module or the `aggsim.Model`, or else all weights and constants."""
        if not isinstance(self.model, Wrapped):
            return self.model
        local = self.model.local
        return local.get_submodule("module") if self.model.settings.kind == PYG else local

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a new safetensors file, for `model=` and `--model`."""
        check_new_file(Path(path))
        write_atomically(Path(path), self.dump())

    @classmethod
    def fresh(cls, experiment: Experiment, progress: bool = False) -> "Trained":
        scenario, problem, history = experiment.scenario, experiment.problem, list[Epoch]()
        task, settings = problem.task, scenario.training
        count = task.episodes("train").inferences
        check_memory(scenario.model, settings, count, task.sizes, problem.cnn is not None)
        with seeded_torch(scenario.seed):
            model = experiment.untrained()
            learns = model.trainable and not getattr(model.settings, "is_given", False)
            with bar("Training", settings.epochs, progress and bool(learns)) as advance:

                def after_epoch(epoch: Epoch) -> None:
                    history.append(epoch)
                    advance()

                trainer = Trainer(
                    model, experiment.deployment, settings, scenario.seed, after_epoch
                )
                imitate(trainer, task.loop) if task.loop else trainer.train(task.train, task.valid)
        if history:  # a global branch may have begun at zero
            model.check()
        provenance = Provenance(
            graph=problem.graph_digest,
            data=problem.data_digest,
            classes=list(task.classes),
            meaning=task.meaning,
            training=settings,
            labels=problem.labels_digest,
            order=problem.stored_order,
            communities=None if task.detected is None else task.detected.tolist(),
            history=history,
        )
        return cls(model, provenance)

    @classmethod
    def loaded(cls, stored: Stored, experiment: Experiment) -> "Trained":
        provenance, problem = stored.record.provenance, experiment.problem
        with seeded_torch(0):
            model = stored.into(experiment.untrained(), problem.has_nodes_of(stored))
        model.check()
        return cls(model, provenance)

    def stored(self) -> Stored:
        return Stored.of(self.model, self.provenance)

    def dump(self) -> bytes:
        return self.stored().dump()

    def __repr__(self) -> str:
        return f"Trained({self.model.settings.kind!r})"
