"""A scenario: everything that decides a run's result."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, cast, get_args
from urllib.parse import unquote

from pydantic import PrivateAttr

from aggsim.agents.channel import ChannelSettings
from aggsim.agents.models.settings import (
    PYG,
    Architecture,
    LocalSettings,
    ModelSettings,
    RidgeSettings,
    StreamingSettings,
)
from aggsim.agents.training.settings import TrainingSettings
from aggsim.protocols.plugins import split_file
from aggsim.protocols.protocol import overrides
from aggsim.protocols.settings import PROTOCOLS, ProtocolSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.defaults import SUITED, suited
from aggsim.scenarios.graphs.change import Change
from aggsim.scenarios.graphs.settings import GraphSettings
from aggsim.scenarios.tasks.authorship import AuthorshipTask
from aggsim.scenarios.tasks.control import ControlKeys, ControlTask, FlockingTask
from aggsim.scenarios.tasks.field import FieldTask
from aggsim.scenarios.tasks.forecast import ForecastTask
from aggsim.scenarios.tasks.nodes import NodesTask
from aggsim.scenarios.tasks.random_signals import RandomTask
from aggsim.scenarios.tasks.signals.settings import SignalsTask
from aggsim.scenarios.tasks.source_localization import SourceLocalization
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import Seed, Settings, validate
from aggsim.simulator.media.kinds import NetworkSettings, medium_settings
from aggsim.simulator.wire.codecs import Quantizer

Table = dict[str, Any]
TaskSettings = (
    SourceLocalization
    | SignalsTask
    | AuthorshipTask
    | RandomTask
    | ForecastTask
    | FieldTask
    | FlockingTask
    | ControlTask
    | NodesTask
)

# For each table that comes in kinds: its records, and the kind without and with a path.
_KINDS = {
    "graph": (get_args(get_args(GraphSettings)[0]), "sbm", "file"),
    "task": (get_args(TaskSettings), "source-localization", "signals"),
    "model": ((ModelSettings, StreamingSettings, RidgeSettings), "aggregation", "aggregation"),
}
# Keys of a built-in protocol that are derived if they are left out.
DERIVED_OPTIONS = "spread", "merge", "queues", "sleep", "retry_after", "timeout", "retries"


class Scenario(Settings):
    """The validated settings of a run. Build one with `of`."""

    format: int = migration.FORMAT
    seed: Seed = 0
    role: Literal["aggregate", "collect"] = "aggregate"
    graph: GraphSettings
    task: TaskSettings
    model: Architecture = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    network: NetworkSettings
    protocol: ProtocolSettings
    change: Change = Change()
    # Whether a saved model may run on a graph that it was not made for.
    transfer: bool = False
    # Whether it may be tested on samples that it was trained on.
    allow_overlap: bool | None = None

    # The keys that aggsim may still derive, the values derived so far, and a floor for the timeout.
    _unset: frozenset[str] = PrivateAttr(frozenset())
    _derived: Table = PrivateAttr(default_factory=dict)
    _least_timeout_s: float = PrivateAttr(0.0)
    _is_lenient: bool = PrivateAttr(False)
    _suited: frozenset[str] = PrivateAttr(frozenset())

    @classmethod
    def of(cls, table: Mapping[str, Any]) -> "Scenario":
        given, is_lenient = migration.scenario(table), migration.spells_out_defaults(table)
        table = suited(given, task_kind(given))
        parts = {name: section(table, name) for name in (*_KINDS, "network", "protocol")}
        records = {name: record_for(name, parts[name]) for name in (*_KINDS, "network")}
        task = validate(records["task"], parts["task"], "task")
        if isinstance(task, ControlKeys):
            task = task.complete()
        # The block model plants as many communities as the task asks for.
        wanted = getattr(task, "communities", None)
        if wanted is not None and "communities" in records["graph"].model_fields:
            parts["graph"] = {"communities": wanted, **parts["graph"]}
        if records["network"] is medium_settings({}):
            for key in set(parts["network"]) - set(records["network"].model_fields):
                if any(key in record.model_fields for record in get_args(NetworkSettings)):
                    raise InputError(f'network.{key}: applies only with medium = "radio"')
        if isinstance(channel := parts["network"].get("channel"), dict):
            parts["network"] = parts["network"] | {"channel": ChannelSettings.of(channel)}
        sections = {
            "graph": validate(records["graph"], parts["graph"], "graph"),
            "task": task,
            "model": model_settings(parts["model"]),
            "network": validate(records["network"], parts["network"], "network"),
            "protocol": ProtocolSettings.of(parts["protocol"]),
        }
        scenario = validate(cls, {**table, **sections})
        scenario._is_lenient = is_lenient
        scenario._unset = frozenset(scenario._derivable() - migration.flat(table).keys())
        scenario._suited = frozenset(SUITED - migration.flat(given).keys())
        if isinstance(task, FlockingTask) and isinstance(
            scenario.protocol.stack().codec, Quantizer
        ):
            raise InputError(
                "protocol.codec: a quantizer's one range would round the neighbors' velocities to "
                'zero, and a flock that stops has a low cost for no good reason; use "float16"'
            )
        return scenario

    @property
    def unset(self) -> frozenset[str]:
        return self._unset

    @property
    def left_open(self) -> frozenset[str]:
        """The keys that the user has left out, and whose values depend on other keys."""
        return self._unset | self._suited

    @property
    def derived(self) -> Table:
        return self._derived

    @property
    def least_timeout_s(self) -> float:
        return self._least_timeout_s

    @property
    def is_lenient(self) -> bool:
        """Whether keys that have no effect are accepted, as in a stored scenario or a sweep."""
        return self._is_lenient

    def lenient(self) -> "Scenario":
        scenario = self.model_copy()
        scenario._is_lenient = True
        return scenario

    def deriving(self, values: Table) -> "Scenario":
        """A copy that has these `values`, by dotted key, wherever the user has set none."""
        own = {key: value for key, value in values.items() if key in self._unset}
        sections: dict[str, Any] = {}
        for key, value in own.items():
            name, inner = key.split(".")
            part = sections.get(name, getattr(self, name))
            if name == "protocol":
                sections[name] = ProtocolSettings.of(dict(part) | {inner: value})
            else:
                sections[name] = part.changed(**{inner: value})
        scenario = self.model_copy(update=sections)
        scenario._derived = self._derived | own
        # A protocol that was derived brings parameters of its own.
        scenario._unset = self._unset | (scenario._derivable() - self._derivable())
        return scenario

    def settled(self) -> "Scenario":
        """A copy in which every key counts as set, so that nothing more is derived."""
        scenario = self.model_copy()
        scenario._unset = frozenset()
        return scenario

    def with_least_timeout(self, timeout_s: float) -> "Scenario":
        scenario = self.model_copy()
        scenario._least_timeout_s = max(timeout_s, self._least_timeout_s)
        return scenario

    def _derivable(self) -> set[str]:
        """The keys that aggsim derives if left out. A user's protocol keeps its parameters."""
        keys = {"protocol.name", "network.time_limit"}
        if isinstance(self.task, SignalsTask):
            keys.add("task.split")
        if hasattr(self.network, "acks"):
            keys.add("network.acks")
        if self.protocol.name in [*PROTOCOLS]:
            options = [key for key in DERIVED_OPTIONS if hasattr(self.protocol, key)]
        else:
            own, options = self.protocol.stack().instance(), ["sleep"]
            if own.round_duration is not None:
                options.append("spread")
            if not overrides(own, "readout", "return_outputs"):
                options += ["merge", "queues"]
                sees_to_hops = overrides(own, "forward", "forward_output")
                if own.round_duration and own.acknowledges == "nothing" and not sees_to_hops:
                    options.append("readout_retries")
        return keys | {f"protocol.{key}" for key in options}

    def table(self) -> Table:
        """Every setting, defaults included, as a scenario file would hold it."""
        table = self.model_dump(mode="json", exclude_none=True, serialize_as_any=True)
        return map_paths(table, as_text)


def task_kind(table: Mapping[str, Any]) -> str:
    return str(record_for("task", section(table, "task")).model_fields["kind"].default)


def model_settings(table: Table) -> Architecture:
    if (record := record_for("model", table)) is not LocalSettings:
        return cast(Architecture, validate(record, table, "model"))
    table = {"kind": PYG} | table
    return validate(LocalSettings, table | model_parameters(table), "model")


def model_parameters(table: Table) -> Table:
    """The parameters of a local model's class, validated and with their defaults."""
    # Imported here because those classes need torch.
    from aggsim.agents.models.kinds import parameters

    return parameters(validate(LocalSettings, {"kind": PYG} | table, "model"))


def section(table: Mapping[str, Any], name: str) -> Table:
    part = table.get(name, {})
    if not isinstance(part, dict):
        example = {"protocol": "name", "network": "medium"}.get(name, "kind")
        raise InputError(f"{name}: should be a table, not {part!r}; did you mean {name}.{example}?")
    return part


def record_for(name: str, table: Table) -> type[Settings]:
    """The record that the graph, task, model or network table asks for."""
    if name == "network":
        return medium_settings(table)
    if name == "model" and table.get("kind", "module" in table and PYG) not in (
        False,
        "aggregation",
        "streaming",
        "ridge",
    ):
        return LocalSettings
    records, plain, with_path = _KINDS[name]
    kinds = {record.model_fields["kind"].default: record for record in records}
    implied = with_path if "path" in table else "control" if "environment" in table else plain
    kind = table.get("kind", implied if implied in kinds else plain)
    if not isinstance(kind, str) or kind not in kinds:
        raise InputError(f"{name}.kind: should be one of {', '.join(kinds)}, not {kind!r}")
    return kinds[kind]


# The settings that name files.

DATA = ("graph.path", "task.path", "task.labels_path", "task.targets_path")
PLUGINS = (
    "protocol.name",
    "protocol.codec",
    "protocol.fill",
    "task.environment",
    "task.objective",
    "network.channel.kind",
    "model.kind",
    "model.module",
)


def map_paths(value: Any, change: Callable[[Path], object], key: str = "") -> Any:
    """A copy of a scenario's table, or of its value at a dotted key, with every path changed."""
    if isinstance(value, dict):
        prefix = f"{key}." if key else ""
        return {name: map_paths(item, change, f"{prefix}{name}") for name, item in value.items()}
    if isinstance(value, str) and key in DATA:
        return str(change(Path(value)))
    if isinstance(value, str) and key in PLUGINS and (file := split_file(value)):
        return f"{change(file[0])}:{file[1]}"
    return value


def anchored(value: Any, folder: Path, key: str = "") -> Any:
    """A copy of a table or value with every path made absolute, as seen from `folder`."""
    return map_paths(value, lambda path: (folder / _expanded(path)).resolve(), key)


def as_text(path: Path) -> str:
    """A path as text for TOML: its URI if the name is not valid UTF-8."""
    try:
        return str(path).encode().decode()
    except UnicodeEncodeError:
        return path.as_uri()


def _expanded(path: Path) -> str:
    if path.parts[:1] == ("file:",):
        return unquote(str(path).removeprefix("file:"), errors="surrogateescape")
    # Path.expanduser raises for an unknown user, where this leaves a file that is not found.
    return os.path.expanduser(path)  # noqa: PTH111
