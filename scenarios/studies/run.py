"""`aggsim run`: what is asked for is checked first, and only then is torch imported."""

import os
from collections.abc import Mapping
from functools import partial
from numbers import Integral
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aggsim.agents.episodes import Environment
from aggsim.agents.objective import Objective
from aggsim.protocols.protocol import Protocol
from aggsim.scenarios.config.loading import DEFAULT, Source, load, precheck
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.files.saving import check_new_file, check_new_folder
from aggsim.scenarios.runs.problem import Supplied
from aggsim.simulator.base.errors import InputError

if TYPE_CHECKING:
    from aggsim.agents.models.cnn import CnnFactory
    from aggsim.scenarios.runs.refusals import Engine
    from aggsim.scenarios.runs.replay import Replay
    from aggsim.scenarios.runs.reuse import ModelSource
    from aggsim.scenarios.runs.run import Run

PathLike = str | os.PathLike[str]


def run(
    scenario: Source | None = None,
    overrides: Mapping[str, Any] | None = None,
    *,
    graph: Any = None,
    signals: Any = None,
    labels: Any = None,
    targets: Any = None,
    link_signals: Any = None,
    objective: type[Objective] | str | None = None,
    protocol: type[Protocol] | str | None = None,
    environment: type[Environment] | str | None = None,
    cnn: "CnnFactory | None" = None,
    gnn: Any = None,
    model: "ModelSource | None" = None,
    engine: "Engine" = "agents",
    workers: int = 1,
    out: PathLike | None = None,
    replay: PathLike | None = None,
    trace: PathLike | None = None,
    replay_from: int | None = None,
    progress: bool = False,
) -> "Run":
    """Run a scenario: a built-in name, a TOML file, or a mapping with the same keys.

    Args:
        overrides: Values by dotted key, as in `{"network.loss": 0.1}`.
        graph: A networkx graph or an adjacency matrix, in place of the scenario's graph. Or a
            PyG `Data`, whose `x`, `y` and masks then are the task. Or a list of `Data` on the
            same edges, each of which is a sample.
        signals: With `labels` or `targets`, samples in place of the scenario's task. Alone, the
            readings of a forecast.
        labels: A class for each sample, [samples], or for each of its nodes, [samples, nodes].
        targets: Numbers: [samples], [samples, nodes] or [samples, nodes, outputs]. NaN is missing.
        link_signals: [samples, links, features]: what the receiver of each link reads about it. The
            links are in the order of `edge_index`, or else by sender and then by receiver.
        objective: An `aggsim.Objective`'s class, short for `task.objective`. It needs no labels.
        protocol: A class or a name, short for the override `protocol.name`.
        environment: The same for `task.environment`, a world for the outputs to act on.
        cnn: Called as `cnn(features, q, outputs)` for the torch module of each selected node.
        gnn: A trained PyTorch Geometric module, which is run node by node and left untouched.
        model: A saved model, or a run's `model`, to use instead of training one.
        engine: "agents", "batch", "auto" for the batch engine with audits where it applies, or
            "sockets" for a process for each node.
        workers: How many processes share the inferences or episodes. The results are the same.
            A stream cannot be divided, and training takes one process.
        out: A new or empty folder for the results. Without it nothing is written.
        replay: A new HTML file for the replay alone. If the protocol raises, it leads up to that.
        trace: The same for a Perfetto trace.
        replay_from: The inference at which the replay and the trace begin, if not the first.
        progress: Whether to show progress bars on standard error.

    Raises:
        InputError: A setting or file cannot be used. If only the saving failed, as on a full
            disk, the error's `run` has the results.
        ProtocolError: The protocol raised or broke its contract.
    """
    if isinstance(workers, bool) or not isinstance(workers, Integral) or workers < 1:
        raise InputError(f"workers: should be a whole number above 0, not {workers!r}")
    if out is not None:
        check_new_folder(Path(out))
    if replay_from is not None and not (isinstance(replay_from, Integral) and replay_from >= 0):
        raise InputError(f"replay_from: should be a whole number from 0 up, not {replay_from!r}")
    for name, path in ("replay", replay), ("trace", trace):
        if path is not None:
            check_new_file(Path(path))
        if path is not None and engine == "sockets":
            raise InputError(f"{name}: only a simulated inference has one, not one on sockets")
    supplied = Supplied(graph, signals, labels, cnn, targets, gnn, None, link_signals).unpacked()
    draft, asked = load(DEFAULT if scenario is None else scenario), dict(overrides or {})
    if protocol is not None:
        asked["protocol.name"] = protocol
    if environment is not None:
        asked["task.environment"] = environment
    if objective is not None:
        asked["task.objective"] = objective
    for key in asked:
        if key.partition(".")[0] == "sweep":
            raise InputError(f"{key}: applies to a sweep, not to a single run")
    changes = supplied.overrides(draft.table, asked) | asked
    with draft.named_in_errors():
        precheck(draft, changes, has_stored_model=model is not None)

    from aggsim.scenarios.runs.reuse import fitted_to, with_model, with_split
    from aggsim.scenarios.runs.running import Files, run_scenario

    supplied = with_model(supplied, model)
    # Again, as a run's model may have brought a module.
    changes = supplied.overrides(draft.table, asked) | asked
    with draft.named_in_errors():
        if supplied.model is None:
            draft = draft.changed(changes)
        else:
            unchanged = draft.table
            draft = fitted_to(supplied.model, draft, changes, named=scenario is not None)
            supplied = with_split(supplied, draft.table, unchanged)
        settings = Scenario.of(draft.table)
    files = Files(
        None if out is None else Path(out),
        None if trace is None else Path(trace),
        None if replay is None else partial(_write_replay, Path(replay)),
        None if replay_from is None else int(replay_from),
    )
    return run_scenario(settings, supplied, engine, int(workers), files, progress)


def _write_replay(path: Path, replay: "Replay") -> None:
    from aggsim.scenarios.report.reporting import write_replay  # matplotlib is slow to load

    write_replay(replay, path)
