"""The keys that say how a user's graph is to be understood."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.files.log import LogKeys
from aggsim.scenarios.graphs.edges import Repeats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability, Settings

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
# The same or an attribute's name, or false for none.
Role = Annotated[bool | str | int | None, BeforeValidator(_column)]
Reach = Annotated[float, Field(gt=0)]


def is_column(choice: object) -> bool:
    return choice is not None and not isinstance(choice, bool)


class EdgeKeys(Settings):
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
        """Those of the `roles` that are given to a column."""
        return {role: getattr(self, role) for role in roles if is_column(getattr(self, role))}

    def allow(self, origin: object, what: str, keys: Collection[str]) -> None:
        """Refuse any other key, which would have no effect on such a source."""
        for key, field in FileKeys.model_fields.items():
            if key not in keys and getattr(self, key, field.default) != field.default:
                raise InputError(f"{origin}: graph.{key} does not apply to {what}")


class GraphLogKeys(LogKeys):
    section: ClassVar[str] = "graph"


class FileKeys(EdgeKeys, TableKeys):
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
