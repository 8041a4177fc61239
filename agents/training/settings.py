"""The `[training]` table of a scenario."""

from typing import Annotated, Literal

from pydantic import Field, field_validator

from aggsim.simulator.base.settings import Count, Probability, Settings


class TrainingSettings(Settings):
    """How a model is trained."""

    epochs: Annotated[int, Field(ge=0)] = 40
    batch_size: Count = 100
    learning_rate: Annotated[float, Field(gt=0)] = 0.001
    # Adam's: it adds this share of each weight to its gradient.
    weight_decay: Annotated[float, Field(ge=0)] = 0.0
    # "cosine" lowers the learning rate to zero over the epochs.
    decay: Literal["none", "cosine"] = "none"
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
