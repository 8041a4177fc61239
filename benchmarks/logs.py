"""Time to load logs with gaps of growing size, against pandas in the same run."""

import argparse
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd

from aggsim import InputError
from aggsim.scenarios.graphs.describe import load_graph
from aggsim.scenarios.tasks.forecast import ForecastTask

NODES = 10


def log_of(rows: int, is_long: bool) -> pd.DataFrame:
    """A reading a minute, of which a twentieth are absent."""
    rng, ticks = np.random.default_rng(0), round(rows / 0.95 / (NODES if is_long else 1))
    times = pd.date_range("2020-01-01", periods=ticks, freq="min", name="time")
    log = pd.DataFrame(rng.normal(20, 1, (ticks, NODES)).round(2), times)
    if is_long:
        log = log.melt(var_name="node", ignore_index=False)
    return log.iloc[np.sort(rng.permutation(len(log))[:rows])].reset_index()


def with_aggsim(path: Path, is_long: bool) -> None:
    graph = load_graph(np.ones((NODES, NODES)))[1]
    ForecastTask(path=str(path), node="node" if is_long else None, missing="hold").build(graph, 0)


def with_pandas(path: Path, is_long: bool) -> None:
    log = pd.read_csv(path, parse_dates=["time"])
    wide = log.pivot(index="time", columns="node") if is_long else log.set_index("time")
    wide.asfreq("min").ffill()


def refusal(path: Path, is_long: bool) -> None:
    try:
        with_aggsim(path, is_long)
    except InputError as error:
        if "a gap of" in str(error):
            return
    raise SystemExit("the wrong date was not named")


def cpu_s(read: Callable[[], None]) -> float:
    start = time.process_time()
    read()
    return time.process_time() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[125_000, 1_000_000])
    sizes = parser.parse_args().rows
    print("| Form | Rows | Seconds | us a row | pandas seconds | Seconds to name a wrong date |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log.csv"
        for form, is_long in ("wide", False), ("long", True):
            for rows in sizes:
                (log := log_of(rows, is_long)).to_csv(path, index=False)
                ours, theirs = (
                    cpu_s(partial(read, path, is_long)) for read in (with_aggsim, with_pandas)
                )
                log.loc[rows // 2, "time"] += pd.DateOffset(years=30)
                log.to_csv(path, index=False)
                print(
                    f"| {form} | {rows:,} | {ours:.1f} | {ours / rows * 1e6:.1f} | {theirs:.1f} "
                    f"| {cpu_s(partial(refusal, path, is_long)):.1f} |",
                    flush=True,
                )


if __name__ == "__main__":
    main()
