"""The `[model]` and `[training]` tables of a scenario. Reading them does not import torch."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from aggsim.agents.selection.rules import Rule
from aggsim.agents.setup.shift import ShiftKind
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Probability, Settings
from aggsim.simulator.topology import Label

Size = Annotated[int, Field(ge=1, le=4096)]


class StageSettings(Settings):
    nodes: Count = 1
    # The register's length. Its first entry is the node's own value, so a stage has q - 1 rounds.
    q: Size = 4
    # One entry for each convolutional layer.
    features: Annotated[list[Size], Field(min_length=1)] = Field(default=[16])
    taps: list[Size] = Field(default=[3])
    pool: list[Size] | Size = 2
    outputs: Size | None = None

    @model_validator(mode="after")
    def _one_entry_a_layer(self) -> Self:
        for key, entries in (("taps", self.taps), ("pool", self.pools)):
            if len(entries) != len(self.features):
                raise ValueError(
                    f"{key} needs one entry for each of the {len(self.features)} layers in features"
                )
        return self

    @property
    def pools(self) -> list[int]:
        return self.pool if isinstance(self.pool, list) else [self.pool] * len(self.features)

    def pooled_length(self, padding: str) -> int:
        """What the layers leave of the register's length. Below 1, they do not fit."""
        length = self.q
        for taps, pool in zip(self.taps, self.pools, strict=True):
            length = -(-length // pool) if padding == "causal" else (length - taps + 1) // pool
        return length


class ModelSettings(Settings):
    selection: Rule | list[Label] = "degree"
    shift: ShiftKind = "scaled-adjacency"
    standardize: bool = True
    padding: Literal["causal", "valid"] = "causal"
    stages: Annotated[list[StageSettings], Field(min_length=1)] = Field(
        default=[
            StageSettings(nodes=10, q=7, features=[16], taps=[3]),
            StageSettings(nodes=5, q=5, features=[32], taps=[3]),
        ]
    )

    @field_validator("selection", mode="before")
    @classmethod
    def _rule_or_list(cls, selection: object) -> object:
        if not isinstance(selection, list) and selection not in get_args(Rule):
            rules = ", ".join(get_args(Rule))
            raise ValueError(f"should be one of {rules} or a list of nodes, not {selection!r}")
        return selection

    @model_validator(mode="after")
    def _stages_fit(self) -> Self:
        for number, stage in enumerate(self.stages):
            if number and stage.nodes > self.stages[number - 1].nodes:
                raise ValueError(
                    f"stages.{number}.nodes is {stage.nodes}, but a stage selects among the "
                    f"{self.stages[number - 1].nodes} nodes of the one before"
                )
            if stage.pooled_length(self.padding) < 1:
                raise ValueError(
                    f"stages.{number}.q is {stage.q}, too short for these taps and pools with "
                    'padding = "valid"'
                )
        if isinstance(self.selection, list):
            if len(set(map(str, self.selection))) < len(self.selection):
                raise ValueError("selection names a node twice")
            if len(self.selection) != self.stages[0].nodes:
                raise ValueError(
                    f"selection names {len(self.selection)} nodes, but stages.0.nodes is "
                    f"{self.stages[0].nodes}"
                )
        return self

    @property
    def rounds(self) -> list[range]:
        """The rounds of each stage, counted from 0 through all of them."""
        rounds: list[range] = []
        for stage in self.stages:
            start = rounds[-1].stop if rounds else 0
            rounds.append(range(start, start + stage.q - 1))
        return rounds

    def outputs(self, classes: int) -> list[int]:
        """How many features each stage puts out. A lone last node puts out the logits."""
        outputs = [stage.outputs or stage.features[-1] for stage in self.stages]
        if self.stages[-1].nodes > 1:
            return outputs
        if self.stages[-1].outputs not in (None, classes):
            raise InputError(
                f"model.stages.{len(outputs) - 1}.outputs: the only node of the last stage puts "
                f"out one value for each of the {classes} classes; leave outputs out"
            )
        return [*outputs[:-1], classes]


class TrainingSettings(Settings):
    epochs: Annotated[int, Field(ge=0)] = 40
    batch_size: Count = 100
    learning_rate: Annotated[float, Field(gt=0)] = 0.001
    # Train on registers that suffer losses, the fill rule and the codec. Each sample meets a loss
    # rate from the range [lowest, highest]; `true` means from 0 to twice the network's.
    through_network: list[Probability] | bool = False

    @field_validator("through_network", mode="before")
    @classmethod
    def _switch_or_range(cls, value: object) -> object:
        match value:
            case bool():
                return value
            case [int() | float() as lowest, int() | float() as highest] if 0 <= lowest <= highest:
                return value
        raise ValueError(f"should be true, false, or loss rates such as [0, 0.2], not {value!r}")
