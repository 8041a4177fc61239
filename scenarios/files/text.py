"""A file's bytes and text, however it was packed and encoded."""

import gzip
import json
import pickletools
import warnings
import zlib
from itertools import islice
from pathlib import Path

from aggsim.simulator.base.errors import InputError

# Counted after unpacking, so that a small gzip file cannot fill the memory.
MAX_BYTES = 256 << 20


def read_text(path: Path, encoding: str | None = None) -> str:
    """The file's text, with no byte-order mark and with "\\n" for every line ending."""
    return decode(read_bytes(path), path, encoding)


def read_bytes(path: Path) -> bytes:
    """The file's content, unpacked if it is gzipped."""
    try:
        with path.open("rb") as file:
            stream = gzip.GzipFile(fileobj=file) if file.peek(2)[:2] == b"\x1f\x8b" else file
            chunks, size = [], 0
            while size <= MAX_BYTES and (chunk := stream.read(1 << 20)):
                chunks.append(chunk)
                size += len(chunk)
    except FileNotFoundError:
        raise InputError(f"{path}: there is no such file") from None
    except (EOFError, zlib.error, gzip.BadGzipFile):
        raise InputError(f"{path}: the gzip file is cut short or damaged") from None
    except OSError as error:
        cause = "this is a folder, not a file" if path.is_dir() else error.strerror
        raise InputError(f"{path}: {cause}") from None
    if size > MAX_BYTES:
        raise InputError(f"{path}: the content is larger than the limit of {MAX_BYTES >> 20} MiB")
    return b"".join(chunks)


def decode(data: bytes, path: Path, encoding: str | None = None, fix: str = "") -> str:
    """Decode by the byte-order mark, else by `encoding`, else as UTF-8, UTF-16 or UTF-32.

    `fix` is a further way out to offer when the bytes are no such text.
    """
    detected = json.detect_encoding(data)
    if encoding is None or detected in ("utf-8-sig", "utf-16", "utf-32"):
        encoding = detected
        if detected in ("utf-8", "utf-16-le", "utf-16-be"):  # a line's end tells best
            encoding = json.detect_encoding(data[-2:]).replace("utf-8", detected)
    advice = f"save it as UTF-8 text (a spreadsheet as CSV){fix and ', or '}{fix}"
    if _is_pickle(data):
        raise InputError(f"{path}: this is a Python pickle, which is unsafe to load; {advice}")
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"{path}: there is no text encoding called {encoding!r}") from None
    except UnicodeError as error:
        line = len(data[: getattr(error, "start", 0) + 1].splitlines())
        raise InputError(
            f"{path}, line {line}: this is not {encoding.upper()} text; {advice}"
        ) from None
    if "\0" in text:
        raise InputError(f"{path}: it has zero bytes, so it is damaged or not text; {advice}")
    # Files that were joined have a mark in the middle, and DOS tools end a file with Ctrl-Z.
    text = text.replace("\ufeff", "").removesuffix("\x1a")
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")


def _is_pickle(data: bytes) -> bool:
    """Whether the bytes are a pickle, even an old one in plain text. It is parsed, never run."""
    if not data.endswith(b".") or len(data) < 5:
        return False
    try:
        with warnings.catch_warnings(action="ignore"):
            places = [place for _, _, place in islice(pickletools.genops(data), 1000)]
    except ValueError:
        return False
    return len(places) == 1000 or places[-1] == len(data) - 1
