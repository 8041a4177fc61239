"""A run's folder: writing it, and reading it back."""

import json
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import tomli_w
from pydantic import ValidationError

from aggsim.scenarios.files.text import read_text
from aggsim.scenarios.results import FORMAT, Details, Inference, Record, Summary
from aggsim.scenarios.saving import csv_text, unused, versions, write_atomically
from aggsim.scenarios.scenario import Table
from aggsim.simulator.errors import InputError

R = TypeVar("R", bound=Record)


@dataclass(frozen=True, repr=False)
class Run:
    """The result of `aggsim.run`."""

    summary: Summary
    inferences: list[Inference]
    # Every setting, defaults included.
    scenario: Table
    # Where it was saved, if it was.
    folder: Path | None

    def __repr__(self) -> str:
        return f"Run(accuracy={self.summary.accuracy}, inferences={len(self.inferences)})"


def save_run(run: Run, details: Details, model: bytes, folder: Path) -> Path:
    """Returns where it went: beside `folder`, if something else has taken that meanwhile."""
    while True:
        target = unused(folder)
        target.mkdir(parents=True, exist_ok=True)
        try:
            (target / "scenario.toml").touch(exist_ok=False)
            break
        except FileExistsError:
            continue
    columns = [name for name in Inference.model_fields if name != "logits"]
    contents = {
        "scenario.toml": tomli_w.dumps(run.scenario),
        "versions.json": json.dumps(versions(), indent=2) + "\n",
        "model.safetensors": model,
        "inferences.csv": csv_text(columns, map(dict, run.inferences)),
        "details.json": details.model_dump_json() + "\n",
        # Last, so that a folder with a summary is whole.
        "summary.json": run.summary.model_dump_json(indent=2) + "\n",
    }
    for name, content in contents.items():
        write_atomically(target / name, content)  # type: ignore[arg-type]
    return target


def read_record(kind: type[R], path: Path) -> R:
    """Read a stored record, refusing one from a later release."""
    try:
        table = json.loads(read_text(path))
        if isinstance(table, dict) and table.get("format", FORMAT) != FORMAT:
            raise InputError(f"{path}: its format is {table['format']}; upgrade aggsim to read it")
        return kind.model_validate(table)
    except (json.JSONDecodeError, ValidationError) as error:
        raise InputError(f"{path}: damaged ({str(error).splitlines()[0]})") from None


def read_scenario(folder: Path) -> Table:
    try:
        return tomllib.loads(read_text(folder / "scenario.toml"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{folder / 'scenario.toml'}: damaged ({error})") from None
