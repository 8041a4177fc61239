"""A trained model: trained for an experiment, or loaded into one."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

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
from aggsim.scenarios.runs.seen import Seen
from aggsim.scenarios.runs.storage import Provenance, Stored


@dataclass(frozen=True, repr=False)
class Trained:
    """A trained model, as `run.model` gives it. Only `module` and `save` are public."""

    model: Gnn
    provenance: Provenance
    seen: Seen | None

    @property
    def module(self) -> nn.Module:
        """The torch module in float64: your PyG module or `aggsim.Model`, else the whole GNN."""
        if not isinstance(self.model, Wrapped):
            return self.model
        gnn: Any = self.model
        if gnn.settings.kind != PYG:
            return gnn.local
        if not gnn.settings.standardize:
            return gnn.local.module
        # Imported here because PyG is optional, and takes seconds.
        from aggsim.agents.models.pyg.adapter import Units

        is_scaled = gnn.sizes.numbers and gnn.head is None
        of_outputs = (gnn.target_center, gnn.target_scale) if is_scaled else None
        return gnn.local.standing_alone(Units(gnn.center, gnn.scale, of_outputs))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a new safetensors file, for `model=` and `--model`."""
        check_new_file(Path(path))
        write_atomically(Path(path), self.dump())

    @classmethod
    def fresh(cls, experiment: Experiment, progress: bool = False) -> "Trained":
        scenario = experiment.scenario
        problem = experiment.problem
        history = list[Epoch]()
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
                    model,
                    experiment.deployment,
                    settings,
                    scenario.seed,
                    after_epoch,
                    task.objective,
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
            seed=scenario.seed,
        )
        # Nobody knows what a module that came trained has seen.
        return cls(model, provenance, problem.seen if problem.gnn is None else None)

    @classmethod
    def loaded(cls, stored: Stored, experiment: Experiment) -> "Trained":
        provenance, problem = stored.record.provenance, experiment.problem
        with seeded_torch(0):
            model = stored.into(experiment.untrained(), problem.has_nodes_of(stored))
        model.check()
        return cls(model, provenance, stored.seen)

    def stored(self) -> Stored:
        return Stored.of(self.model, self.provenance, self.seen)

    def dump(self) -> bytes:
        return self.stored().dump()

    def __repr__(self) -> str:
        return f"Trained({self.model.settings.kind!r})"
