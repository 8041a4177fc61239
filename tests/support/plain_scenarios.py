"""Random scenarios that name a graph, a task, a medium and perhaps a protocol, but no timer."""

import numpy as np
from rigs import pick

_MEDIA = [
    {},
    {"latency": "80ms", "jitter": "40ms"},
    {"bandwidth": "20kbps"},
    {"medium": "radio"},
    {"medium": "radio", "mac": "tdma"},
    {"medium": "radio", "mac": "tdma", "max_payload": 20},
    {"medium": "radio", "mac": "tsch"},
    {"medium": "radio", "mac": "tsch", "latency": "3ms", "compute": "4ms"},
]
_PROTOCOLS = None, "deadline", "reliable", "gossip", "triggered"


def plain_scenario(seed):
    """The sizes of the task and the training only keep it quick."""
    rng = np.random.default_rng(seed)
    nodes = int(rng.integers(8, 30))
    graph = pick(
        rng,
        {"kind": "geometric", "nodes": nodes, "degree": 6, "largest_component": True},
        {"kind": "grid", "rows": 3, "columns": nodes // 3},
        {"kind": pick(rng, "line", "ring", "star"), "nodes": nodes // 2 + 2},
    )
    sizes = {"train": 4, "valid": 1, "test": 2}
    scenario = {"task": {"kind": "field", "period": pick(rng, 30, 300), "warm_up": 0} | sizes}
    if graph["kind"] not in ("geometric", "grid") or pick(rng, True, False):
        stages = [{"nodes": 3, "q": 3}, {"nodes": 2, "q": 2}][: pick(rng, 1, 2)]
        task = {"kind": "random"} | sizes | pick(rng, {}, {"period": 300})
        scenario = {"task": task, "model": {"stages": stages, "selection": "spread"}}
    name = _PROTOCOLS[seed // len(_MEDIA) % len(_PROTOCOLS)]
    return scenario | {
        "seed": seed,
        "role": pick(rng, "aggregate", "aggregate", "collect"),
        "graph": graph,
        "training": {"epochs": 0},
        "network": _MEDIA[seed % len(_MEDIA)] | {"loss": pick(rng, 0, 0, 0.1)},
        "protocol": {"name": name} if name else {},
    }
