"""The C files of one node's folder, and the check that a run can be translated to C."""

import json
import math
from collections.abc import Iterable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import msgpack
import numpy as np

from aggsim.agents.models.settings import Sizes
from aggsim.agents.setup.briefing import Briefing, Part
from aggsim.agents.setup.deployment import Deployment
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.fill import FILLS
from aggsim.protocols.plan import readout_start
from aggsim.protocols.sync import Sync
from aggsim.scenarios.export.c.operations import UntranslatableError
from aggsim.scenarios.export.c.source import ModelSource, initializer, literal
from aggsim.scenarios.export.c.tracing import Traced, traced
from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.tasks.signals.keys import listed
from aggsim.scenarios.tasks.task import Sensing
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.codecs import CODECS, Quantizer
from aggsim.simulator.wire.encoding import UP, in_tick

_RUNTIME = files("aggsim.scenarios.export.c") / "runtime"
_COPIED = "runtime.c", "runtime.h", "wire.h", "elementary.h", "selftest.c"
HOST = "posix_host.c"


def check_translatable(deployment: Deployment, role: str) -> None:
    stack = deployment.stack
    reasons = {
        'role = "collect", whose sink runs the whole graph': role == "collect",
        f'the protocol {stack.protocol.__name__}; it has "sync" and "deadline"': stack.protocol
        not in (Sync, Deadline),
        f"the codec {type(stack.codec).__name__}": stack.codec not in CODECS.values(),
        f"the fill rule {type(stack.fill).__name__}": stack.fill not in FILLS.values(),
        "protocol.reroute": stack.options.reroute,
        "protocol.use_late": stack.options.use_late,
        'protocol.readout_retries under "sync", which has no timers for them': (
            stack.protocol is Sync and stack.readout_retries is not None
        ),
    }
    for reason, holds in reasons.items():
        if holds:
            raise InputError(f"a node in C does not cover {reason}")


def host_source() -> str:
    return (_RUNTIME / HOST).read_text("utf-8")


class Footprint(NamedTuple):
    """The bytes of a node's weights, which can stay in flash, and of its variables."""

    weights: int
    ram: int


class Parcel(NamedTuple):
    """A message of the readout: the number in its tag, and its places among the node's rows."""

    origin: int
    first: int
    count: int  # type: ignore[assignment]


class CNode:
    """One node in C. `interval_s` is from one inference to the next, and `limit_s` ends each."""

    def __init__(
        self,
        part: Part,
        told: Briefing,
        sizes: Sizes,
        vectors: Sequence[dict[str, Any]],
        interval_s: float,
        limit_s: float,
    ) -> None:
        self._part, self._told, self._sizes, self._vectors = part, told, sizes, vectors
        self._interval_s, self._limit_s = interval_s, min(limit_s, interval_s)
        self._stack, self._codec = told.stack, told.stack.codec
        self._numbers = {neighbor.label: neighbor.number for neighbor in part.neighbors}
        self._places, self._parcels_in, self._parcels_out = _parcels(part)
        self._attempts = (part.plan.relaying.retries or 0) + 1
        readings = np.tile([vector["reading"] for vector in vectors], sizes.lags)
        try:
            self._traced: Traced = traced(part, told, self._places, readings)
        except UntranslatableError as error:
            raise InputError(f"model: it cannot be translated to C, as {error}") from None
        self._model = ModelSource(self._traced)

    @property
    def footprint(self) -> Footprint:
        """The node's bytes of weights and RAM. The count follows the variables of runtime.c."""
        links, coming, going = len(self._part.heard), len(self._parcels_in), len(self._parcels_out)
        flags = max(1, len(self._part.rounds) * links) + max(1, coming)
        words = self._model.memory_floats + 6 + max(1, coming) + 2 * max(1, going) + -(-flags // 4)
        return Footprint(self._model.weight_bytes + 4 * links, 4 * words)

    def files(self, sensing: Sensing, classes: Sequence[Label]) -> dict[str, str]:
        values = self._interface(sensing, classes) | self._schedule() | self._tests()
        made = {
            name: _template(name).render(values) for name in ("node.h", "schedule.h", "vectors.h")
        }
        copied = {name: (_RUNTIME / name).read_text("utf-8") for name in _COPIED}
        return made | copied | {"model.c": self._model.text}

    def _interface(self, sensing: Sensing, classes: Sequence[Label]) -> dict[str, Any]:
        part = self._part
        markers = listed(sensing.keys.get("missing_value"))
        return {
            "format": FORMAT,
            "number": part.number,
            "label": _as_comment(part.label),
            "sizes": self._sizes,
            "features": _listing(": ", sensing.features),
            "outputs": _listing(", logits of: ", classes) or _listing(": ", sensing.outputs),
            "missing": [marker for marker in markers if not isinstance(marker, str)],
            "neighbors": part.neighbors,
            "payload_bytes": self._longest_payload(),
            "deadlines_us": [_microseconds(time_s) for time_s in self._deadlines_s()],
            "period_us": _microseconds(self._interval_s),
            "spread_us": _microseconds(self._stack.spread_s),
            "is_stream": part.plan.ticks is not None,
        }

    def _schedule(self) -> dict[str, Any]:
        part, model, place = self._part, self._model, self._model.place_of
        listeners = [neighbor.label for neighbor in part.neighbors if neighbor.listens]
        told: list[int] = []
        rounds = []
        for number, (own, blocks) in enumerate(zip(part.rounds, self._traced.rounds, strict=True)):
            tells_all = listeners and len(own.tells) == len(listeners)
            told += [-1] if tells_all else [self._numbers[label] for label in own.tells]
            rounds.append(
                {name: place(block) for name, block in blocks._asdict().items()}
                | {"width": blocks.value.symbols.size, "keeps_rows": blocks.marks is not None}
                | {"told_end": len(told), "grid": self._grid(number)}
            )
        fill = next(name for name, rule in FILLS.items() if rule is self._stack.fill)
        return {
            "waits_for_all": self._stack.protocol is Sync,
            "fill": f"FILL_{fill.upper()}",
            "bits": self._codec.bits,  # type: ignore[attr-defined]
            "is_quantized": isinstance(self._codec, Quantizer),
            "senders": [neighbor.number for neighbor in part.heard],
            "weights": [neighbor.weight for neighbor in part.heard],
            "own_weight": part.own_weight,
            "pruned": [n.label not in own.hears for own in part.rounds for n in part.heard],
            "told": told,
            "rounds": rounds,
            "readout": self._readout(),
            "parcels_in": self._parcels_in,
            "parcels_out": self._parcels_out,
            "memory_floats": model.memory_floats,
            "cleared_end": model.cleared_end,
            "readings": place(self._traced.readings),
            "output": place(self._traced.output),
        }

    def _readout(self) -> dict[str, Any] | None:
        if (blocks := self._traced.readout) is None or not self._places:
            return None
        plan, branch = self._part.plan, self._part.plan.relaying.branch
        return {name: self._model.place_of(block) for name, block in blocks._asdict().items()} | {
            "width": self._part.phases[-1].width,
            "own_place": self._places.get(self._part.label, 0),
            "next_hop": -1 if plan.next_hop is None else self._numbers[plan.next_hop],
            "is_merged": branch is not None,
            "adds": branch is not None and branch.adds,
            "is_acknowledged": plan.relaying.retries is not None,
            "attempts": self._attempts,
            "last_call": len(self._part.rounds) + self._waiting_steps,
            "grid": self._grid(-1),
        }

    @property
    def _waiting_steps(self) -> int:
        """The readout steps that this node waits. In a merged readout, farther nodes wait fewer."""
        plan = self._part.plan
        hops = plan.readout_hops
        if plan.relaying.branch is not None:
            hops -= plan.distance or 0
        return hops * self._attempts

    def _deadlines_s(self) -> list[float]:
        """When each step ends, as on a Python node. For the readout, see `gives_up_at`."""
        plan, rules = self._part.plan, self._part.plan.relaying
        rounds = range(len(self._part.rounds))
        steps = range(1, plan.readout_hops * self._attempts + 1)
        if (timeout_s := self._stack.instance().round_duration) is None:
            return [self._limit_s] * (len(rounds) + len(steps))
        step_s, waiting = max(timeout_s, rules.hop_s) / self._attempts, self._waiting_steps
        gives_up_s = readout_start(plan, timeout_s) + waiting * step_s + rules.slack_s
        if rules.due_s is not None:  # a timetable's, which may come before the rounds' deadlines
            gives_up_s = rules.due_s
        times_s = [plan.deadline(round, timeout_s) for round in rounds]
        times_s += [gives_up_s + (step - waiting) * step_s for step in steps]
        return [min(max(time_s, 0), self._limit_s) for time_s in times_s]

    def _grid(self, span: int) -> str:
        is_quantizer = isinstance(self._codec, Quantizer)
        step, zero = self._codec.grid(self._part.spans[span]) if is_quantizer else (0.0, 0)  # type: ignore[attr-defined]
        return f"{{{literal(step)}, {zero}}}"

    def _longest_payload(self) -> int:
        """The most bytes that a payload can have, with the longest tag of any tick."""
        part, wire = self._part, self._part.wire(self._codec)
        is_stream = part.plan.ticks is not None
        branch = part.plan.relaying.branch
        # A tag takes at most 9 bytes, where that of the first round takes 1.
        sizes = [
            8 + len(wire.encode(0, np.zeros(r.value.symbols.size), 0)) for r in self._traced.rounds
        ]
        for parcel in (*self._parcels_in, *self._parcels_out):
            tag = in_tick(f"{UP}{parcel.origin}", 2**32) if is_stream else f"{UP}{parcel.origin}"
            rows = 1 if branch is None or branch.adds else parcel.count
            body = [np.zeros(rows * part.phases[-1].width), bytes(math.ceil(parcel.count / 8))]
            sizes.append(len(wire.encode(tag, body, None)))
        return max(sizes, default=64)  # with less, compilers warn of code that never runs

    def _tests(self) -> dict[str, Any]:
        """The values for the template vectors.h: the test vectors and their payloads."""
        # Each payload's number, by its hex. A broadcast has one payload for all its receivers.
        payloads: dict[str, int] = {}
        wire = self._part.wire(self._codec)
        vectors = []

        @cache
        def layout(text: str) -> str:
            """Where a payload's coded values begin, how many there are, and their grid."""
            tag, body = wire.read(payload := bytes.fromhex(text))
            values, tail = (body[0], msgpack.packb(body[1])) if type(body) is list else (body, b"")
            start = len(payload) - len(tail) - len(self._codec.encode(values, (-1.0, 1.0)))
            grid = self._grid(tag % len(self._part.rounds) if type(tag) is int else -1)
            return f"{start}, {len(values)}, {grid}"

        def message(label: Label, text: str, rest: str) -> str:
            number = payloads.setdefault(text, len(payloads))
            return f"{{{self._numbers[label]}, payload_{number}, {len(text) // 2}, {rest}}}"

        for vector in self._vectors:
            received = [
                message(m["from"], m["payload"], "0, 0, {0, 0}") for m in vector["received"]
            ]
            sent = [message(m["to"], m["payload"], layout(m["payload"])) for m in vector["sent"]]
            counts = {"messages": received + sent, "received": len(received), "sent": len(sent)}
            vectors.append(vector | counts)
        in_bytes = ["0x" + bytes.fromhex(text).hex(",").replace(",", ",0x") for text in payloads]
        return {"payloads": in_bytes, "vectors": vectors}


def _parcels(part: Part) -> tuple[dict[Label, int], list[Parcel], list[Parcel]]:
    """Each origin's place among the node's rows, and the parcels that come in and go out.

    A relay in a merged readout does not know whose rows it has, and gives them numbers.
    """
    plan, branch = part.plan, part.plan.relaying.branch
    if branch is not None:
        start = branch.places.start
        labels = branch.labels or [part.label, *map("{} behind".format, branch.places[1:])]
        coming = [
            Parcel(int(tag[1:]), branch.below[tag].start - start, len(branch.below[tag]))
            for tag in sorted(branch.children)
        ]
        going = [Parcel(part.number, 0, len(branch.places))]
        return {label: n for n, label in enumerate(labels)}, coming, [] if plan.is_sink else going
    origins = {part.number: part.label} if part.has_value else {}
    origins |= {int(tag[1:]): label for tag, label in plan.origins.items()}
    parcels = [Parcel(number, place, 1) for place, number in enumerate(origins)]
    places = {label: place for place, label in enumerate(origins.values())}
    return places, parcels[part.has_value :], [] if plan.is_sink else parcels


def _microseconds(time_s: float) -> int:
    return round(time_s * 1e6)


def _as_comment(text: object) -> str:
    """Text for a C comment: ASCII, with nothing that ends or begins one, and no trigraph."""
    quoted = json.dumps(text)
    return quoted.translate({ord(letter): f"\\x{ord(letter):02x}" for letter in "*/?"})


def _listing(lead: str, names: Sequence[object]) -> str:
    return lead + ", ".join(map(_as_comment, names)) if names else ""


@cache
def _template(name: str) -> jinja2.Template:
    # What is put in are numbers, or text that `_as_comment` has made harmless.
    environment = jinja2.Environment(
        trim_blocks=True, keep_trailing_newline=True, undefined=jinja2.StrictUndefined
    )
    in_macro = name == "node.h"

    def integers(values: Iterable[int]) -> str:
        return initializer((str(int(value)) for value in values), in_macro)

    def floats(values: Iterable[float]) -> str:
        return initializer(map(literal, values), in_macro)

    environment.filters |= {"integers": integers, "floats": floats, "literal": literal}
    return environment.from_string((_RUNTIME / f"{name}.in").read_text("utf-8"))
