"""Find each author's texts."""

from pathlib import Path

from aggsim.scenarios.datasets.books import BOOKS_FOLDER, fetch_books
from aggsim.simulator.base.errors import InputError


def find_texts(path: str | None) -> dict[str, list[Path]]:
    """Each author's files, in an order that does not depend on the file system.

    `path` has a subfolder for each author, or is a data folder. None is the built-in corpus.
    """
    texts: dict[str, list[Path]] = {}
    for file in sorted(fetch_books() if path is None else _files(Path(path)), key=_names):
        texts.setdefault(file.parent.name, []).append(file)
    if len(texts) < 2:
        raise InputError(
            f"task.path: {path} should have a subfolder of .txt files for each of at least two "
            f"authors, there or under {BOOKS_FOLDER}, but it has {len(texts)}. "
            "Leave the key out to download the built-in books."
        )
    return texts


def _files(folder: Path) -> list[Path]:
    if not folder.is_dir():
        raise InputError(f"task.path: {folder} is not a folder")
    if (folder / BOOKS_FOLDER).is_dir():
        folder /= BOOKS_FOLDER
    try:
        return [
            file
            for author in _visible(folder)
            if author.is_dir()
            for file in _visible(author)
            if file.name.lower().endswith((".txt", ".txt.gz"))
        ]
    except OSError as error:
        raise InputError(f"task.path: {error.filename}: {error.strerror}") from None


def _visible(folder: Path) -> list[Path]:
    return [entry for entry in folder.iterdir() if not entry.name.startswith(".")]


def _names(file: Path) -> tuple[str, str]:
    return file.parent.name, file.name
