"""Changing a scenario's table by dotted keys, as `--set` and `--vary` do."""

import copy
import tomllib
from collections.abc import Collection, Mapping
from pathlib import PurePath
from typing import Any

import numpy as np

from aggsim.agents.models.settings import LocalSettings, ModelSettings
from aggsim.protocols.settings import ProtocolSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.defaults import with_choice
from aggsim.scenarios.config.scenario import (
    DERIVED_OPTIONS,
    Table,
    model_parameters,
    record_for,
    section,
)
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.base.settings import validate
from aggsim.simulator.media.radio.energy import currents_of

# The keys that decide which other keys their table has.
_SELECTORS = (
    "graph.kind",
    "task.kind",
    "model.kind",
    "network.medium",
    "network.mac",
    "protocol.name",
)


def parse_value(text: str) -> Any:
    """A TOML value, or else a bare string such as 1ms."""
    try:
        table = tomllib.loads(f"value = {text}")
    except tomllib.TOMLDecodeError as error:
        if text.lstrip().startswith(("[", "{")):
            raise InputError(f"cannot read {text}: {error}; is a string not quoted?") from None
        return text.strip()
    return table["value"] if len(table) == 1 else text


def split_assignment(text: str, flag: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not (equals and key.strip() and value.strip()):
        raise InputError(f"{flag} takes KEY=VALUE, not {text!r}")
    return key.strip(), value


def plain(value: Any) -> Any:
    """A copy of a Python value, in the types that TOML would give."""
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, list | tuple | range):
        return [plain(item) for item in value]
    return str(value) if isinstance(value, PurePath) else value


def override(table: Table, changes: Mapping[str, Any], chosen: Collection[str] = ()) -> Table:
    """A copy of the table with `changes` applied: whole tables, then kinds, then single values.

    A new kind drops the old one's own keys and defaults, so that `graph.kind=ring` works on a
    scenario that gives an SBM's probabilities. The keys in `chosen` were set on purpose, so their
    values never count as defaults. A value of None removes its key.
    """
    table = copy.deepcopy(table)
    if not migration.spells_out_defaults(table):  # then only the user can have set these
        chosen = {*chosen, "network.acks", *(f"protocol.{key}" for key in DERIVED_OPTIONS)}
    if (
        "graph.path" in changes
        and "path" not in record_for("graph", section(table, "graph")).model_fields
    ):
        changes = {"graph.kind": "file", **changes}
    if "task.environment" in changes:
        changes = {"task.kind": "control", **changes}
    if "model.module" in changes:
        changes = {"model.kind": "pyg", **changes}
    for key in sorted(changes, key=lambda key: (key.count("."), key not in _SELECTORS)):
        name = key.partition(".")[0]
        before = with_choice(name, dict(section(table, name))) if key in _SELECTORS else {}
        if key == "network.energy.chip":
            _forget_currents(table, {*chosen, *keys_set_by(changes)})
        _set(table, key, plain(changes[key]))
        if before and before != table[name]:
            table[name] = _carried_over(name, before, table[name], {*chosen, *keys_set_by(changes)})
    return table


def keys_set_by(changes: Mapping[str, Any]) -> set[str]:
    """The dotted keys that `changes` set, including those one level inside a whole table."""
    tables = {key: value for key, value in changes.items() if isinstance(value, Mapping)}
    return {*changes, *(f"{key}.{inner}" for key, table in tables.items() for inner in table)}


def _carried_over(name: str, before: Table, after: Table, chosen: set[str]) -> Table:
    """The section `after` a change of kind, without the old kind's own keys and defaults.

    A saved scenario spells out its kind's defaults, which must not pass for the user's choices.
    """
    known = _defaults(name, after)
    try:
        old = _defaults(name, before)
    except InputError:  # the old kind is being replaced, so it need not be valid
        return after
    return {
        key: value
        for key, value in after.items()
        if key not in old or (key in known and (f"{name}.{key}" in chosen or value != old[key]))
    }


def _forget_currents(table: Table, chosen: set[str]) -> None:
    """Remove the old chip's default currents, which a saved scenario spells out."""
    if isinstance(energy := section(table, "network").get("energy"), dict):
        for key, current in currents_of(energy).items():
            if energy.get(key) == current and f"network.energy.{key}" not in chosen:
                del energy[key]


def _defaults(name: str, part: Table) -> Table:
    if name == "protocol":
        return ProtocolSettings.defaults_for(part)
    fields = (record := record_for(name, part)).model_fields
    if record is LocalSettings:
        bare: Table = {key: part[key] for key in ("kind", "module") if key in part}
        return (
            dict(validate(record, {"kind": "pyg"} | bare, name))
            | model_parameters(bare)
            | {"kind": None}
        )
    # A radio stays a radio when its MAC changes, and keeps its acknowledgments, though both may be
    # its record's defaults.
    kept = {"medium": None, "acks": False}
    return {key: kept.get(key, field.default) for key, field in fields.items()}


def _set(table: Table, key: str, value: Any) -> None:
    parts = key.split(".")
    if (
        parts[:2] == ["model", "stages"]
        and len(parts) > 2
        and record_for("model", section(table, "model")) is ModelSettings
    ):
        stages = ModelSettings().model_dump(exclude_none=True)["stages"]
        table["model"] = {"stages": stages, **section(table, "model")}
    place: Any = table
    for depth, part in enumerate(parts):
        parent = ".".join(parts[:depth])
        last = depth == len(parts) - 1
        if isinstance(place, list):
            if not (part.isdecimal() and int(part) < len(place)):
                raise InputError(f"{key}: {parent} has {len(place)} entries, counted from 0")
            if last:
                place[int(part)] = value
            place = place[int(part)]
        elif not isinstance(place, dict):
            raise InputError(f"{key}: {parent} is a value, not a table")
        elif not last:
            place = place.setdefault(part, {})
        elif value is None:
            place.pop(part, None)
        else:
            place[part] = value
