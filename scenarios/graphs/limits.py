"""How large a graph may be. Sizes are checked before memory is taken for them."""

from aggsim.simulator.base.errors import InputError

MAX_NODES = 5_000_000
MAX_LINKS = 20_000_000


def check_size(where: object, nodes: float = 0, links: float = 0) -> None:
    for size, limit, noun in (nodes, MAX_NODES, "nodes"), (links, MAX_LINKS, "links"):
        if size > limit:
            raise InputError(f"{where}: {round(size):,} {noun} are over the limit of {limit:,}")
