"""Radios on the batch engine, against the agents."""

import numpy as np
import pytest
from mixes import random_radio_mix

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.batch.engine import BatchEngine


def assert_engines_agree(r):
    agents, batch = r.engine(AgentEngine), r.engine(BatchEngine)
    # As lists, since a tick's ledger goes on counting what is still under way.
    pairs = zip([*agents.run(r.samples())], [*batch.run(r.samples())], strict=True)
    for expected, found in pairs:
        assert vars(found.ledger) == vars(expected.ledger)
        for name in "latency_ns", "readout_complete", "stall", "hasty":
            assert getattr(found, name) == getattr(expected, name), name
        np.testing.assert_array_equal(found.answered, expected.answered)
        if expected.logits is not None:
            np.testing.assert_allclose(found.logits, expected.logits, rtol=1e-9, atol=1e-9)
        if found.register is not None:
            assert found.register.times_ns == expected.register.times_ns
    for name in "load", "energy_j", "on_links":
        np.testing.assert_array_equal(getattr(batch, name), getattr(agents, name))


@pytest.mark.parametrize("seed", range(200))
def test_the_engines_agree_on_a_random_mix(seed):
    assert_engines_agree(random_radio_mix(seed))
