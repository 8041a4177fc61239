"""What Octave saves by default: text, with each variable described in comments."""

import re

from aggsim.scenarios.files.rows import Rows
from aggsim.scenarios.graphs.edges import Edges
from aggsim.scenarios.graphs.formats.matrix_market import coordinates
from aggsim.scenarios.graphs.keys import FileKeys
from aggsim.scenarios.graphs.limits import check_size
from aggsim.simulator.base.errors import InputError

_OPENING = re.compile(r"(?:# Created by .*\n)?\s*# name: .*\n\s*# type: ")
_TYPE = re.compile(r"^# type: (?:global )?(.*?)\s*$", re.MULTILINE)
_SPARSE = re.compile(r"# nnz: (\d{1,18})\s+# rows: (\d{1,18})\s+# columns: (\d{1,18})\s")


def needs_own_reader(text: str, origin: str) -> bool:
    """A single dense matrix does not: it is a table under comments."""
    if not _OPENING.match(text):
        return False
    kinds = _TYPE.findall(text)
    if (
        len(kinds) != 1
        or "# ndims:" in text
        or not re.fullmatch("(sparse )?(bool )?matrix", kinds[0])
    ):
        raise InputError(
            f"{origin}: Octave's text format is read only for one real matrix; "
            "save the file with the option -v7"
        )
    return bool(kinds[0].startswith("sparse"))


def read_sparse(text: str, origin: str, keys: FileKeys) -> Edges:
    if not (sizes := _SPARSE.search(text)):
        raise InputError(f"{origin}: the sizes of the sparse matrix are missing")
    count, nodes, columns = map(int, sizes.groups())
    check_size(origin, nodes, count)
    if nodes != columns:
        raise InputError(f"{origin}: an adjacency matrix is square, not {nodes} by {columns}")
    table = Rows(text, origin, keys.changed(delimiter=" ", comments=True)).table(0, header=False)
    if (len(table), len(table.columns)) != (count, 3):
        raise InputError(
            f"{origin}: {count:,} entries of three numbers should follow; is the file cut short?"
        )
    return coordinates(table, nodes, False, keys)
