"""The `[model]` table of a scenario. Reading it does not import torch."""

from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, Literal, Self, TypeAlias, get_args

from pydantic import ConfigDict, Field, field_serializer, field_validator, model_validator

from aggsim.agents.selection import Rule
from aggsim.agents.setup.shift import ShiftKind
from aggsim.protocols.plugins import reference_to
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Settings
from aggsim.simulator.topology import Label

Size = Annotated[int, Field(ge=1, le=4096)]

PYG = "pyg"

# Which controller acts in a closed loop.
Pilot = Literal["learned", "expert", "local"]


@dataclass(frozen=True)
class Sizes:
    """What a task asks of a model."""

    nodes: int
    features: int
    # Outputs are one logit for each class or, if `numbers`, the targets of a regression. They are
    # at the sink or, if `everywhere`, at every node.
    outputs: int
    numbers: bool = False
    everywhere: bool = False
    # In a closed loop: the controller, and how many features a node makes of what it hears.
    controller: Pilot | None = None
    relations: int = 0
    # How many consecutive readings make up the `features`.
    lags: int = 1
    # How many numbers a node reads about each of its links.
    link_features: int = 0

    @property
    def readings(self) -> int:
        """How many numbers a node reads at a time."""
        return self.features // self.lags


class StageSettings(Settings):
    """One stage of the Aggregation GNN."""

    nodes: Count | Literal["all"] = 1
    # Whether they all run one CNN. By default they do where every node has an output.
    shared: bool | None = None
    # The register's length. Its first entry is the node's own value, so a stage has q - 1 rounds.
    q: Size = 4
    # One entry for each convolutional layer.
    features: Annotated[list[Size], Field(min_length=1)] = Field(default=[16])
    taps: list[Size] = Field(default=[3])
    pool: list[Size] | Size = 2
    outputs: Size | None = None

    @field_validator("nodes", mode="before")
    @classmethod
    def _count_or_all(cls, nodes: object) -> object:
        if nodes != "all" and not (type(nodes) is int and nodes > 0):
            raise ValueError(f'should be a whole number above 0, or "all", not {nodes!r}')
        return nodes

    @model_validator(mode="after")
    def _one_entry_a_layer(self) -> Self:
        for key, entries in (("taps", self.taps), ("pool", self.pools)):
            if len(entries) != len(self.features):
                raise ValueError(
                    f"{key} needs one entry for each of the {len(self.features)} layers in features"
                )
        return self

    def count(self, nodes: int) -> int:
        """How many of a graph's nodes it selects."""
        return nodes if self.nodes == "all" else self.nodes

    def copies(self, nodes: int) -> int:
        """How many CNNs it has."""
        return 1 if self.shared else self.count(nodes)

    @property
    def pools(self) -> list[int]:
        return self.pool if isinstance(self.pool, list) else [self.pool] * len(self.features)

    def pooled_length(self, padding: str) -> int:
        """The register's length after all layers. Below 1, the layers do not fit the register."""
        length = self.q
        for taps, pool in zip(self.taps, self.pools, strict=True):
            length = -(-length // pool) if padding == "causal" else (length - taps + 1) // pool
        return length


class _Common(Settings):
    """The keys that every kind has."""

    selection: Rule | list[Label] = "degree"
    shift: ShiftKind = "scaled-adjacency"
    standardize: bool = True
    # A fixed gateway. It is selected first, and `selection` chooses the others.
    sink: Label | None = None

    @field_validator("selection", mode="before")
    @classmethod
    def _rule_or_list(cls, selection: object) -> object:
        if not isinstance(selection, list) and selection not in get_args(Rule):
            rules = ", ".join(get_args(Rule))
            raise ValueError(f"should be one of {rules} or a list of nodes, not {selection!r}")
        return selection

    @property
    def ranked(self) -> int:
        """How many nodes `selection` chooses. The first is the sink, where there is one."""
        return 1

    def for_task(self, sizes: Sizes) -> Self:
        """These settings, with the defaults that depend on the task filled in."""
        if sizes.controller not in (None, "learned"):
            raise InputError("task.controller: this one is made by hand, so leave model.kind out")
        return self


class ModelSettings(_Common):
    """The keys of the Aggregation GNN."""

    kind: Literal["aggregation"] = "aggregation"
    padding: Literal["causal", "valid"] = "causal"
    stages: Annotated[list[StageSettings], Field(min_length=1)] = Field(
        default=[
            StageSettings(nodes=10, q=7, features=[16], taps=[3]),
            StageSettings(nodes=5, q=5, features=[32], taps=[3]),
        ]
    )

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        for number, stage in enumerate(self.stages):
            before = self.stages[number - 1].nodes if number else "all"
            if before != "all" and stage.count(before + 1) > before:
                raise ValueError(
                    f"stages.{number}.nodes is {stage.nodes}, but a stage selects among the "
                    f"{before} nodes of the one before"
                )
            if stage.pooled_length(self.padding) < 1:
                raise ValueError(
                    f"stages.{number}.q is {stage.q}, too short for these taps and pools with "
                    'padding = "valid"'
                )
        if isinstance(self.selection, list):
            if len(set(map(str, self.selection))) < len(self.selection):
                raise ValueError("selection names a node twice")
            if len(self.selection) != self.ranked:
                first = next((n for n, s in enumerate(self.stages) if s.nodes != "all"), None)
                wanted = f"stages.{first}.nodes is {self.ranked}"
                raise ValueError(
                    f"selection names {len(self.selection)} nodes, but "
                    + ("only the sink is left to choose" if first is None else wanted)
                )
        return self

    @property
    def ranked(self) -> int:
        return next((stage.nodes for stage in self.stages if stage.nodes != "all"), 1)

    @property
    def takes_all(self) -> bool:
        """Whether every node fills a register."""
        return self.stages[0].nodes == "all"

    def for_task(self, sizes: Sizes) -> Self:
        super().for_task(sizes)
        if not sizes.everywhere:
            return self
        # A saved scenario spells out its defaults, so the default counts are taken as not set.
        usual = [stage.nodes for stage in self.stages] == [s.nodes for s in ModelSettings().stages]
        for number, stage in enumerate(self.stages):
            if stage.nodes not in ("all", 1) and not usual:
                raise InputError(
                    f"model.stages.{number}.nodes is {stage.nodes}, but in this task every node "
                    'has an output; set it to "all", or leave it out'
                )
        stages = [s.changed(nodes="all", shared=s.shared is not False) for s in self.stages]
        return self.changed(stages=stages)

    def outputs(self, sizes: Sizes) -> list[int]:
        """How many features each stage puts out. With no readout layer, the last one decides."""
        outputs = [stage.outputs or stage.features[-1] for stage in self.stages]
        if self.stages[-1].nodes != 1 and not sizes.everywhere:
            return outputs
        if self.stages[-1].outputs not in (None, sizes.outputs):
            who = "each node" if sizes.everywhere else "the only node"
            raise InputError(
                f"model.stages.{len(outputs) - 1}.outputs: {who} of the last stage puts out one "
                f"value for each of the {sizes.outputs} {'targets' if sizes.numbers else 'classes'}"
                "; leave outputs out"
            )
        return [*outputs[:-1], sizes.outputs]


class _WithEveryNode(_Common):
    """The keys of a kind in which every node takes part."""

    shift: ShiftKind = "neighbor-mean"

    takes_all: ClassVar[bool] = True

    @model_validator(mode="after")
    def _one_sink(self) -> Self:
        if isinstance(self.selection, list) and len(self.selection) != 1:
            raise ValueError("selection names the sink alone, as every node takes part")
        return self


class StreamingSettings(_WithEveryNode):
    """The keys of the streaming model, also as a controller."""

    kind: Literal["streaming"] = "streaming"
    # The register's length. A tick has one round, or none if that is 1.
    q: Size = 3
    # How many earlier ticks' registers the local network sees beside the present one.
    history: Annotated[int, Field(ge=0, le=4096)] = 3
    hidden: list[Size] = Field(default=[32, 32])
    activation: Literal["relu", "tanh"] = "relu"
    # Whether it is trained and run with no links, to show what they are worth.
    isolated: bool = False

    def for_task(self, sizes: Sizes) -> Self:
        """These settings, with no register or history if the controller is hand-made."""
        return self if sizes.controller in (None, "learned") else self.changed(q=1, history=0)


MOST_RIDGE_HISTORY = 256


class RidgeSettings(_WithEveryNode):
    """The keys of the central estimator."""

    kind: Literal["ridge"] = "ridge"
    # The most terms of its filter, and the most earlier ticks. Validation may choose fewer.
    q: Annotated[int, Field(ge=1, le=64)] = 8
    history: Annotated[int, Field(ge=0, le=MOST_RIDGE_HISTORY)] = 0


class LocalSettings(_Common):
    """The keys of any other model, such as a user's.

    Any further key is a parameter of the model.
    """

    model_config = ConfigDict(extra="allow")

    kind: str | type
    # For "pyg": the class of the module, unless a trained one is passed.
    module: str | type | None = None
    # Where the sink has the answer: how many nodes send it their outputs, and how wide those are.
    nodes: Count | Literal["all"] = 1
    width: Size = 16
    # Whether it is trained and run with no links, to show what they are worth.
    isolated: bool = False

    takes_all: ClassVar[bool] = True

    @model_validator(mode="before")
    @classmethod
    def _pyg_as_it_is(cls, table: Any) -> Any:
        """Fill in PyG's defaults: the graph's own weights, and raw readings if it is trained."""
        if not (isinstance(table, dict) and table.get("kind") == PYG):
            return table
        return {"shift": "adjacency", "standardize": table.get("module") is not None} | table

    @model_validator(mode="after")
    def _keys_apply(self) -> Self:
        if self.kind in ("aggregation", "streaming", "ridge"):
            raise ValueError("this kind has keys of its own")
        if self.module is not None and self.kind != PYG:
            raise ValueError(f'module goes with kind = "{PYG}"')
        if isinstance(self.selection, list) and len(set(map(str, self.selection))) != self.ranked:
            raise ValueError(f"selection should name {self.ranked} nodes, as nodes says")
        return self

    @field_serializer("kind", "module", when_used="json")
    def _by_reference(self, value: str | type | None) -> str | None:
        return reference_to(value) if isinstance(value, type) else value

    @property
    def is_given(self) -> bool:
        """Whether it is a trained module, passed from Python."""
        return self.kind == PYG and self.module is None

    @property
    def ranked(self) -> int:
        return 1 if self.nodes == "all" else self.nodes

    def for_task(self, sizes: Sizes) -> Self:
        super().for_task(sizes)
        if sizes.everywhere and self.nodes not in (1, "all"):
            raise InputError("model.nodes: in this task every node has an output; leave it out")
        return self


Architecture: TypeAlias = ModelSettings | StreamingSettings | RidgeSettings | LocalSettings
