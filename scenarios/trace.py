"""One inference in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

from aggsim.simulator.journal import Fate, Journal
from aggsim.simulator.topology import Label

Event = dict[str, Any]


def trace_json(journal: Journal, labels: Sequence[Label], sink: int) -> str:
    """A track for each node, with rounds as slices, messages as arrows, and drops as marks."""
    events: list[Event] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "nodes"}}]
    for node, label in enumerate(labels):
        name = f"node {label}" + " (sink)" * (node == sink)
        events.append({"ph": "M", "name": "thread_name", **_at(node, 0), "args": {"name": name}})
    for node, name, start_ns, end_ns in journal.activities:
        duration_us = (end_ns - start_ns) / 1e3
        events.append({"ph": "X", "name": name, **_at(node, start_ns), "dur": duration_us})
    for number, fate in enumerate(journal.fates):
        events += _message(number, fate, labels)
    return json.dumps({"displayTimeUnit": "ms", "traceEvents": events})


def _message(number: int, fate: Fate, labels: Sequence[Label]) -> Iterator[Event]:
    packet = fate.packet
    ends = {"from": labels[packet.sender], "to": labels[fate.receiver]}
    args = ends | {"tag": packet.tag, "bytes": len(packet.payload)}
    sent, ended = _at(packet.sender, packet.sent_ns), _at(fate.receiver, fate.time_ns)
    # An arrow needs a slice at each end to hold on to.
    yield {"ph": "X", "name": f"send {packet.tag}", **sent, "dur": 0, "args": args}
    if fate.cause is not None:
        args = args | {"cause": fate.cause}
        yield {"ph": "i", "s": "t", "name": f"drop: {fate.cause}", **ended, "args": args}
        return
    arrow = {"name": "message", "cat": "message", "id": number + 1}
    yield {"ph": "s", **arrow, **sent}
    yield {"ph": "f", **arrow, **ended}
    yield {"ph": "X", "name": f"receive {packet.tag}", **ended, "dur": 0, "args": args}


def _at(node: int, time_ns: int) -> Event:
    # Thread 0 is special to the viewer.
    return {"pid": 1, "tid": node + 1, "ts": time_ns / 1e3}
