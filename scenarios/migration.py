"""The version of all that aggsim stores, and how what earlier releases stored is read today.

Release 0.1 and 0.2 both wrote format 1. Each function here takes a table as it was stored, and
returns it as today's code expects it. No other module knows what an earlier format meant.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from aggsim.scenarios.graphs.communities import digest_of, groupings
from aggsim.scenarios.intervals import wilson_interval
from aggsim.simulator.base.arrays import Floats, Ints, Sparse
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.media.radio.energy import currents_of

FORMAT = 2
# The last format that corrected a result. Figures from before it are never mixed with new ones.
_CORRECTED_IN = 2
STALE = "These results are from before the corrections that CHANGELOG.md lists."

Table = dict[str, Any]
# What decoding or migrating a damaged record raises.
MALFORMED = (ArithmeticError, AttributeError, LookupError, RecursionError, TypeError, ValueError)


class Implied(NamedTuple):
    """A rule for old defaults: a file that matches `where` gets `values` for keys it left out.

    In `where`, a tuple lists alternatives, and None stands for a key that is absent.
    """

    where: Table
    values: Table

    def applies_to(self, settings: Table) -> bool:
        choices = ((key, v if isinstance(v, tuple) else (v,)) for key, v in self.where.items())
        return all(settings.get(key) in some for key, some in choices)


_TRAINING = {"epochs": 40, "batch_size": 100, "learning_rate": 0.001, "decay": "none"}
_WITH_DEADLINES = "deadline", "gossip", "triggered"
_OPTIONS = {"name": "sync", "spread": 0.0, "merge": False, "queues": False, "sleep": False}

# Format 1's defaults, where today's differ. To change a default, put the old one here. A rule sees
# the values of those before it.
FORMAT_1_DEFAULTS = [
    Implied({"task.path": None, "task.environment": None}, {"task.kind": "source-localization"}),
    Implied({"task.environment": None}, {"task.kind": "signals"}),
    Implied(
        {"task.kind": "source-localization"},
        {"task.sources": "top-degree", "task.steps": [0, 24], "task.amplitude": [1.0, 1.0]},
    ),
    Implied({"task.kind": "signals", "task.period": None}, {"task.split": "random"}),
    Implied({"task.kind": ("signals", "forecast")}, {"task.ask": False}),
    Implied({"graph.kind": "motion"}, {"graph.ask": False, "graph.absent": "stay"}),
    Implied({"model.module": None}, {"model.kind": "aggregation"}),
    Implied({"model.kind": "aggregation"}, {"model.shift": "scaled-adjacency"}),
    Implied({"model.kind": ("pyg", None)}, {"model.standardize": False}),
    Implied({"model.kind": "streaming"}, {"model.history": 3, "model.activation": "relu"}),
    Implied({"model.kind": "edge-varying"}, {"model.activation": "relu"}),
    Implied({}, {f"training.{key}": value for key, value in _TRAINING.items()}),
    Implied({}, {f"protocol.{key}": value for key, value in _OPTIONS.items()}),
    Implied({}, {"protocol.readout_retries": None, "network.time_limit": 300.0}),
    Implied({"protocol.name": ("sync", "deadline", "reliable")}, {"protocol.fill": "renormalize"}),
    Implied({"protocol.name": _WITH_DEADLINES}, {"protocol.timeout": 0.05, "protocol.retries": 0}),
    Implied({"protocol.name": "reliable"}, {"protocol.timeout": 0.05, "protocol.retries": 10}),
    Implied({"network.medium": "radio", "network.mac": ("csma", None)}, {"network.acks": False}),
    Implied(
        {"network.mac": "tsch"},
        {
            "network.acks": True,
            "network.timeslot": 0.01,
            "network.delivery_target": False,
            "network.energy.chip": "6tisch",
        },
    ),
    Implied(
        {"network.medium": "radio"},
        {
            "network.upkeep": "none",
            "network.energy.chip": "cc2420",
            "network.energy.self_discharge": 0.0,
        },
    ),
]
# What `through_network = true` meant.
_TRUE_THEN = "link-loss"
# Format 1 spelled out these currents. Under TSCH they had no effect, and could have no other value.
_UNUSED_CURRENTS = {"transmit_ma": 17.4, "receive_ma": 18.8, "idle_ma": 18.8}

_LINK_VALUES = {"graph.missing": "refuse"} | dict.fromkeys(
    f"graph.{key}" for key in ("latency", "loss", "bandwidth", "delivery", "distance")
)
_COORDINATES = dict.fromkeys(f"graph.{key}" for key in ("x", "y", "z", "lat", "lon"))
_LINKING = dict.fromkeys(f"graph.{k}" for k in ("format", "radius", "neighbors", "min_delivery"))
_ANSWERS = {"task.per_node": False, "task.warm_up": 0} | dict.fromkeys(
    f"task.{key}" for key in ("node", "target", "labels_path", "targets_path", "missing_label")
)
_CHANGE = {"remove": 0.0, "add": 0.0, "reweight": 0.0, "factor": 2.0, "aware": True}
_BATTERY = {"sleep_ma": 0.02, "battery_mah": 2200.0, "sink_on_mains": True}

# Keys that were added after 0.1. Older sweeps lack them, and no model of format 1 is named by them.
_ADDED_LATER = [
    Implied({}, {"transfer": False} | {f"change.{key}": value for key, value in _CHANGE.items()}),
    Implied({}, dict.fromkeys(("graph.date_order", "task.date_order", "task.period"))),
    Implied({"graph.kind": "file"}, _LINK_VALUES | _COORDINATES),
    Implied({"graph.kind": "python"}, _LINK_VALUES | _LINKING),
    Implied({"task.kind": "signals"}, _ANSWERS),
    Implied({"task.kind": "forecast"}, {"task.node": None}),
    Implied({"task.kind": ("signals", "forecast")}, {"task.repeats": "refuse"}),
    Implied({}, {"model.kind": "aggregation", "model.sink": None}),
    Implied({"model.kind": "streaming"}, {"model.activation": "relu"}),
    Implied({"model.kind": "edge-varying"}, {"model.activation": "relu"}),
    Implied({}, {"task.lags": 1}),
    Implied({}, {"training.weight_decay": 0.0, "training.decay": "none"}),
    Implied({"network.medium": "radio"}, {f"network.energy.{k}": v for k, v in _BATTERY.items()}),
    Implied({"network.mac": "csma"}, {"network.acks": False, "network.max_retries": 3}),
    Implied({}, dict.fromkeys(("protocol.readout_retries", "protocol.retry_after"))),
    Implied(
        {}, {f"protocol.{k}": False for k in ("merge", "reroute", "queues", "use_late", "sleep")}
    ),
]


def format_of(table: Mapping[str, Any], where: object) -> int:
    """A table's format: today's if it names none. One from a later release is refused."""
    found = table.get("format", FORMAT)
    if type(found) is not int or found < 1:
        raise InputError(f"{where}: the format should be a whole number from 1, not {found!r}")
    if found > FORMAT:
        raise InputError(f"{where}: its format is {found}; upgrade aggsim to read it")
    return found


def is_stale(stored_format: int) -> bool:
    """Whether results of this format may have errors that have been corrected since."""
    return stored_format < _CORRECTED_IN


def flat(table: Mapping[str, Any], prefix: str = "") -> Table:
    """A table's values by their dotted keys."""
    found: Table = {}
    for key, value in table.items():
        if isinstance(value, dict):
            found |= flat(value, f"{prefix}{key}.")
        else:
            found[f"{prefix}{key}"] = value
    return found


# Scenarios, and the parts of them that models and exports keep.


def scenario_file(table: Table) -> Table:
    """A scenario file's table without format 1's default currents, which its chip now gives."""
    match table:
        case {"format": 1, "network": {"energy": dict(energy)} as network} if "chip" not in energy:
            own = {k: v for k, v in energy.items() if (k, v) not in _UNUSED_CURRENTS.items()}
            return table | {"network": network | {"energy": own}}
    return table


def scenario(table: Mapping[str, Any]) -> Table:
    """A scenario's table, with the defaults of its own format spelled out."""
    upgraded = {**table, "format": FORMAT}
    if format_of(table, "format") == 1:
        for key, value in _implied(flat(table), FORMAT_1_DEFAULTS).items():
            upgraded = _with_default(upgraded, key.split("."), value)
        match upgraded:
            case {"training": {"through_network": True} as training}:
                upgraded["training"] = training | {"through_network": _TRUE_THEN}
    return upgraded


def spells_out_defaults(table: Mapping[str, Any]) -> bool:
    """Whether its format stored every key unmarked, even derived ones and those of no effect."""
    return table.get("format") == 1


def baselines(table: Table, usual: Sequence[str]) -> list[str]:
    """The baselines that a sweep of this scenario has by default."""
    added = {"central ridge", "tuned collect", "tuned no exchange"}
    if "expert" in usual:
        added.add("no exchange")
    return [name for name in usual if table.get("format") != 1 or name not in added]


def keeps_old_baselines(table: Table) -> bool:
    """Whether a sweep makes its baselines as format 1 did, without which it could not resume.

    "No exchange" keeps the role, and is q = 1 for a user's model with such a parameter. The local
    controller follows no key of `[training]`, and for a user's model is tuned with no loss.
    """
    return table.get("format") == 1


def model(record: Table) -> Table:
    """Upgrade the record in a saved model."""
    provenance = record["provenance"]
    sections = {"model": record["model"], "training": provenance["training"]}
    own = scenario({"format": record["format"], **sections})
    provenance = provenance | {"training": own["training"]}
    return record | {"model": own["model"], "provenance": provenance}


def briefing(record: Table) -> Table:
    """Upgrade an exported node's briefing."""
    recipe = record["model"]
    sections = {"model": recipe["settings"], "protocol": record["protocol"]}
    own = scenario({"format": record["format"], **sections})
    return record | {"model": recipe | {"settings": own["model"]}, "protocol": own["protocol"]}


def _implied(settings: Table, rules: list[Implied]) -> Table:
    """The values of the rules that apply. Of two for one key, the first holds."""
    values: Table = {}
    for rule in rules:
        if rule.applies_to(values | settings):
            values = rule.values | values
    return values


def _with_default(table: Any, path: list[str], value: Any) -> Any:
    if not isinstance(table, dict):  # a mistake, which validation will name
        return table
    key, *rest = path
    if rest:
        return table | {key: _with_default(table.get(key, {}), rest, value)}
    return {key: value} | table


# Results.


def summary(record: Table) -> Table:
    """Upgrade a run's summary. One from 0.1 has only accuracies, which become its scores."""
    if "score" in record:
        return record
    count, central = record["inferences"], record["central_accuracy"]
    central_interval = wilson_interval(round(central * count), count)
    kind = {"name": "accuracy", "higher_is_better": True}
    return record | {
        "score": kind | {"value": record["accuracy"], "ci95": record["accuracy_ci95"]},
        "central_score": kind | {"value": central, "ci95": central_interval},
    }


def trial(record: Table) -> Table:
    parts = ("test", "validation")
    return record | {part: summary(record[part]) for part in parts if record.get(part)}


def manifest(record: Table) -> Table:
    """Upgrade a sweep's manifest. Its scenario keeps its format, and so its old defaults."""
    if record["format"] > 1:
        return record
    points = [
        point | {"identity": _identity(point["identity"]), "models": _models(point["identity"])}
        for point in record["points"]
    ]
    return record | {"scenario": {"format": 1} | record["scenario"], "points": points}


def _identity(settings: Table) -> Table:
    """All of a point's settings, with those that did not exist when it was stored."""
    added = _implied(settings, _ADDED_LATER)
    settings = added | _implied(added | settings, FORMAT_1_DEFAULTS) | settings
    if settings["training.through_network"] is True:
        settings["training.through_network"] = _TRUE_THEN
    if settings["model.kind"] not in ("aggregation", "ridge"):
        settings = {"model.isolated": False} | settings
    if settings.get("network.mac") == "tsch":
        currents = currents_of({"chip": "6tisch"})
        settings |= {f"network.energy.{key}": currents[key] for key in _UNUSED_CURRENTS}
    if settings["model.kind"] == "aggregation":
        settings["model.stages"] = [{"shared": None} | stage for stage in settings["model.stages"]]
    return settings


def _models(settings: Table) -> Table:
    """The settings by which format 1 named a point's models."""
    seen = ["graph.", "task.", "model.", "training."]
    if through := settings["training.through_network"]:
        seen += ["protocol.codec", "protocol.fill", "protocol.prune"]
        if through is True:
            seen += ["network.loss", "network.from_graph", "network.replay."]
        if settings["graph.kind"] == "swarm":
            seen += ["network.latency", "network.jitter", "protocol."]
    unnamed = _implied(settings, _ADDED_LATER).items()
    return {
        key: value
        for key, value in settings.items()
        if key.startswith(tuple(seen)) and (key, value) not in unnamed
    }


# What 0.1 did not keep, or got wrong.


def whole_folders(folder: Path) -> list[list[Path]]:
    """The files that 0.1 digested for a data folder, without and with the hidden ones."""
    files = sorted(file for file in folder.rglob("*") if file.is_file())
    shown = [f for f in files if not any(part[0] == "." for part in f.relative_to(folder).parts)]
    return [shown, files]


def communities(digest: str, adjacency: Sparse, count: int) -> Ints | None:
    """The communities of a model of 0.1, found by their digest. None if no grouping has it."""
    return next((own for own in groupings(adjacency, count) if digest_of(own) == digest), None)


def notes_on_standardizing(center: Floats, scale: Floats) -> list[str]:
    """0.1 weakened some of a register's entries, by a floor that followed the largest node's."""
    floor = 1e-3 * np.hypot(center, scale).max(axis=0)
    if not (np.isfinite(floor) & np.isclose(scale, floor, rtol=1e-5, atol=0)).any():
        return []
    return [
        "This model is from aggsim 0.1, whose standardizing weakened some of its inputs; train it "
        "again, or sweep into a new folder."
    ]
