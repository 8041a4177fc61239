"""Folders of runs and sweeps with chosen figures, made without simulating anything."""

from itertools import product

from aggsim.scenarios import migration
from aggsim.scenarios.runs.results import Details, Inference, Summary
from aggsim.scenarios.runs.run import Run
from aggsim.scenarios.runs.run_folder import save_run
from aggsim.scenarios.sweeps.records import Manifest, PointRecord, Store, Trial

AXES = {"model.stages.0.q": [1, 2, 4], "model": ["single-node", "multinode"]}


def summary(accuracy, answered=1, **changes):
    counts = ("rounds", "readout_hops", "header_bytes", "in_flight", "late", "filled")
    fields = dict.fromkeys(counts, 0) | dict.fromkeys(("messages", "frames", "delivered"), 10)
    fields |= dict.fromkeys(("max_logit_error", "overlap", "airtime_s", "energy_j"))
    fields |= dict.fromkeys(("accuracy", "balanced_accuracy", "central_accuracy"), accuracy)
    latency = dict.fromkeys(("mean", "p50", "p95", "p99", "max"), 0.004)
    fields |= {
        "inferences": 4,
        "answered": answered,
        "accuracy_ci95": (0, 1),
        "majority_rate": 0.25,
        "payload_bytes": 100,
        "readout_complete": answered,
        "latency_s": latency if answered else None,
        "engine": "agents",
        "graph": {"nodes": 4, "links": 6},
        "selected": [0],
        "classes": [0],
        "confusion": [[4, 0]],
        "dropped": {},
        "counters": {},
        "stalls": {},
        "notes": [],
    }
    return Summary(**migration.summary(fields | changes))


def store_sweep(folder, axes, outcome, seeds=1, baselines=(), name="study"):
    """`outcome(values, baseline, seed)` is a summary, a central accuracy, an error, or None."""
    followed = {
        key: axis for key, axis in axes.items() if not key.startswith(("model", "training"))
    }
    points = []
    for baseline in (None, *baselines):
        keys = followed if baseline else axes
        for names in product(*keys.values()):
            values = dict(zip(keys, names, strict=True))
            identity = {"network.jitter": 0.0} | {key: _settled(v) for key, v in values.items()}
            points.append(PointRecord(values=values, baseline=baseline, identity=identity))
    store = Store(folder)
    pairs = {key: [(value, value) for value in axis] for key, axis in axes.items()}
    store.save_manifest(
        Manifest(name=name, scenario={}, axes=pairs, seeds=range(seeds), points=points, versions={})
    )
    for point, seed in product(points, range(seeds)):
        result = outcome(point.values, point.baseline, seed)
        if result is not None:
            names = {Summary: ["test", "validation"], float: ["central_accuracy"], str: ["error"]}
            fields = dict.fromkeys(names[type(result)], result)
            store.save_trial(Trial(point=point.id, seed=seed, **fields))


def _settled(value):
    return float(value[:-2]) / 1000 if str(value).endswith("ms") else value


def store_run(folder, names, **changes):
    """Four nodes and four classes, both called `names`. Of four inferences, two are right."""
    inferences = [
        Inference.model_construct(label=label, correct=correct, latency_s=latency_s)
        for label, correct, latency_s in zip(
            names, (True, False, True, False), (0.008, 0.004, 0.002, None), strict=True
        )
    ]
    totals = summary(
        0.5,
        answered=0.75,
        classes=names,
        selected=[names[2], names[0], names[1]],
        confusion=[[1, 0, 0, 0, 0], [1, 0, 0, 0, 0], [0, 0, 1, 0, 0], [0, 0, 0, 0, 1]],
        dropped={"crash": 1, "loss": 3},
        counters=dict.fromkeys(names, 1),
        stalls={f"node {names[0]} waited": 1},
        notes=names,
    )
    details = {
        "labels": names,
        "stages": [[2, 0, 1], [2, 0]],
        "frames": [4, 1, 3, 2],
        "bytes": [40, 10, 30, 20],
        "energy_j": None,
        "positions": [(0, 0), (1, 0), (0, 1), (1, 1)],
        "edges": [(0, 1), (0, 2), (2, 3)],
        "register_values": [[1, -2, 0.5]],
        "register_times_s": [0, 0.001, 0.003],
    }
    run = Run(totals, inferences, {"graph": {"path": names[0]}}, None)
    save_run(run, Details(**details | changes), b"", folder)
