"""Writing a report's files, without touching any that a user made or edited.

Each file ends in a seal: a digest of its name and content. A copy under another name and an
edited figure both fail the check, and so count as the user's.
"""

import hashlib
import zlib
from collections.abc import Mapping
from pathlib import Path

from aggsim.scenarios.files.saving import check_writable, write_atomically
from aggsim.scenarios.report.page import FIGURES
from aggsim.simulator.base.errors import InputError

# A PNG file's closing chunk, which has to stay last.
_PNG_END = 12


def publish(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the folder's report with `files`, or else change nothing."""
    paths = {folder / name: content for name, content in files.items()}
    for path in paths:
        check_writable(path.parent)
        if (path.exists() or path.is_symlink()) and not _is_ours(path):
            raise InputError(
                f"{path}: aggsim did not write this file, or it has been edited since; "
                f"move or rename it, then run: aggsim report {folder}"
            )
    for path, content in paths.items():
        write_atomically(path, _sealed(path, content))
    for path in (folder / FIGURES).glob("*"):
        if path not in paths and path.suffix in (".svg", ".png", ".gif") and _is_ours(path):
            path.unlink(missing_ok=True)


def _seal(path: Path, content: bytes) -> bytes:
    digest = hashlib.sha256(path.name.encode(errors="replace") + content).hexdigest()[:16].encode()
    if path.suffix != ".png":
        return b"<!-- aggsim %s -->\n" % digest
    chunk = b"tEXtaggsim\0" + digest
    return (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)


def _place(path: Path, content: bytes) -> int:
    return len(content) - (_PNG_END if path.suffix == ".png" else 0)


def _sealed(path: Path, content: bytes) -> bytes:
    place = _place(path, content)
    return content[:place] + _seal(path, content) + content[place:]


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    try:
        found = path.read_bytes()
    except OSError:
        return False
    end = _place(path, found)
    return _sealed(path, found[: end - len(_seal(path, b""))] + found[end:]) == found
