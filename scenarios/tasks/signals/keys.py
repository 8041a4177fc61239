"""The keys of a task made of the user's own signals."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from aggsim.scenarios.files.keys import TableKeys


def _count_or_share(size: object) -> object:
    if (type(size) is int and size > 0) or (isinstance(size, float) and 0 < size < 1):
        return size
    raise ValueError(f"should be a whole number of samples or a share below 1, not {size!r}")


Size = Annotated[int | float, BeforeValidator(_count_or_share)]


class SignalKeys(TableKeys):
    section: ClassVar[str] = "task"

    # The column, or the array of an NPZ file, that holds each sample's class.
    label: str = "label"
    # Columns that are not nodes.
    ignore: list[str] = Field(default_factory=list)
    # "random", "chronological", or the name of a column that holds train, valid and test.
    split: str = "random"
    # The column that orders a chronological split. Without one, the rows are in order of time.
    time: str | None = None
    # Training takes what is left, and the others 15% each, unless they are given.
    train: Size | None = None
    valid: Size | None = None
    test: Size | None = None
    # Samples left out between the parts of a chronological split.
    gap: Annotated[int, Field(ge=0)] = 0
    missing: Literal["refuse", "drop", "mean", "zero"] = "refuse"
    # A number that the source writes in place of a missing reading.
    missing_value: float | None = None

    @property
    def split_column(self) -> str | None:
        return None if self.split in ("random", "chronological") else self.split

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.split != "chronological" and (self.gap or self.time):
            raise ValueError(f'{"gap" if self.gap else "time"} needs split = "chronological"')
        if self.split_column and (self.train or self.test):
            raise ValueError(
                f"train and test cannot be set when split names a column ({self.split!r}); "
                'the other splits are "random" and "chronological"'
            )
        return self
