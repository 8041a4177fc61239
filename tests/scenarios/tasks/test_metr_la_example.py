import runpy
from pathlib import Path

import numpy as np

EXAMPLE = runpy.run_path(str(Path(__file__).parents[3] / "examples" / "metr_la.py"))


def test_the_threshold_ignores_later_rows():
    speeds = np.arange(100.0)[:, None]
    assert EXAMPLE["congestion"](speeds, train=41)[1] == 6 + 10
    speeds[47:] = 0
    assert EXAMPLE["congestion"](speeds, train=41)[1] == 6 + 10


def test_the_example_finds_a_rush_hour_that_a_neighbor_announces(tmp_path, capsys):
    # Traffic is slow in every fifth row. Sensor 0 speeds up six rows before, and no other knows.
    row = np.arange(218)
    speeds = np.where(row % 5 == 0, 20.0, 60.0)[:, None].repeat(4, axis=1)
    speeds[:, 0] = np.where(row % 5 == 4, 200, 60)
    speeds[:, 1] = 60  # the hub, which decides
    adjacency = [[0, 1, 0, 0], [1, 0, 1, 1], [0, 1, 0, 0], [0, 1, 0, 0]]
    np.savetxt(tmp_path / "los_adj.csv", adjacency, delimiter=",")
    np.savetxt(tmp_path / "los_speed.csv", speeds, delimiter=",", header="7,5,9,8", comments="")

    options = "--q 1 2 --seeds 1 --epochs 200 --valid 50 --test 50"
    EXAMPLE["main"]([str(tmp_path), *options.split()])

    output = capsys.readouterr().out
    assert "| Majority class | 0 | 80.0% |" in output
    assert "q = 1 | 0 | 80.0% |" in output
    assert "q = 2 | 6 | 100.0% |" in output
