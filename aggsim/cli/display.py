"""Printing for people. Everything goes through here, so that users' text stays text."""

import re
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# What a terminal would obey: control characters but tab and newline, and changes of direction.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def say(text: object = "", err: bool = False) -> None:
    print(_escaped(text), file=sys.stderr if err else sys.stdout)


def _escaped(text: object) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] | None = None) -> None:
    """Cells are plain text, so a label such as [bold] stays what it is."""
    table = Table(box=box.SIMPLE_HEAD if header else None, show_header=bool(header), pad_edge=False)
    for title in header or ():
        table.add_column(Text(_escaped(title)), overflow="fold")
    for row in rows:
        table.add_row(*(Text(_escaped(cell)) for cell in row))
    console = Console()
    if not console.is_terminal:
        console.width = 10_000
    with console.capture() as capture:
        console.print(table)
    print("\n".join(line.rstrip() for line in capture.get().strip("\n ").splitlines()))
