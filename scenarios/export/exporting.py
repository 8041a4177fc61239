"""`aggsim export`: a folder for each node of a run."""

import json
import math
import os
import re
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import tomli_w

from aggsim.agents.models.roles import Collecting, Merged
from aggsim.agents.setup.part import parts
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.protocol import last_deadline
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.paths import map_paths
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.export.node_folder import BRIEFING, KEYS, VECTORS, WEIGHTS, Exported, Keys
from aggsim.scenarios.export.programs import Recipe, tensors_of
from aggsim.scenarios.export.vectors import vectors
from aggsim.scenarios.files.saving import check_new_folder, writing
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.refusals import check_separable
from aggsim.scenarios.runs.reuse import with_model
from aggsim.scenarios.runs.run import Run, evaluation_of
from aggsim.scenarios.tasks.sensing import sensing_of
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.sockets.datagrams import link_keys
from aggsim.simulator.topology import Label

MOST_NODES = 10_000
# Below the range from which Linux gives out ports of its own accord.
_FIRST_PORT = 20_000

Files = dict[str, str | bytes]


def export(run: Run | str | os.PathLike[str], out: str | os.PathLike[str]) -> Path:
    """Write a folder for each node of a run, or of a run's folder, into a new or empty folder."""
    check_new_folder(Path(out))
    target = Path(out).resolve()
    with one_thread():
        evaluation = evaluation_of(run) if isinstance(run, Run) else _evaluation(Path(run))
        evaluation = evaluation.on_real_nodes()
    _check(evaluation)
    with one_thread(), writing(Path(out)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            (whole := Path(scratch, "export")).mkdir()
            for name, files in _folders(evaluation):
                _write(whole / name, files)
            _write(whole, {"peers.toml": _peers(evaluation)})
            whole.replace(target)
    return Path(out)


def _evaluation(folder: Path) -> Evaluation:
    if not (folder / "summary.json").is_file():
        raise InputError(f"{folder}: this is not the folder of a finished run")
    supplied, draft = with_model(Supplied(), folder), load(folder / "scenario.toml")
    try:
        return Evaluation.of(Scenario.of(draft.table), supplied, supplied.model, "agents")
    except InputError as error:
        raise InputError(
            f"{folder}: {error}\nIf it ran on objects passed from Python, give its result to "
            "aggsim.export there."
        ) from None


def _check(evaluation: Evaluation) -> None:
    experiment = evaluation.deployed
    check_separable(experiment.deployment)
    if (nodes := experiment.problem.graph.nodes) > MOST_NODES:
        raise InputError(f"an export has at most {MOST_NODES:,} nodes, not {nodes:,}")
    if experiment.problem.gnn is not None:
        raise InputError(
            "a node cannot make anew a module that was passed as gnn=; name its class in "
            "model.module, and let aggsim train it"
        )
    if experiment.scenario.role == "collect" and experiment.problem.attributes is not None:
        raise InputError('a sink in the role "collect" cannot be given the attributes of a Data')


def _folders(evaluation: Evaluation) -> Iterator[tuple[str, Files]]:
    experiment, gnn = evaluation.deployed, evaluation.model
    deployment, scenario, task = experiment.deployment, experiment.scenario, experiment.problem.task
    model, keys, (tables, code) = experiment.in_role(gnn), link_keys(), _with_code(scenario)
    ranks = {node: rank for rank, node in enumerate(gnn.selected)}
    tests = vectors(deployment, model, task.test, scenario.seed)
    sensing = task.sensing or sensing_of(task.train)
    for part, told in parts(deployment, model, scenario.seed):
        node = part.number
        recipe = Recipe(
            settings=tables["model"],
            sizes=gnn.sizes,
            classes=[*task.classes],
            selected=len(ranks),
            rank=ranks.get(node),
            user_cnn=gnn.site.cnn is not None,
            adds=isinstance(model, Merged),
            collects=isinstance(told.program, Collecting),
            holds=getattr(told.program, "holds", False),
        )
        briefing = Exported.model_construct(
            **dict(part),
            format=FORMAT,
            model=recipe,
            protocol=tables["protocol"],
            time_limit_s=scenario.network.time_limit,
            sensing=sensing(node),
        )
        held = tensors_of(node, gnn, model)
        copies = {name: tensor.contiguous().clone() for name, tensor in held.items()}
        own_keys = {other.number: keys(node, other.number).hex() for other in part.neighbors}
        files: Files = {
            BRIEFING: briefing.model_dump_json(indent=1) + "\n",
            WEIGHTS: safetensors.torch.save(copies, {"format": str(FORMAT)}),
            KEYS: Keys(keys=own_keys).model_dump_json(indent=1) + "\n",
            VECTORS: json.dumps({"format": FORMAT, "inferences": tests[node]}) + "\n",
        }
        yield _folder_name(node, part.label), files | code


def _with_code(scenario: Scenario) -> tuple[dict[str, Any], Files]:
    """The tables that a node needs, and the user's files that they name."""
    names: dict[Path, str] = {}

    def within(path: Path) -> str:
        is_free = path.name not in names.values()
        return names.setdefault(path, path.name if is_free else f"{len(names)}-{path.name}")

    table = scenario.table()
    tables = map_paths({key: table[key] for key in ("model", "protocol")}, within)
    return tables, {name: read_bytes(path) for path, name in names.items()}


def _folder_name(node: int, label: Label) -> str:
    """Safe on any file system. The number keeps apart labels that differ only in what is not."""
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", str(label))[:40]
    return f"node-{node}" if plain == str(node) else f"node-{node}-{plain}"


def _peers(evaluation: Evaluation) -> str:
    deployment = evaluation.deployed.deployment
    labels = deployment.network.topology.labels
    table: dict[str, Any] = {"format": FORMAT, "start": datetime.now(UTC).replace(microsecond=0)}
    if deployment.schedule.ticks is None:
        plans = deployment.schedule.plans(labels, deployment.timing.relaying)
        needed_s = max(last_deadline(plan, deployment.stack.instance()) for plan in plans)
        # Whole seconds, and some time for the outputs to come back and be written.
        table["interval"] = f"{math.floor(1.25 * needed_s) + 1}s"
    nodes = {str(label): f"127.0.0.1:{_FIRST_PORT + n}" for n, label in enumerate(labels)}
    return tomli_w.dumps(table | {"nodes": nodes})


def _write(folder: Path, files: Files) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).touch(0o600 if name == KEYS else 0o666)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
