"""Random mixes of everything: media, faults, protocols, readouts, models and streams."""

import os

import numpy as np
import pytest
from mixes import random_mix

from aggsim.agents.engines.outcome import difference
from aggsim.scenarios.runs.measuring import measure
from aggsim.scenarios.runs.summarizing import battery
from aggsim.simulator.journal import Journal

CAUSES = {"loss", "collision", "half-duplex", "channel-access", "crash", "cut"}
CAUSES |= {"asleep", "weak", "no-cell"}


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
        # Link by link, the fast paths count what the journal has.
        engine, links = r.engine(), r.experiment.deployment.network.topology.outward
        repeated, expected = [*engine.run(r.samples())], np.zeros_like(engine.on_links)
        for packet, receivers in journal.sent:
            expected[[links[packet.sender][receiver] for receiver in receivers], 0] += 1
        for packet, receiver, _, cause in journal.fates:
            expected[links[packet.sender][receiver], 1] += cause is not None
        assert (engine.on_links == expected).all(), seed
        for result, outcome, again in zip(results, outcomes, repeated, strict=True):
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
