"""Whether test samples also occur in training."""

import numpy as np
from numpy.typing import NDArray

from aggsim.agents.samples import Samples
from aggsim.simulator.draws import mix


def fingerprints(samples: Samples) -> NDArray[np.uint64]:
    """64 bits for each sample, the same for samples whose readings are the same as float32."""
    factors = mix(np.arange(1, samples.nodes * samples.features + 1, dtype=np.uint64))
    nodes, narrow = samples.narrowed()
    factors, parts = factors.reshape(samples.nodes, -1)[nodes].ravel(), []
    for _, signals in narrow.chunks():
        # Adding zero turns -0.0 into 0.0.
        bits = (signals.reshape(len(signals), -1).astype(np.float32) + 0).view(np.uint32)
        parts.append(bits @ factors)
    return np.concatenate(parts)
