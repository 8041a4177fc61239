"""A replay in the Trace Event Format, which Perfetto opens."""

import json
from collections.abc import Iterator
from itertools import count
from typing import Any

from aggsim.scenarios.runs.replay import DELIVERED, IN_FLIGHT, LATE, Cells, Replay, Scene

Event = dict[str, Any]

# A node's tracks. Slices on one track must not overlap, and a radio hears while it backs off.
_TRACKS = "", " sends", " hears"
_PROGRAM, _SENDS, _HEARS = range(3)
# The most slots of a repeating timetable that a scene shows.
_MOST_SLOTS = 2000


def trace_json(replay: Replay) -> str:
    """Tracks for each node, with activities as slices, messages as arrows, and drops as marks."""
    events: list[Event] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "nodes"}}]
    has_radio = any(scene.frames or scene.radio for scene in replay.scenes) or replay.cells
    for node, label in enumerate(replay.labels):
        for track, what in enumerate(_TRACKS if has_radio else _TRACKS[:1]):
            role = " (sink)" if node in replay.sinks else ""
            # The viewer adds a number.
            name = f"node {label}{role}{what}, track"
            events.append(
                {"ph": "M", "name": "thread_name", **_on(node, track), "args": {"name": name}}
            )
    arrows = count(1)
    for scene in replay.scenes:
        writer = _Writer(replay, scene)
        events += [*writer.activities(), *writer.frames(), *writer.messages(arrows)]
    return json.dumps({"displayTimeUnit": "ms", "traceEvents": events})


def _on(node: int, track: int) -> Event:
    # Thread 0 is special to the viewer.
    return {"pid": 1, "tid": len(_TRACKS) * node + track + 1}


class _Writer:
    """The events of one scene."""

    def __init__(self, replay: Replay, scene: Scene) -> None:
        self._labels, self._cells, self._scene = replay.labels, replay.cells, scene

    def activities(self) -> Iterator[Event]:
        for track, some in (_PROGRAM, self._scene.activities), (_SENDS, self._scene.radio):
            for node, name, start_ns, end_ns in some:
                yield self._slice(name, node, track, start_ns, end_ns)
        if self._cells is not None:
            yield from self._timetable(self._cells)

    def frames(self) -> Iterator[Event]:
        for sender, tag, start_ns, end_ns, channel, heard, losses in self._scene.frames:
            what = "acknowledgment" if tag is None else tag
            args = {"from": self._labels[sender], "channel": channel}
            yield self._slice(f"sending {what}", sender, _SENDS, start_ns, end_ns) | {"args": args}
            for node in heard:
                yield self._slice(f"receiving {what}", node, _HEARS, start_ns, end_ns) | {
                    "args": args
                }
            for node, cause, interferers in losses:
                why = args | self._why(cause, interferers)
                yield self._mark(f"frame lost: {cause}", node, _HEARS, end_ns) | {"args": why}

    def messages(self, arrows: Iterator[int]) -> Iterator[Event]:
        """The events of each message: its send, and then an arrow or a drop.

        Perfetto binds an arrow to the slice before its start and the slice after its end.
        """
        sendings = self._scene.sendings
        earlier = None
        for number, receiver, fate, end_ns, interferers in self._scene.messages:
            sender, tag, size, _, sent_ns, _ = sendings[number]
            args = {"from": self._labels[sender], "tag": tag, "bytes": size}
            if number != earlier:
                yield self._slice(f"send {tag}", sender, _PROGRAM, sent_ns, sent_ns) | {
                    "args": args
                }
                earlier = number
            if fate == IN_FLIGHT or end_ns is None:
                continue
            if fate in (DELIVERED, LATE):
                arrow = {"name": "message", "cat": "message", "id": next(arrows)}
                yield {"ph": "s", **arrow, **self._at(sender, _PROGRAM, sent_ns)}
                yield {"ph": "f", **arrow, **self._at(receiver, _PROGRAM, end_ns)}
                came = self._slice(f"receive {tag}", receiver, _PROGRAM, end_ns, end_ns)
                yield came | {"args": args | {"late": fate == LATE}}
            else:
                why = args | self._why(fate, interferers)
                yield self._mark(f"drop: {fate}", receiver, _PROGRAM, end_ns) | {"args": why}

    def _timetable(self, cells: Cells) -> Iterator[Event]:
        last = min(cells.end, self._scene.duration_ns // cells.slot_ns, _MOST_SLOTS)
        for track, name, by_node in (
            (_SENDS, "send", cells.sends),
            (_HEARS, "listen", cells.listens),
        ):
            for node, firsts in enumerate(by_node):
                for slot in (slot for first in firsts for slot in range(first, last, cells.length)):
                    start_ns = slot * cells.slot_ns
                    yield self._slice(
                        f"cell to {name}", node, track, start_ns, start_ns + cells.slot_ns
                    )

    def _why(self, cause: str, interferers: list[int]) -> Event:
        names = ", ".join(str(self._labels[node]) for node in interferers)
        return {"cause": cause, "interferers": names} if names else {"cause": cause}

    def _at(self, node: int, track: int, time_ns: int) -> Event:
        return _on(node, track) | {"ts": (self._scene.start_ns + time_ns) / 1e3}

    def _slice(self, name: str, node: int, track: int, start_ns: int, end_ns: int) -> Event:
        duration_us = (end_ns - start_ns) / 1e3
        return {"ph": "X", "name": name, **self._at(node, track, start_ns), "dur": duration_us}

    def _mark(self, name: str, node: int, track: int, time_ns: int) -> Event:
        return {"ph": "i", "s": "t", "name": name, **self._at(node, track, time_ns)}
