"""The records that a run returns and stores. docs/measures.md defines every figure.

They ignore keys that they do not know, and a key added later must have a default, so that stored
results stay readable.
"""

import json

from pydantic import BaseModel, ConfigDict

from aggsim.simulator.base.formats import FORMAT
from aggsim.simulator.topology import Label


class Record(BaseModel):
    model_config = ConfigDict(frozen=True)

    def json_text(self, indent: int | None = None) -> str:
        """Unlike pydantic's own, it can hold the name of a file that is not UTF-8."""
        return json.dumps(self.model_dump(), indent=indent, ensure_ascii=False) + "\n"


class Latency(Record):
    mean: float
    p50: float
    p95: float
    p99: float
    max: float


class Energy(Record):
    """Joules in an inference: the first four over all nodes, the last at the hungriest one."""

    total: float
    transmit: float
    receive: float
    idle: float
    worst_node: float


class GraphSize(Record):
    nodes: int
    links: int


class Summary(Record):
    """Counts are means per inference."""

    format: int = FORMAT
    inferences: int
    answered: float
    accuracy: float
    accuracy_ci95: tuple[float, float]
    balanced_accuracy: float
    majority_rate: float
    central_accuracy: float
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
    # The commonest reasons why the sink did not decide, and how often each occurred.
    stalls: dict[str, int]
    notes: list[str]


class Inference(Record):
    """One test sample: a row of inferences.csv."""

    inference: int
    label: Label
    prediction: Label | None
    correct: bool
    latency_s: float | None
    central_prediction: Label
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


class Details(Record):
    """What the report of a single run draws. Nodes are given by their index."""

    format: int = FORMAT
    labels: list[Label]
    # Each stage's selected nodes. The first is the sink.
    stages: list[list[int]]
    # Means per inference, by node.
    frames: list[float]
    bytes: list[float]
    energy_j: list[float] | None
    positions: list[tuple[float, float]] | None
    # Pairs of linked nodes; None if the graph is too large to draw them.
    edges: list[tuple[int, int]] | None
    # The sink's first-stage register [features][q] in the first inference that filled it, and
    # when each entry came.
    register_values: list[list[float]] | None
    register_times_s: list[float] | None
