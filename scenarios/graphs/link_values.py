"""Latency, loss and bandwidth, as a source gives them for each edge."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real

import numpy as np

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.files.numbers import MISSING, parse_numbers
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import bits_per_second, seconds

_NAME = re.compile(r"(latency|loss|bandwidth)(?:[\s_]*[(\[](.+)[)\]]|[\s_]+(\S+))?", re.IGNORECASE)
_WITH_UNIT = re.compile(r"(.*[\d.])\s*([^\d\s.,]+)")
_SHARES = {"%": 0.01, "pct": 0.01, "percent": 0.01}
_UNITS = {
    "latency": "ns, us, ms, s, min or h",
    "loss": "%",
    "bandwidth": "bps, kbps, Mbps or Gbps",
}
_BASE_UNITS = {"latency": "seconds", "bandwidth": "bits per second"}


@dataclass(frozen=True)
class LinkField:
    """A column or attribute such as "loss", "latency_ms" or "Bandwidth (Mbps)"."""

    name: str
    quantity: str
    # What the unit in the name multiplies by; None if the name has no unit.
    scale: float | None

    def read(
        self, given: Sequence[object], place: Callable[[int], str], decimal: str | None = None
    ) -> tuple[Floats, list[str]]:
        """The values in base units, with NaN where there is none; and notes."""
        cells, scales, bare = [], np.full(len(given), self.scale or 1.0), False
        for edge, value in enumerate(given):
            cell = _text(value)
            if match := _WITH_UNIT.fullmatch(cell):
                cell, scale = match[1], _scale(self.quantity, match[2])
                if scale is None:
                    raise InputError(
                        f"{place(edge)}: cannot read the {self.quantity} {brief(value)}; "
                        f"its unit may be {_UNITS[self.quantity]}"
                    )
                scales[edge] = scale
            elif cell.lower() not in MISSING:
                bare = True
            cells.append(cell)
        values = parse_numbers(cells, place, decimal, "graph.decimal") * scales
        if bare and self.scale is None and self.quantity in _BASE_UNITS:
            unit = _BASE_UNITS[self.quantity]
            return values, [f"Read {self.name!r} as {unit} where it has no unit."]
        return values, []


def link_fields(names: Iterable[str], origin: str) -> list[LinkField]:
    found: dict[str, LinkField] = {}
    for name in names:
        if not (match := _NAME.fullmatch(name)):
            continue
        quantity, unit = match[1].lower(), match[2] or match[3]
        scale = _scale(quantity, unit, any_case=True) if unit else None
        if unit and scale is None:
            continue  # such as "latency_std", which is reported with the other unused fields
        if quantity in found:
            raise InputError(
                f"{origin}: both {found[quantity].name!r} and {name!r} give the {quantity}"
            )
        found[quantity] = LinkField(name, quantity, scale)
    return list(found.values())


def _text(value: object) -> str:
    if isinstance(value, Real) and not isinstance(value, bool):
        # With an exponent, so that 1.234 cannot be taken for a number with a thousands mark.
        return "" if math.isnan(value) else f"{float(value):.17e}"
    return "" if value is None else str(value).strip()


def _scale(quantity: str, unit: str, any_case: bool = False) -> float | None:
    if quantity == "loss":
        return _SHARES.get(unit.lower())
    # MBps may be bytes, so only a header that is all in one case is respelled.
    if any_case and (quantity == "latency" or unit.islower() or unit.isupper()):
        unit = unit.lower()
        if quantity == "bandwidth" and unit[0] in "mg":
            unit = unit.capitalize()
    try:
        scale = (seconds if quantity == "latency" else bits_per_second)(f"1 {unit}")
    except ValueError:
        return None
    return scale if isinstance(scale, float) else None
