"""Central training of any model: its constants, its weights, and then its values' ranges."""

from typing import TYPE_CHECKING, Any

from aggsim.agents.central import Central
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration, ridge
from aggsim.agents.training.examples import ByGraph, ByNode, ByRegisters, Transports
from aggsim.agents.training.fitting import AfterEpoch, Lesson, fit
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Ints

if TYPE_CHECKING:
    from aggsim.agents.training.rehearsal import Rehearsal


class Trainer:
    """For one model on one network."""

    def __init__(
        self,
        gnn: Gnn,
        deployment: Deployment,
        settings: TrainingSettings,
        seed: int,
        after_epoch: AfterEpoch = lambda epoch: None,
    ) -> None:
        self.gnn, self.settings, self.seed, self._after_epoch = gnn, settings, seed, after_epoch
        self.central = gnn.central(deployment.weights)
        self.rehearsal: Rehearsal | None = None
        if settings.through_network:
            # Imported here because it compiles with Numba, which other runs need not wait for.
            from aggsim.agents.training import rehearsal

            self.rehearsal = rehearsal.Rehearsal(gnn, deployment, settings, seed)

    def train(self, training: Samples, validation: Samples) -> None:
        gnn: Any = self.gnn
        training, validation = training.kept(), validation.kept()
        first = self.standardize(training)
        if not gnn.is_local:
            ridge.solve(gnn, training, validation)
        elif gnn.learns_by_node:
            self._train_by_node(ByNode(gnn, training), ByNode(gnn, validation))
        else:
            self._train_by_graph(training, validation, first)

    def standardize(self, samples: Samples) -> ByRegisters | None:
        """Returns the first registers, if that has needed them."""
        gnn: Any = self.gnn
        first = ByRegisters(gnn, samples, self.central) if gnn.diffuses_readings else None
        variances = calibration.learn_statistics(gnn, samples)
        if gnn.settings.standardize and first:
            gnn.standardize_registers(
                first.registers, self.central.independent_variances(variances)
            )
        elif gnn.settings.standardize:
            gnn.standardize(variances)
        return first

    def fit(self, train: Lesson, valid: Lesson | None) -> None:
        """In float32, but for the constants."""
        if getattr(self.gnn.settings, "is_given", False):  # a module that is trained already
            return
        for layer in self.gnn.children():
            layer.float()
        for weight in self.gnn.trainable:
            weight.requires_grad_()
        fit(self.gnn, train, valid, self.settings, self.seed, self._after_epoch)
        self.gnn.double().requires_grad_(False)

    def transports(self, validating: bool = False) -> Transports:
        rehearsal = self.rehearsal

        def transport(samples: Samples, batch: Ints, carried: Any) -> Central:
            if rehearsal is None:
                return self.central.on(samples, batch)
            numbers = rehearsal.of_validation(batch) if validating else rehearsal.fresh(len(batch))
            return rehearsal.drawn(samples.positions_of(batch), numbers, carried)

        return transport

    def renew_ranges(self, samples: Samples) -> None:
        """Before an epoch, as the later rounds' values move with the weights."""
        if self.rehearsal is not None and self.rehearsal.quantizes:
            calibration.learn_ranges(self.gnn, self.central, samples)

    def _train_by_graph(self, training: Samples, validation: Samples, first: Any) -> None:
        gnn, rehearsal = self.gnn, self.rehearsal
        pupil: Any = first
        if first and rehearsal is None:
            judge: Any = ByRegisters(gnn, validation, self.central)
        else:
            most = rehearsal.most_samples if rehearsal and not gnn.gathers else len(training)
            pupil = ByGraph(gnn, training, self.transports(), most_at_once=most)
            judge = ByGraph(gnn, validation, self.transports(True), True, most_at_once=most)
        lesson = Lesson(pupil.forward, pupil.labels, lambda: self.renew_ranges(training))
        self.fit(lesson, Lesson(judge.forward, judge.labels))
        if not gnn.sizes.everywhere:
            typical = gnn.typical(training)
            chunks = typical.chunks(1 if gnn.remembers else 20)
            batches = ((self.central.on(typical, some), x) for some, x in chunks)
            rows = calibration.read_out(gnn, first.batches() if first else batches)
            gnn.mean_features.copy_(rows.mean(dim=0))
        calibration.learn_ranges(gnn, self.central, training)

    def _train_by_node(self, pupil: ByNode, judge: ByNode) -> None:
        gnn: Any = self.gnn
        pupil.fill(lambda samples, tick, carried: self.central.on(samples, tick))
        typical = pupil.calibrate()
        judge.fill(self.transports(validating=True))
        lesson = Lesson(pupil.forward, pupil.labels)
        if self.rehearsal is not None:
            lesson = lesson._replace(renew=lambda: pupil.fill(self.transports()))
        self.fit(lesson, Lesson(judge.forward, judge.labels))
        if gnn.sizes.everywhere:
            gnn.output_span[:] = calibration.tight_span(gnn.estimate(typical).numpy())
