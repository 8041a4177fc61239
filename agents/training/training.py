"""Central training of any model: its constants, its weights, and then its values' ranges."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.central import Central
from aggsim.agents.fabric import diffusions
from aggsim.agents.models.gnn import Gnn, moments
from aggsim.agents.models.streaming import Streaming, changes
from aggsim.agents.objective import Objective
from aggsim.agents.samples import CHUNK_VALUES, Labels, Samples, are_numbers, known, with_label
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training import calibration, ridge
from aggsim.agents.training.fitting import AfterEpoch, ByObjective, Forward, Lesson, fit
from aggsim.agents.training.memory import CALIBRATION_BATCH
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints

if TYPE_CHECKING:
    from aggsim.agents.training.rehearsal import Rehearsal


class Window(NamedTuple):
    """The `ticks` in a row that make one example. The first are `unscored`, and only warm up."""

    ticks: int = 1
    unscored: int = 0


# The window for a model that remembers, or a fill rule that holds.
_LONG = Window(16, 4)

# Gives the transport of a batch of samples. The dict holds what a tick leaves to the next.
Transports = Callable[[Samples, Ints, dict[Any, Any]], Central]


class ByGraph:
    """Examples that are whole samples or, if one tick affects the next, runs of ticks."""

    def __init__(
        self,
        gnn: Gnn,
        samples: Samples,
        transports: Transports,
        window: Window,
        validating: bool = False,
        episode_ticks: int | None = None,
        most_at_once: int = 10**9,
    ) -> None:
        self._gnn, self._samples, self._transports = gnn, samples, transports
        self._most_at_once = most_at_once
        ticks = episode_ticks or len(samples)
        self._window = np.arange(min(window.ticks, ticks))
        unscored = window.unscored if window.ticks <= ticks else min(window.unscored, ticks // 2)
        # Validation needs each tick only once.
        starts = np.arange(0, len(samples), len(self._window) - unscored if validating else 1)
        self._starts = starts[starts % ticks + len(self._window) <= ticks]
        self.labels = samples.labels[self._starts[:, None] + self._window]
        self.labels[:, :unscored] = np.nan if are_numbers(self.labels) else -1

    def forward(self, batch: Ints) -> Tensor:
        parts = np.split(batch, range(self._most_at_once, len(batch), self._most_at_once))
        return torch.cat([self._outputs(part) for part in parts])

    def _outputs(self, batch: Ints) -> Tensor:
        program = self._gnn.program()
        carried: dict[Any, Any] = {}
        outputs = []
        for ticks in self._starts[batch] + self._window[:, None]:
            transport = self._transports(self._samples, ticks, carried)
            outputs.append(transport.run(program, self._samples.signals(ticks)))
        return torch.stack(outputs, dim=1)


class ByRegisters:
    """Examples that are the samples' first registers, which depend on no weight."""

    def __init__(self, gnn: Gnn, samples: Samples, central: Central) -> None:
        self._gnn, self._samples, self._central, self.labels = gnn, samples, central, samples.labels
        self.registers = calibration.bounded(central.first_registers(samples))
        # Samples that are alike, as most are in the paper's task, share one pass through the model.
        # But a user's module may have dropout or batch statistics, and then each copy counts.
        self._like: Ints | None = None
        if gnn.site.cnn is None and not central.by_rounds:
            _, firsts, which = np.unique(self.registers, True, True, axis=0)
            if len(firsts) <= len(samples) // 2:
                self._like, self._firsts = which, firsts

    def forward(self, batch: Ints) -> Tensor:
        if self._like is None:
            return self._on(batch).run(self._gnn.program(), None)
        needed, places = np.unique(self._like[batch], return_inverse=True)
        outputs = self._on(self._firsts[needed]).run(self._gnn.program(), None)
        return outputs[torch.from_numpy(places)]

    def batches(self) -> Iterator[tuple[Central, None]]:
        size, numbers = CALIBRATION_BATCH, np.arange(len(self.labels))
        return ((self._on(numbers[start : start + size]), None) for start in numbers[::size])

    def _on(self, batch: Ints) -> Central:
        return self._central.on(self._samples, batch, self.registers[batch])


class ByNode:
    """Examples that are what one node remembers in one tick, which depends on no weight."""

    def __init__(self, gnn: Streaming, samples: Samples) -> None:
        self._gnn, self._samples = gnn, samples
        everywhere = gnn.sizes.everywhere
        self._nodes = np.arange(samples.nodes) if everywhere else np.array(gnn.selected[:1])
        self.labels = samples.labels.reshape(-1, *samples.labels.shape[1 + everywhere :])
        # [ticks, nodes, features, q], after the zeros that the first ticks look back on.
        lags, *shape = gnn.center.shape
        self._lags = np.arange(lags)[::-1]
        self._registers = np.zeros((lags - 1 + len(samples), len(self._nodes), *shape))
        self._sent_span = torch.zeros(2, dtype=torch.float64)

    def fill(self, transports: Transports) -> None:
        """Run the stream's rounds, and store each tick's registers."""
        program = self._gnn.program_for(self._gnn.registers).tracing()
        carried: dict[Any, Any] = {}
        for tick, signal in enumerate(self._samples):
            transports(self._samples, np.array([tick]), carried).run(program, signal[None])
            registers = calibration.bounded(program.memory["past"][0, :, 0])
            self._registers[len(self._lags) - 1 + tick] = registers[self._nodes]
            calibration.widen(self._sent_span, registers[..., :-1])

    def forward(self, batch: Ints) -> Tensor:
        return self._gnn.estimate(self._pasts(batch))[:, 0]

    def of_ticks(self, ticks: Ints) -> Tensor:
        """[ticks, nodes, outputs], for an objective, which needs all nodes' together."""
        count = len(self._nodes)
        return self.forward((ticks[:, None] * count + np.arange(count)).ravel()).unflatten(
            0, (-1, count)
        )

    def calibrate(self, in_units: bool) -> Floats:
        """Set the constants that training needs. Returns the examples that they come from."""
        gnn, labeled = self._gnn, with_label(self.labels)
        count = min(len(labeled), max(1000, 2 * CHUNK_VALUES // gnn.center.numel()))
        chosen = labeled[np.linspace(0, len(labeled) - 1, count).astype(np.int64)]
        ends = np.array([(signal.min(), signal.max()) for signal in self._samples])
        gnn.spans[0] = self._sent_span
        gnn.input_span[:] = calibration.tight_span(ends)
        pasts = self._pasts(chosen)
        if gnn.settings.standardize:
            inputs, readings = changes(pasts)[:, 0], pasts[:, 0, 0, :, 0]
            gnn.center[:], gnn.scale[:] = moments(inputs, readings.var(axis=0)[:, None])
            if gnn.sizes.numbers and in_units:
                self._learn_trend(readings, self.labels[chosen])
        return pasts

    def _learn_trend(self, readings: Floats, targets: Floats) -> None:
        """Fit the targets linearly to a node's own readings, and scale by the residual."""
        gnn, units = self._gnn, np.abs(readings).max(axis=0, initial=1e-300)
        terms = np.column_stack([readings / units, np.ones(len(readings))])
        for output, column in enumerate(targets.T):
            if (given := known(column)).any():
                line = np.linalg.lstsq(terms[given], column[given], rcond=None)[0]
                gnn.trend[:, output] = torch.from_numpy(line[:-1] / units)
                gnn.target_center[output] = line[-1]
                gnn.target_scale[output] = np.std(column[given] - terms[given] @ line)

    def _pasts(self, batch: Ints) -> Floats:
        """The latest registers of each example: [examples, 1, history + 1, features, q]."""
        rows = self._registers.reshape(-1, *self._registers.shape[2:])
        return rows.take(batch[:, None] + self._lags * len(self._nodes), axis=0)[:, None]


class Trainer:
    """Trains one model, on a perfect network or through a deployment's."""

    def __init__(
        self,
        gnn: Gnn,
        deployment: Deployment,
        settings: TrainingSettings,
        seed: int,
        after_epoch: AfterEpoch = lambda epoch: None,
        objective: Objective | None = None,
    ) -> None:
        self.gnn, self.settings, self.seed, self._after_epoch = gnn, settings, seed, after_epoch
        self.central, self._objective = gnn.central(deployment.weights), objective
        self.rehearsal: Rehearsal | None = None
        # Where a sink collects the readings, there are no rounds for a pilot to measure.
        if settings.through_network and (
            diffusions(deployment.schedule.phases) or settings.assumes_loss
        ):
            # Imported here because it compiles with Numba, which other runs need not wait for.
            from aggsim.agents.training import rehearsal

            self.rehearsal = rehearsal.Rehearsal(gnn, deployment, settings, seed)

    @property
    def window(self) -> Window:
        rehearsal, rounds = self.rehearsal, self.gnn.phases[-1].rounds.stop
        if self.gnn.remembers or (rehearsal and rehearsal.holds and rounds):
            return _LONG
        # A late message makes each round look one more tick back.
        return Window(rounds + 1, rounds) if rehearsal and rehearsal.uses_late else Window()

    def train(self, training: Samples, validation: Samples) -> None:
        gnn: Any = self.gnn
        as_read = training.kept(), validation.kept()
        training, validation = (part.lagged(gnn.sizes.lags).kept() for part in as_read)
        first = self.standardize(training)
        if not gnn.is_local:
            ridge.solve(gnn, training, validation)
        elif gnn.learns_by_node:
            self._train_by_node(training, validation, as_read)
        else:
            self._train_by_graph(training, validation, as_read, first)
        if self._objective is not None:  # what stands in for an output that does not come
            count = min(len(as_read[0]), 200)
            outputs = gnn.outputs(self.central, as_read[0].first(count))
            gnn.mean_target[:] = torch.from_numpy(outputs.mean(axis=(0, 1)))

    def standardize(self, samples: Samples) -> ByRegisters | None:
        """Set the model's standardizing constants. Returns the first registers, if it used them."""
        gnn: Any = self.gnn
        first = ByRegisters(gnn, samples, self.central) if gnn.diffuses_readings else None
        variances = calibration.learn_statistics(gnn, samples, self._in_units(samples))
        if gnn.settings.standardize and first:
            gnn.standardize_registers(
                first.registers, self.central.independent_variances(variances)
            )
        elif gnn.settings.standardize:
            gnn.standardize(variances)
        return first

    def fit(self, train: Lesson, valid: Lesson | None) -> None:
        """Train the weights in float32. The constants stay in float64."""
        if getattr(self.gnn.settings, "is_given", False):  # a module that is trained already
            return
        self.gnn.dtype = torch.float32
        for layer in self.gnn.children():
            layer.float()
        for weight in self.gnn.trainable:
            weight.requires_grad_()
        fit(self.gnn, train, valid, self.settings, self.seed, self._after_epoch)
        self.gnn.double().requires_grad_(False)
        self.gnn.dtype = torch.float64

    def transports(self, validating: bool = False) -> Transports:
        rehearsal = self.rehearsal

        def transport(samples: Samples, batch: Ints, carried: dict[Any, Any]) -> Central:
            if rehearsal is None:
                return self.central.on(samples, batch)
            numbers = rehearsal.of_validation(batch) if validating else rehearsal.fresh(len(batch))
            return rehearsal.drawn(numbers, carried).on(samples, batch)

        return transport

    def renew_ranges(self, samples: Samples) -> None:
        """Measure the ranges again before an epoch, as later rounds depend on the weights."""
        if self.rehearsal is not None and self.rehearsal.needs_ranges:
            calibration.learn_ranges(self.gnn, self.central, samples)

    def run_pilot(self, as_read: Samples) -> None:
        if self.rehearsal is not None and self.rehearsal.needs_pilot:
            self.rehearsal.run_pilot(as_read)

    def _in_units(self, samples: Samples) -> bool:
        """Whether outputs are scaled to the targets. An objective gets a user's own as they are."""
        has_units = samples.has_target_outputs and not getattr(self.gnn, "is_users", False)
        return self.gnn.settings.standardize and (self._objective is None or has_units)

    def _lesson(self, forward: Forward, labels: Labels, as_read: Samples) -> Lesson:
        criterion = None if self._objective is None else ByObjective(self._objective, as_read)
        return Lesson(forward, labels, criterion=criterion)

    def _train_by_graph(
        self, training: Samples, validation: Samples, as_read: tuple[Samples, Samples], first: Any
    ) -> None:
        gnn, rehearsal = self.gnn, self.rehearsal
        self.renew_ranges(training)
        self.run_pilot(as_read[0])
        parts = [p if self._objective is None else _numbered(p) for p in (training, validation)]
        train_set: Any = first
        if first and rehearsal is None:
            first.labels = parts[0].labels
            valid_set: Any = ByRegisters(gnn, parts[1], self.central)
        else:
            most = rehearsal.most_samples if rehearsal and not gnn.gathers else len(training)
            train_set = ByGraph(gnn, parts[0], self.transports(), self.window, most_at_once=most)
            transports = self.transports(validating=True)
            valid_set = ByGraph(gnn, parts[1], transports, self.window, True, most_at_once=most)
        lesson = self._lesson(train_set.forward, train_set.labels, as_read[0])
        lesson = lesson._replace(renew=lambda: self.renew_ranges(training))
        self.fit(lesson, self._lesson(valid_set.forward, valid_set.labels, as_read[1]))
        if not gnn.sizes.everywhere:
            typical = gnn.typical(training)
            chunks = typical.chunks(1 if gnn.remembers else 20)
            batches = ((self.central.on(typical, some), x) for some, x in chunks)
            rows = calibration.read_out(gnn, first.batches() if first else batches)
            gnn.mean_features.copy_(rows.mean(dim=0))
        calibration.learn_ranges(gnn, self.central, training)

    def _train_by_node(
        self, training: Samples, validation: Samples, as_read: tuple[Samples, Samples]
    ) -> None:
        gnn: Any = self.gnn
        train_set, valid_set = ByNode(gnn, training), ByNode(gnn, validation)
        train_set.fill(lambda samples, tick, carried: self.central.on(samples, tick))
        typical = train_set.calibrate(self._in_units(training))
        self.run_pilot(as_read[0])
        valid_set.fill(self.transports(validating=True))
        lesson, valid = (
            Lesson(own.forward, own.labels)
            if self._objective is None
            else self._lesson(own.of_ticks, _numbered(samples).labels, samples)
            for own, samples in zip((train_set, valid_set), as_read, strict=True)
        )
        if self.rehearsal is not None:
            lesson = lesson._replace(renew=lambda: train_set.fill(self.transports()))
        self.fit(lesson, valid)
        if gnn.sizes.everywhere:
            gnn.output_span[:] = calibration.tight_span(gnn.estimate(typical).numpy())


def _numbered(samples: Samples) -> Samples:
    """The samples, each labeled with its own number, or with -1 if it is not scored."""
    numbers, scored = np.full(len(samples), -1), with_label(samples.labels)
    numbers[scored] = scored
    return replace(samples, labels=numbers)
