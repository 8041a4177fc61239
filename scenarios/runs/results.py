"""The records that a run returns and stores. docs/measures.md defines every figure.

They ignore keys that they do not know, and a key added later must have a default, so that stored
results stay readable.
"""

import hashlib
import json
import platform
from functools import cache
from importlib import import_module
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, NamedTuple

from pydantic import BaseModel, ConfigDict, Field

from aggsim.scenarios.migration import FORMAT
from aggsim.simulator.topology import Label

# The engine of an environment's expert, which uses no network.
CENTRAL = "central"


class Record(BaseModel):
    """A frozen result that is stored as JSON."""

    model_config = ConfigDict(frozen=True)


def json_text(record: Record, indent: int | None = None) -> str:
    """A record as JSON. Unlike pydantic's own, it can hold a file name that is not UTF-8."""
    return json.dumps(record.model_dump(), indent=indent, ensure_ascii=False) + "\n"


class Latency(Record):
    """Statistics of the inferences' latencies, in seconds."""

    mean: float
    p50: float
    p95: float
    p99: float
    max: float


class Energy(Record):
    """Joules in an inference, over all nodes. `worst_node` is at the hungriest one."""

    total: float
    transmit: float
    receive: float
    idle: float
    worst_node: float
    sleep: float = 0.0
    upkeep: float = 0.0


class Causes(Record):
    """What one node draws from its battery, in microamperes."""

    data: float
    upkeep: float
    sleep: float
    self_discharge: float


class Current(Record):
    """The current of the nodes on batteries: their mean, and that of the hungriest one."""

    mean: Causes
    worst: Causes


class GraphSize(Record):
    """The numbers of nodes and of directed links."""

    nodes: int
    links: int


class Score(Record):
    """The figure by which results are compared, with its 95% interval if it has one."""

    name: str
    value: float
    ci95: tuple[float, float] | None
    higher_is_better: bool


class Scoring(NamedTuple):
    """How a task is scored. A user's objective can have any name, even "accuracy"."""

    name: str
    higher_is_better: bool
    is_objective: bool = False

    @property
    def is_accuracy(self) -> bool:
        return self.name == "accuracy" and not self.is_objective


class Errors(Record):
    """Errors in the targets' units. Persistence is the forecast that nothing changes."""

    rmse: float
    mae: float
    persistence_rmse: float | None = None
    persistence_mae: float | None = None


class EpisodeFigures(Record):
    """A closed loop's figures, each by episode. `measures` are the environment's own."""

    ticks: int
    costs: list[float]
    measures: dict[str, list[float]]
    # The local controller's gain, if that ran.
    gain: float | None = None


class Summary(Record):
    """A run's figures. Counts are means per inference. A regression has no accuracy."""

    format: int = FORMAT
    inferences: int
    answered: float
    accuracy: float | None
    accuracy_ci95: tuple[float, float] | None
    balanced_accuracy: float | None
    majority_rate: float | None
    central_accuracy: float | None
    max_logit_error: float | None
    overlap: float | None
    rounds: int
    readout_hops: int
    messages: float
    frames: float
    payload_bytes: float
    header_bytes: float
    delivered: float
    dropped: dict[str, float]
    in_flight: float
    late: float
    filled: float
    readout_complete: float
    latency_s: Latency | None
    airtime_s: float | None
    energy_j: Energy | None
    counters: dict[str, float]
    engine: str
    graph: GraphSize
    selected: list[Label]
    classes: list[Label]
    # A row for each true class, a column for each decision, and a last one for no answer.
    confusion: list[list[int]]
    # The commonest reasons why an output did not come, and how often each occurred.
    stalls: dict[str, int]
    notes: list[str]
    score: Score
    central_score: Score
    errors: Errors | None = None
    # Whether every node has an output, and the time from tick to tick in a stream.
    everywhere: bool = False
    period_s: float | None = None
    worst_node_bytes: float | None = None
    lifetime_days: float | None = None
    current_ua: Current | None = None
    episodes: EpisodeFigures | None = None
    # The floats in a message of each round.
    widths: list[int] | None = None
    # Whether the score is a user's objective.
    by_objective: bool = False


def scoring_of(summary: Summary) -> Scoring:
    return Scoring(summary.score.name, summary.score.higher_is_better, summary.by_objective)


class Inference(Record):
    """One test sample: a row of inferences.csv. Labels and predictions are the sink's class."""

    inference: int
    label: Label | None
    prediction: Label | None
    correct: bool | None
    latency_s: float | None
    central_prediction: Label | None
    readout_complete: bool
    messages: int
    frames: int
    payload_bytes: int
    header_bytes: int
    delivered: int
    dropped: int
    in_flight: int
    late: int
    filled: int
    airtime_s: float | None
    energy_j: float | None
    stall: str | None
    logits: list[float] | None
    # Of the outputs that have a label, the share that came; and their accuracy, RMSE or cost.
    answered: float | None = None
    score: float | None = None


class Series(Record):
    """One node's last output over the inferences, beside its target. None is a missing one."""

    node: int
    why: str
    targets: list[float | None]
    outputs: list[float | None]


class Still(Record):
    """One tick of an episode. `missed` has the sender and receiver of each unused link."""

    tick: int
    positions: list[list[float]]
    missed: list[tuple[int, int]]


class Backdrop(Record):
    """A world's background: a PNG file in base64, and its left, right, bottom and top in meters."""

    png: Annotated[str, Field(pattern="^[A-Za-z0-9+/=]*$")]
    extent: tuple[float, float, float, float]


class Film(Record):
    """What a closed loop's figures draw: stills of the median episode, and every tick's cost."""

    episode: int
    # None on a fixed graph.
    radius: float | None
    stills: list[Still]
    cost_name: str
    costs: list[list[float]]
    central_costs: list[list[float]]
    backdrop: Backdrop | None = None


class Details(Record):
    """What the report of a single run draws. Nodes are given by their index."""

    format: int = FORMAT
    labels: list[Label]
    # Each stage's selected nodes. The first is the sink. Where all have outputs, only any sinks.
    stages: list[list[int]]
    # Means per inference, by node. None for a node that was never on the network.
    frames: list[float | None]
    bytes: list[float | None]
    energy_j: list[float | None] | None
    positions: list[tuple[float, float]] | None
    # Pairs of linked nodes; None if the graph is too large to draw them.
    edges: list[tuple[int, int]] | None
    # The sink's first-stage register [features][q] in the first inference that filled it, and
    # when each entry came.
    register_values: list[list[float]] | None
    register_times_s: list[float] | None
    # The accuracy or RMSE of each node, where all have outputs; None if it has no label.
    node_scores: list[float | None] | None = None
    series: list[Series] = Field(default_factory=list)
    # For a forecast: how many ticks ahead its last output looks, and persistence's RMSE by tick.
    horizon: int | None = None
    persistence: list[float | None] | None = None
    film: Film | None = None
    # Of each link that was used: its sender, its receiver, and all messages sent and dropped.
    deliveries: list[tuple[int, int, int, int]] | None = None
    # By dotted key, the settings that the scenario left to aggsim.
    derived: dict[str, bool | int | float | str] = Field(default_factory=dict)


# Which software produced a result.

_PACKAGES = ("aggsim", "msgpack", "networkx", "numba", "numpy", "scipy", "simpy", "torch")
_LAYERS = ("simulator", "protocols", "agents", "scenarios")


@cache
def versions() -> dict[str, str]:
    return {"python": platform.python_version()} | {name: version(name) for name in _PACKAGES}


@cache
def build() -> str:
    """The version of aggsim and a digest of its source, as two checkouts can share a version."""
    digest = hashlib.sha256()
    for layer in _LAYERS:
        for file in sorted(Path(import_module(f"aggsim.{layer}").__path__[0]).rglob("*.py")):
            digest.update(file.read_text("utf-8").encode())
    return f"{versions()['aggsim']} (source {digest.hexdigest()[:8]})"
