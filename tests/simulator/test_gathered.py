"""What `gather` returns, against the dict that it stands for."""

import copy

import numpy as np
import pytest

from aggsim.simulator.gathered import Gathered

USES = {
    "reversed": lambda heard: [*reversed(heard)],
    "reversed keys": lambda heard: [*reversed(heard.keys())],
    "reversed values": lambda heard: [*reversed(heard.values())],
    "reversed items": lambda heard: [*reversed(heard.items())],
    "keys as a set": lambda heard: heard.keys() - {"a"},
    "copy": lambda heard: heard.copy().clear(),
    "shallow copy": lambda heard: len(heard) and copy.copy(heard).clear(),
    "deep copy": lambda heard: len(heard) and copy.deepcopy(heard).clear(),
    "union": lambda heard: ({"z": 0} | heard, heard | {"a": 0}),
    "pop": lambda heard: (heard.pop("b", None), heard.pop("a"), heard.popitem()),
    "set": lambda heard: (heard.setdefault("b", 7), heard.update(a=8)),
}


@pytest.mark.parametrize("use", USES.values(), ids=USES)
def test_it_behaves_as_a_dict(use):
    gathered = Gathered(("a", "b", "c"), np.array([[1.0], [0.0], [3.0]]), bytes([1, 0, 1]))
    plain = {"a": np.array([1.0]), "c": np.array([3.0])}
    assert repr(use(gathered)) == repr(use(plain))
    assert repr(gathered) == repr(plain)
