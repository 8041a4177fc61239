"""Fitting the central estimator by ridge regression. Validation samples make every choice.

The shared filter comes first, and each node's own weights then learn what it leaves over. Classes
are regressed as one indicator each.
"""

from collections.abc import Iterator
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from aggsim.agents.models.ridge import Ridge, powers
from aggsim.agents.samples import Samples, are_numbers, known
from aggsim.agents.training import calibration
from aggsim.simulator.base.arrays import Floats, Ints, Mask, Sparse

# As shares of the inputs' mean sum of squares. The first leaves next to nothing of the weights.
_PENALTIES = np.r_[1e9, np.logspace(2, -6, 17)]
# The most values that the filter learns from, and about how many nodes tune the own weights.
_MOST_VALUES, _TUNED_NODES = 10**7, 100


class _Examples(NamedTuple):
    """Standardized readings, the targets by tick and output node, and which of those are given."""

    x: Floats
    targets: Floats
    given: Mask


def solve(model: Ridge, training: Samples, validation: Samples) -> None:
    shift = model.shift
    train, valid = _examples(model, training), _examples(model, validation)
    _fit_filter(model, shift, train, valid)
    past = np.zeros((model.settings.history, *train.x.shape[1:]))
    so_far = [model.filtered(part.x, past) for part in (train, valid)]
    if model.near.shape[1] and len(training) > 1:
        _fit_own(model, shift, (train, valid), so_far)
    for _, signals in training.chunks():
        calibration.widen(model.input_span, signals)
    if model.sizes.everywhere:
        outputs = so_far[0] + model.corrections(train.x)
        model.output_span[:] = calibration.tight_span(outputs)


def _examples(model: Ridge, samples: Samples) -> _Examples:
    x = np.concatenate([model.standardized(signals) for _, signals in samples.chunks()])
    shape = len(samples), len(model.answering), -1
    labels = samples.labels.reshape(shape)
    targets = labels if are_numbers(labels) else labels == np.arange(model.sizes.outputs)
    return _Examples(x, targets.astype(float), np.any(known(labels), axis=2))


def _fit_filter(model: Ridge, shift: Sparse, train: _Examples, valid: _Examples) -> None:
    """Fit the shared filter. It also tries fewer ticks, fewer shifts and one shift alone."""
    lags, q = model.shared.shape[:2]
    (x, y), (valid_x, valid_y) = (_rows(model, shift, part) for part in (train, valid))
    if not len(y):
        return
    shifts = dict.fromkeys((first, end) for end in _doubling(q) for first in (0, end - 1))
    trials = []
    for ticks, (first, end) in product(_doubling(lags), shifts):
        some = np.s_[:ticks, first:end]
        weights, biases = _ridge(x[:, *some].reshape(len(x), -1), y)
        outputs = valid_x[:, *some].reshape(len(valid_x), weights.shape[1]) @ weights
        errors = _errors(model, outputs + biases[:, None], valid_y).tolist()
        best = errors.index(min(errors))
        trials.append((errors[best], some, weights[best], biases[best]))
    _, some, weights, bias = min(trials, key=lambda trial: trial[0])
    shared = model.shared.numpy()[some]
    shared[:], model.bias.numpy()[:] = weights.reshape(shared.shape), bias


def _rows(model: Ridge, shift: Sparse, part: _Examples) -> tuple[Floats, Floats]:
    """Inputs [rows, lags, q, features] and targets, for a seeded choice of ticks and nodes."""
    lags, q, features, _ = model.shared.shape
    pairs, most = np.argwhere(part.given), max(1000, _MOST_VALUES // (lags * q * features))
    ticks, rows = np.random.default_rng(0).permutation(pairs)[:most].T
    nodes, earlier = np.array(model.answering)[rows, None], ticks[:, None] - np.arange(lags)
    entries = [x[earlier.clip(0), nodes] for x in powers(shift, part.x, q)]
    inputs = calibration.bounded(np.stack(entries, axis=2))
    inputs[earlier < 0] = 0
    return inputs, part.targets[ticks, rows]


def _fit_own(
    model: Ridge, shift: Sparse, parts: tuple[_Examples, _Examples], so_far: list[Floats]
) -> None:
    """Fit each node's own weights to what the shared filter leaves over.

    Where all nodes have outputs, it tries the readings within 1 to 4 hops. A sink tries all
    readings, shifted 0 to q - 1 times.
    """
    train, valid = parts
    rows, width = model.near.shape
    q = model.settings.q
    linked = _sources(shift)
    nearest = [np.array([*islice(_by_hops(linked, node), width)]) for node in model.answering]
    reaches, smoothings = ([1, 2, 3, 4], [0]) if model.sizes.everywhere else ([np.inf], range(q))

    def fitted(x: Floats, row: int, reach: float) -> tuple[Ints, Floats, Floats]:
        near, ticks = nearest[row][nearest[row][:, 1] <= reach, 0], train.given[:, row]
        left_over = (train.targets[:, row] - so_far[0][:, row])[ticks]
        return near, *_ridge(x[:, near][ticks].reshape(len(left_over), -1), left_over)

    taught, trials = np.flatnonzero(train.given.any(axis=0)).tolist(), []
    both = zip(smoothings, powers(shift, train.x, q), powers(shift, valid.x, q), strict=False)
    for smoothing, x, valid_x in both:
        for reach in reaches:
            errors = np.zeros((len(_PENALTIES), 2))
            for row in taught[:: 1 + rows // _TUNED_NODES]:
                near, weights, biases = fitted(x, row, reach)
                ticks = valid.given[:, row]
                inputs = valid_x[:, near].reshape(len(valid_x), -1)[ticks]
                outputs = so_far[1][ticks, row] + inputs @ weights + _damped(biases)[:, None]
                errors += _errors(model, outputs, valid.targets[ticks, row])
            trials += [(error, n, reach, smoothing) for n, error in enumerate(errors.tolist())]
    _, penalty, reach, smoothing = min(trials)
    model.smoothing.fill_(smoothing)
    *_, x = powers(shift, train.x, smoothing + 1)
    for row in taught:
        near, weights, biases = fitted(x, row, reach)
        model.near[row, : len(near)] = torch.from_numpy(near)
        own = model.own.numpy()[row, : len(near)]
        own[:] = weights[penalty].reshape(own.shape)
        model.own_bias.numpy()[row] = _damped(biases)[penalty]


def _damped(biases: Floats) -> Floats:
    """The biases shrunk by each penalty, so that validation can turn them down with the weights."""
    return biases / (1 + _PENALTIES[:, None])


def _ridge(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """For each penalty: the weights [inputs, outputs], and the bias. `y` is NaN where unknown."""
    weights = np.zeros((len(_PENALTIES), x.shape[1], y.shape[1]))
    biases = np.zeros((len(_PENALTIES), y.shape[1]))
    alike: dict[bytes, list[int]] = {}
    for output, is_known in enumerate(known(y).T):
        if is_known.any():
            alike.setdefault(is_known.tobytes(), []).append(output)
    for outputs in alike.values():  # those that are known in the same rows share the work
        rows = known(y[:, outputs[0]])
        weights[..., outputs], biases[:, outputs] = _solved(x[rows], y[rows][:, outputs])
    return weights, biases


def _solved(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    x_mean, y_mean = x.mean(axis=0), y.mean(axis=0)
    x, y = (x - x_mean) * (np.ptp(x, axis=0) > 0), y - y_mean
    is_wide = x.shape[1] > len(x)
    values, vectors = np.linalg.eigh(x @ x.T if is_wide else x.T @ x)
    shrunk = values.clip(0) + _PENALTIES[:, None] * (values.sum() / x.shape[1] or 1.0)
    solved = vectors @ (vectors.T @ (y if is_wide else x.T @ y) / shrunk[:, :, None])
    weights = x.T @ solved if is_wide else solved
    return weights, y_mean - x_mean @ weights


def _errors(model: Ridge, outputs: Floats, targets: Floats) -> Floats:
    """For each penalty: how many classes are wrong, and then the squared error."""
    wrong = (outputs.argmax(axis=2) != targets.argmax(axis=1)).sum(axis=1)
    squared = np.square(outputs - targets).sum(axis=(1, 2), where=known(targets))
    return np.c_[np.zeros_like(wrong) if model.sizes.numbers else wrong, squared]


def _doubling(last: int) -> list[int]:
    """The powers of two below `last`, and then `last`."""
    return [*(2**n for n in range((last - 1).bit_length())), last]


def _sources(shift: Sparse) -> csr_array:
    """Whose readings a node may use: those it hears, and those that hear it and can reach it."""
    hears = abs(shift).tocoo()
    _, piece = connected_components(shift, connection="strong")
    tells = csr_array((piece[hears.row] == piece[hears.col], (hears.col, hears.row)), hears.shape)
    return csr_array(hears + tells)


def _by_hops(linked: csr_array, start: int) -> Iterator[tuple[int, int]]:
    """Nodes with their hops from `start`, the nearest first."""
    found, seen = [(start, 0)], {start}
    for node, hops in found:
        yield node, hops
        for other in linked.indices[linked.indptr[node] : linked.indptr[node + 1]].tolist():
            if other not in seen:
                seen.add(other)
                found.append((other, hops + 1))
