"""A run's folder: writing it, and reading it back."""

import io
import json
import tomllib
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import numpy as np
import tomli_w
from pydantic import BaseModel, ValidationError

from aggsim.scenarios.config.scenario import Table
from aggsim.scenarios.files.saving import csv_text, unused, write_atomically, writing
from aggsim.scenarios.files.text import read_bytes, read_text
from aggsim.scenarios.migration import MALFORMED, format_of
from aggsim.scenarios.runs.results import Details, Inference, json_text, versions
from aggsim.simulator.base.errors import DamagedError, InputError

if TYPE_CHECKING:  # it needs torch, and reading a folder does not
    from aggsim.scenarios.runs.run import Run

R = TypeVar("R", bound=BaseModel)


class NotSavedError(InputError):
    """A run has ended, but its files could not be written. `run` has its results."""

    run: "Run"


def save_run(run: "Run", details: Details, model: bytes, folder: Path) -> Path:
    """Write a run's files, and return their folder.

    That is beside `folder` if something else has taken it meanwhile. A failure leaves the folder
    empty, so that the same command can be given again.
    """
    columns = [name for name in Inference.model_fields if name != "logits"]
    contents: dict[str, str | bytes] = {
        "scenario.toml": tomli_w.dumps(run.scenario),
        "versions.json": json.dumps(versions(), indent=2) + "\n",
        "model.safetensors": model,
        "inferences.csv": csv_text(columns, map(dict, run.inferences)),
        "details.json": json_text(details),
        **_arrays(run),
        # Last, so that a folder with a summary is whole.
        "summary.json": json_text(run.summary, indent=2),
    }
    with writing(folder):
        target = _claim(folder)
    try:
        for name, content in contents.items():
            write_atomically(target / name, content)
    except BaseException:
        for name in contents:
            (target / name).unlink(missing_ok=True)
        raise
    return target


def _arrays(run: "Run") -> dict[str, bytes]:
    """The file outputs.npz, unless inferences.csv has it all: one class for each inference."""
    if run.outputs is None or run.targets is None or run.targets.ndim == 1:
        return {}
    np.savez(
        file := io.BytesIO(), outputs=run.outputs, targets=run.targets, nodes=np.array(run.nodes)
    )
    return {"outputs.npz": file.getvalue()}


def _claim(folder: Path) -> Path:
    while True:
        target = unused(folder)
        target.mkdir(parents=True, exist_ok=True)
        with suppress(FileExistsError):
            (target / "scenario.toml").touch(exist_ok=False)
            return target


def read_record(kind: type[R], path: Path, migrate: Callable[[Table], Table] = dict) -> R:
    """Read a stored record, refusing one from a later release."""
    data = read_bytes(path)
    try:
        table = json.loads(data)
        format_of(table, path)
        return kind.model_validate(migrate(table))
    except InputError:
        raise
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"]))
        complaint = first["msg"].removeprefix("Value error, ")
        cause = f"{key}: {complaint}" if key else complaint
    except MALFORMED as error:
        cause = str(error).partition("\n")[0]
    raise DamagedError(f"{path}: damaged ({cause})")


def read_scenario(folder: Path) -> Table:
    try:
        return tomllib.loads(read_text(folder / "scenario.toml"))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{folder / 'scenario.toml'}: damaged ({error})") from None
