"""A task on a graph."""

from dataclasses import dataclass
from typing import Annotated

from aggsim.agents.models.sizes import Sizes
from aggsim.agents.samples import Samples, are_numbers
from aggsim.simulator.base.settings import LATER, PositiveDuration, Settings


class TaskKeys(Settings):
    """What every `[task]` table has."""

    # The time from one inference to the next, which makes them the ticks of one stream.
    period: Annotated[PositiveDuration | None, LATER] = None


@dataclass(frozen=True, eq=False)
class Task:
    """A label is a position in `classes` or, if there are none, numbers. No split is empty."""

    classes: tuple[int | str, ...]
    train: Samples
    valid: Samples
    test: Samples
    # What the user should know about how the samples were read or made.
    notes: tuple[str, ...] = ()
    # A digest of what the outputs stand for, where their names do not say.
    meaning: str = ""
    period_s: float | None = None
    # Whether the targets are later readings: for each step ahead, every feature.
    forecasts: bool = False

    @property
    def sizes(self) -> Sizes:
        labels, numbers = self.test.labels, are_numbers(self.test.labels)
        outputs = labels.shape[-1] if numbers else len(self.classes)
        everywhere = labels.ndim - numbers > 1
        return Sizes(self.test.nodes, self.test.features, outputs, numbers, everywhere)
