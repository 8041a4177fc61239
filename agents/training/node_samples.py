"""A stream as a streaming model learns from it: one sample for each node in each tick."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.fabric import at_once
from aggsim.agents.models.streaming_gnn import StreamingGnn, changes
from aggsim.agents.samples import CHUNK_VALUES, Samples, known, with_label
from aggsim.agents.training import calibration
from aggsim.simulator.base.arrays import Floats, Ints


class NodeSamples:
    def __init__(self, model: StreamingGnn, samples: Samples) -> None:
        self._model, self._samples, everywhere = model, samples, model.sizes.everywhere
        self._nodes = np.arange(samples.nodes) if everywhere else np.array(model.selected[:1])
        self.labels = samples.labels.reshape(-1, *samples.labels.shape[1 + everywhere :])
        # [ticks, nodes, features, q], after the zeros that the first ticks look back on.
        lags, *shape = model.center.shape
        self._lags = np.arange(lags)[::-1]
        self._registers = np.zeros((lags - 1 + len(samples), len(self._nodes), *shape))
        self._sent_span = torch.zeros(2, dtype=torch.float64)

    def fill(self, fabrics: Iterable[Any]) -> None:
        """Run the stream, with a fabric for each tick. Registers do not depend on the weights."""
        program, rows = self._model.program(), self._registers[len(self._lags) - 1 :]
        for row, signal, fabric in zip(rows, self._samples, fabrics, strict=False):
            past = at_once(program.exchange(fabric, signal[None]))
            program.past = fabric.keep(program.past, past)
            registers = calibration.bounded(program.past[0, :, 0])
            row[:] = registers[self._nodes]
            calibration.widen(self._sent_span, registers[..., :-1])

    def forward(self, batch: Ints) -> Tensor:
        return self._model.network()(self._pasts(batch))[:, 0]

    def some(self) -> Floats:
        """The registers of as many labeled samples as are needed for statistics."""
        return self._pasts(self._spaced())

    def calibrate(self) -> None:
        """Set the model's constants from these samples."""
        model, chosen = self._model, self._spaced()
        ends = np.array([(signal.min(), signal.max()) for signal in self._samples])
        model.spans[0], model.input_span[:] = self._sent_span, calibration.tight_span(ends)
        if not model.settings.standardize:
            return
        pasts = self._pasts(chosen)
        inputs, readings = changes(torch.from_numpy(pasts))[:, 0].numpy(), pasts[:, 0, 0, :, 0]
        center, scale = calibration.moments(inputs, readings.var(axis=0)[:, None])
        model.center[:], model.scale[:] = center, scale
        if model.sizes.numbers:
            self._learn_trend(readings, self.labels[chosen])

    def _learn_trend(self, readings: Floats, targets: Floats) -> None:
        """A line through each output's targets, and how far they are from it."""
        model, units = self._model, np.abs(readings).max(axis=0, initial=1e-300)
        terms = np.column_stack([readings / units, np.ones(len(readings))])
        for output, column in enumerate(targets.T):
            if (given := known(column)).any():
                line = np.linalg.lstsq(terms[given], column[given], rcond=None)[0]
                model.trend[:, output] = torch.from_numpy(line[:-1] / units)
                model.target_center[output] = line[-1]
                model.target_scale[output] = np.std(column[given] - terms[given] @ line)

    def _spaced(self) -> Ints:
        labeled = with_label(self.labels)
        count = min(len(labeled), max(1000, 2 * CHUNK_VALUES // self._model.center.numel()))
        return labeled[np.linspace(0, len(labeled) - 1, count).astype(np.int64)]

    def _pasts(self, batch: Ints) -> Floats:
        """[samples, 1, history + 1, features, q]."""
        ticks, nodes = np.divmod(batch, len(self._nodes))
        return self._registers[ticks[:, None] + self._lags, nodes[:, None]][:, None]
