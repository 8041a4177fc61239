"""Random mixes of everything: media, faults, protocols, readouts, models and streams."""

import os

import numpy as np
import pytest
from rigs import pick, random_graph, random_stages
from stream_rigs import STREAMING, any_model, stream_rig

from aggsim.agents.engines.outcome import difference
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.summarizing import battery
from aggsim.simulator.bus import Journal

CAUSES = {"loss", "collision", "half-duplex", "channel-access", "crash", "cut"}
CAUSES |= {"asleep", "weak", "no-cell"}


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


def test_every_mix_ends_balances_and_repeats():
    """Set AGGSIM_MIXES for a longer run."""
    causes = set()
    for seed in range(int(os.environ.get("AGGSIM_MIXES", 150))):
        r, journal = random_mix(seed), Journal()
        results = list(r.engine().each(r.samples(), 0, journal))
        outcomes = [result.outcome for result in results]
        ledgers = [outcome.ledger for outcome in outcomes]
        assert len(journal.fates) == sum(
            ledger.messages - ledger.in_flight for ledger in ledgers
        ), seed
        for result, outcome, again in zip(results, outcomes, r.agents(), strict=True):
            ledger, energy_j = outcome.ledger, result.ending.energy_j
            assert (
                ledger.messages == ledger.delivered + ledger.dropped.total() + ledger.in_flight
            ), seed
            missed = outcome.logits is None or np.isnan(outcome.logits).any()
            assert missed == (outcome.stall is not None), seed
            assert difference(outcome, again, 0) is None, seed
            assert energy_j is None or (energy_j >= 0).all(), seed
            causes |= set(ledger.dropped)
        # Whatever happened on the way, a whole and exact exchange gives the central outputs.
        stack = r.experiment.deployment.stack
        crashed = r.experiment.scenario.network.faults.breaks_things
        if r.experiment.scenario.protocol.codec == "float64" and not (
            stack.instance().approximate or crashed
        ):
            for outcome, central in zip(outcomes, r.central(), strict=True):
                if outcome.stall or outcome.ledger.filled or not outcome.readout_complete:
                    break
                np.testing.assert_allclose(outcome.logits, central, atol=1e-9, err_msg=str(seed))
    assert causes == CAUSES


def test_in_every_mix_the_causes_add_up_to_the_energy_and_the_lifetime():
    macs = set()
    for seed in range(int(os.environ.get("AGGSIM_MIXES", 150))):
        r = random_mix(seed)
        radio, deployment = r.experiment.scenario.network, r.experiment.deployment
        if radio.medium != "radio" or deployment.schedule.ticks is None:
            continue
        measured = measure(r.experiment, r.model, r.samples(), "agents")
        figures = battery(measured, r.experiment)
        mean, worst = ([current for _, current in causes] for _, causes in figures["current_ua"])
        assert min(*mean, *worst) >= 0 and sum(mean) <= sum(worst) * (1 + 1e-12), seed
        assert figures["lifetime_days"] == pytest.approx(2_200_000 / sum(worst) / 24), seed
        # The ledgers add up each tick's joules on their own.
        ticks_j = [outcome.ledger.energy_j for outcome in measured.outcomes]
        batteries = deployment.network.topology.nodes - len(deployment.gateways)
        from_mains_j = measured.energy_j[[*deployment.gateways]].sum()
        from_batteries_j = batteries * sum(mean[:3]) * 1e-6 * 3 * 2000
        assert from_batteries_j + from_mains_j == pytest.approx(np.mean(ticks_j)), seed
        if figures["current_ua"].mean.upkeep:
            macs.add(radio.mac)
    assert macs == {"csma", "tdma", "tsch"}
