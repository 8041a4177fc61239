from typing import Annotated

import typer

import aggsim
from aggsim.cli import options
from aggsim.cli.display import say


def command(
    name: Annotated[str, typer.Argument(help="A registered name, file.py:Class or module:Class.")],
    settings: options.Set = None,
) -> None:
    """Check that a protocol finishes, is deterministic and is exact. Status 1 if it fails."""
    given = options.overrides(settings)
    parameters = {key.removeprefix("protocol."): value for key, value in given.items()}
    with options.results_only():
        result = aggsim.check_protocol(name, **parameters)
    say(result)
    raise typer.Exit(0 if result else 1)
