"""A file's bytes and text, however it was packed and encoded."""

import codecs
import gzip
import zlib
from pathlib import Path

from aggsim.simulator.base.errors import InputError

# Counted after unpacking, so that a small gzip file cannot fill the memory.
MAX_BYTES = 256 << 20

# UTF-32 comes first, because its little-endian mark begins with that of UTF-16.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_FOREIGN = {
    b"PK\x03\x04": "a zip archive or spreadsheet workbook",
    b"\xd0\xcf\x11\xe0": "a spreadsheet workbook",
    b"PAR1\x15": "Parquet",
    b"\x89HDF": "HDF5",
    b"\x89PNG": "a picture",
    b"\xff\xd8\xff": "a picture",
    b"%PDF-": "PDF",
    b"BZh91AY": "a bzip2 archive",
    b"\xfd7zXZ": "an xz archive",
    **{bytes([0x80, version]): "a Python pickle" for version in range(2, 6)},
}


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
    """Decode by the byte-order mark, else by `encoding`, else as UTF-8. Nothing is guessed.

    `fix` is a second way out to offer when the bytes do not decode.
    """
    marked = next((name for mark, name in _MARKS if data.startswith(mark)), None)
    encoding = marked or encoding or _unmarked_utf16(data) or "utf-8"
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"{path}: there is no text encoding called {encoding!r}") from None
    except UnicodeError as error:
        start = getattr(error, "start", 0)
        line = _newlines(data[:start].decode(encoding, "replace")).count("\n") + 1
        raise InputError(
            f"{path}, line {line}: this is not {encoding.upper()} text (byte {data[start]:#04x}); "
            f"save the file as UTF-8{fix and ', or '}{fix}"
        ) from None
    if "\0" in text:
        raise InputError(f"{path}: this is not a text file, or it is damaged (it has zero bytes)")
    # Files that were joined have a mark in the middle, and DOS tools end a file with Ctrl-Z.
    return _newlines(text.replace("\ufeff", "").removesuffix("\x1a"))


def foreign_format(data: bytes) -> str | None:
    """What to call the content, if it is binary."""
    for opening, name in _FOREIGN.items():
        if data.startswith(opening):
            return name
    wide = data.startswith(tuple(mark for mark, _ in _MARKS)) or _unmarked_utf16(data)
    return "binary data" if data[:1000].count(0) > 2 and not wide else None


def _unmarked_utf16(data: bytes) -> str | None:
    """Mostly Latin text in UTF-16 has a zero in every other byte, which UTF-8 text never has."""
    even, odd = data[0:400:2], data[1:400:2]
    if odd.count(0) > len(odd) / 2 > even.count(0) * 10:
        return "utf-16-le"
    if even.count(0) > len(even) / 2 > odd.count(0) * 10:
        return "utf-16-be"
    return None


def _newlines(text: str) -> str:
    return text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
