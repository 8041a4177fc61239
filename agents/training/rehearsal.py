"""Training through the network: a central transport with its losses, fill rule, codec and channel.

The readout is coded but not lost, and there are no faults.
"""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from aggsim.agents.central import Central, relay
from aggsim.agents.channel import through
from aggsim.agents.engines.batch.propagation import Propagation, with_values
from aggsim.agents.fabric import StandIn, diffusions
from aggsim.agents.messages import InLinks, Messages
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.roles import WithLags
from aggsim.agents.samples import CHUNK_VALUES, Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training.losses import Assumed, Fates, Losses, Recorded
from aggsim.agents.training.settings import TrainingSettings
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.draws import digest, keys
from aggsim.simulator.wire.codecs import CODECS, FloatCodec, Span

# Where the numbers of the validation samples' draws begin.
_FIRST_VALID = 1 << 62


class Rehearsal(Central):
    """The central transport with what a network does to messages. It is `drawn` for each batch."""

    def __init__(
        self, gnn: Gnn, deployment: Deployment, settings: TrainingSettings, seed: int
    ) -> None:
        weights, by_rounds = deployment.weights, gnn.settings.takes_all
        super().__init__(gnn.phases, weights.links, by_rounds, weights.motion, weights.takes_mean)
        self._gnn, self._deployment = gnn, deployment
        stack = deployment.stack
        self._run_seed = seed
        # Another seed than the run's, so that no test inference meets losses seen in training.
        self._seed = digest(seed, "rehearsal")
        # In a list, so that the copies for each batch share it.
        self._counter = [0]
        # Without the links that no register depends on, which on a large graph are most. Zero
        # padding stays unless the scenario prunes it, since `renormalize` reacts to its loss.
        phases = diffusions(gnn.phases)
        lean = [phase if stack.prune else phase._replace(holders=None) for phase in phases]
        rounds = weights.pruned_rounds(lean, stack.fill.holds or stack.fill.takes_own)
        self._values = Propagation(weights, stack, phases, rounds, None, deployment.channel)
        self.needs_pilot = settings.through_network is True
        loss, factors = deployment.network.links.mean_loss, [0.0, 2.0]
        if isinstance(settings.through_network, list):
            loss, factors = np.ones_like(loss), settings.through_network
        has_delays = gnn.sizes.controller is not None
        self._losses: Losses = Assumed(deployment, self._seed, loss, factors, has_delays)
        self._is_stream = deployment.schedule.ticks is not None
        self.holds = self._is_stream and stack.fill.holds
        meets_late = self.needs_pilot or (has_delays and self.motion is not None)
        self.uses_late = stack.options.use_late and meets_late
        self.needs_ranges = not isinstance(stack.codec, FloatCodec)
        # float32 and float64 are as exact as training itself, but a closed loop feels even that.
        self._is_coded = stack.codec not in (CODECS["float32"], CODECS["float64"])
        self._is_coded |= gnn.sizes.controller is not None

    @property
    def _by_messages(self) -> bool:
        """Whether a diffusion needs each link's own value, and gradients through it."""
        is_altered = self._values.channel is not None or self._losses.gains is not None
        holds_tensors = self.holds and not self._gnn.learns_by_node
        return self.motion is not None or is_altered or self.uses_late or holds_tensors

    @property
    def most_samples(self) -> int:
        """How many samples fit into memory at once."""
        in_turn = self.by_rounds or self._by_messages
        by_link = self._deployment.stack.fill.holds or in_turn
        places = len(self._deployment.network.topology.links) if by_link else self.nodes
        units = 1 if in_turn else len(self._gnn.selected)
        width = max(units, *(phase.width for phase in self.phases))
        return max(1, CHUNK_VALUES // max(1, places * width))

    def run_pilot(self, samples: Samples) -> None:
        """Measure what the network loses, with the model as it is before training."""
        if not self._values.rounds:
            return
        gnn = self._gnn
        model = gnn if gnn.sizes.lags == 1 else WithLags(gnn, gnn.sizes.lags)
        with torch.no_grad():
            self._losses = Recorded.of(self._deployment, model, samples, self._run_seed)
        gnn.forget_views()

    def fresh(self, count: int) -> Ints:
        """`count` inference numbers that have not been used yet, to key a batch's draws."""
        self._counter[0] += count
        return np.arange(self._counter[0] - count, self._counter[0])

    def of_validation(self, samples: Ints) -> Ints:
        """The inference numbers of validation samples.

        They are the same in every epoch, so that epochs are compared fairly.
        """
        return _FIRST_VALID + samples

    def drawn(self, numbers: Ints, carried: dict[Any, Any]) -> "Rehearsal":
        """A copy with one batch's losses. `carried` holds what a tick leaves to the next."""
        twin, held = self.at(None), carried if self.holds else None
        twin._spans = self._gnn.spans.tolist() if self._is_coded else None
        twin._numbers, twin._carried, twin._held, twin._fates = numbers, carried, held, {}
        twin._values = replace(self._values, held=held)
        twin._losses = self._losses.of_batch(numbers, carried if self._is_stream else None)
        return twin

    _numbers: Ints
    _carried: dict[Any, Any]
    _spans: list[Span] | None
    _fates: dict[int, Fates]

    def heard(self, round: int, x: Tensor) -> Messages:
        span = self._spans[round] if self._spans else (0.0, 0.0)
        # A closed loop has no spans before its first episode.
        is_coded = self._spans and (span[0] < span[1] or self._gnn.sizes.controller is None)
        sent = self._values.coded(x, span) if is_coded else None
        now = torch.as_tensor(x if sent is None else sent)
        if self.motion is not None:
            return self._among_moving(round, x, now, sent)
        arrived, late = self._on_links(round)
        before = self._carried.get(("sent", round))
        self._carried["sent", round] = now
        if before is None:
            late = None
        elif late is not None:
            arrived = arrived | late
        changes = late is not None or self._losses.gains is not None
        by_protocol = partial(self._as_returned, round, late, before) if changes else None
        channel_keys = partial(self._channel_keys, self._numbers, round)
        return self._values.messages(round, x, sent, arrived, channel_keys, by_protocol)

    async def diffuse(self, phase: int, x: Any, blank: StandIn) -> Tensor:
        def registers(values: Floats, spans: list[Span] | None) -> Floats:
            return self._values.registers(phase, values, lambda r: self._on_links(r).timely, spans)

        if not self._by_messages and phase == 0 and not x.requires_grad:
            return torch.from_numpy(registers(x.double().numpy(), self._spans)).to(x.dtype)
        if self.by_rounds or self._by_messages:
            return self.in_turn(phase, x)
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

    def _on_links(self, round: int) -> Fates:
        """A round's fates [samples, links in use], drawn once for each batch."""
        if round not in self._fates:
            links = self._values.rounds[round].wiring.links
            self._fates[round] = self._losses.on_links(round, links)
        return self._fates[round]

    def _as_returned(self, round: int, late: Mask | None, before: Any, rows: Tensor) -> Tensor:
        """The rows as the protocol returns them: late ones from the last tick, and its gains."""
        if late is not None:
            everywhere = np.zeros(rows.shape[:2], bool)
            everywhere[:, self._values.rounds[round].wiring.links] = late
            rows = before[:, self.links.senders].where(torch.tensor(everywhere)[..., None], rows)
        gains = self._losses.gains
        return rows if gains is None else rows * rows.new_tensor(gains)[:, None]

    def _channel_keys(self, numbers: Ints, round: int, nth: int) -> Any:
        return keys(self._seed, numbers.astype(np.uint64), "channel", round, nth)[:, None]

    def _among_moving(self, round: int, x: Tensor, now: Tensor, sent: Tensor | None) -> Messages:
        """One round's messages where nodes move, with each lost message left out as a link.

        A node that moves cannot tell a lost message from a link that is not there. The samples make
        one large graph, whose links are numbered as a `MovingTopology`'s are.
        """
        size, timely, late = len(self.graphs) * self.nodes, [], []
        for sample, graph in enumerate(self.graphs):
            fates, first = self._losses.in_range(sample, round, graph), sample * self.nodes
            links = (graph.receivers + first) * size + graph.senders + first
            timely.append(links[fates.timely])
            late.append(links[:0] if fates.late is None else links[fates.late])
        links = np.concatenate(timely)
        receivers, senders = np.divmod(links, size)
        sources = senders
        if self.uses_late:
            # What came late in the last tick stands in for what is missing. Its rows follow.
            old_links, before = self._carried.get(("late", round), (links[:0], now))
            self._carried["late", round] = np.concatenate(late), now
            every = np.union1d(links, old_links)
            receivers, senders = np.divmod(every, size)
            sources = senders + size * ~np.isin(every, links)
            sent = torch.cat([now, before]).flatten(0, 1)[None]
        counts = np.bincount(receivers)[receivers] if self.takes_mean else np.ones(len(receivers))
        heard = InLinks(sources, receivers, 1 / counts, np.zeros(size), not self.uses_late)
        if (channel := self._values.channel) is None:
            return Messages(heard, x, sent)
        own = partial(self._channel_keys, self._numbers[:1], round)
        return Messages(
            heard, x, sent, alter=lambda y: through(channel, y, own, senders, receivers)
        )
