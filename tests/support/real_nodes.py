"""Exported nodes on loopback, with the test in the place of their neighbors."""

import json
import socket
import time
from contextlib import ExitStack

from aggsim.scenarios.export.node_folder import NodeFolder
from aggsim.scenarios.export.serving import Peers
from aggsim.simulator.sockets.post import Letter, Seals


def folders_of(export):
    return sorted(export.glob("node-*"), key=lambda path: int(path.name.split("-")[1]))


def free_ports(count):
    with ExitStack() as stack:
        taken = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(count)]
        for own in taken:
            own.bind(("127.0.0.1", 0))
        return [own.getsockname()[1] for own in taken]


def peers_for(labels, lead_s, **keys):
    nodes = dict(zip(map(str, labels), free_ports(len(labels)), strict=True))
    return Peers(start=time.time() + lead_s, nodes=nodes, **keys)


def vectors_of(folder):
    return json.loads((folder / "vectors.json").read_text())["inferences"]


def as_sent(node: NodeFolder, start_ns, inference, vector):
    """The datagrams in which its neighbors would send what a test vector says that it received."""
    part = node.part
    numbers = {neighbor.label: neighbor.number for neighbor in part.neighbors}
    seals = {n: Seals({part.number: key}, [], start_ns) for n, key in node.keys.items()}
    letters = [
        Letter(numbers[message["from"]], inference, 0, bytes.fromhex(message["payload"]))
        for message in vector["received"]
    ]
    return [piece for letter in letters for piece in seals[letter.sender].seal(letter, part.number)]
