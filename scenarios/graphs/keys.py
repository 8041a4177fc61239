"""The keys that say how a user's graph is to be understood."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from aggsim.scenarios.files.labels import brief
from aggsim.scenarios.files.log import LogKeys
from aggsim.scenarios.files.numbers import MISSING, is_number, parse_numbers
from aggsim.scenarios.files.sheet import TableKeys
from aggsim.scenarios.graphs.edges import Repeats
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability, Settings, bits_per_second, seconds

LINK_VALUES = ("latency", "loss", "delivery", "bandwidth", "distance")
AXES = ("x", "y", "z", "lon", "lat")
# The keys that apply to any matrix, and to any list of edges.
_LINKING = ("directed", "weight", "repeats", "radius", "neighbors", "min_delivery")
MATRIX_KEYS = (*_LINKING, "delivery", "distance", "missing")
LIST_KEYS = (*_LINKING, *LINK_VALUES)


def _column(choice: object) -> object:
    if choice is None or (isinstance(choice, str | int) and choice is not True):
        return choice
    raise ValueError(f"should be a name or a column's number, not {choice!r}")


# A column's name, or its number from 1.
Column = Annotated[str | int | None, BeforeValidator(_column)]
# A column as above, or an attribute's name, or false for none.
Role = Annotated[bool | str | int | None, BeforeValidator(_column)]
Reach = Annotated[float, Field(gt=0)]


def is_column(choice: object) -> bool:
    return choice is not None and not isinstance(choice, bool)


class EdgeKeys(Settings):
    """The keys that say how a user's edges are to be understood."""

    # What a table or an array holds. Other sources say so themselves.
    format: Literal["edges", "matrix", "positions"] | None = None
    # Left out, the source decides.
    directed: bool | None = None
    weight: Role = None
    latency: Role = None
    loss: Role = None
    bandwidth: Role = None
    # True stands for the entries of a matrix.
    delivery: bool | str | int | None = None
    distance: bool | str | int | None = None
    # How to merge the weights of an edge that is given more than once.
    repeats: Repeats | None = None
    # What an empty entry of a matrix is.
    missing: Literal["refuse", "zero"] = "refuse"
    # For positions or distances: link nodes at most this far apart, or each to its nearest.
    radius: Reach | None = None
    neighbors: Count | None = None
    # The mean delivery ratio that a link needs.
    min_delivery: Probability | None = None

    @model_validator(mode="after")
    def _one_of_each(self) -> Self:
        for one, other in ("radius", "neighbors"), ("loss", "delivery"):
            if getattr(self, one) and getattr(self, other):
                raise ValueError(f"set either {one} or {other}, not both")
        return self

    @property
    def entries(self) -> str | None:
        """What the entries of a matrix are, if not weights."""
        return next((key for key in ("distance", "delivery") if getattr(self, key) is True), None)

    def columns(self, roles: Collection[str]) -> dict[str, str | int]:
        """The column that each of these keys names, leaving out keys that name none."""
        return {role: getattr(self, role) for role in roles if is_column(getattr(self, role))}

    def allow(self, origin: object, what: str, keys: Collection[str]) -> None:
        """Refuse any key that is set and not in `keys`, as it has no effect on this source."""
        for key, field in FileKeys.model_fields.items():
            if key not in keys and getattr(self, key, field.default) != field.default:
                raise InputError(f"{origin}: graph.{key} does not apply to {what}")


class GraphLogKeys(LogKeys):
    """A log's keys, in the `[graph]` table."""

    section: ClassVar[str] = "graph"


class FileKeys(EdgeKeys, TableKeys):
    """The keys of a graph that is read from a file."""

    section: ClassVar[str] = "graph"

    # Whether a table's first row names its columns.
    header: bool | None = None
    source: Column = None
    target: Column = None
    x: Column = None
    y: Column = None
    z: Role = None
    lat: Column = None
    lon: Column = None
    # The node attribute, column or variable that names the nodes.
    labels: Column = None
    # The matrix to take from a MATLAB or NPZ file.
    variable: str | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if (self.source is None) != (self.target is None):
            raise ValueError("set both source and target, or neither")
        if self.columns(AXES[:3]) and self.columns(AXES[3:]):
            raise ValueError("set either x, y and z, or lat and lon")
        return self

    @property
    def layout(self) -> str | None:
        """What a table holds, if `format` or the role of a column says so."""
        if self.format:
            return self.format
        if self.source is not None or self.columns(LINK_VALUES):
            return "edges"
        return "matrix" if self.entries else "positions" if self.columns(AXES) else None

    @property
    def wants_positions(self) -> bool:
        return self.layout == "positions" or bool(
            not self.layout and (self.radius or self.neighbors)
        )


# Latency, loss, delivery, bandwidth and distance, as a source gives them for each edge.

# Other usual names for a quantity. A column that has the quantity's own name wins over them.
_USUAL = {
    "latency": r"delay",
    "loss": r"packet[ _-]?loss(?:[ _-]?(?:rate|ratio))?|loss[ _-]?(?:rate|ratio)",
    "delivery": r"pdr|prr|(?:packet[ _-]?)?delivery(?:[ _-]?(?:rate|ratio))?",
}
_OWN = {quantity: quantity for quantity in LINK_VALUES if quantity != "delivery"}
_UNIT = r"[\s_]*[(\[](?P<bracketed>.+)[)\]]|(?:[\s_]+|(?=%))(?P<plain>[^\s_]+)"
_ENDING = re.compile(rf"(?:{_UNIT}|(?<=[a-z]{{2}})(?P<camel>[A-Z][a-z]+))$")
_WITH_UNIT = re.compile(r"(.*[\d.])\s*([^\d\s.,]+)")
_SPELLED_OUT = re.compile(r"(n|nano|u|micro|m|milli|)sec(?:ond)?s?")
_SHARES = {"%": 0.01, "pct": 0.01, "percent": 0.01}
_UNITS = {
    "latency": "ns, us, ms, s, min or h",
    "loss": "%",
    "delivery": "%",
    "bandwidth": "bps, kbps, Mbps or Gbps",
    "distance": "left out, as it is that of graph.radius",
}
_BASE_UNITS = {"latency": "seconds", "bandwidth": "bits per second"}


@dataclass(frozen=True)
class LinkField:
    """A column or attribute such as "loss", "latency_ms" or "Bandwidth (Mbps)"."""

    column: int
    name: str
    quantity: str
    # What the unit in the name multiplies by; None if the name has no unit.
    scale: float | None
    # Whether it was only recognized by a usual name.
    usual: bool = False

    def read(
        self, given: Sequence[object], place: Callable[[int], str], decimal: str | None = None
    ) -> tuple[Floats, list[str]]:
        """The values in base units, with NaN where there is none; and notes."""
        cells = []
        scales = np.full(len(given), self.scale or 1.0)
        bare = False
        way_out = f"; graph.{self.quantity} = false ignores it" if self.usual else ""
        for edge, value in enumerate(given):
            cell = _text(value)
            if match := _WITH_UNIT.fullmatch(cell):
                cell, scale = match[1], _scale(self.quantity, match[2])
                if scale is None:
                    raise InputError(
                        f"{place(edge)}: cannot read the {self.quantity} {brief(value)}; "
                        f"its unit may be {_UNITS[self.quantity]}{way_out}"
                    )
                scales[edge] = scale
            elif cell.lower() not in MISSING:
                bare = True
            cells.append(cell)
        values = parse_numbers(cells, place, decimal, "graph.decimal", fix=way_out) * scales
        notes = []
        if self.usual:
            notes.append(f"Read {self.name!r} as each link's {self.quantity}{way_out}.")
        if bare and self.scale is None and self.quantity in _BASE_UNITS:
            name = repr(self.name) if self.name else f"column {self.column + 1}"
            notes.append(f"Read {name} as {_BASE_UNITS[self.quantity]} where it has no unit.")
        return values, notes


def link_fields(
    names: Sequence[str],
    origin: str,
    keys: EdgeKeys,
    chosen: Callable[[str | int, str], int],
    values: Callable[[int], Sequence[object]],
    taken: Collection[int | None] = (),
) -> list[LinkField]:
    """Find the columns or attributes that give latency, loss and the other link values.

    Keys decide first, then the quantities' own names, then usual names of columns not `taken`.
    `chosen` finds the column that a key names, and `values` gives a column's cells.
    """
    if keys.entries:
        raise InputError(
            f"{origin}: graph.{keys.entries} = true is for a matrix; set it to the column or "
            "attribute that holds those values"
        )
    fields = []
    for quantity, choice in keys.columns(LINK_VALUES).items():
        column = chosen(choice, f"graph.{quantity}")
        fields.append(_keyed(column, names[column], quantity, origin))
    free = [quantity for quantity in LINK_VALUES if getattr(keys, quantity) is None]
    if not (keys.radius or keys.neighbors) and "distance" in free:
        free.remove("distance")
    for patterns in _OWN, _USUAL:
        settled = {_effect(field.quantity) for field in fields}
        found = dict[str, LinkField]()
        usual = patterns is _USUAL
        used = {field.column for field in fields}
        for column, name in enumerate(names):
            if column in used or (usual and column in taken):
                continue
            for quantity in (q for q in free if q in patterns and _effect(q) not in settled):
                field = _recognized(column, name, quantity, patterns[quantity], usual)
                if field is None or (usual and not any(map(_is_amount, values(column)))):
                    continue
                if (other := found.setdefault(_effect(quantity), field)) is not field:
                    raise InputError(
                        f"{origin}: both {other.name!r} and {name!r} give the {_effect(quantity)}; "
                        f'choose one, as with graph.{quantity} = "{name}"'
                    )
        fields += found.values()
    return fields


def _effect(quantity: str) -> str:
    return "loss" if quantity == "delivery" else quantity


def _recognized(
    column: int, name: str, quantity: str, pattern: str, usual: bool
) -> LinkField | None:
    if not (match := re.fullmatch(f"(?:{pattern})(?:{_UNIT})?", name, re.IGNORECASE)):
        return None
    unit = match["bracketed"] or match["plain"]
    if unit is None or (quantity == "distance" and unit.lower() in ("m", "km")):
        return LinkField(column, name, quantity, None, usual)
    scale = _scale(quantity, unit, any_case=True)
    if scale is None or (usual and match["plain"] and unit.lower() == "min"):
        return None  # such as "latency_std", which is reported with the other unused fields
    return LinkField(column, name, quantity, scale, usual)


def _keyed(column: int, name: str, quantity: str, origin: str) -> LinkField:
    if not (match := _ENDING.search(name)):
        return LinkField(column, name, quantity, None)
    unit = match["bracketed"] or match["plain"] or match["camel"]
    scale = _scale(quantity, unit, any_case=True)
    # "rtt_min" may well be a minimum.
    unclear = scale is None if match["bracketed"] else unit.lower() == "min"
    if unclear and quantity in _BASE_UNITS:
        raise InputError(
            f"{origin}: what is the unit of {name!r}? End the name in one of {_UNITS[quantity]}, "
            "in brackets"
        )
    return LinkField(column, name, quantity, scale)


def _is_amount(value: object) -> bool:
    match = _WITH_UNIT.fullmatch(cell := _text(value))
    return is_number(match[1] if match else cell)


def _text(value: object) -> str:
    if isinstance(value, Real) and not isinstance(value, bool):
        if isinstance(value, int):  # which may be too large for a float
            return str(value)
        # With an exponent, so that 1.234 cannot be taken for a number with a thousands mark.
        return "" if math.isnan(value) else f"{float(value):.17e}"
    return "" if value is None else str(value).strip()


def _scale(quantity: str, unit: str, any_case: bool = False) -> float | None:
    if quantity not in _BASE_UNITS:
        return None if quantity == "distance" else _SHARES.get(unit.lower())
    # MBps may be bytes, so only a header that is all in one case is respelled.
    if any_case and (quantity == "latency" or unit.islower() or unit.isupper() or unit == "Kbps"):
        unit = unit.lower()
        if quantity == "bandwidth" and unit[0] in "mg":
            unit = unit.capitalize()
    if spelled := _SPELLED_OUT.fullmatch(unit):
        unit = "us" if spelled[1] == "micro" else f"{spelled[1][:1]}s"
    try:
        scale = (seconds if quantity == "latency" else bits_per_second)(f"1 {unit}")
    except ValueError:
        return None
    return scale if isinstance(scale, float) else None
