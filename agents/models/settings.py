"""The `[model]` table of a scenario. Reading it does not import torch."""

from collections.abc import Sequence
from typing import Annotated, Literal, Self, get_args

from pydantic import Field, field_validator, model_validator

from aggsim.agents.selection.rules import Rule
from aggsim.agents.setup.phases import Phase
from aggsim.agents.setup.shift import ShiftKind
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Count, Settings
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

    def phases(self, selected: Sequence[int], features: int, classes: int) -> list[Phase]:
        """A diffusion for each stage, from the nodes of the one before, and then the readout."""
        phases, holders, start = [], None, 0
        *widths, last = features, *self.outputs(classes)
        for stage, width in zip(self.stages, widths, strict=True):
            rounds, receivers = range(start, start + stage.q - 1), selected[: stage.nodes]
            phases.append(Phase(rounds, width, holders, receivers, cnns=1))
            holders, start = receivers, rounds.stop
        return [*phases, Phase(range(start, start), last, holders, selected[:1], cnns=0)]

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
