"""Test vectors: for each node, what it read, received, sent and put out in a few inferences.

They test the model, the codec and the fill rule. So they come from plain rounds on links with no
delay, on which a message is either lost or in time, whatever the run's own protocol and medium.
"""

from dataclasses import replace
from typing import Any

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.fabric import Runnable
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.timing import Timing
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.options import Options
from aggsim.protocols.settings import Stack
from aggsim.simulator.journal import Journal
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.network import Network

_INFERENCES, _LOSS, _ROUND_S = 6, 0.1, 1e-6

Vector = dict[str, Any]


def vectors(
    deployment: Deployment, model: Runnable, samples: Samples, seed: int
) -> list[list[Vector]]:
    """By node, and then by inference."""
    labels, journal = deployment.network.topology.labels, Journal()
    some = replace(samples, labels=samples.labels[:_INFERENCES], warm_up=0)
    by_node: list[list[Vector]] = [[] for _ in labels]
    inferences = AgentEngine(_plain(deployment), model, seed).each(some, 0, journal)
    for signal, inference in zip(some, inferences, strict=True):
        now: list[Vector] = [
            {"reading": x, "received": [], "sent": [], "registers": {}, "output": None}
            for x in signal.tolist()
        ]
        for packet, receiver, _, cause in journal.fates:
            sender, payload = packet.sender, packet.payload.hex()
            now[sender]["sent"].append({"to": labels[receiver], "payload": payload})
            if cause is None:
                now[receiver]["received"].append({"from": labels[sender], "payload": payload})
        journal.fates.clear()
        for (phase, node), register in inference.seen.registers.items():
            now[node]["registers"][phase] = register.values.tolist()
        for node, decision in inference.seen.decisions.items():
            now[node]["output"] = decision.logits.tolist()
        for own, vector in zip(by_node, now, strict=True):
            own.append(vector)
    return by_node


def _plain(deployment: Deployment) -> Deployment:
    own, schedule = deployment.stack, deployment.schedule
    parameters, options = {"timeout": _ROUND_S, "retries": 0}, Options(merge=own.options.merge)
    stack = Stack(Deadline, parameters, own.codec, own.fill, own.prune, 0.0, options)
    fills = own.instance().tolerates_loss and not deployment.fill_refusal
    settings = PointToPointSettings(latency=0.0, loss=_LOSS * fills)
    network = Network(deployment.network.topology, settings)
    return replace(
        deployment, network=network, stack=stack, timing=Timing(network, stack, schedule)
    )
