"""From a built-in name, a file or a mapping to a scenario."""

import copy
import difflib
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from importlib.resources import files
from pathlib import Path
from typing import Any

from aggsim.agents.models.settings import LocalSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.overrides import keys_set_by, override, plain
from aggsim.scenarios.config.scenario import Scenario, Table, anchored, record_for, section
from aggsim.scenarios.files.text import read_text
from aggsim.simulator.base.errors import InputError

DEFAULT = "sbm"
_LARGEST_BYTES = 10**7

Source = str | os.PathLike[str] | Mapping[str, Any]


def built_in() -> dict[str, str]:
    """The text of each built-in scenario, by name. Its first line says what it is."""
    entries = sorted((files("aggsim.scenarios") / "builtin").iterdir(), key=lambda e: e.name)
    return {
        entry.name.removesuffix(".toml"): entry.read_text("utf-8")
        for entry in entries
        if entry.name.endswith(".toml")
    }


@dataclass(frozen=True)
class Draft:
    """A scenario's table before validation, with absolute paths."""

    name: str
    table: Table
    # Its `[sweep]` table, whose paths start from `folder`.
    sweep: Any
    folder: Path
    file: Path | None = None
    # The keys that have been changed since it was loaded.
    chosen: frozenset[str] = frozenset()

    def changed(self, changes: Mapping[str, Any]) -> "Draft":
        """A copy with `changes` applied by dotted key. Their paths start from the cwd."""
        absolute = {key: anchored(plain(value), Path(), key) for key, value in changes.items()}
        table = override({**self.table, "sweep": self.sweep}, absolute, self.chosen)
        sweep = table.pop("sweep", {})
        return replace(self, table=table, sweep=sweep, chosen=self.chosen | keys_set_by(changes))

    @contextmanager
    def named_in_errors(self) -> Iterator[None]:
        """Put the scenario's file, if it has one, in front of any `InputError`."""
        try:
            yield
        except InputError as error:
            if self.file is None:
                raise
            raise InputError(f"{self.file}: {error}") from None


def load(source: Source) -> Draft:
    """Read a scenario from a built-in name, a file or a mapping, without validating it.

    A built-in name wins over a file of that name; write ./name for the file.
    """
    if isinstance(source, Mapping):
        return _draft("scenario", plain(source), None)
    known = built_in()
    if isinstance(source, str) and source in known:
        return _draft(source, tomllib.loads(known[source]), None)
    path = Path(source)
    if not path.exists():
        close = difflib.get_close_matches(str(source), known, n=1)
        hint = f"did you mean {close[0]}?" if close else f"those are {', '.join(known)}"
        raise InputError(f"{source}: there is no such file or built-in scenario; {hint}")
    return _draft(path.stem, read_toml(path), path)


def read_toml(path: Path) -> Table:
    if path.is_file() and path.stat().st_size > _LARGEST_BYTES:
        raise InputError(f"{path}: a TOML file can have at most {_LARGEST_BYTES:,} bytes")
    text = read_text(path)
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise InputError(f"{path}: not valid TOML: {error}{_toml_hint(text, error)}") from None


def _draft(name: str, table: Table, file: Path | None) -> Draft:
    folder = Path() if file is None else file.parent
    sweep = table.pop("sweep", {})
    table = _without_derived(migration.scenario_file(table))
    return Draft(name, anchored(table, folder), sweep, folder, file)


def _without_derived(table: Table) -> Table:
    """The table without the values that a run listed under `[derived]`, to derive them again.

    A value that the user has edited since is kept.
    """
    marks = migration.flat(section(table, "derived"))
    table = copy.deepcopy({name: part for name, part in table.items() if name != "derived"})
    for key, value in marks.items():
        name, _, inner = key.rpartition(".")
        part = section(table, name) if name else table
        if inner in part and part[inner] == value:
            del part[inner]
    return table


def _toml_hint(text: str, error: Exception) -> str:
    _, found, rest = str(error).rpartition("at line ")
    if not found:
        return ""
    line = text.split("\n")[int(rest.split(",")[0]) - 1].strip()
    return (
        f'\n  {line:.100}\nText goes in straight quotes ("2ms"), and decimals take a point (0.1).'
    )


def precheck(draft: Draft, *steps: Mapping[str, Any], has_stored_model: bool) -> None:
    """Refuse a mistyped scenario before torch is imported, which takes seconds.

    It applies the changes in `steps` in order and validates the result. It skips what needs torch:
    the `[model]` of a class, which declares its own keys, and the tables that a stored model
    brings.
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
