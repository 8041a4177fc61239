"""A task on a graph."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated, Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field, field_serializer

from aggsim.agents.episodes import ClosedLoop, Episodes
from aggsim.agents.models.settings import Sizes
from aggsim.agents.objective import Objective
from aggsim.agents.samples import GivenLinks, Samples, are_numbers, known
from aggsim.protocols.plugins import reference_to
from aggsim.scenarios.graphs.graph import Motion
from aggsim.simulator.base.arrays import Floats, Ints
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import PositiveDuration, Settings
from aggsim.simulator.draws import mix

MINUS_ONE_NOTE = "-1 counts as a class. If it stands for none, set task.missing_label = -1."

# The number of samples in a part of a task that makes its own.
Size = Annotated[int, Field(ge=1, le=10**7)]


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
    """A function that gives each node's `Sensing`, for samples that came from no table."""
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
    # In a stream, how many of a node's latest readings make up its input.
    lags: Annotated[int, Field(ge=1, le=4096)] = 1
    # A user's class that scores all nodes' outputs together, in place of accuracy or RMSE.
    objective: str | type | None = None

    @field_serializer("objective", "environment", when_used="json", check_fields=False)
    def _by_reference(self, value: str | type | None) -> str | None:
        return reference_to(value) if isinstance(value, type) else value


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
    # The date of each of those places, in seconds since 1970, if the samples have dates.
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
    lags: int = 1
    objective: Objective | None = None
    # Of each part's samples, their rows among those that the user gave; -1 for one filled in.
    rows: Sequence[Ints] = ()
    rows_given: int = 0
    # Each part's signals with NaN where a reading is missing, if they are the user's. What is
    # filled in there depends on the split, so only these identify a sample.
    unfilled: Sequence[Callable[[Ints], Floats]] = ()

    def episodes(self, part: Literal["train", "valid", "test"]) -> Samples | Episodes:
        """A part as an engine runs it: its samples, or in a closed loop its episodes."""
        return getattr(self.loop or self, part)

    def with_link_signals(self, signals: Floats, links: GivenLinks) -> "Task":
        """The task with link signals [samples, links, features], a row for each given sample."""
        shape = self.rows_given, links.ends.shape[1]
        if signals.shape[:2] != shape or signals.ndim != 3 or not signals.size:
            raise InputError(
                f"link_signals: the shape is {[*signals.shape]}, but should be [{shape[0]}, "
                f"{shape[1]}, features]: for each sample, a row for each direction of each edge"
            )
        if (np.concatenate(self.rows) < 0).any() or not np.isfinite(signals).all():
            raise InputError(
                "link_signals: every sample and tick needs all of them, as finite numbers"
            )
        rows = iter(self.rows)
        return self._each(lambda part: replace(part, link_signals=signals[next(rows)], links=links))

    def scored_by(self, objective: Objective, links: GivenLinks, has_answers: bool) -> "Task":
        """The task scored by an objective, with outputs at every node.

        Targets in the shape of those outputs are kept as labels, to give the outputs their units.
        """

        def scored(part: Samples) -> Samples:
            labels = np.zeros((len(part), part.nodes, objective.outputs))
            labels[: part.warm_up] = np.nan
            targets = part.labels if has_answers else None
            own = replace(part, labels=labels, targets=targets, links=links)
            return replace(own, labels=part.labels) if own.has_target_outputs else own

        return replace(self._each(scored), classes=(), objective=objective, forecasts=False)

    def _each(self, change: Callable[[Samples], Samples]) -> "Task":
        train, valid, test = map(change, (self.train, self.valid, self.test))
        return replace(self, train=train, valid=valid, test=test)

    def in_motion(self, motion: Motion) -> "Task":
        """The task with the nodes' positions in every tick, and no label for an absent node."""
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
        sizes = Sizes(self.test.nodes, self.test.features * self.lags, outputs, numbers, everywhere)
        by_link = self.test.link_signals
        sizes = replace(
            sizes, lags=self.lags, link_features=0 if by_link is None else by_link.shape[2]
        )
        if self.loop is None:
            return sizes
        return replace(sizes, controller=self.loop.pilot, relations=self.loop.relations)


def fingerprints(samples: Samples, order: Ints | slice = slice(None)) -> NDArray[np.uint64]:
    """A 64-bit hash of each sample, by which test samples are found in the training set.

    It is the same for samples whose readings are equal as float32. `order` renumbers the nodes.
    """
    factors = _factors(samples.nodes * samples.features)
    nodes, narrow = samples.narrowed()
    factors = factors.reshape(samples.nodes, -1)[order][nodes].ravel()
    prints = np.concatenate([_bits(signals) @ factors for _, signals in narrow.chunks()])
    if (by_link := samples.link_signals) is not None:
        prints += mix(_bits(by_link[: len(samples)]) @ _factors(by_link[0].size))
    return prints


def _factors(count: int) -> NDArray[np.uint64]:
    return mix(np.arange(1, count + 1, dtype=np.uint64))


def _bits(values: Floats) -> NDArray[np.uint32]:
    # Adding zero turns -0.0 into 0.0.
    return (values.reshape(len(values), -1).astype(np.float32) + 0).view(np.uint32)
