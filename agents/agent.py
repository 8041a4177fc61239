"""What a node does in an inference, in either role.

An agent is handed the whole deployment and model for convenience, and reads only its own part:
its reading, its row of S, its plan and its CNN. All else comes over the bus.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from aggsim.agents.engines.outcome import Register
from aggsim.agents.models.aggregation import Model
from aggsim.agents.models.matrix_form import MatrixForm
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.weighing import Weigher, as_rows, broken
from aggsim.protocols.protocol import Protocol
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.settings import to_ns
from aggsim.simulator.host import Host
from aggsim.simulator.node import Node


@dataclass
class Observations:
    """What the agents let the experimenter see of one inference. They never read it."""

    logits: Floats | None = None
    latency_ns: int | None = None
    readout_complete: bool = False
    # By stage and place in the selection.
    registers: dict[tuple[int, int], Register] = field(default_factory=dict)


class Agent:
    """`place` is the node's position in the selection, if it is selected."""

    __slots__ = ("_deployment", "_host", "_model", "_place", "_protocol", "_seen")

    def __init__(
        self,
        host: Host,
        deployment: Deployment,
        model: Model,
        place: int | None,
        seen: Observations,
    ) -> None:
        self._host = host
        self._deployment = deployment
        self._model = model
        self._place = place
        self._seen = seen
        self._protocol: Protocol = deployment.stack.instance()
        self._protocol.node = Node(host, deployment.plans[host.index])

    async def aggregate(self, reading: Floats) -> None:
        """Take part in every stage, and then in the readout."""
        host, model = self._host, self._model
        self._protocol.start()
        stages = self._deployment.stages
        # A restarted node rejoins in the stage that its neighbors are in.
        rejoin = [number for number, stage in enumerate(stages) if host.round < stage.rounds.stop]
        first = min(rejoin, default=len(stages) - 1) if host.round else 0
        features = reading if first == 0 else None
        for number in range(first, len(stages)):
            value = np.zeros(model.widths[number]) if features is None else features
            features = await self._stage(number, value)
        heard = await self._readout(features)
        if host.index == self._deployment.sink:
            rows = self._with_means(heard, features, model.mean_features.numpy())
            self._decide(model.decide(rows[None])[0], heard)

    async def collect(self, reading: Floats, form: MatrixForm) -> None:
        """The central baseline: send the reading to the sink, which runs the whole model."""
        deployment, model = self._deployment, self._model
        self._protocol.start()
        heard = await self._readout(reading if self._protocol.node.plan.readout_tag else None)
        if self._host.index == deployment.sink:
            signal = model.mean_input.numpy().copy()
            signal[deployment.origins] = self._with_means(
                heard, reading, signal[deployment.origins]
            )
            await self._compute(sum(stage.nodes for stage in model.settings.stages))
            self._decide(form.logits(signal[None])[0], heard)

    async def _stage(self, number: int, value: Floats) -> Floats | None:
        """Exchange for q - 1 rounds. A selected node then returns its features."""
        host, deployment, exchange = self._host, self._deployment, self._protocol.exchange
        clock, stage, place = host.bus.clock, self._model.settings.stages[number], self._place
        selected = place is not None and place < stage.nodes
        weigher = Weigher(deployment, host.index, len(value), host.bus.ledger)
        own_weight, tracing = deployment.diagonal.item(host.index), host.bus.journal is not None
        rounds = deployment.stages[number].rounds
        # After a restart, some of the stage's rounds may be over.
        missed = min(host.round, rounds.stop) - rounds.start
        if selected:
            register, times_ns = self._blank_register(number, value), [clock.now_ns] * stage.q
            host.bus.ledger.filled += missed
        for round in rounds[missed:]:
            links, start_ns = deployment.rounds[round], clock.now_ns
            host.round, host.wiring = round, links.wiring
            if host.bus.wire.needs_span:
                host.offered[id(value)] = round, value
            # Before the protocol has a chance to change `value`.
            own = own_weight * value if own_weight else None
            value = weigher.sum(links, await exchange(round, value))
            if own is not None:
                value += own
            host.ended_ns[round] = clock.now_ns
            if selected:
                entry = round - rounds.start + 1
                register[:, entry], times_ns[entry] = value, clock.now_ns
            if tracing:
                host.note(f"round {round}", start_ns)
        host.round = max(host.round, rounds.stop)
        if not selected or place is None:
            return None
        if rounds and missed == len(rounds) and host.index != deployment.sink:
            return None  # it has heard nothing, so it has nothing to tell
        self._seen.registers[number, place] = Register(register, times_ns)
        await self._compute(1)
        return self._model.run_stage(number, register[None, None], at=place)[0, 0]

    def _blank_register(self, stage: int, value: Floats) -> Floats:
        """An entry that never comes stays at what the CNN takes for zero."""
        register = np.zeros((len(value), self._model.settings.stages[stage].q))
        if stage == 0:
            register += self._model.center[self._place].numpy()
        register[:, 0] = value
        return register

    async def _compute(self, cnns: int) -> None:
        host = self._host
        compute_s = self._deployment.network.settings.compute
        if compute_s:
            start_ns = host.bus.clock.now_ns
            await self._protocol.node.sleep(to_ns(cnns * compute_s * host.slowdown) / 1e9)
            host.note("compute", start_ns)

    async def _readout(self, features: Floats | None) -> dict[int, Floats]:
        """On the sink, returns what came, by the index of its origin."""
        host, deployment, plan = self._host, self._deployment, self._protocol.node.plan
        host.wiring, start_ns = deployment.topology, host.bus.clock.now_ns
        heard = await self._protocol.readout(None if features is None else features.copy())
        if plan.origins or plan.readout_tag:
            host.note("readout", start_ns)
        if not plan.is_sink:
            return {}
        if not isinstance(heard, Mapping):
            complaint = f"should return a mapping from origin to features: {heard!r}"
            raise broken(deployment, complaint, "readout")
        index = deployment.topology.index
        for label in heard:
            if index.get(label) not in deployment.readout_tags:
                complaint = f"returned features from {label!r}, which has none to send"
                raise broken(deployment, complaint, "readout")
        return {index[label]: row for label, row in heard.items() if index[label] != host.index}

    def _with_means(self, heard: dict[int, Floats], own: Floats | None, means: Floats) -> Floats:
        """A row for each origin: what came from it, or else its training mean."""
        deployment = self._deployment
        known = heard if own is None else heard | {deployment.sink: own}
        values = [
            known.get(node, mean) for node, mean in zip(deployment.origins, means, strict=True)
        ]
        return as_rows(deployment, values, means.shape[1], "readout")

    def _decide(self, logits: Floats, heard: dict[int, Floats]) -> None:
        seen = self._seen
        if seen.logits is None:  # a sink that restarts cannot take its first decision back
            seen.logits, seen.latency_ns = logits, self._host.bus.clock.now_ns
            seen.readout_complete = len(heard) == len(self._deployment.origins) - 1
