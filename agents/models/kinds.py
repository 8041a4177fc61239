"""The model that a `[model]` table asks for."""

from collections.abc import Sequence

from aggsim.agents.models.aggregation_gnn import AggregationGnn
from aggsim.agents.models.cnn import CnnFactory
from aggsim.agents.models.control_gnn import ControlGnn
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.ridge_gnn import RidgeGnn
from aggsim.agents.models.settings import ModelSettings, RidgeSettings, StreamingSettings
from aggsim.agents.models.sizes import Sizes
from aggsim.agents.models.streaming_gnn import StreamingGnn


def untrained(
    settings: ModelSettings | StreamingSettings | RidgeSettings,
    selected: Sequence[int],
    sizes: Sizes,
    seed: int = 0,
    cnn: CnnFactory | None = None,
) -> Gnn:
    if isinstance(settings, RidgeSettings):
        return RidgeGnn(settings, selected, sizes)
    if isinstance(settings, StreamingSettings):
        if sizes.controller is not None:
            return ControlGnn(settings, sizes, seed, cnn).eval()
        return StreamingGnn(settings, selected, sizes, seed, cnn).eval()
    return AggregationGnn(settings, selected, sizes, seed, cnn).eval()
