"""Training through the network: a central transport with its losses, delays, fill rule and codec.

Each use of a sample draws a loss rate from the range, and then fresh losses at that rate. The
readout is coded but not lost. Queues, collisions and faults are left out.
"""

from dataclasses import replace
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.central import Central, relay
from aggsim.agents.engines.batch import kernels
from aggsim.agents.engines.batch.propagation import Propagation, with_values
from aggsim.agents.fabric import StandIn, diffusions
from aggsim.agents.messages import InLinks, Messages
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.samples import CHUNK_VALUES
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.draws import Draws, digest, keys, uniform
from aggsim.simulator.links import Links
from aggsim.simulator.topology import MovingTopology
from aggsim.simulator.wire.codecs import CODECS, Quantizer, Span

# Where the numbers of the validation samples' draws begin.
_FIRST_VALID = 1 << 62


class Rehearsal(Central):
    """The central transport with a network's losses and codec. It is `drawn` for each batch."""

    def __init__(
        self, gnn: Gnn, deployment: Deployment, settings: TrainingSettings, seed: int
    ) -> None:
        weights, by_rounds = deployment.weights, gnn.settings.takes_all
        super().__init__(gnn.phases, weights.links, by_rounds, weights.motion, weights.takes_mean)
        self._gnn, self._deployment, stack = gnn, deployment, deployment.stack
        # Another seed than the run's, so that no test inference meets losses seen in training.
        self._seed, self._counter = digest(seed, "rehearsal"), [0]
        # Without the links that no register depends on, which on a large graph are most. Zero
        # padding stays unless the scenario prunes it, since `renormalize` reacts to its loss.
        phases = diffusions(gnn.phases)
        lean = [phase if stack.prune else phase._replace(holders=None) for phase in phases]
        rounds = deployment.weights.pruned_rounds(lean, stack.fill.holds or stack.fill.takes_own)
        self._values = Propagation(deployment.weights, stack, phases, rounds)
        # A link loses `factor * loss` for a factor in the range.
        self._loss, self._factors = deployment.network.links.mean_loss, [0.0, 2.0]
        if isinstance(settings.through_network, list):
            self._loss, self._factors = np.ones_like(self._loss), settings.through_network
        self.quantizes = isinstance(stack.codec, Quantizer)
        # float32 and float64 are as exact as training itself, but a closed loop feels even that.
        self._is_coded = stack.codec not in (CODECS["float32"], CODECS["float64"])
        self._is_coded |= gnn.sizes.controller is not None

    @property
    def most_samples(self) -> int:
        """How many fit into memory at once."""
        by_link = self._deployment.stack.fill.holds or self.by_rounds
        places = len(self._deployment.network.topology.links) if by_link else self.nodes
        units = 1 if self.by_rounds else len(self._gnn.selected)
        width = max(units, *(phase.width for phase in self.phases))
        return max(1, CHUNK_VALUES // max(1, places * width))

    def fresh(self, count: int) -> Ints:
        """Numbers that no draw has had yet."""
        self._counter[0] += count
        return np.arange(self._counter[0] - count, self._counter[0])

    def of_validation(self, samples: Ints) -> Ints:
        """The same in every epoch, so that epochs are compared fairly."""
        return _FIRST_VALID + samples

    def drawn(self, positions: Floats | None, numbers: Ints, carried: Any = None) -> "Rehearsal":
        """For a batch. In a stream, `carried` is a dict for what a tick leaves to the next."""
        twin = self.at(positions)
        spans = self._gnn.spans.tolist() if self._is_coded else None
        values = replace(self._values, held=carried)
        vars(twin).update(_numbers=numbers, _spans=spans, _values=values, _arrivals={})
        return twin

    _numbers: Ints
    _spans: list[Span] | None
    _arrivals: dict[int, Mask]

    def heard(self, round: int, x: Tensor) -> Messages:
        span = self._spans[round] if self._spans else (0.0, 0.0)
        # A closed loop has no spans before its first episode.
        is_coded = self._spans and (span[0] < span[1] or self._gnn.sizes.controller is None)
        sent = self._values.coded(x, span) if is_coded else None
        if self.motion is not None:
            return self._in_range_and_time(round, x, sent)
        # A link that is left out carries nothing that matters, and counts as received.
        arrived = np.ones((len(x), len(self._loss)), bool)
        arrived[:, self._values.rounds[round].wiring.links] = self._arrived(round)
        fill = self._deployment.stack.fill
        return Messages(self.links, x, sent, None if arrived.all() else arrived, fill)

    async def diffuse(self, phase: int, x: Any, blank: StandIn) -> Tensor:
        def registers(values: Floats, spans: list[Span] | None) -> Floats:
            return self._values.registers(phase, values, self._arrived, spans)

        if self.motion is None and phase == 0 and not x.requires_grad:
            return torch.from_numpy(registers(x.double().numpy(), self._spans)).to(x.dtype)
        if self.by_rounds:
            return self.registers(phase, x)
        # Given the losses, a register is linear in the features. Sending unit vectors through the
        # stage gives that linear map, and gradients flow through it.
        units = np.broadcast_to(np.eye(x.shape[1]), (*x.shape[:2], x.shape[1]))
        linear = relay(torch.from_numpy(registers(units, None)).permute(0, 3, 1, 2), x)
        if self._spans is None:
            return linear
        return with_values(linear, registers(x.detach().numpy(), self._spans))

    async def to_sink(self, phase: int, x: Tensor, stand_in: StandIn) -> Tensor:
        if self._spans is None:
            return x
        return with_values(x, self._values.carried(x.detach().double().numpy(), self._spans))

    def _arrived(self, round: int) -> Mask:
        """On fixed links: [samples, links in use]."""
        if round not in self._arrivals:
            numbers, (low, high) = self._numbers.astype(np.uint64), self._factors
            factors = low + (high - low) * uniform(keys(self._seed, numbers, "rate"), 0)
            links = self._values.rounds[round].wiring.links
            self._arrivals[round] = kernels.survive(
                links.view(np.uint64),
                self._loss[links],
                factors,
                keys(self._seed, numbers, "loss", round),
            )
        return self._arrivals[round]

    def _in_range_and_time(self, round: int, x: Tensor, sent: Tensor | None) -> Messages:
        """A node that moves cannot tell a lost message from a link that is not there."""
        pairs = zip(self.graphs, self._numbers.tolist(), strict=True)
        fates = [self._fates(graph, number, round) for graph, number in pairs]
        ends = [
            (g.senders[came], g.receivers[came])
            for g, (came, _) in zip(self.graphs, fates, strict=True)
        ]
        if self._values.held is None or not self._deployment.stack.options.use_late:
            return Messages(InLinks.heard(ends, self.nodes, self.takes_mean), x, sent)
        return self._with_late(round, x, x if sent is None else sent, *fates[0])

    def _with_late(self, round: int, x: Tensor, sent: Tensor, timely: Mask, late: Mask) -> Messages:
        """One tick of a flight. What came late in the last one stands in for what is missing."""
        graph, carried = self.graphs[0], cast(Any, self._values.held)
        rows = np.asarray(sent)[0, graph.senders]
        old_links, old_rows = carried.get(round, (graph.links[:0], rows[:0]))
        carried[round] = graph.links[late], rows[late]
        needed = ~np.isin(old_links, graph.links[timely])
        links = np.concatenate([graph.links[timely], old_links[needed]])
        rows, order = np.concatenate([rows[timely], old_rows[needed]]), np.argsort(links)
        receivers = links[order] // self.nodes
        counts = np.bincount(receivers)[receivers] if self.takes_mean else np.ones(len(links))
        heard = InLinks(order, receivers, 1 / counts, np.zeros(self.nodes), is_whole=False)
        return Messages(heard, x, rows[None])

    def _fates(self, graph: MovingTopology, number: int, round: int) -> tuple[Mask, Mask]:
        """Which messages come in time, and which are used a tick later."""
        draws, stack = Draws(self._seed, number), self._deployment.stack
        low, high = (factor * self._loss.item() for factor in self._factors)
        rate = low + (high - low) * draws.one("rate", 0)
        if self._gnn.sizes.controller is None:  # on recorded motion, delays are not rehearsed
            came = draws.block("loss", graph.links, round) >= rate
            return came, np.zeros_like(came)
        tag, ticks = number * len(self._values.rounds) + round, self._deployment.schedule.ticks
        assert ticks is not None
        due_ns = to_ns(stack.instance().round_duration or ticks.period_s)
        last_ns = due_ns + to_ns(ticks.period_s) * stack.options.use_late
        delays_ns = Links(self._deployment.network.links, draws).first_delays_ns(graph.links, tag)
        used = (draws.block("loss", graph.links, tag) >= rate) & (delays_ns <= last_ns)
        return used & (delays_ns <= due_ns), used & (delays_ns > due_ns)
