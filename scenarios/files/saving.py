"""Writing results so that none is lost, half written, or taken for a formula."""

import csv
import io
import json
import os
import uuid
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from importlib import import_module
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from typing import Any

from aggsim.simulator.base.errors import InputError


def write_atomically(path: Path, content: str | bytes) -> None:
    """Write a file so that a reader finds it old or new, even if this process is killed."""
    data = content.encode(errors="backslashreplace") if isinstance(content, str) else content
    partial = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.partial")
    try:
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("wb") as file:
                file.write(data)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        if partial.parent.is_dir():
            partial.unlink(missing_ok=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turns a failure to write there, as on a full disk, into an error that names the place."""
    try:
        yield
    except OSError as error:
        raise InputError(f"{path}: cannot be written ({error.strerror})") from None


def check_writable(path: Path) -> None:
    """Raise if nothing can be created at `path`. Call it before the work, to fail early."""
    existing = next(folder for folder in (path, *path.absolute().parents) if folder.exists())
    if not existing.is_dir():
        raise InputError(f"{existing}: this is a file, not a folder")
    if not os.access(existing, os.W_OK):
        raise InputError(f"{existing}: this folder cannot be written to")


def check_new_file(path: Path) -> None:
    if path.exists():
        raise InputError(f"{path}: this file exists, and results are never overwritten")
    check_writable(path)


def check_new_folder(folder: Path) -> None:
    check_writable(folder)
    if is_taken(folder):
        raise InputError(f"{folder}: this folder is not empty, and results are never overwritten")


def is_taken(folder: Path) -> bool:
    return folder.exists() and (not folder.is_dir() or any(folder.iterdir()))


def unused(folder: Path) -> Path:
    """`folder` if it is absent or empty, or else the first such of folder-2, folder-3, ..."""
    names = (folder if n == 1 else Path(f"{folder.absolute()}-{n}") for n in count(1))
    return next(name for name in names if not is_taken(name))


def new_run_folder(name: str) -> Path:
    return unused(Path("runs") / f"{datetime.now():%Y%m%d-%H%M%S}-{name}")


def csv_text(columns: Sequence[str], rows: Iterable[Mapping[str, object]]) -> str:
    return "".join(map(_line, [columns, *([row.get(name) for name in columns] for row in rows)]))


def _line(values: Sequence[object]) -> str:
    # The writer quotes a carriage return only if its own lines end in one.
    text = io.StringIO()
    csv.writer(text, lineterminator="\r\n").writerow(map(_cell, values))
    return text.getvalue().removesuffix("\r\n") + "\n"


def _cell(value: object) -> object:
    if isinstance(value, bool | list | dict):
        return json.dumps(value, ensure_ascii=False)
    # A spreadsheet would run these as formulas. A leading apostrophe marks text.
    if isinstance(value, str) and value.lstrip().startswith(("=", "+", "-", "@")):
        return f"'{value}"
    return value


def data_frame(rows: Iterable[Mapping[str, object]]) -> Any:
    if find_spec("pandas") is None:
        raise InputError("to_frame needs pandas; pip install pandas")
    return import_module("pandas").DataFrame([*rows])
