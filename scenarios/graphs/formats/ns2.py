"""Movement files of ns-2, which ns-3 reads and BonnMotion and SUMO write."""

import re
from collections import defaultdict

import numpy as np

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.graphs.graph import Track
from aggsim.simulator.base.errors import InputError

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)"
_ORDER = re.compile(
    rf'(?:\$ns_? at {_NUMBER} " ?)?\$node_\((\d{{1,9}})\) '
    rf'(?:set ([XYZ])_ {_NUMBER}|setdest {_NUMBER} {_NUMBER} {_NUMBER}) ?"? ?;?'
)
# How long a node takes to jump to a position that an order sets.
_JUMP_S = 1e-7


def is_ns2(text: str) -> bool:
    return "$node_(" in text[:100_000]


def read_ns2(text: str, origin: str) -> dict[int, Track]:
    """Each node's track. It begins at time 0, and ends when the node comes to rest."""
    starts: defaultdict[int, dict[str, float]] = defaultdict(dict)
    orders: defaultdict[int, list[tuple[float, re.Match[str]]]] = defaultdict(list)
    for number, line in enumerate(text.split("\n"), 1):
        line = " ".join(line.split())
        if not line or line[0] == "#" or "$god_" in line:  # ns-2's table of hop counts
            continue
        if not (match := _ORDER.fullmatch(line)) or any(
            float(n or 0) < 0 for n in match.group(1, 7)
        ):
            raise InputError(
                f"{origin}, line {number}: {brief(line)} is no order of an ns-2 movement file, "
                'such as $node_(0) set X_ 1.5 or $ns_ at 2.0 "$node_(0) setdest 10 20 1.5"'
            )
        node, time_s = int(match[2]), float(match[1] or 0)
        if match[3] and not time_s:
            starts[node][match[3]] = float(match[4])
        else:
            orders[node].append((time_s, match))
    tracks = {}
    for node in sorted({*starts, *orders}):
        if not {"X", "Y"} <= starts[node].keys():
            raise InputError(f"{origin}: node {node} has no X_ and Y_ to start from")
        start = [starts[node].get(axis, 0.0) for axis in "XYZ"]
        tracks[node] = _track(start, sorted(orders[node], key=lambda order: order[0]))
    if not any(places[:, 2].any() for _, places in tracks.values()):
        return {node: (times, places[:, :2]) for node, (times, places) in tracks.items()}
    return tracks


def _track(start: list[float], orders: list[tuple[float, re.Match[str]]]) -> Track:
    """One node's track. Each order interrupts the one before, wherever the node is by then."""
    times, places = [0.0], [np.array(start)]
    for time_s, order in orders:
        here = places[-1]
        if times[-1] > time_s:
            share = (time_s - times[-2]) / (times.pop() - times[-1])
            here = places.pop() * share + places[-1] * (1 - share)
        there = here.copy()
        if order[3]:
            there["XYZ".index(order[3])] = float(order[4])
            path = [(time_s - _JUMP_S, here), (time_s, there)]
        else:
            there[:2], speed = [*map(float, order.group(5, 6))], float(order[7])
            path = [(time_s, here)]
            if speed:
                path.append((time_s + float(np.linalg.norm(there - here)) / speed, there))
        for moment_s, place in path:
            if moment_s > times[-1]:
                times.append(moment_s)
                places.append(place)
            elif moment_s == times[-1]:
                places[-1] = place
    return np.array(times), np.array(places)
