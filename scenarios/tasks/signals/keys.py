"""The keys of the tasks made of the user's own signals."""

from typing import Annotated, Any, ClassVar, Self

from pydantic import BeforeValidator, Field, model_validator

from aggsim.scenarios.files.grid import GridKeys
from aggsim.scenarios.files.keys import TableKeys
from aggsim.scenarios.tasks.signals.missing import Marker, Markers, Rule, listed
from aggsim.scenarios.tasks.task import TaskKeys
from aggsim.simulator.base.errors import InputError


def _count_or_share(size: object) -> object:
    if (type(size) is int and size > 0) or (isinstance(size, float) and 0 < size < 1):
        return size
    raise ValueError(f"should be a whole number of samples or a share below 1, not {size!r}")


Size = Annotated[int | float, BeforeValidator(_count_or_share)]


class SampleKeys(GridKeys, TaskKeys):
    """Where the readings are, and how they are split."""

    section: ClassVar[str] = "task"

    # None where the signals are passed from Python.
    path: str | None = None
    # Columns that are not nodes.
    ignore: list[str | int] = Field(default_factory=list)
    # "random", "chronological", or the name of a column that holds train, valid and test. By
    # default, chronological if the rows have times.
    split: str | None = None
    # In a table with a row for each time and node, the column that names the node.
    node: str | int | None = None
    # Training takes what is left, and the others 15% each, unless they are given.
    train: Size | None = None
    valid: Size | None = None
    test: Size | None = None
    # Samples left out between the parts of a chronological split.
    gap: Annotated[int, Field(ge=0)] = 0
    missing: Rule = "refuse"
    # Numbers or words that the source writes in place of a missing reading.
    missing_value: Markers = None

    @property
    def markers(self) -> list[Marker]:
        return listed(self.missing_value)

    @property
    def split_column(self) -> str | None:
        return None if self.split in ("random", "chronological") else self.split

    @property
    def is_series(self) -> bool:
        """Whether each sample comes one tick after the one before."""
        return self.period is not None and self.split != "random"

    @property
    def goes_by_time(self) -> bool:
        return self.is_series or self.split in ("chronological", None)

    @property
    def goes_by_place(self) -> bool:
        """Whether a row's place in a table with no times says which sample it is."""
        return self.is_series

    @property
    def answer_columns(self) -> tuple[str, list[str]]:
        """The key that names the columns that hold what the sink should put out, and those."""
        return "", []

    def refuse_table_keys(self, is_frame: bool = False) -> None:
        """For signals that are no text. A data frame still has columns, for keys to choose."""
        keys = (TableKeys.model_fields.keys() - {"date_order"}) | {"header"}
        keys |= {key for key in type(self).model_fields if key.endswith("_path")}
        if not (is_frame and self.node):
            keys.add("node")
            if any(isinstance(marker, str) for marker in self.markers):
                keys.add("missing_value")
            if any(isinstance(column, int) for column in self.time_columns):
                keys.add("time")
        for key in sorted(keys):
            if getattr(self, key) != type(self).model_fields[key].default:
                raise InputError(f"task.{key} applies only to signals in a text file")

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.split not in ("chronological", None) and (
            self.gap or (self.time and self.node is None and not self.is_series)
        ):
            raise ValueError(f'{"gap" if self.gap else "time"} needs split = "chronological"')
        if self.split_column and (self.train or self.test):
            raise ValueError(
                f"train and test cannot be set when split names a column ({self.split!r}); "
                'the other splits are "random" and "chronological"'
            )
        return self


class SignalKeys(SampleKeys):
    # The column, or the array of an NPZ file, that holds each sample's class.
    label: str = "label"
    # In its place, the columns or the array that hold numbers.
    target: str | list[str] | None = None
    # In its place, a second table with a class, or a number, for each node and sample.
    labels_path: str | None = None
    targets_path: str | None = None
    # With `node`: whether the label or the targets in a row are that node's own.
    per_node: bool = False
    # In a stream, so many ticks at the start of each part are run but not counted.
    warm_up: Annotated[int, Field(ge=0)] = 0
    # What the source writes in place of a missing target, or of a node's missing class.
    missing_label: int | float | str | None = None

    @property
    def goes_by_place(self) -> bool:
        return self.is_series or bool(self.labels_path or self.targets_path)

    @property
    def answer_columns(self) -> tuple[str, list[str]]:
        if self.target is not None:
            return "task.target", [self.target] if isinstance(self.target, str) else self.target
        return ("", []) if self.labels_path or self.targets_path else ("task.label", [self.label])

    @model_validator(mode="before")
    @classmethod
    def _ticks_are_in_order(cls, table: Any) -> Any:
        is_ordered = isinstance(table, dict) and (table.get("period") or table.get("gap"))
        return {"split": "chronological", **table} if is_ordered else table

    @model_validator(mode="after")
    def _one_kind_of_answer(self) -> Self:
        given = [key for key in ("target", "labels_path", "targets_path") if getattr(self, key)]
        given += ["label"] * (self.label != "label")
        if self.warm_up and self.period is None:
            raise ValueError("warm_up is for a stream, so it needs period")
        if self.missing == "hold" and not self.is_series:
            raise ValueError('missing = "hold" is for a stream in order, so it needs period')
        if self.per_node and self.node is None:
            raise ValueError("per_node is for a table in long form, so it needs node")
        if self.node is not None and (self.labels_path or self.targets_path):
            raise ValueError("with node, the answers are columns of that table; see per_node")
        if len(given) > 1 or self.target == []:
            raise ValueError("give one of label, target, labels_path and targets_path")
        return self
