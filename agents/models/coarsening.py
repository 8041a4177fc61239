"""The paper's baseline: Chebyshev filters with pooling over clusters (Defferrard et al., 2016).

It runs centrally: pooling and the last layer need the whole graph in one place.
"""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.polynomial.chebyshev import chebvander
from torch import Tensor, nn

from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.draws import stream

# The filters are dense matrices, which is fastest at the paper's sizes.
MAX_NODES = 2000


class CoarseningNetwork(nn.Module):
    """Layers of filter, ReLU and max-pooling over pairs of nodes, then a linear layer.

    A directed graph is taken as undirected, with the mean weight of the two directions.
    """

    def __init__(
        self,
        adjacency: Sparse,
        in_features: int,
        classes: int,
        seed: int,
        features: Sequence[int] = (32, 32),
        taps: Sequence[int] = (5, 5),
    ) -> None:
        super().__init__()
        if len(features) != len(taps) or min(*features, *taps, 1, 1) < 1:
            raise InputError(
                "the coarsening baseline needs a positive number of features and of taps for "
                f"each layer, not {list(features)} and {list(taps)}"
            )
        weights = _undirected(adjacency)
        rng = stream(seed, "coarsening")
        generator = torch.Generator().manual_seed(int(rng.integers(2**63)))
        self.layers = nn.Sequential()
        width = in_features
        for layer_features, layer_taps in zip(features, taps, strict=True):
            pairs = match(weights, rng.permutation(len(weights)))
            self.layers.append(
                ChebyshevLayer(weights, pairs, width, layer_features, layer_taps, generator)
            )
            weights, width = merge(weights, pairs), layer_features
        inputs = len(weights) * width
        self.weight = _parameter((len(weights), width, classes), inputs, generator)
        self.bias = _parameter((classes,), inputs, generator)

    def forward(self, x: Tensor) -> Tensor:
        """Signals [B, N, F] to logits [B, classes]."""
        pooled = self.layers(x.transpose(0, 1))  # [clusters, B, F]
        return torch.addmm(self.bias, pooled.transpose(0, 1).flatten(1), self.weight.flatten(0, 1))


class ChebyshevLayer(nn.Module):
    """`sum_k T_k(L - I) x weight[k] + bias`, ReLU, and the maximum over each of `pairs`.

    L is the normalized Laplacian. Two rewritings make this several times faster than the
    recursion, with the same result. The filter acts in L's eigenbasis, where T_k is a number.
    And max(a, b) = b + relu(a - b), so the way back from that basis can give b and a - b directly.
    """

    to_spectrum: Tensor  # [N, N]
    polynomials: Tensor  # [N, taps]
    to_second: Tensor  # [clusters, N]
    to_lead: Tensor  # [clusters, N]

    def __init__(
        self,
        weights: Floats,
        pairs: Ints,
        in_features: int,
        out_features: int,
        taps: int,
        generator: torch.Generator,
    ) -> None:
        super().__init__()
        self.pairs = pairs
        values, vectors = np.linalg.eigh(_centered_laplacian(weights))
        constants = {
            "to_spectrum": vectors.T,
            "polynomials": chebvander(values, taps - 1),
            "to_second": vectors[pairs[:, 1]],
            "to_lead": vectors[pairs[:, 0]] - vectors[pairs[:, 1]],
        }
        for name, constant in constants.items():
            tensor = torch.tensor(constant, dtype=torch.float32).contiguous()
            self.register_buffer(name, tensor, persistent=False)
        self.weight = _parameter((taps, in_features, out_features), taps * in_features, generator)
        self.bias = _parameter((out_features,), taps * in_features, generator)

    def forward(self, x: Tensor) -> Tensor:
        """[N, B, in] to [clusters, B, out]. With nodes first, each step is one matrix product."""
        nodes, batch, _ = x.shape
        taps, in_features, out_features = self.weight.shape
        spectrum = (self.to_spectrum @ x.flatten(1)).view(nodes, batch, in_features)
        if taps * in_features < out_features:
            # Few features come in, so go back to the nodes before widening.
            terms = (self.polynomials[:, None, :, None] * spectrum[:, :, None, :]).flatten(1)
            weight = self.weight.flatten(0, 1)
            lead = (self.to_lead @ terms).view(-1, len(weight)) @ weight
            second = torch.addmm(self.bias, (self.to_second @ terms).view(-1, len(weight)), weight)
        else:
            response = torch.tensordot(self.polynomials, self.weight, dims=1)  # [N, in, out]
            filtered = torch.bmm(spectrum, response).flatten(1)
            lead = self.to_lead @ filtered
            second = torch.addmm(self.bias.repeat(batch), self.to_second, filtered)
        return second.add_(lead.relu_()).relu_().view(len(self.pairs), batch, out_features)


def _undirected(adjacency: Sparse) -> Floats:
    nodes = adjacency.shape[0]
    if nodes > MAX_NODES:
        raise InputError(
            f"graph: the coarsening baseline takes at most {MAX_NODES:,} nodes, not {nodes:,}"
        )
    dense = adjacency.toarray()
    if (dense < 0).any():
        raise InputError("graph: the coarsening baseline cannot cluster negative weights")
    return (dense + dense.T) / 2


def _centered_laplacian(weights: Floats) -> Floats:
    """L - I = -D^(-1/2) W D^(-1/2) without self-loops. Its spectrum lies in [-1, 1]."""
    between = weights - np.diag(np.diag(weights))
    degrees = between.sum(axis=1)
    scale = np.divide(1, np.sqrt(degrees), out=np.zeros(len(degrees)), where=degrees > 0)
    return -scale[:, None] * between * scale


def _parameter(shape: tuple[int, ...], inputs: int, generator: torch.Generator) -> nn.Parameter:
    bound = inputs**-0.5
    return nn.Parameter(torch.empty(shape).uniform_(-bound, bound, generator=generator))


# Graclus-style coarsening: merge neighbors in pairs.


def match(weights: Floats, order: Ints) -> Ints:
    """Pair nodes greedily for a small normalized cut, visiting them in `order`.

    `weights` [N, N] is symmetric and not negative. Returns the members of each cluster as
    [clusters, 2]. A node that finds no free neighbor is paired with itself.
    """
    degrees = weights.sum(axis=1)
    inverse = np.divide(1, degrees, out=np.zeros(len(degrees)), where=degrees > 0)
    free = np.ones(len(weights), dtype=bool)
    pairs = []
    for node in order:
        if free[node]:
            free[node] = False
            gains = free * weights[node] * (inverse[node] + inverse)
            partner = gains.argmax() if gains.any() else node
            free[partner] = False
            pairs.append((node, partner))
    return np.array(pairs, dtype=np.int64)


def merge(weights: Floats, pairs: Ints) -> Floats:
    """The graph of the clusters. Weight inside a cluster stays, as its self-loop."""
    members = np.zeros((len(pairs), len(weights)))
    np.put_along_axis(members, pairs, 1.0, axis=1)
    return members @ weights @ members.T
