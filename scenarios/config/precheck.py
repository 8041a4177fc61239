"""Refusing a mistyped scenario before torch is imported, which takes seconds."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from aggsim.agents.models.settings import LocalSettings
from aggsim.scenarios.config.loading import Draft
from aggsim.scenarios.config.scenario import Scenario, Table, record_for, section


def precheck(draft: Draft, *steps: Mapping[str, Any], has_stored_model: bool) -> None:
    """Check the draft as each of the changes in turn leaves it, but for what needs torch.

    That is the `[model]` of a class, which declares its own keys, and what a stored model brings.
    """
    table = _without(draft.table, "training") if has_stored_model else draft.table
    if has_stored_model or any(map(_names_a_class, [{"model": section(table, "model")}, *steps])):
        table, steps = _without(table, "model"), tuple(_without(step, "model") for step in steps)
    draft = replace(draft, table=table)
    for step in steps:
        draft = draft.changed(step)
    Scenario.of(draft.table)


def _names_a_class(changes: Mapping[str, Any]) -> bool:
    keys = {key: changes[f"model.{key}"] for key in ("kind", "module") if f"model.{key}" in changes}
    tables = (dict(table) for table in (changes.get("model"), keys) if isinstance(table, Mapping))
    return any(record_for("model", table) is LocalSettings for table in tables)


def _without(table: Mapping[str, Any], name: str) -> Table:
    return {key: value for key, value in table.items() if key.partition(".")[0] != name}
