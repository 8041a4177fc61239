"""Files that are fetched once, checked by hash and kept. The cache is itself a data folder."""

import gzip
import hashlib
import os
import tomllib
import zlib
from dataclasses import dataclass
from pathlib import Path

from aggsim.simulator.base.errors import InputError

_TIMEOUT_S, _RETRIES = 30, 2


def cache_folder() -> Path:
    import pooch  # with requests, it would slow every start

    return Path(os.environ.get("AGGSIM_CACHE") or pooch.os_cache("aggsim")).expanduser()


@dataclass(frozen=True)
class PublishedFile:
    """A file to download, by its `name` in a data folder. `sha256` is of the unpacked file."""

    name: str
    url: str
    sha256: str

    def within(self, folder: Path) -> Path:
        """The checked file in a user's data folder. Nothing is downloaded or written."""
        path = folder / self.name
        try:
            found = hashlib.sha256(path.read_bytes()).hexdigest()
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}. {self._by_hand(path)}") from None
        if found != self.sha256:
            raise InputError(
                f"{path}: this is not the published file (its sha256 is {found}, not "
                f"{self.sha256}). {self._by_hand(path)}"
            )
        return path

    def fetch(self) -> Path:
        """The checked file in the cache, downloaded if it is missing or damaged."""
        import pooch

        path = cache_folder() / self.name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise InputError(
                f"{path.parent}: cannot make the cache folder ({error.strerror}); "
                "set AGGSIM_CACHE to a folder that you can write to"
            ) from None
        try:
            # pooch moves a download into place only once it is checked, so workers can race.
            hashes, urls = {path.name: f"sha256:{self.sha256}"}, {path.name: self.url}
            cache = pooch.Pooch(path.parent, "", hashes, urls, retry_if_failed=_RETRIES)
            cache.fetch(path.name, downloader=_download)
        except (OSError, EOFError, zlib.error) as error:
            raise InputError(
                f"{self.name}: the download failed ({_diagnosis(error)}). {self._by_hand(path)}"
            ) from None
        except ValueError:
            raise InputError(
                f"{self.name}: the download is not the published file, whose sha256 is "
                f"{self.sha256}. {self._by_hand(path)}"
            ) from None
        return path

    def _by_hand(self, path: Path) -> str:
        unpack = ", unpack it" if self.url.endswith(".gz") else ""
        return f"Get {self.url}{unpack} and save it as {path}"


def _download(url: str, target: str, registry: object) -> None:
    import pooch

    pooch.HTTPDownloader(timeout=_TIMEOUT_S)(url, target, registry)
    content = Path(target).read_bytes()
    # By content and not by name: a server that declares the encoding has it undone in transit.
    if content.startswith(b"\x1f\x8b"):
        Path(target).write_bytes(gzip.decompress(content))


def _diagnosis(error: Exception) -> str:
    """Why a download failed, in a few words in place of the nested reprs that requests gives."""
    from requests import exceptions

    if isinstance(error, exceptions.HTTPError) and error.response is not None:
        return f"HTTP {error.response.status_code}"
    if isinstance(error, exceptions.SSLError):
        if "CERTIFICATE_VERIFY_FAILED" not in str(error):
            return "no secure connection could be made"
        return "the server's certificate is not trusted; see REQUESTS_CA_BUNDLE"
    if isinstance(error, exceptions.Timeout):
        return f"no answer in {_TIMEOUT_S} s"
    if isinstance(error, exceptions.ChunkedEncodingError):
        return "the connection broke off"
    if isinstance(error, exceptions.ConnectionError):
        return "no connection"
    return str(error)


# A week of speeds at 207 road sensors of METR-LA (Li et al.), as T-GCN (Zhao et al.) has it.

_FOLDER = "https://raw.githubusercontent.com/lehaifeng/T-GCN/219a2346f5bf68d54d91a948e7a41a08f9edc46b/data"

ROADS = PublishedFile(
    "deployments/los_adj.csv",
    f"{_FOLDER}/los_adj.csv",
    "7a6eb41e10677992b5af50f5ab187c6c05c5c3a92cb973950cfddbf857361e76",
)
SPEEDS = PublishedFile(
    "deployments/los_speed.csv",
    f"{_FOLDER}/los_speed.csv",
    "7b732d86ae32b2930595becba28aff39dacbfb2197e250fc0332e1744ce2cbf4",
)


# The books of the built-in authorship corpus.

# Where a data folder keeps its subfolder for each author.
BOOKS_FOLDER = "authorship/books"
_LIST = Path(__file__).with_name("books.toml")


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
