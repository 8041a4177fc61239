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
    # Train on messages that suffer losses, the fill rule, the codec and the channel. `true` replays
    # what a pilot has lost. With [lowest, highest], each sample meets a loss rate from that range,
    # and with "link-loss" one from 0 to twice each link's own.
    through_network: list[Probability] | Literal["link-loss"] | bool = False

    @property
    def assumes_loss(self) -> bool:
        return not isinstance(self.through_network, bool)

    @field_validator("through_network", mode="before")
    @classmethod
    def _switch_or_range(cls, value: object) -> object:
        match value:
            case bool() | "link-loss":
                return value
            case [int() | float() as lowest, int() | float() as highest] if 0 <= lowest <= highest:
                return value
        raise ValueError(
            f'should be true, false, or loss rates such as [0, 0.2] or "link-loss", not {value!r}'
        )
