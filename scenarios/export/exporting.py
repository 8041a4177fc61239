"""`aggsim export`: a folder for each node of a run."""

import json
import math
import os
import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import safetensors.torch
import tomli_w

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.fabric import Runnable
from aggsim.agents.models.roles import Collecting
from aggsim.agents.samples import Samples
from aggsim.agents.setup.briefing import parts
from aggsim.agents.setup.deployment import Deployment
from aggsim.agents.setup.timing import Timing
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.deadline import Deadline
from aggsim.protocols.protocol import Options, last_deadline
from aggsim.protocols.settings import Stack
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.scenario import Scenario, map_paths
from aggsim.scenarios.export.c.folder import HOST, CNode, check_translatable, host_source
from aggsim.scenarios.export.node_folder import (
    BRIEFING,
    KEYS,
    VECTORS,
    WEIGHTS,
    Exported,
    Keys,
    Recipe,
    tensors_of,
)
from aggsim.scenarios.files.saving import check_new_folder, csv_text, writing
from aggsim.scenarios.files.text import read_bytes
from aggsim.scenarios.migration import FORMAT
from aggsim.scenarios.runs.evaluation import Evaluation
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.refusals import check_separable
from aggsim.scenarios.runs.reuse import with_model
from aggsim.scenarios.runs.run import Run, evaluation_of
from aggsim.scenarios.tasks.task import sensing_of
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.journal import Journal
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.network import Network
from aggsim.simulator.sockets.post import link_keys
from aggsim.simulator.topology import Label

MOST_NODES = 10_000
FOOTPRINTS = "footprints.csv"
# Below the range from which Linux gives out ports of its own accord.
_FIRST_PORT = 20_000

Files = dict[str, str | bytes]
Vector = dict[str, Any]


def export(
    run: Run | str | os.PathLike[str], out: str | os.PathLike[str], *, c: bool = False
) -> Path:
    """Write a folder for each node of a run, or of a run's folder, into a new or empty folder.

    With `c`, each also gets the node in plain C, and footprints.csv has their weights and RAM.
    """
    check_new_folder(Path(out))
    target = Path(out).resolve()
    with one_thread():
        evaluation = evaluation_of(run) if isinstance(run, Run) else _evaluation(Path(run))
        evaluation = evaluation.on_real_nodes()
    _check(evaluation)
    if c:
        check_translatable(evaluation.deployed.deployment, evaluation.deployed.scenario.role)
    with one_thread(), writing(Path(out)):
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(dir=target.parent, prefix=f".{target.name}.") as scratch:
            (whole := Path(scratch, "export")).mkdir()
            tests = _vectors_of(evaluation)
            for name, files in chain(
                _folders(evaluation, tests), _in_c(evaluation, tests) if c else ()
            ):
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
    if experiment.problem.task.loop:
        raise InputError("a closed loop's nodes need their world, which an export does not have")
    if experiment.problem.task.sizes.link_features:
        raise InputError("a real node has no way to read link signals")
    if experiment.problem.gnn is not None:
        raise InputError(
            "a node cannot make anew a module that was passed as gnn=; name its class in "
            "model.module, and let aggsim train it"
        )
    if experiment.scenario.role == "collect" and experiment.problem.attributes is not None:
        raise InputError('a sink in the role "collect" cannot be given the attributes of a Data')


def _vectors_of(evaluation: Evaluation) -> list[list[Vector]]:
    experiment = evaluation.deployed
    model, samples = experiment.in_role(evaluation.model), experiment.problem.task.test
    return vectors(experiment.deployment, model, samples, experiment.scenario.seed)


def _folders(evaluation: Evaluation, tests: list[list[Vector]]) -> Iterator[tuple[str, Files]]:
    experiment, gnn = evaluation.deployed, evaluation.model
    deployment, scenario, task = experiment.deployment, experiment.scenario, experiment.problem.task
    model = experiment.in_role(gnn)
    keys = link_keys()
    tables, code = _with_code(scenario)
    ranks = {node: rank for rank, node in enumerate(gnn.selected)}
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
            adds=deployment.schedule.phases[-1].adds,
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


def _in_c(evaluation: Evaluation, tests: list[list[Vector]]) -> Iterator[tuple[str, Files]]:
    """The C files of each node's folder, and last those of the export's own folder."""
    experiment, gnn = evaluation.deployed, evaluation.model
    deployment, scenario, task = experiment.deployment, experiment.scenario, experiment.problem.task
    sensing = task.sensing or sensing_of(task.train)
    rows = []
    times_s = _interval_s(deployment), scenario.network.time_limit
    for part, told in parts(deployment, experiment.in_role(gnn.in_torch()), scenario.seed):
        node = CNode(part, told, gnn.sizes, tests[part.number], *times_s)
        name = _folder_name(part.number, part.label)
        weights, ram = node.footprint
        rows.append({"folder": name, "weight_bytes": weights, "ram_bytes": ram})
        yield name, {**node.files(sensing(part.number), task.classes)}
    addresses = "".join(f"{n} 127.0.0.1 {_FIRST_PORT + n}\n" for n in range(len(rows)))
    peers = f"# Format {FORMAT}, for {HOST}: each node's number, host and port.\n{addresses}"
    yield ".", {HOST: host_source(), "peers.txt": peers, FOOTPRINTS: csv_text([*rows[0]], rows)}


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
    """A node's folder name, safe on any file system.

    The number keeps apart labels that differ only in unsafe characters.
    """
    plain = re.sub(r"[^A-Za-z0-9_-]+", "_", str(label))[:40]
    return f"node-{node}" if plain == str(node) else f"node-{node}-{plain}"


def _peers(evaluation: Evaluation) -> str:
    deployment = evaluation.deployed.deployment
    labels = deployment.network.topology.labels
    table: dict[str, Any] = {"format": FORMAT, "start": datetime.now(UTC).replace(microsecond=0)}
    if deployment.schedule.ticks is None:
        table["interval"] = f"{_interval_s(deployment)}s"
    nodes = {str(label): f"127.0.0.1:{_FIRST_PORT + n}" for n, label in enumerate(labels)}
    return tomli_w.dumps(table | {"nodes": nodes})


def _interval_s(deployment: Deployment) -> float:
    """The time from the start of one inference to the start of the next."""
    schedule = deployment.schedule
    if schedule.ticks is not None:
        return schedule.ticks.period_s
    plans = schedule.plans(deployment.network.topology.labels, deployment.timing.relaying)
    needed_s = max(last_deadline(plan, deployment.stack.instance()) for plan in plans)
    # Whole seconds, and some time for the outputs to come back and be written.
    return math.floor(1.25 * needed_s) + 1


def _write(folder: Path, files: Files) -> None:
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).touch(0o600 if name == KEYS else 0o666)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)


# Test vectors: for each node, what it read, received, sent and put out in a few inferences.
#
# They test the model, the codec and the fill rule. So they come from plain rounds on links with no
# delay, on which a message is either lost or in time, whatever the run's own protocol and medium.

_INFERENCES, _LOSS, _ROUND_S = 6, 0.1, 1e-6


def vectors(
    deployment: Deployment, model: Runnable, samples: Samples, seed: int
) -> list[list[Vector]]:
    """The test vectors, by node and then by inference."""
    labels, journal = deployment.network.topology.labels, Journal()
    some = replace(samples, labels=samples.labels[:_INFERENCES], warm_up=0)
    by_node: list[list[Vector]] = [[] for _ in labels]
    inferences = AgentEngine(_plain(deployment), model, seed).each(some, 0, journal)
    for signal, inference in zip(some, inferences, strict=True):
        now: list[Vector] = [
            {"reading": x, "received": [], "sent": [], "registers": {}, "output": None}
            for x in signal.tolist()
        ]
        for packet, receiver, _, cause in journal.fates:
            sender, payload = packet.sender, packet.payload.hex()
            now[sender]["sent"].append({"to": labels[receiver], "payload": payload})
            if cause is None:
                now[receiver]["received"].append({"from": labels[sender], "payload": payload})
        journal.fates.clear()
        for (phase, node), register in inference.seen.registers.items():
            now[node]["registers"][phase] = register.values.tolist()
        for node, decision in inference.seen.decisions.items():
            now[node]["output"] = decision.logits.tolist()
        for own, vector in zip(by_node, now, strict=True):
            own.append(vector)
    return by_node


def _plain(deployment: Deployment) -> Deployment:
    """The deployment with plain rounds on links with no delay, for the test vectors."""
    own, schedule = deployment.stack, deployment.schedule
    parameters, options = {"timeout": _ROUND_S, "retries": 0}, Options(merge=own.options.merge)
    stack = Stack(Deadline, parameters, own.codec, own.fill, own.prune, 0.0, options)
    fills = own.instance().tolerates_loss and not deployment.fill_refusal
    settings = PointToPointSettings(latency=0.0, loss=_LOSS if fills else 0.0)
    network = Network(deployment.network.topology, settings)
    return replace(
        deployment, network=network, stack=stack, timing=Timing(network, stack, schedule)
    )
