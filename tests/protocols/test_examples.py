"""The example protocols that need a stream."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
from stream_rigs import STREAMING, stream_rig

import aggsim

EXAMPLES = Path(__file__).parents[2] / "examples"
FEEDBACK, TIMER = f"{EXAMPLES}/error_feedback.py:ErrorFeedback", f"{EXAMPLES}/timer.py:Timer"


def heard_by_node_1(signals, **protocol):
    """Its only neighbor is node 0."""
    model = STREAMING | {"q": 2, "standardize": False}
    r = stream_rig(
        nx.path_graph(2),
        model,
        protocol=protocol,
        signals=np.column_stack([signals, signals])[:, :, None],
    )
    ticks = list(r.engine().each(r.samples()))
    heard = [tick.seen.registers[0, 1].values[0, 1] for tick in ticks]
    return np.array(heard), sum(tick.outcome.ledger.messages for tick in ticks)


@pytest.mark.parametrize("name", [FEEDBACK, TIMER])
def test_it_passes_the_checks(name):
    result = aggsim.check_protocol(name)
    assert result, str(result)


def test_error_feedback_is_right_on_average_where_rounding_alone_is_not():
    steady = np.full(200, 0.2)
    plain, fed_back = (
        heard_by_node_1(steady, name=n, codec="int3")[0] for n in ("deadline", FEEDBACK)
    )
    assert abs(plain.mean() - 0.2) > 0.1
    assert fed_back.mean() == pytest.approx(0.2, abs=0.005)


def test_the_timer_sends_at_its_own_pace_and_the_newest_value_is_used():
    ticks = np.arange(30.0)
    heard, messages = heard_by_node_1(ticks, name=TIMER, interval=3.0)
    assert messages == 2 * 10
    assert set((ticks - heard)[4:]) == {1, 2, 3}
