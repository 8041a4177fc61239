"""The books of the built-in authorship corpus."""

import tomllib
from pathlib import Path

from aggsim.scenarios.datasets.download import PublishedFile
from aggsim.simulator.base.errors import InputError

# Where a data folder keeps its subfolder for each author.
BOOKS_FOLDER = "authorship/books"
_LIST = Path(__file__).with_suffix(".toml")


def published_books() -> list[PublishedFile]:
    listed = tomllib.loads(_LIST.read_text(encoding="utf-8"))
    return [PublishedFile(f"{BOOKS_FOLDER}/{name}", **source) for name, source in listed.items()]


def fetch_books() -> list[Path]:
    """The listed books in the cache. Whatever else lies there is not part of the corpus."""
    try:
        return [book.fetch() for book in published_books()]
    except InputError as error:
        raise InputError(
            f"{error}\nAll the books are listed in {_LIST}. "
            "If you have them in a folder, set task.path to it."
        ) from None
