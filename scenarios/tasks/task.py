"""A classification task on a graph."""

from dataclasses import dataclass

from aggsim.agents.samples import Samples


@dataclass(frozen=True, eq=False)
class Task:
    """A sample's label is its position in `classes`. No split is empty."""

    classes: tuple[int | str, ...]
    train: Samples
    valid: Samples
    test: Samples
    # What the user should know about how the samples were read or made.
    notes: tuple[str, ...] = ()
    # A digest of what the classes stand for, where their names do not say.
    meaning: str = ""
