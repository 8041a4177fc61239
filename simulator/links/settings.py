"""The keys of `[network]` that say what a link does."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from aggsim.simulator.base.settings import Duration, Probability, Rate, Settings, seconds


class ReplaySettings(Settings):
    """Which part of a measured trace to replay. By default all channels, at random moments."""

    channel: int | None = None
    at: Annotated[float, Field(ge=0), BeforeValidator(seconds)] | None = None


class LinkSettings(Settings):
    # Whether one frame serves all of a sender's links, which so have to share the one `bandwidth`.
    is_broadcast: ClassVar[bool] = False

    latency: Duration = 0.001
    jitter: Duration = 0.0
    jitter_distribution: Literal["uniform", "exponential", "normal", "lognormal", "pareto"] = (
        "uniform"
    )
    jitter_shape: Annotated[float, Field(ge=0.1, le=20)] | None = None
    loss: Probability = 0.0
    burst: Annotated[float, Field(ge=1)] | None = None
    duplicate: Probability = 0.0
    from_graph: bool = True
    replay: ReplaySettings = ReplaySettings()
    bandwidth: Rate | None = None

    def hopping(self, measured: list[int] | None) -> list[int]:
        """The channels that frames take in turn, among any that a trace has `measured`."""
        return measured or []

    @model_validator(mode="after")
    def _settings_apply(self) -> Self:
        shaped = self.jitter_distribution in ("lognormal", "pareto")
        if shaped != (self.jitter_shape is not None):
            raise ValueError("jitter_shape goes with, and only with, lognormal and pareto jitter")
        # An explicit zero is allowed, so that a sweep can start from it.
        if self.jitter_distribution != "uniform" and "jitter" not in self.model_fields_set:
            raise ValueError("jitter_distribution has no effect without jitter")
        return self
