"""A circuit: what a node's model computes, as blocks of arithmetic on numbered symbols.

A symbol is a float so large that no real value is. So an array can hold symbols beside constants,
and torch and NumPy can move them about, by views, indexing and padding, with no code for that here.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

import numpy as np
from scipy.special import erf, expit

from aggsim.simulator.base.arrays import Floats, Ints, Mask

_FIRST = np.float64(2.0**1000)


def is_symbol(values: Floats) -> Mask:
    return (values >= _FIRST) & (values < 2 * _FIRST)


def numbers_of(symbols: Floats) -> Ints:
    return np.array(symbols).view(np.int64) - _FIRST.view(np.int64)


class Formula(NamedTuple):
    """An operation on single values: in C, with `{0}` for the first operand, and in NumPy."""

    in_c: str
    in_numpy: Callable[..., Any]


# Truth values are the floats 0 and 1.
MAPS = {
    "copy": Formula("{0}", np.positive),
    "add": Formula("{0} + {1}", np.add),
    "sub": Formula("{0} - {1}", np.subtract),
    "mul": Formula("{0} * {1}", np.multiply),
    "div": Formula("{0} / {1}", np.divide),
    "maximum": Formula("larger({0}, {1})", np.maximum),
    "minimum": Formula("smaller({0}, {1})", np.minimum),
    "abs": Formula("absolute({0})", np.abs),
    "exp": Formula("exponential({0})", np.exp),
    "log": Formula("logarithm({0})", np.log),
    "sqrt": Formula("square_root({0})", np.sqrt),
    "tanh": Formula("hyperbolic_tangent({0})", np.tanh),
    "sigmoid": Formula("sigmoid({0})", expit),
    "erf": Formula("error_function({0})", erf),
    "gt": Formula("(float)({0} > {1})", np.greater),
    "ge": Formula("(float)({0} >= {1})", np.greater_equal),
    "eq": Formula("(float)({0} == {1})", np.equal),
    "where": Formula("{0} != 0 ? {1} : {2}", np.where),
}


def _median(values: Floats) -> Floats:
    middles = np.maximum((~np.isnan(values)).sum(axis=-1, keepdims=True) - 1, 0) // 2
    return np.take_along_axis(np.sort(values, axis=-1), middles, -1)[..., 0]


# Over the last axis. In C, each takes the next operands into `total`, which begins at the first.
FOLDS = {
    "sum": Formula("total += {0}", lambda first, x: first + x.sum(axis=-1)),
    "dot": Formula("total += {0} * {1}", lambda first, x, y: first + (x * y).sum(axis=-1)),
    "max": Formula("total = larger(total, {0})", lambda first, x: np.maximum(first, x.max(-1))),
    "min": Formula("total = smaller(total, {0})", lambda first, x: np.minimum(first, x.min(-1))),
    "median": Formula("", lambda first, x: _median(x)),
}

# How long a block that the runtime fills or reads must stay: through an inference, at whose start
# it is cleared, or from one to the next.
Tenure = Literal["inference", "life"]


@dataclass(eq=False)
class Block:
    """An array of symbols, and how they are computed. One with no operands is an input."""

    operation: str
    symbols: Floats
    # They broadcast to the block's shape. In a fold, all but the first have one more axis.
    operands: Sequence[Floats]
    # It is computed before the round of this number, or after the rounds, or after the readout.
    part: int
    tenure: Tenure | None = None
    # For a copy whose every value is read by the runtime, the last part in which that happens.
    wanted_until: int | None = None
    # For a copy that is a model's new memory, the input that it is written over.
    replaces: "Block | None" = None


@dataclass
class Circuit:
    """Blocks in the order in which they are computed."""

    blocks: list[Block] = field(default_factory=list)
    size: int = 0
    part: int = 0
    # Blocks by operation and operands, for reuse: a PyG module's forward is run many times.
    _known: dict[tuple[Any, ...], Block] = field(default_factory=dict)

    def input(self, shape: Sequence[int], tenure: Tenure) -> Block:
        return self._add("input", shape, [], tenure=tenure)

    def output(self, values: Floats, until: int, replaces: Block | None = None) -> Block:
        """Add a block that copies `values` into contiguous memory, kept through part `until`."""
        return self._add("copy", values.shape, [values], wanted_until=until, replaces=replaces)

    def compute(self, operation: str, *operands: Floats) -> Floats:
        """The symbols of an operation's result. A repeated operation reuses its block."""
        shapes = [operand.shape for operand in operands]
        if operation in FOLDS:
            *shape, length = np.broadcast_shapes(*shapes[1:])
            if not length:
                return np.broadcast_to(operands[0], shape).copy()
        else:
            shape = [*np.broadcast_shapes(*shapes)]
        key = operation, *shapes, *(operand.tobytes() for operand in operands)
        if key not in self._known:
            self._known[key] = self._add(operation, shape, operands)
        return self._known[key].symbols.copy()

    def evaluate(self, inputs: dict[Block, Floats]) -> Callable[[Floats], Floats]:
        """Compute all blocks in float64, and return a function from symbols to values."""
        values = np.zeros(self.size + 1)

        def value_of(mixed: Floats) -> Floats:
            are = is_symbol(mixed)
            return np.where(are, values[np.where(are, numbers_of(mixed), -1)], mixed)

        for block in self.blocks:
            formula = (MAPS | FOLDS).get(block.operation)
            with np.errstate(all="ignore"):  # rows of other nodes are NaN
                own = formula.in_numpy(*map(value_of, block.operands)) if formula else inputs[block]
            values[numbers_of(block.symbols)] = own
        return value_of

    def _add(
        self, operation: str, shape: Sequence[int], operands: Sequence[Floats], **more: Any
    ) -> Block:
        count = int(np.prod(shape))
        numbers = np.arange(self.size, self.size + count) + _FIRST.view(np.int64)
        symbols = numbers.view(np.float64).reshape(shape)
        self.size += count
        copies = [operand.copy() for operand in operands]  # a model may yet change its own
        self.blocks.append(Block(operation, symbols, copies, self.part, **more))
        return self.blocks[-1]
