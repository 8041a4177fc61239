"""The keys that say how a user's graph is to be understood."""

from collections.abc import Collection
from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.graphs.edges import Repeats
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability, Settings


def _column(choice: object) -> object:
    if choice is None or (isinstance(choice, str | int) and choice is not True):
        return choice
    raise ValueError(f"should be a name or a column's number, not {choice!r}")


# A column's name, or its number from 1.
Column = Annotated[str | int | None, BeforeValidator(_column)]


class EdgeKeys(Settings):
    # Left out, the source decides.
    directed: bool | None = None
    # The column or attribute that holds the weights; false for none.
    weight: Annotated[bool | str | int | None, BeforeValidator(_column)] = None
    # How to merge the weights of an edge that is given more than once.
    repeats: Repeats | None = None


class FileKeys(EdgeKeys, TableKeys):
    section: ClassVar[str] = "graph"

    # What a table or an array holds. Other files say so themselves.
    format: Literal["edges", "matrix", "positions"] | None = None
    # Whether a table's first row names its columns.
    header: bool | None = None
    source: Column = None
    target: Column = None
    # The node attribute, column or variable that names the nodes.
    labels: Column = None
    # The matrix to take from a MATLAB or NPZ file.
    variable: str | None = None
    # For positions: link nodes that are at most this far apart, or each to its nearest.
    radius: Annotated[float, Field(gt=0)] | None = None
    neighbors: Count | None = None
    # For a K7 trace: the mean delivery ratio that a link needs.
    min_delivery: Probability | None = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.radius and self.neighbors:
            raise ValueError("set either radius or neighbors, not both")
        if (self.source is None) != (self.target is None):
            raise ValueError("set both source and target, or neither")
        return self

    @property
    def wants_positions(self) -> bool:
        return self.format == "positions" or bool(
            not self.format and (self.radius or self.neighbors)
        )

    def allow(self, origin: object, what: str, keys: Collection[str]) -> None:
        """Refuse any other key, which would have no effect on such a file."""
        for key, field in FileKeys.model_fields.items():
            if key not in keys and getattr(self, key) != field.default:
                raise InputError(f"{origin}: graph.{key} does not apply to {what}")
