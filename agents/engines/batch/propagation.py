"""The values of many inferences at once, given which messages arrive."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from aggsim.agents.channel import Channel, Keys, through
from aggsim.agents.engines.batch import kernels
from aggsim.agents.fabric import Phase
from aggsim.agents.messages import Messages
from aggsim.agents.setup.schedule import LinkWeights, RoundLinks
from aggsim.agents.setup.shift import among, few_within
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.errors import users_code
from aggsim.simulator.topology import Topology, Wiring
from aggsim.simulator.wire.codecs import CODECS, Span


@dataclass(frozen=True)
class Propagation:
    """The diffusions of many inferences at once, given which messages arrive."""

    weights: LinkWeights
    stack: Stack
    phases: Sequence[Phase]
    rounds: Sequence[RoundLinks]
    # In a stream, by round: the values that are held on each link from one tick to the next.
    held: dict[int, Any] | None = None
    channel: Channel | None = None

    def registers(
        self, number: int, x: Floats, arrivals: Callable[[int], Mask], spans: Sequence[Span] | None
    ) -> Floats:
        """The registers that phase `number` fills.

        `arrivals(round)` gives the mask [inferences, links in use].

        With no `spans`, the codec is left out and the result is linear in `x`.
        """
        phase, topology, fill = self.phases[number], self.weights.topology, self.stack.fill
        values = phase.padded(x, topology.nodes)
        held = np.zeros((len(x), len(topology.links) if fill.holds else 0, x.shape[2]))
        entries = [values[:, phase.receivers]]
        for round in phase.rounds:
            (wiring, weights), arrived = self.rounds[round], arrivals(round)
            if self.held is not None:
                held = self.held.setdefault(round, np.zeros_like(held))
            sent = values if spans is None else self.over_the_wire(values, spans[round])
            senders, links = wiring.senders.view(np.uint64), wiring.links.view(np.uint64)
            sums, received, heard = kernels.weigh(
                wiring.starts, senders, links, weights, np.ascontiguousarray(sent), arrived, held
            )
            if (heard < np.diff(wiring.starts)).any():
                if fill.takes_own:
                    sums += self._missing_weights(round, arrived)[:, :, None] * values
                sums *= self._gains(wiring, received, heard)[:, :, None]
            if self.weights.own.any():
                sums += self.weights.own[:, None] * values
            values = sums
            entries.append(values[:, phase.receivers])
        return np.stack(entries, axis=3)

    def messages(
        self,
        round: int,
        x: Tensor,
        sent: Tensor | None,
        arrived: Mask,
        keys: Keys,
        before_channel: Callable[[Tensor], Tensor] | None = None,
    ) -> Messages:
        """One round's messages, link by link.

        `arrived` is [inferences, links in use], and `keys` are for the channel's draws. A pruned
        link carries nothing that matters, and counts as received.
        """
        wiring, links, channel = self.rounds[round].wiring, self.weights.links, self.channel
        everywhere = np.ones((len(x), len(links.senders)), bool)
        everywhere[:, wiring.links] = arrived

        def alter(rows: Tensor) -> Tensor:
            rows = rows if before_channel is None else before_channel(rows)
            if channel is None:
                return rows
            used, ends = torch.tensor(wiring.links), (wiring.senders, wiring.receivers)
            return rows.index_copy(1, used, through(channel, rows[:, used], keys, *ends))

        arrivals = None if everywhere.all() else everywhere
        altering = alter if channel or before_channel else None
        return Messages(links, x, sent, arrivals, self.stack.fill, altering)

    def coded(self, x: Tensor, span: Span) -> Tensor:
        """`x` after encoding and decoding. Gradients pass through unchanged."""
        x = torch.as_tensor(x)
        return with_values(x, self.over_the_wire(x.detach().double().numpy(), span))

    def _missing_weights(self, round: int, arrived: Mask) -> Floats:
        """[inferences, nodes]: the weight of the neighbors that were not heard."""
        wiring, weights = self.rounds[round]
        return np.array(
            [np.bincount(wiring.receivers, lost, wiring.nodes) for lost in weights * ~arrived]
        )

    def _gains(self, wiring: Wiring, received: Floats, heard: Ints) -> Floats:
        """The fill rule's factors [inferences, nodes].

        `received` is the total weight of the messages that came, and `heard` their number.
        """
        weights, topology = self.weights, self.weights.topology
        if wiring is not topology:  # a pruned message counts as received
            left_out = np.ones(len(topology.links), bool)
            left_out[wiring.links] = False
            ends = topology.receivers[left_out]
            received = received + np.bincount(ends, weights.by_link[left_out], topology.nodes)
        short = heard < np.diff(wiring.starts)
        return np.where(short, self.stack.fill.gain(weights.totals, received), 1)

    def carried(self, features: Floats, spans: Sequence[Span]) -> Floats:
        """The features as the readout delivers them: through the codec, but for the sink's own.

        The sink's are the first row, and cross no link.
        """
        carried = self.over_the_wire(features, spans[-1])
        carried[:, 0] = features[:, 0]
        return carried

    def over_the_wire(self, values: Floats, span: Span) -> Floats:
        """The values after encoding and decoding."""
        codec = self.stack.codec

        def once(flat: Floats) -> Floats:
            return codec.decode(codec.encode(flat, span), flat.size, span)

        with np.errstate(over="ignore", invalid="ignore"):
            if codec in CODECS.values():  # these treat each value alone, so all can go as one
                return once(values.ravel()).reshape(values.shape)
            with users_code("protocol.codec"):
                return np.apply_along_axis(once, -1, values.copy()).astype(float)


def with_values(tensor: Tensor, values: Floats) -> Tensor:
    """A tensor with these `values` and the gradient of `tensor` (a straight-through estimator)."""
    exact = torch.tensor(values).to(tensor.dtype)
    return tensor + (exact - tensor.detach()) if tensor.requires_grad else exact


class Vicinity:
    """One phase's diffusion, on just the nodes close enough to affect its receivers.

    On a large graph every node sends, but nearly all values are too far away to enter a register.
    Nodes at the rim lack neighbors here, so their values are wrong. That error spreads by one hop a
    round, and reaches no receiver before the phase ends.
    """

    def __init__(self, whole: Propagation, number: int, nodes: Ints) -> None:
        phase, topology = whole.phases[number], whole.weights.topology
        inside, place = np.zeros(topology.nodes, bool), np.zeros(topology.nodes, np.int64)
        inside[nodes], place[nodes] = True, np.arange(len(nodes))

        def kept(wiring: Wiring) -> Ints:
            into = np.flatnonzero(inside[wiring.receivers])
            return into[inside[wiring.senders[into]]]

        links = kept(topology)
        ends = place[topology.senders[links]], place[topology.receivers[links]]
        near = Topology(range(len(nodes)), *ends)
        weights = LinkWeights(among(whole.weights.shift, nodes), near)
        rounds = [RoundLinks(near, weights.by_link)] * len(whole.rounds)
        # By round: where the links that are kept stand among those in use.
        self._places = dict.fromkeys(phase.rounds, links)
        for round in phase.rounds:
            if (wiring := whole.rounds[round].wiring) is not topology:
                self._places[round] = kept(wiring)
                in_use = np.isin(links, wiring.links)
                rounds[round] = RoundLinks(near.only(in_use), weights.by_link[in_use])
        holders = None if phase.holders is None else place[list(phase.holders)].tolist()
        own = phase._replace(holders=holders, receivers=place[list(phase.receivers)].tolist())
        self._values = replace(whole, weights=weights, phases=[own], rounds=rounds)
        self._columns = nodes if holders is None else slice(None)

    @classmethod
    def of(cls, whole: Propagation, number: int) -> "Vicinity | None":
        """The vicinity of phase `number`, or None if it would be most of the graph."""
        phase, topology = whole.phases[number], whole.weights.topology
        # Not from S, which may have no entry for a link of weight zero.
        links = np.ones(len(topology.links), bool), topology.senders, topology.starts
        hears: Any = csr_array(links, (topology.nodes, topology.nodes))
        nodes = few_within(hears, phase.receivers, len(phase.rounds))
        if nodes is None:
            return None
        return cls(whole, number, np.union1d(nodes, phase.holders or nodes))

    def registers(
        self, x: Floats, arrivals: Callable[[int], Mask], spans: Sequence[Span], held: Any
    ) -> Floats:
        """What `Propagation.registers` gives on the whole graph."""

        def near(round: int) -> Mask:
            return arrivals(round).take(self._places[round], axis=1)

        return replace(self._values, held=held).registers(0, x[:, self._columns], near, spans)
