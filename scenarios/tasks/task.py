"""A task on a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from aggsim.agents.episodes import ClosedLoop, Episodes
from aggsim.agents.models.settings import Sizes
from aggsim.agents.samples import Samples, are_numbers, known
from aggsim.scenarios.graphs.graph import Motion
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import PositiveDuration, Settings
from aggsim.simulator.draws import mix


class Sensing(BaseModel, frozen=True, allow_inf_nan=False):
    """How training read its table, for a real node to read its sensor alike."""

    # The names of a reading's features and of the outputs, where training had any.
    features: list[str] = Field(default_factory=list)
    outputs: list[str] = Field(default_factory=list)
    # The node's own name in the table of training: as a column, or in the column of nodes.
    name: str | None = None
    # Keys of training's table, such as `missing`, as defaults for `[readings]` in the peers file.
    keys: dict[str, Any] = Field(default_factory=dict)
    # The time between that table's rows, if they were a stream; and whether that is in seconds.
    step: float | None = None
    in_seconds: bool = False
    # By feature: this node's mean in training, and the lowest and highest of all nodes.
    means: list[float] = Field(default_factory=list)
    low: list[float] = Field(default_factory=list)
    high: list[float] = Field(default_factory=list)


def sensing_of(training: Samples) -> Callable[[int], Sensing]:
    """By node, for samples that no table gave."""
    some, sums = training.spaced(1000), np.zeros((training.nodes, training.features))
    ends = []
    for _, signals in some.chunks():
        sums += signals.sum(axis=0)
        ends += [signals.min(axis=(0, 1)), signals.max(axis=(0, 1))]
    low, high = np.min(ends, axis=0).tolist(), np.max(ends, axis=0).tolist()
    return lambda node: Sensing(means=(sums[node] / len(some)).tolist(), low=low, high=high)


class TaskKeys(Settings):
    """What every `[task]` table has."""

    # The time from one inference to the next, which makes them the ticks of one stream.
    period: PositiveDuration | None = None


@dataclass(frozen=True, eq=False)
class Task:
    """Samples for training, validation and test. A label is a place in `classes`, or numbers."""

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
    # Of each part's samples, their places in order of time. By default the parts follow on.
    ticks: Sequence[Ints] = ()
    # By such places, in seconds, if the samples have dates.
    dates_s: Floats | None = None
    # Whether all parts have the same one reading, and the nodes are what is split.
    by_node: bool = False
    # Each node's community, if the classes are communities that had to be detected.
    detected: Ints | None = None
    # Whether the samples of a part follow each other in time, even if they are no stream.
    in_time_order: bool = False
    # How the user's samples were split, if that was left to aggsim.
    split: str | None = None
    # By node, how a real one is to read its sensor, if the samples are the user's.
    sensing: Callable[[int], Sensing] | None = None
    # If the outputs act on a world. The samples are then only the state that it starts from.
    loop: ClosedLoop | None = None

    def episodes(self, part: Literal["train", "valid", "test"]) -> Samples | Episodes:
        """What an engine runs."""
        return getattr(self.loop or self, part)

    def in_motion(self, motion: Motion) -> "Task":
        """With the nodes' positions in every tick, and no label for a node that is away."""
        if self.period_s is None:
            raise InputError('graph.kind = "motion" needs a stream; set task.period')
        parts = {"training": self.train, "validation": self.valid, "test": self.test}
        ends = np.cumsum([*map(len, parts.values())])
        ticks = np.concatenate(self.ticks) if self.ticks else np.arange(ends[-1])
        times_s = motion.times_of(ticks, self.period_s, self.dates_s)
        note = f"The first sample meets the motion's start, and each is {self.period_s:g} s later."
        if motion.dated and self.dates_s is not None:
            note = "The samples meet the motion by their dates."
        if np.ptp(times_s) < (whole_s := float(np.ptp(motion.span_s))) / 100:
            note += f" They cover under 1% of its {whole_s:g} s"
            note += (
                "." if motion.dated else "; if its times are not in seconds, set graph.time_unit."
            )
        places = np.split(motion.on_network(times_s), ends[:-1])
        train, valid, test = map(self._placed, parts.values(), places, parts)
        return replace(self, train=train, valid=valid, test=test, notes=(*self.notes, note))

    def _placed(self, samples: Samples, positions: Floats, purpose: str) -> Samples:
        labels, away = samples.labels, np.isnan(positions[..., 0])
        if self.sizes.everywhere and away.any():
            labels = labels.copy()
            labels[away] = -1 if self.classes else np.nan
            if not known(labels).any():
                raise InputError(
                    f"graph.path: no node with a label is in the recording during the {purpose} "
                    'ticks; change the split, or keep nodes on the network by graph.absent = "stay"'
                )
        return replace(samples, labels=labels, positions=positions)

    @property
    def sizes(self) -> Sizes:
        labels, numbers = self.test.labels, are_numbers(self.test.labels)
        outputs = labels.shape[-1] if numbers else len(self.classes)
        everywhere = labels.ndim - numbers > 1
        sizes = Sizes(self.test.nodes, self.test.features, outputs, numbers, everywhere)
        if self.loop is None:
            return sizes
        return replace(sizes, controller=self.loop.pilot, relations=self.loop.relations)


def fingerprints(samples: Samples) -> NDArray[np.uint64]:
    """Whether test samples also occur in training.

    64 bits for each sample, the same for samples whose readings are the same as float32.
    """
    factors = mix(np.arange(1, samples.nodes * samples.features + 1, dtype=np.uint64))
    nodes, narrow = samples.narrowed()
    factors, parts = factors.reshape(samples.nodes, -1)[nodes].ravel(), []
    for _, signals in narrow.chunks():
        # Adding zero turns -0.0 into 0.0.
        bits = (signals.reshape(len(signals), -1).astype(np.float32) + 0).view(np.uint32)
        parts.append(bits @ factors)
    return np.concatenate(parts)
