"""From a circuit to model.c: a loop for each block that is needed, with memory reused."""

import re
import textwrap
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import numpy as np

from aggsim.scenarios.export.c.circuit import FOLDS, MAPS, Block, is_symbol, numbers_of
from aggsim.scenarios.export.c.tracing import Traced
from aggsim.simulator.base.arrays import Floats, Ints

# The variables of the loops over a block's axes. A fold's own is r.
_VARIABLES = "ijklnopqstuv"
# An operand whose entries along r lie side by side.
_IN_A_ROW = re.compile(r"\w+\[(.* \+ )?r\]")


def literal(value: float) -> str:
    with np.errstate(over="ignore"):
        single = np.float32(value)
    if np.isfinite(single):
        return f"{single!s}f"
    return "(0.0f / 0.0f)" if np.isnan(single) else f"({np.sign(single):.1f}f / 0.0f)"


def initializer(items: Iterable[str], in_macro: bool = False) -> str:
    """An array's initializer. With no items it is `{0}`, as C has no empty arrays."""
    lines = textwrap.wrap(
        ", ".join(item.replace(" ", "~") for item in items) or "0", 92, break_on_hyphens=False
    )
    gap = " \\\n    " if in_macro else "\n    "
    return "{" + (lines[0] if len(lines) == 1 else gap + gap.join(lines)).replace("~", " ") + "}"


@dataclass(eq=False)
class _Loop:
    """A block, cut down to the rows and columns that the outputs depend on."""

    block: Block
    symbols: Floats
    operands: list[Floats]
    # When it is computed and last used, counted in loops.
    first: int = 0
    last: int = 0
    # Constants among an operand's symbols, which it needs in memory beside them.
    spare: Floats = field(default_factory=lambda: np.zeros(0))
    place: int = 0

    @property
    def size(self) -> int:
        return self.symbols.size + len(self.spare)


class ModelSource:
    """The C of one node's model, and where its blocks lie in the node's memory."""

    def __init__(self, traced: Traced) -> None:
        self._traced, self._loops = traced, _needed(traced)
        self._places = np.zeros(traced.circuit.size, np.int64)
        self._first_places: dict[Block, int] = {}
        self.cleared_end, self.memory_floats = self._allocate()
        # By their type and content, the names of the constant arrays.
        self._tables: dict[tuple[str, str], str] = {}
        self.weight_bytes = 0
        self.text = "\n".join(self._lines()) + "\n"

    def place_of(self, block: Block | None) -> int | str:
        return "NOWHERE" if block is None else self._first_places[block]

    def _allocate(self) -> tuple[int, int]:
        """Place each loop in memory. Returns the end of the cleared inputs, and the total size.

        The inputs come first. Any other loop takes the first gap that is free for its lifetime.
        """
        end, ends = 0, []
        for tenure in ("inference", "life"):
            for loop in (own for own in self._loops if own.block.tenure == tenure):
                self._put(loop, end)
                end += loop.size
            ends.append(end)
        taken: list[_Loop] = []
        for loop in (own for own in self._loops if own.block.tenure is None):
            if loop.block.replaces is not None:
                self._put(loop, self._first_places[loop.block.replaces])
                continue
            taken, place = [own for own in taken if own.last >= loop.first], ends[1]
            for other in sorted(taken, key=lambda own: own.place):
                if place + loop.size > other.place:
                    place = max(place, other.place + other.size)
            self._put(loop, place)
            taken.append(loop)
            end = max(end, place + loop.size)
        return ends[0], end

    def _put(self, loop: _Loop, place: int) -> None:
        loop.place = self._first_places[loop.block] = place
        self._places[numbers_of(loop.symbols).ravel()] = place + np.arange(loop.symbols.size)

    def _lines(self) -> Iterator[str]:
        parts: dict[int, list[str]] = {}
        for loop in self._loops:
            if loop.operands and loop.symbols.size:
                parts.setdefault(loop.block.part, []).extend(self._statements(loop))
        forgetting = [
            f"    memcpy(m + {self.place_of(block)}, {self._floats(blank)}, {4 * blank.size});"
            for block, blank in self._traced.memory
            if blank.any()
        ]
        yield "/* This node's model, between its rounds. Generated: do not edit. */"
        yield '#include "elementary.h"\n#include "runtime.h"\n\n#define m aggsim_memory\n'
        for (kind, content), name in self._tables.items():
            yield f"static const {kind} {name}[] = {content};"
        yield from ["\nvoid aggsim_forget(void)\n{", *forgetting, "}"]
        yield "\nvoid aggsim_compute(uint32_t part)\n{\n    switch (part) {"
        for part, statements in parts.items():
            yield f"    case {part}:"
            yield from (f"        {line}" for line in [*statements, "break;"])
        yield "    }\n}"

    def _statements(self, loop: _Loop) -> Iterator[str]:
        for n, constant in enumerate(loop.spare.tolist(), loop.place + loop.symbols.size):
            yield f"m[{n}] = {literal(constant)};"
        variables, operation = _VARIABLES[: loop.symbols.ndim], loop.block.operation
        lengths = zip(variables, loop.symbols.shape, strict=True)
        heads = [_for(variable, length) for variable, length in lengths if length > 1]
        result = self._read(loop.symbols, variables, loop)
        if operation in MAPS:
            operands = (self._read(operand, variables, loop) for operand in loop.operands)
            yield from _nested(heads, [f"{result} = {MAPS[operation].in_c.format(*operands)};"])
            return
        first, *others = loop.operands
        length = max(operand.shape[-1] for operand in others)
        terms = [self._read(operand, variables + "r", loop) for operand in others]
        if operation == "dot" and all(map(_IN_A_ROW.fullmatch, terms)):
            rows = ", ".join(
                "&" + term.replace(" + r]", "]").replace("[r]", "[0]") for term in terms
            )
            bias = self._read(first, variables, loop)
            yield from _nested(heads, [f"{result} = dot({bias}, {rows}, {length});"])
            return
        start, step = f"float total = {self._read(first, variables, loop)};", FOLDS[operation].in_c
        total = "total"
        if operation == "median":
            start = f"float values[{length}];"
            step = "values[r] = {0}"
            total = f"median(values, {length})"
        body = [start, _for("r", length), f"    {step.format(*terms)};", f"{result} = {total};"]
        yield from _nested(heads, body)

    def _read(self, operand: Floats, variables: str, loop: _Loop) -> str:
        """An expression for the operand's entry at the loop's variables."""
        are = is_symbol(operand)
        if not are.any():
            operand = _collapsed(operand)
            if operand.size == 1:
                return literal(operand.item())
            places = np.arange(operand.size).reshape(operand.shape)
            return f"{self._floats(operand)}[{self._index(places, variables)}]"
        spare = loop.place + loop.symbols.size + np.searchsorted(loop.spare, operand)
        places = np.where(are, self._places[np.where(are, numbers_of(operand), 0)], spare)
        return f"m[{self._index(places, variables)}]"

    def _index(self, places: Ints, variables: str) -> str:
        """A C expression for an index into `places`: a term for each axis, or else a lookup."""
        base = int(places.flat[0])
        terms = []
        rebuilt = np.full(places.shape, base)
        for axis, variable in enumerate(variables):
            along = [slice(None) if other == axis else slice(1) for other in range(places.ndim)]
            line = places[(*along,)] - base
            rebuilt += line
            steps = np.diff(line.ravel())
            if steps.any():
                terms.append((variable, line.ravel(), np.ptp(steps) == 0))
        if not np.array_equal(rebuilt, places):
            flat = np.arange(places.size).reshape(places.shape)
            return f"{self._integers(places)}[{self._index(flat, variables)}]"
        parts = [
            f"{line[1]} * {variable}".removeprefix("1 * ")
            if is_even
            else f"{self._integers(line)}[{variable}]"
            for variable, line, is_even in terms
        ]
        if base or not parts:
            parts.insert(0, str(base))
        return " + ".join(parts).replace("+ -", "- ")

    def _floats(self, values: Floats) -> str:
        count = len(self._tables)
        name = self._table("float", "weights", map(literal, values.ravel().tolist()))
        self.weight_bytes += 4 * values.size * (len(self._tables) - count)
        return name

    def _integers(self, values: Ints) -> str:
        kind = "int16_t" if np.abs(values).max() < 2**15 else "int32_t"
        return self._table(kind, "places", map(str, values.ravel().tolist()))

    def _table(self, kind: str, stem: str, items: Iterable[str]) -> str:
        return self._tables.setdefault((kind, initializer(items)), f"{stem}_{len(self._tables)}")


def _needed(traced: Traced) -> list[_Loop]:
    """The loops that the outputs depend on, found by walking the circuit backward.

    Most rows of a PyG module belong to other nodes, and are dropped here.
    """
    circuit = traced.circuit
    loops = list[_Loop]()
    # By symbol, the last block that uses it, or -1.
    used_by = np.full(circuit.size, -1)
    part_ends = {
        block.part: number for number, block in enumerate(circuit.blocks) if block.operands
    }
    for number, block in reversed([*enumerate(circuit.blocks)]):
        uses = np.asarray(used_by[numbers_of(block.symbols)])
        last = int(uses.max(initial=-1))
        if block.wanted_until is not None:
            last = max(last, part_ends.get(block.wanted_until, len(circuit.blocks)))
        is_whole = block.tenure is not None or block.wanted_until is not None
        if last < 0 and not is_whole:
            continue
        axes = range(uses.ndim)
        box = [
            np.flatnonzero((uses >= 0).any(axis=(*axes[:a], *axes[a + 1 :])) | is_whole)
            for a in axes
        ]
        extra = [n > 0 and block.operation in FOLDS for n in range(len(block.operands))]
        operands = [_cut(*pair, box) for pair in zip(block.operands, extra, strict=True)]
        loop = _Loop(block, _cut(block.symbols, False, box), operands, number, last)
        for operand in operands:
            are = is_symbol(operand)
            np.maximum.at(used_by, numbers_of(operand[are]), number)
            if are.any():
                loop.spare = np.union1d(loop.spare, operand[~are])
        loops.append(loop)
    return loops[::-1]


def _cut(values: Floats, has_extra_axis: bool, box: list[Ints]) -> Floats:
    """The entries of `values` within `box`, on all the block's axes. Axes of length 1 stay."""
    values = values.reshape((1,) * (len(box) + has_extra_axis - values.ndim) + values.shape)
    for axis, kept in enumerate(box):
        values = values if values.shape[axis] == 1 else values.take(kept, axis)
    return values


def _collapsed(constants: Floats) -> Floats:
    """The constants, cut to length 1 along each axis on which they do not vary."""
    for axis in range(constants.ndim):
        first = constants.take([0], axis)
        if np.array_equal(np.broadcast_to(first, constants.shape), constants, equal_nan=True):
            constants = first
    return constants


def _for(variable: str, length: int) -> str:
    return f"for (int {variable} = 0; {variable} < {length}; {variable}++)"


def _nested(heads: list[str], body: list[str]) -> Iterator[str]:
    if len(body) > 1:
        heads = [*heads[:-1], " ".join([*heads[-1:], "{"])]
    yield from ("    " * depth + head for depth, head in enumerate(heads))
    yield from ("    " * len(heads) + line for line in body)
    if len(body) > 1:
        yield "    " * (len(heads) - 1) + "}"
