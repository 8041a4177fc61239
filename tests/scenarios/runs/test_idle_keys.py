"""Each key is changed in turn, on every medium. It changes the result, or it is refused."""

import numpy as np
import pytest

import aggsim
from aggsim.scenarios.migration import flat

# Harsh enough for every limit to be met.
HARSH = {"graph": {"kind": "geometric", "nodes": 14, "degree": 4}, "network": {"loss": 0.25}}
HARSH |= {"training": {"epochs": 0}, "task": {"train": 6, "valid": 1, "test": 5}}
ONCE = {"task.kind": "random", "model.stages": [{"nodes": 4, "q": 3}]}
STREAM = {"task.kind": "field", "task.period": 30, "task.warm_up": 0}
RADIO = {"network.medium": "radio"}
RANGED = RADIO | {"network.path_loss.unit_m": 150}
CASES = {
    "links": ONCE,
    "links, stream": STREAM,
    "links, attention": STREAM
    | {"model": {"module": "torch_geometric.nn:GAT", "hidden_channels": 2, "num_layers": 1}},
    "links, collect": STREAM | {"role": "collect"},
    "csma": ONCE | RADIO | {"network.path_loss.unit_m": 300, "protocol.spread": 0},
    "csma, stream": STREAM | RADIO,
    "tdma": ONCE | RANGED | {"network.mac": "tdma"},
    "tsch": ONCE | RANGED | {"network.mac": "tsch", "network.acks": False},
    "tsch, stream": STREAM | RADIO | {"network.mac": "tsch"},
    "tsch, collect": STREAM | RADIO | {"network.mac": "tsch", "role": "collect"},
}
# For the keys that are not simply halved, doubled or switched, and those that are unset.
OTHER = {
    "network.jitter": [0.004],
    "network.latency": [0.004],
    "network.compute": [0.004],
    "network.duplicate": [0.5],
    "network.burst": [4],
    "network.header_bytes": [40],
    "network.max_payload": [3],
    "network.max_retries": [0],
    "network.max_backoffs": [0],
    "network.time_limit": [0.0005],
    "network.delivery_target": [0.1],
    "network.channels": [1],
    "network.active": [2],
    "network.slot": [0.02],
    "network.upkeep": ["none"],
    "network.jitter_distribution": ["exponential"],
    "network.jitter_shape": [2],
    "network.replay.at": [1],
    "network.energy.chip": ["cc2650"],
    "network.path_loss.shadowing_db": [40],
    "network.path_loss.unit_m": [1500],
    "network.path_loss.tx_dbm": [-20],
    "network.path_loss.busy_dbm": [-200],
    "network.faults.crash_probability": [0.5],
    "network.faults.cut_probability": [0.5],
    "network.faults.slow_probability": [0.5],
    "network.faults.window": [1],
    "network.faults.downtime": [1],
    "protocol.codec": ["int4"],
    "protocol.fill": ["zero", "hold"],
    "protocol.spread": [0.0007, 0.01],
    "protocol.retries": [1],
    "protocol.readout_retries": [1],
    "protocol.retry_after": [0.5],
    "change.factor": [3],
}
CHOOSING_THE_CASE = {"network.medium", "network.mac", "protocol.name", "change.remove"}
# These can matter, though not in so small a case: limits that it never meets, and allowances.
UNMET = {"protocol.queues", "protocol.timeout", "protocol.use_late", "protocol.reroute"}
UNMET |= {"network.channels", "network.active", "change.reweight"}


def others(key, value):
    if key in OTHER:
        return OTHER[key]
    return [not value] if isinstance(value, bool) else [type(value)(value / 2), value * 2 or 0.3]


def result(run):
    summary = run.summary.model_dump(exclude={"engine", "notes"})
    return summary, np.nan_to_num(run.outputs).tolist()


@pytest.mark.parametrize("case", CASES)
def test_a_key_changes_the_result_or_is_refused(case):
    usual = aggsim.run(HARSH, CASES[case])
    settings = flat({name: usual.scenario[name] for name in ("network", "protocol", "change")})

    def matters(key, value):
        try:
            return result(
                aggsim.run(HARSH, CASES[case] | {key: value}, model=usual.model)
            ) != result(usual)
        except aggsim.InputError:
            return True

    keys = (
        k for k in settings | OTHER if k not in CHOOSING_THE_CASE | UNMET and settings.get(k) != []
    )
    idle = [k for k in keys if not any(matters(k, v) for v in others(k, settings.get(k)))]
    assert not idle, " ".join(idle)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (RADIO | {"network.mac": "tsch", "network.turnaround": 0}, "turnaround.*under TSCH"),
        (RANGED | {"network.mac": "tsch", "network.path_loss.busy_dbm": -80}, "busy_dbm.*CSMA"),
        (RADIO | {"network.acks": False, "network.max_retries": 5}, "max_retries.*network.acks"),
        (RADIO | {"network.energy.battery_mah": 100}, "battery_mah.*task.period"),
        ({"protocol.sleep": True}, "sleep.*without a radio"),
        ({"protocol.fill": "zero", "role": "collect"}, "fill.*without rounds"),
        ({"model": CASES["links, attention"]["model"], "protocol.fill": "renormalize"}, "PyG"),
    ],
)
def test_the_refusal_says_why_and_format_1_still_runs(changes, message, tmp_path):
    changes = {"task.kind": "random", **({} if "model" in changes else ONCE), **changes}
    with pytest.raises(aggsim.InputError, match=message):
        aggsim.run(HARSH, changes)
    aggsim.run(HARSH | {"format": 1}, changes, out=tmp_path)
    assert aggsim.run(tmp_path / "scenario.toml", model=tmp_path).summary.inferences == 5


def test_in_a_sweep_it_is_enough_that_a_key_matters_somewhere(tmp_path):
    changes = ONCE | RADIO | {"network.turnaround": 0, "sweep.baselines": False}
    with pytest.raises(aggsim.InputError, match="turnaround: it has no effect"):
        aggsim.sweep(HARSH, overrides=changes, vary={"network.mac": ["tsch"]}, out=tmp_path)
    macs = {"network.mac": ["tsch", "csma"]}
    sweep = aggsim.sweep(HARSH, overrides=changes, vary=macs, seeds=1, out=tmp_path, workers=1)
    assert [point.n for point in sweep.points] == [1, 1]
