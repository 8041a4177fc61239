"""The values of one stage for many inferences at once, given which messages arrive."""

from collections.abc import Iterable, Sequence

import numpy as np

from aggsim.agents.engines.batch import kernels
from aggsim.agents.setup.deployment import Deployment
from aggsim.simulator.base.arrays import Floats, Mask
from aggsim.simulator.wire.codecs import Codec, Span


def over_the_wire(codec: Codec, values: Floats, span: Span) -> Floats:
    """The built-in codecs treat each value alone, so many messages can be coded as one."""
    with np.errstate(over="ignore", invalid="ignore"):
        data = codec.encode(values.ravel(), span)
    return codec.decode(data, values.size, span).reshape(values.shape)


def fill_registers(
    deployment: Deployment,
    stage: int,
    values: Floats,
    arrivals: Iterable[Mask],
    spans: Sequence[Span] | None,
) -> Floats:
    """From every node's `values` [inferences, nodes, width] to [inferences, selected, width, q].

    `arrivals` has a mask [inferences, links in use] for each round. With no `spans`, the codec
    is left out and the result is linear in the values.
    """
    stack, topology = deployment.stack, deployment.topology
    selected = deployment.selected[: deployment.architecture.stages[stage].nodes]
    held = np.zeros((len(values), len(topology.links) if stack.fill.holds else 0, values.shape[2]))
    entries = [values[:, selected]]
    for round, arrived in zip(deployment.stages[stage].rounds, arrivals, strict=True):
        wiring, weights = deployment.rounds[round].wiring, deployment.rounds[round].weights
        sent = values if spans is None else over_the_wire(stack.codec, values, spans[round])
        senders, links = wiring.senders.view(np.uint64), wiring.links.view(np.uint64)
        sums, received, heard = kernels.weigh(
            wiring.starts, senders, links, weights, np.ascontiguousarray(sent), arrived, held
        )
        short = heard < np.diff(wiring.starts)
        if short.any():
            if wiring is not topology:  # a pruned message counts as received
                left_out = np.ones(len(topology.links), bool)
                left_out[wiring.links] = False
                weights = deployment.weights[left_out]
                received += np.bincount(topology.receivers[left_out], weights, topology.nodes)
            gain = stack.fill.gain(deployment.total_weight, received)
            sums *= np.where(short, gain, 1)[:, :, None]
        if deployment.diagonal.any():
            sums += deployment.diagonal[:, None] * values
        values = sums
        entries.append(values[:, selected])
    return np.stack(entries, axis=3)


def padded(deployment: Deployment, features: Floats) -> Floats:
    """The next stage's signal: the selected nodes' features, and zero at every other node."""
    values = np.zeros((len(features), deployment.topology.nodes, features.shape[2]))
    values[:, deployment.selected[: features.shape[1]]] = features
    return values
