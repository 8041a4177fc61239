"""The merged readout: a relay waits for its children, and sends one message.

That message holds the values of the relay's whole branch, side by side or added up. The receiver
knows the branch's nodes, so only an incomplete message carries a mask of those it has. The protocol
carries each hop.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from aggsim.protocols.plan import Branch
from aggsim.protocols.protocol import Protocol, gives_up_at
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import BACK, UP, stem


class _Part(NamedTuple):
    """Some of a merged readout's values."""

    places: Ints
    # A row for each place, or one for their sum.
    rows: Floats


async def read_out(protocol: Protocol, own: Floats | None, width: int) -> dict[Label, Floats]:
    """The merged form of `Protocol.readout`. On the sink, returns the values by origin.

    Where values were added up, one of their origins gets the sum and the others get zeros.
    """
    plan = protocol.node.plan
    if (branch := plan.relaying.branch) is None:
        return {}
    parts = await _collect(protocol, branch, width)
    if plan.is_sink:
        return _by_origin(parts, branch, width)
    if own is not None:
        parts.append(_Part(np.array([branch.places.start]), own[None]))
    if plan.readout_tag is not None:
        protocol.forward(plan.readout_tag, _packed(parts, branch, width))
    return {}


async def _collect(protocol: Protocol, branch: Branch, width: int) -> list[_Part]:
    node, plan, deadline = protocol.node, protocol.node.plan, gives_up_at(protocol)
    parts: dict[str, _Part] = {}
    silent, lacking = set(branch.children), set(branch.places[branch.has_own :])
    # What a child lacks may still reach the sink by a detour.
    detoured = plan.is_sink and plan.relaying.detours is not None
    while lacking if detoured else silent:
        if (message := await node.recv(plan.origins, deadline - node.now)) is None:
            break
        tag = stem(message.tag)
        parts[tag] = _unpacked(message.body, branch.below[tag], width)
        silent.discard(tag)
        lacking.difference_update(parts[tag].places.tolist())
    return [parts[tag] for tag in sorted(parts)]  # so that a sum does not depend on their order


def _packed(parts: list[_Part], branch: Branch, width: int) -> Any:
    places = np.concatenate([np.zeros(0, np.int64), *(part.places for part in parts)])
    rows = np.concatenate([np.zeros((0, width)), *(part.rows for part in parts)])
    values = rows.sum(axis=0) if branch.adds else rows[np.argsort(places)].ravel()
    if len(places) == len(branch.places):
        return values
    return [values, np.packbits(np.isin(branch.places, places)).tobytes()]


def _unpacked(body: Any, branch: range, width: int) -> _Part:
    places = np.array(branch)
    if isinstance(body, list):
        body, mask = body
        places = places[np.unpackbits(np.frombuffer(mask, np.uint8), count=len(places)) > 0]
    return _Part(places, body.reshape(-1, width))


def _by_origin(parts: list[_Part], branch: Branch, width: int) -> dict[Label, Floats]:
    """The parts' rows by origin, with each origin counted once.

    If only an acknowledgment was lost, a part can come twice: by a detour, and within a larger
    part.
    """
    heard: dict[Label, Floats] = {}
    for places, rows in sorted(parts, key=lambda part: -len(part.places)):
        labels = [branch.labels[place] for place in places.tolist()]
        if labels and labels[0] not in heard:
            padded = np.concatenate([rows, np.zeros((len(labels) - len(rows), width))])
            heard.update(zip(labels, padded, strict=True))
    return heard


async def send_back(
    protocol: Protocol, outputs: Mapping[Label, Floats], width: int
) -> Floats | None:
    """The merged form of `Protocol.return_outputs`: a child gets one message for its branch."""
    node, plan = protocol.node, protocol.node.plan
    if (branch := plan.relaying.branch) is None:
        return None
    hops = dict(plan.returns)
    if plan.is_sink:
        rows = np.array([outputs[label] for label in branch.labels])
        came_from = protocol._readout_carrier.came_from
        hops |= {BACK + tag[1:]: to for tag, to in came_from.items() if tag.startswith(UP)}
    elif message := await node.recv(plan.return_tag):
        rows = message.body.reshape(-1, width)
    else:
        return None
    for tag, to in hops.items():
        places, first = branch.below[UP + stem(tag)[1:]], branch.places.start
        protocol.forward_output(to, tag, rows[places.start - first : places.stop - first].ravel())
    return rows[0]
