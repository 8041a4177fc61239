"""Checking the batch engine against the agents."""

import numpy as np

from aggsim.agents.engines.outcome import Outcome


def difference(agents: Outcome, batch: Outcome, tolerance: float) -> str | None:
    """How two records of one inference differ; None if they are the same.

    `tolerance` bounds the logits' difference, relative to their size if that is above 1.
    """
    pairs = {name: (value, vars(batch.ledger)[name]) for name, value in vars(agents.ledger).items()}
    pairs["latency_ns"] = agents.latency_ns, batch.latency_ns
    pairs["readout_complete"] = agents.readout_complete, batch.readout_complete
    if agents.answered is not None and batch.answered is not None:
        pairs["the set of nodes that answered"] = (
            np.flatnonzero(agents.answered).tolist(),
            np.flatnonzero(batch.answered).tolist(),
        )
    for name, (expected, found) in pairs.items():
        if expected != found:
            return f"{name} is {expected} on the agents and {found} on the batch engine"
    if agents.logits is not None and batch.logits is not None:
        error = np.nanmax(np.abs(agents.logits - batch.logits))
        if error > tolerance * max(1, np.nanmax(np.abs(agents.logits))):
            return f"the logits differ by {error:.3g}"
    return None
