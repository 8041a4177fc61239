"""The command line: each command imports its work only when it runs."""

import io
import sys
from typing import Annotated

import typer

import aggsim
from aggsim.cli.checks import check_protocol, graph
from aggsim.cli.deploying import export, node
from aggsim.cli.running import run, scenarios
from aggsim.cli.sweeping import report, reproduce, sweep
from aggsim.cli.terminal import say
from aggsim.simulator.base.errors import InputError, ProtocolError

app = typer.Typer(
    add_completion=False,
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
)
for command in run, scenarios, check_protocol, sweep, report, reproduce, graph, export, node:
    app.command(short_help=command.__doc__)(command)


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"aggsim {aggsim.__version__}")
        raise typer.Exit


@app.callback()
def _describe(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    """Simulate graph neural networks that run on the network itself."""


def main() -> None:
    """Run the command line. Bad input exits with status 2, and a failing protocol with 1."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # a label may not fit the terminal's encoding
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(prog_name="aggsim")
    except (InputError, OSError) as error:
        say(f"error: {error}", err=True)
        sys.exit(2)
    except MemoryError as error:
        say(f"error: out of memory; use a smaller graph or model, or fewer samples ({error})", True)
        sys.exit(2)
    except ProtocolError as error:
        say(f"protocol error: {error}", err=True)
        sys.exit(1)
