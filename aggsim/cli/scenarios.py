from typing import Annotated

import typer

from aggsim.cli.display import print_table
from aggsim.simulator.base.errors import InputError


def command(
    name: Annotated[str | None, typer.Argument(help="The scenario to print.")] = None,
) -> None:
    """List the built-in scenarios, or print one as TOML to start from."""
    from aggsim.scenarios.config.loading import built_in

    texts = built_in()
    if name is None:
        print_table((name, text.splitlines()[0].removeprefix("# ")) for name, text in texts.items())
    elif name in texts:
        print(texts[name], end="")
    else:
        raise InputError(f"there is no scenario {name!r}; the built-in ones are {', '.join(texts)}")
