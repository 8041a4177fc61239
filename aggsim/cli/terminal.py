"""Printing with control characters escaped, and the options that commands share."""

import re
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any, Literal

import typer
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from aggsim.simulator.base.errors import ProtocolError

# What a terminal would act on: control characters except tab and newline, and bidi overrides.
_CONTROL = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def say(text: object = "", err: bool = False) -> None:
    print(_escaped(text), file=sys.stderr if err else sys.stdout)


def _escaped(text: object) -> str:
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], str(text))


def print_table(rows: Iterable[Sequence[object]], header: Sequence[str] | None = None) -> None:
    """Print a table. Cells are plain text, so a label such as [bold] is not read as markup."""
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


Set = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Change a setting. Repeat for several."),
]
Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
ON_AUTO = "auto takes the batch engine where it applies, with audits on the agents."
Engine = Annotated[Literal["agents", "batch", "auto"], typer.Option(help=ON_AUTO)]
Workers = Annotated[
    int | None, typer.Option(min=1, help="Local processes. By default, one for each core.")
]
Cluster = Annotated[
    str | None, typer.Option(metavar="ADDRESS", help="Run on this Dask scheduler instead.")
]


def overrides(assignments: list[str] | None) -> dict[str, Any]:
    from aggsim.scenarios.config.overrides import parse_value, split_assignment

    pairs = (split_assignment(text, "--set") for text in assignments or ())
    return {key: parse_value(value) for key, value in pairs}


@contextmanager
def results_only() -> Iterator[None]:
    """Keep what a user's protocol prints out of standard output, which may be parsed."""
    with redirect_stdout(sys.stderr):
        try:
            yield
        except SystemExit as error:  # wherever in a plug-in, it must not pass for a finished run
            where = traceback.format_tb(error.__traceback__)[-1].rstrip()
            raise ProtocolError(f"sys.exit was called\n{where}") from None
