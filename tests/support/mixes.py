"""Random mixes of models, protocols, media and faults, each from one seed."""

from contextlib import suppress

import numpy as np
from rigs import pick, random_graph, random_stages
from stream_rigs import STREAMING, any_model, stream_rig

from aggsim import InputError


def any_protocol(rng):
    name = pick(rng, "sync", "deadline", "reliable", "gossip", "triggered")
    protocol = {
        "name": name,
        "codec": pick(rng, "float64", "int4"),
        "spread": pick(rng, 0, 0, 0.01),
    }
    protocol |= {key: pick(rng, True, False) for key in ("prune", "merge", "queues")}
    protocol |= {key: pick(rng, True, False, False) for key in ("reroute", "sleep")}
    protocol |= pick(rng, {}, {}, {"readout_retries": 1})
    if name != "sync":
        protocol |= {"timeout": 0.06, "retries": pick(rng, 0, 0, 2)}
    if name not in ("gossip", "triggered"):
        protocol["fill"] = pick(rng, "zero", "hold", "renormalize", "own")
    if protocol["reroute"] or "readout_retries" in protocol:
        protocol["retry_after"] = pick(rng, 0.02, 0.2)
    return protocol


def any_network(rng):
    radio = {"medium": "radio", "max_payload": pick(rng, 20, 116)}
    radio |= pick(rng, {}, {"path_loss": {"tx_dbm": -20.0, "shadowing_db": 4.0, "unit_m": 1.0}})
    span = pick(rng, 0.005, 0.1, 3.0)
    faults = {
        "crash_probability": pick(rng, 0.0, 0.3),
        "cut_probability": pick(rng, 0.0, 0.3),
        "slow_probability": pick(rng, 0.0, 0.3),
        "window": span,
        "downtime": pick(rng, None, 0.0005, span),
        "crashes": pick(rng, [], [{"node": 0, "at": span / 2, "restart": span}]),
    }
    return pick(
        rng,
        {},
        {"bandwidth": "50kbps"},
        radio | {"acks": pick(rng, True, False)},
        radio | {"mac": "tdma"},
        radio | {"mac": "tsch", "acks": pick(rng, True, True, False)},
    ) | {
        "faults": faults,
        "compute": 0.002,
        "jitter": pick(rng, 0.0, 0.003),
        "jitter_distribution": pick(rng, "uniform", "exponential"),
        "loss": pick(rng, 0.0, 0.2),
        "burst": pick(rng, None, 3.0),
        "duplicate": pick(rng, 0.0, 0.2),
        "time_limit": pick(rng, 1e4, 1e4, span),
    }


def random_mix(seed):
    rng = np.random.default_rng(seed)
    protocol, network = any_protocol(rng), any_network(rng)
    if "medium" in network:
        network["energy"] = {"chip": ("cc2420", "cc2650", "6tisch")[seed % 3]}
    if network.get("mac") == "tsch":
        network |= {"upkeep": ("msf", "orchestra")[seed % 2], "channels": (16, 4, 1, 16)[seed % 4]}
    if network.get("mac") == "tsch" and "timeout" in protocol:
        protocol["timeout"] = 2.0
    everywhere, period = pick(rng, True, False), pick(rng, None, 2000.0)
    stages = [{"nodes": n, "q": q, "features": [3]} for n, q in random_stages(rng)]
    model = (
        any_model(rng)
        if everywhere
        else pick(rng, {"stages": stages}, {"stages": stages}, STREAMING)
    )
    period = 2000.0 if "kind" in model else period
    role = pick(rng, "aggregate", "aggregate", "collect")
    one_way = not (network.get("acks") or "retry_after" in protocol or protocol.get("retries"))
    one_way &= protocol["name"] != "reliable" and not (everywhere and role == "collect")
    graph = random_graph(rng, directed=None if one_way else False)
    tables = {"format": 2, "role": role, "network": network, "protocol": protocol}
    return stream_rig(
        graph, model, ticks=3, period=period, everywhere=everywhere, seed=seed, **tables
    )


def any_batched_radio(rng):
    """A network and a protocol that the batch engine covers. Round numbers make for ties."""
    mac = pick(rng, "csma", "csma", "tdma", "tsch", "tsch")
    network = {
        "medium": "radio",
        "mac": mac,
        "max_payload": pick(rng, 12, 116, 116),
        "loss": pick(rng, 0.0, 0.0, 0.2),
        "latency": pick(rng, 0.0, 0.0, 0.00032, 0.01),
        "jitter": pick(rng, 0.0, 0.0, 0.003),
        "compute": pick(rng, 0.0, 0.00192, 0.02),
        "time_limit": pick(rng, 300.0, 300.0, 300.0, 0.016, 0.3),
        "energy": {"chip": pick(rng, "cc2420", "cc2650", "6tisch")},
    }
    if rng.random() < 0.4:
        loss = {"tx_dbm": pick(rng, -25.0, -15.0), "shadowing_db": pick(rng, 0.0, 4.0)}
        network["path_loss"] = loss | {"unit_m": 1.0}
    if mac != "tdma":
        network["acks"] = pick(rng, True, True, False)
    if mac == "csma":
        network |= {"max_backoffs": pick(rng, 4, 1), "turnaround": pick(rng, 192e-6, 0.0)}
    if mac == "tdma":
        network["slot"] = 0.005
    if mac == "tsch":
        network |= {"channels": pick(rng, 16, 2, 1), "active": pick(rng, None, None, 0.12, 3.0)}
    protocol = {
        "codec": pick(rng, "float64", "float64", "int8"),
        "fill": pick(rng, "zero", "hold", "renormalize", "own"),
        "spread": pick(rng, 0.0, 0.0, 0.002),
        **{key: pick(rng, True, False) for key in ("prune", "merge", "queues", "sleep")},
    }
    if rng.random() < 0.75:
        timeouts = {"csma": (0.00256, 0.008, 0.05), "tdma": (0.06, 0.1), "tsch": (0.15, 0.5)}[mac]
        protocol |= {"name": "deadline", "timeout": pick(rng, *timeouts)}
        protocol["retries"] = pick(rng, 0, 0, 2)
    if rng.random() < 0.15:
        protocol |= {"readout_retries": 1, "retry_after": pick(rng, 0.004, 0.1)}
    return network, protocol


def random_radio_mix(seed):
    """Settings that do not fit together are drawn again. Short periods let queues outlast ticks."""
    rng = np.random.default_rng(seed)
    while True:
        network, protocol = any_batched_radio(rng)
        everywhere, period = pick(rng, True, False), pick(rng, None, 0.01, 0.04, 0.2, 1.0, 30.0)
        stages = [{"nodes": n, "q": q, "features": [3]} for n, q in random_stages(rng)]
        model = any_model(rng) if everywhere else pick(rng, {"stages": stages}, STREAMING)
        model = pick(rng, model, model, model, {"kind": "filter"})
        role = pick(rng, "aggregate", "aggregate", "collect")
        protocol["merge"] |= everywhere and role == "collect"
        tables = {"format": 2, "role": role, "network": network, "protocol": protocol}
        sizes = {"ticks": 4, "period": period, "everywhere": everywhere, "seed": seed}
        graph = random_graph(rng)
        for edge in [*graph.edges][::2] if rng.random() < 0.2 else ():
            graph.edges[edge].update(latency=pick(rng, 0.0, 0.00064), loss=pick(rng, 0.0, 0.5))
        with suppress(InputError):
            return stream_rig(graph, model, **sizes, **tables)
