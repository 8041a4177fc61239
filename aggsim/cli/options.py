"""The options that several commands have."""

import sys
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Annotated, Any, Literal

import typer

from aggsim.simulator.base.errors import ProtocolError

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
