"""What cannot work where links move, and why."""

from collections.abc import Sequence

from aggsim.agents.setup.phases import Phase
from aggsim.agents.setup.shift import ShiftKind
from aggsim.protocols.fill import Renormalize
from aggsim.protocols.settings import Stack
from aggsim.simulator.base.errors import InputError

# The shifts that a node can apply from what it hears alone, and whether each takes the mean.
TAKES_MEAN: dict[ShiftKind, bool] = {"neighbor-mean": True, "random-walk": True, "adjacency": False}


def check_moving(stack: Stack, shift: ShiftKind, phases: Sequence[Phase], collects: bool) -> None:
    protocol, name = stack.instance(), stack.protocol.__name__
    reads_out = any(p.kind == "readout" and len(p.holders or ()) > 1 for p in phases)
    needs = "the whole graph's spectrum" if shift == "scaled-adjacency" else "a node's degree"
    refusals = {
        "role: the central baseline needs fixed routes to the sink": collects,
        "model.stages: the last stage's nodes need fixed routes to the sink; select one": reads_out,
        "protocol.prune: it needs to know beforehand which links will matter": stack.prune,
        f"model.shift: the shift {shift} needs {needs}, which no node knows; use "
        '"neighbor-mean" or "adjacency"': shift not in TAKES_MEAN,
        f"protocol.name: {name} waits for every neighbor, and a node cannot know who those are; "
        'use "deadline"': not protocol.tolerates_loss,
        f"protocol.{'name' if protocol.fill else 'fill'}: its fill rule stands in for a missing "
        "neighbor, but a node cannot tell a lost message from a neighbor that has left; it goes by "
        'those that it hears, as "renormalize" does': type(stack.fill) is not Renormalize,
    }
    for refusal, holds in refusals.items():
        if holds:
            key, _, reason = refusal.partition(": ")
            raise InputError(f"{key}: not where nodes move. {reason[0].upper()}{reason[1:]}")
