"""The constants that a model learns from its training samples without gradients."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.central import Central, Recorder
from aggsim.agents.fabric import Phase
from aggsim.agents.messages import Product
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import CHUNK_VALUES, Samples
from aggsim.agents.setup.shift import among, few_within
from aggsim.agents.training.memory import CALIBRATION_BATCH
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError


def learn_statistics(gnn: Gnn, samples: Samples, in_units: bool) -> Floats:
    """Set the readings' and targets' means and, if `in_units`, the targets' center and scale.

    Returns the readings' variances [nodes, features].
    """
    # Squares are of differences from the first sample, as a large offset would swamp them.
    nodes, narrow = samples.narrowed()
    first = narrow.signals(np.array([0]))[0]
    sums, squares = np.zeros((2, narrow.nodes, narrow.features))
    # In chunks as large as for all nodes, since their size decides how the sums round.
    for _, signals in narrow.chunks(samples.chunk_size):
        offsets = signals - first
        sums += signals.sum(axis=0)
        squares += np.einsum("snf,snf->nf", offsets, offsets)
    means, variances = np.zeros((2, samples.nodes, samples.features))
    means[nodes] = sums / len(samples)
    variances[nodes] = np.maximum(squares / len(samples) - (means[nodes] - first) ** 2, 0)
    gnn.mean_input.copy_(torch.from_numpy(means))
    if gnn.sizes.numbers:
        targets = samples.labels.reshape(-1, gnn.sizes.outputs)
        gnn.mean_target[:] = torch.from_numpy(np.nanmean(targets, axis=0))
        if in_units:
            gnn.target_center[:] = gnn.mean_target
            gnn.target_scale[:] = torch.from_numpy(np.nanstd(targets, axis=0))
    return variances


@torch.no_grad()
def learn_ranges(gnn: Gnn, central: Central, samples: Samples) -> None:
    """Set the quantizers' spans, from a run on typical samples."""
    was_training = gnn.training
    program = gnn.eval().program()
    samples = gnn.typical(samples)
    widest = max(phase.width for phase in gnn.phases)
    size = min(CALIBRATION_BATCH, max(1, CHUNK_VALUES // (samples.nodes * widest)))
    if gnn.remembers:
        size = 1
    elif gnn.gathers:
        size = min(size, 20)
    reaches = [_reach(central, phase, samples) for phase in gnn.phases]
    readings, outputs = [], []
    gnn.spans.zero_()
    for some, signals in samples.chunks(size):
        here = central.on(samples, some)
        recorded = Recorder(here)
        y = recorded.run(program, signals)
        readings += [signals.min(), signals.max()]
        outputs += [y.min().item(), y.max().item()]
        for number, x in recorded.sent.items():
            _widen_in(gnn.spans, here, gnn.phases[number], x.double(), reaches[number])
    gnn.input_span[:] = tight_span(np.array(readings))
    if gnn.sizes.everywhere:
        gnn.output_span[:] = tight_span(np.array(outputs))
    if gnn.diffuses_readings:  # such a model pads with zeros, so its spans include zero
        widen(gnn.input_span, np.zeros(1))
        widen(gnn.spans[-1], np.array(outputs if gnn.sizes.everywhere else []))
    gnn.train(was_training)


def _widen_in(
    spans: Tensor, central: Central, phase: Phase, x: Tensor, reach: tuple[Ints, Sparse] | None
) -> None:
    """Widen `spans` to hold every value that is sent in a phase."""
    if phase.kind == "readout":
        widen(spans[-1], x.numpy())
    if not phase.rounds:
        return
    x = torch.from_numpy(phase.padded(x.numpy(), central.nodes))
    x = x if reach is None else x[:, reach[0]].transpose(0, 1)
    for round in phase.rounds[:-1]:
        widen(spans[round], x.numpy())
        x = central.heard(round, x).shifted() if reach is None else Product.apply(reach[1], x)
    widen(spans[phase.rounds[-1]], x.numpy())


def _reach(central: Central, phase: Phase, samples: Samples) -> tuple[Ints, Sparse] | None:
    """The nodes that come to hold more than zero in a phase, if they are few, and S among them."""
    starts: Any = phase.holders
    if starts is None and samples.support and phase is central.phases[0] and not central.by_rounds:
        starts = samples.support.nodes
    if central.motion is not None or starts is None or not phase.rounds:
        return None
    shift = central.links.shift
    nodes = few_within(shift.T.tocsr(), starts, len(phase.rounds))
    return None if nodes is None else (nodes, among(shift, nodes))


@torch.no_grad()
def read_out(gnn: Gnn, batches: Iterable[tuple[Central, Floats | None]]) -> Tensor:
    """[samples, origins, width]: what the sink gets. A batch is its transport and its readings."""
    program, rows = gnn.program(), []
    for central, readings in batches:
        recorded = Recorder(central)
        recorded.run(program, readings)
        rows.append(recorded.sent[len(gnn.phases) - 1])
    return torch.cat(rows)


def bounded(registers: Floats) -> Floats:
    if not (np.abs(registers) < 1e150).all():
        raise InputError("the registers overflow; use the default model.shift, or a smaller q")
    return registers


def widen(span: Tensor, values: Floats) -> None:
    """Widen a span [lowest, highest] in place to include these values."""
    ends = span.numpy()
    ends[:] = values.min(initial=ends[0]), values.max(initial=ends[1])


def tight_span(values: Floats) -> Tensor:
    """The span [lowest, highest] of the values.

    It is stretched to zero only if all are equal, as that would waste a quantizer's levels on
    values with an offset.
    """
    low, high = values.min(), values.max()
    return torch.tensor([low, high] if low < high else [min(low, 0), max(high, 0)])
