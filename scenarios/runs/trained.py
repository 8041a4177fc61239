"""Getting a model for a scenario: by training, or from a file that fits it."""

from dataclasses import dataclass, replace
from pathlib import Path

from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.control_gnn import gain_of
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import StreamingSettings
from aggsim.agents.training.imitation import teach_controller
from aggsim.agents.training.storage import Provenance, dump_model, load_model
from aggsim.agents.training.training import train
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem
from aggsim.scenarios.runs.progress import bar
from aggsim.scenarios.tasks.control import Mission
from aggsim.scenarios.tasks.task import Task
from aggsim.simulator.base.errors import InputError


@dataclass(frozen=True)
class Trained:
    model: Gnn
    provenance: Provenance

    @classmethod
    def fresh(
        cls, experiment: Experiment, cnn: CnnFactory | None = None, progress: bool = False
    ) -> "Trained":
        scenario, problem = experiment.scenario, experiment.problem
        task, settings = problem.task, scenario.training
        with bar("Training", settings.epochs, progress) as advance:
            deployment, architecture = experiment.deployment, scenario.model
            how = settings, scenario.seed, cnn, advance
            model: Gnn
            if isinstance(task, Mission):
                assert isinstance(architecture, StreamingSettings)
                episodes = task.train, task.valid
                model = teach_controller(
                    deployment, architecture, episodes, task.sizes, task.gain, *how
                )
            else:
                samples = task.train, task.valid
                model = train(
                    deployment, architecture, experiment.selected, samples, task.sizes, *how
                )
        provenance = Provenance(
            graph=problem.graph_digest,
            data=problem.data_digest,
            classes=list(task.classes),
            meaning=task.meaning,
            training=settings,
        )
        return cls(model, provenance)

    @classmethod
    def stored(cls, path: Path, cnn: CnnFactory | None) -> "Trained":
        return cls(*load_model(path / "model.safetensors" if path.is_dir() else path, cnn))

    def dump(self) -> bytes:
        return dump_model(self.model, self.provenance)

    def check_fit(self, problem: Problem, name: Path) -> None:
        sizes, task = self.model.sizes, problem.task
        if isinstance(task, Mission) or sizes.controller:
            self._check_controller(task, name)
            return
        if self.provenance.graph != problem.graph_digest:
            raise InputError(
                f"{name}: this model was made for another graph ({sizes.nodes} nodes; the "
                f"scenario's has {problem.graph.nodes}, and a random graph changes with the seed); "
                "run it with the scenario.toml that was saved beside it"
            )
        if sizes.features != task.test.features:
            raise InputError(
                f"{name}: this model takes {sizes.features} features a node, and the task has "
                f"{task.test.features}"
            )
        if sizes.everywhere != task.sizes.everywhere:
            where = "every node" if sizes.everywhere else "the sink alone"
            raise InputError(f"{name}: this model has outputs at {where}, unlike the task")
        trained_for = self.provenance.classes, self.provenance.meaning, sizes
        if trained_for != ([*task.classes], task.meaning, task.sizes):
            what = "classes" if task.classes else "targets"
            raise InputError(f"{name}: this model was trained for other {what} than the task's")

    def _check_controller(self, task: Task | Mission, name: Path) -> None:
        """It fits a swarm of any size."""
        sizes, made_for = self.model.sizes, self.provenance.meaning
        if (made_for, sizes) != (task.meaning, replace(task.sizes, nodes=sizes.nodes)):
            what = (
                f"the {sizes.controller} controller of {made_for}"
                if sizes.controller
                else "no controller"
            )
            raise InputError(f"{name}: this model is {what}, which does not fit the task")
        if isinstance(task, Mission) and task.gain not in (None, gain_of(self.model)):
            raise InputError("task.gain differs from the stored model's; leave it out")
