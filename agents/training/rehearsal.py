"""Training through the network where nodes move: its losses, its delays and its codec."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count

import numpy as np
from torch import Tensor

from aggsim.agents.fabric import Inbox
from aggsim.agents.models.moving_form import InRange, MovingForm
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.training.fitting import Lesson
from aggsim.agents.training.settings import FIRST_VALID, TrainingSettings
from aggsim.protocols.protocol import round_duration
from aggsim.simulator.base.arrays import Floats, Ints, Mask
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.draws import Draws, digest
from aggsim.simulator.links.model import Links
from aggsim.simulator.moving_topology import MovingTopology
from aggsim.simulator.wire.codecs import Span


class Rehearsal:
    """Each tick draws a loss rate from the range. Queues, collisions and faults are left out."""

    def __init__(self, deployment: Deployment, settings: TrainingSettings, seed: int) -> None:
        stack, ticks, self._links = (
            deployment.stack,
            deployment.schedule.ticks,
            deployment.network.links,
        )
        assert ticks is not None
        # Another seed than the run's, so that no test episode meets losses seen in training.
        self._seed, self.codec = digest(seed, "rehearsal"), stack.codec
        given = settings.through_network
        self._rates = given if isinstance(given, list) else [0.0, 2 * self._links.loss.item()]
        self._due_ns = to_ns(round_duration(stack.instance()) or ticks.period_s)
        self._last_ns = self._due_ns + to_ns(ticks.period_s) * stack.options.use_late

    def arrived(self, topology: MovingTopology, number: int, round: int) -> Mask:
        draws, (low, high) = Draws(self._seed, number), self._rates
        return draws.block("loss", topology.links, round) >= low + (high - low) * draws.one(
            "rate", 0
        )

    def fates(self, topology: MovingTopology, number: int) -> tuple[Mask, Mask]:
        """Which messages of a tick's one round come in time, and which are used a tick later."""
        delays_ns = Links(self._links, Draws(self._seed, number)).first_delays_ns(
            topology.links, number
        )
        used, late = (
            self.arrived(topology, number, number) & (delays_ns <= self._last_ns),
            delays_ns > self._due_ns,
        )
        return used & ~late, used & late


@dataclass
class Underway:
    """The late messages of the tick before."""

    links: Ints
    rows: Floats


@dataclass(frozen=True)
class Rehearsed(InRange):
    rehearsal: Rehearsal
    number: int
    underway: Underway
    # With none, the codec is left out.
    span: Span | None

    async def gather(self, phase: int, x: Floats) -> Inbox:
        topology, codec, underway = self.topology, self.rehearsal.codec, self.underway
        if self.span is not None:
            x = np.reshape(
                codec.decode(codec.encode(x.ravel(), self.span), x.size, self.span), x.shape
            )
        rows, (timely, late) = x[0, topology.senders], self.rehearsal.fates(topology, self.number)
        links, heard = topology.links[timely], rows[timely]
        if len(underway.links):
            needed = ~np.isin(underway.links, links)
            links = np.concatenate([links, underway.links[needed]])
            heard = np.concatenate([heard, underway.rows[needed]])[np.argsort(links)]
        underway.links, underway.rows = topology.links[late], rows[late]
        return Inbox(heard, np.bincount(links // topology.nodes, minlength=topology.nodes))


class MovingTraining:
    """`LossyTraining` on recorded motion. As there, only losses are rehearsed."""

    def __init__(self, form: MovingForm, rehearsal: Rehearsal) -> None:
        self._form, self._rehearsal, self._unused = form, rehearsal, count()

    def training(self, samples: Samples) -> Lesson:
        return self._lesson(samples, validating=False)

    def validation(self, samples: Samples) -> Lesson:
        return self._lesson(samples, validating=True)

    def ticks(self, samples: Samples, validating: bool = False) -> Iterator[MovingForm]:
        return (self._on(samples, np.array([tick]), validating) for tick in range(len(samples)))

    def _lesson(self, samples: Samples, validating: bool) -> Lesson:
        def forward(batch: Ints) -> Tensor:
            return self._on(samples, batch, validating).forward(samples.signals(batch))

        return Lesson(forward, samples.labels)

    def _on(self, samples: Samples, batch: Ints, validating: bool) -> MovingForm:
        """Validation meets the same draws in every epoch, so that epochs are compared fairly."""
        numbers = [FIRST_VALID + n if validating else next(self._unused) for n in batch.tolist()]
        return self._form.on(
            samples,
            batch,
            lambda place, graph, round: self._rehearsal.arrived(graph, numbers[place], round),
        )
