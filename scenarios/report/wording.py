"""Numbers, keys, names and scores, as the terminal, the page and the figures write them."""

import json
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:  # the command line reads this file as it starts
    from aggsim.scenarios.runs.results import Scoring
    from aggsim.scenarios.sweeps.sweep_result import Estimate

TIED_NOTE = "Equal seeds give no interval."
_PREFIXES = (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("µ", 1e-6))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def prefixed(value: float, unit: str) -> tuple[str, float]:
    """The unit in which `value` reads best, such as ms, and its size. Seconds stop at s."""
    prefixes = _PREFIXES[3:] if unit in ("s", "J") else _PREFIXES[:4]
    prefix, size = next((p for p in prefixes if (value or 1) >= p[1]), prefixes[-1])
    return prefix + unit, size


def quantity(value: float, unit: str) -> str:
    name, size = prefixed(value, unit)
    return f"{number(value / size)} {name}"


def percent(share: float) -> str:
    """A share as a percentage that is never rounded to 0% or 100% unless it is that."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}"


def plus_minus(share: float, spread: float | None) -> str:
    """A share and its spread, as "94.2% ± 1.3". A spread of zero is written "(all equal)"."""
    if spread is None:
        return percent(share)
    if spread == 0:
        return f"{percent(share)} (all equal)"
    return f"{percent(share)} ± {'<0.1' if spread < 0.0005 else f'{100 * spread:.1f}'}"


def seeds_note(counts: Iterable[int], shown_as: str | None) -> str:
    """A footnote on the seeds behind a figure, from the number behind each of its means."""
    shown = {*counts} - {0} or {1}
    if max(shown) == 1:
        return "One seed, so there are no intervals."
    seeds = f"{min(shown)} to {max(shown)}" if len(shown) > 1 else max(shown)
    return f"Means of {seeds} seeds" + (f"; {shown_as} are 95% intervals." if shown_as else ".")


def written(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)


def fitted(text: object, width: int, lines: int = 1) -> str:
    """A user's text, wrapped to fit a figure. A long one loses its middle, and keeps its ends."""
    plain = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(plain) > width * lines:
        half = (width * lines - 1) // 2
        plain = f"{plain[:half]}…{plain[-half:]}"
    return textwrap.fill(plain, width)


def short_names(keys: Sequence[str]) -> dict[str, str]:
    """The shortest ending that tells each key from the others: q for model.stages.0.q."""

    def shortest(key: str) -> str:
        parts = key.split(".")
        if parts[1:] in (["name"], ["kind"], ["path"]):
            return key if any(o.startswith(parts[0]) for o in keys if o != key) else parts[0]
        for start in reversed(range(len(parts))):
            ending = ".".join(parts[start:])
            shared = any(f".{other}".endswith(f".{ending}") for other in keys if other != key)
            if not shared and not parts[start].isdecimal():
                return ending
        return key

    return {key: shortest(key) for key in keys}


def dotted(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, str]]:
    """Each setting under the key that `--set` takes."""
    for name, value in table.items():
        if isinstance(value, list) and value and all(isinstance(item, dict) for item in value):
            value = dict(enumerate(value))
        if isinstance(value, dict) and value:
            yield from dotted(value, f"{prefix}{name}.")
        elif value is not None:
            yield f"{prefix}{name}", written(value)


@dataclass(frozen=True)
class Ruler:
    """How a score is written and drawn."""

    # The score's name in the names of files.
    name: str
    # Its name in the middle of a sentence, and at the start of one.
    noun: str
    title: str
    is_share: bool = False
    higher_is_better: bool = False
    # Whether it can be below zero.
    is_signed: bool = False

    @classmethod
    def of(cls, scoring: "Scoring") -> "Ruler":
        if not scoring.is_objective:
            return _RULERS[scoring.name]
        noun = fitted(scoring.name, 40)
        return cls("score", noun, noun[0].upper() + noun[1:], False, scoring.higher_is_better, True)

    @property
    def factor(self) -> float:
        """What a value is multiplied by on an axis: 100 for a share, or else 1."""
        return 100 if self.is_share else 1

    @property
    def sign(self) -> int:
        return 1 if self.higher_is_better else -1

    @property
    def if_missed(self) -> str:
        """How an output that did not come is scored."""
        if self.is_share:
            return "counts as wrong"
        if self.name == "cost":
            return "leaves its node with its last action"
        return "is scored as the last one in its stream, or else as the training mean"

    @property
    def label(self) -> str:
        """The score's name on an axis."""
        if self.is_share:
            return f"Test {self.noun} (%)"
        return f"Test {self.noun} ({'higher' if self.higher_is_better else 'lower'} is better)"

    def text(self, value: float) -> str:
        return percent(value) if self.is_share else number(value)

    def with_margin(self, estimate: "Estimate") -> str:
        margin = None if estimate.high is None else estimate.high - estimate.mean
        if self.is_share:
            return plus_minus(estimate.mean, margin)
        tail = "" if margin is None else f" ± {margin:.2g}" if margin else " (all equal)"
        return number(estimate.mean) + tail

    def interval(self, estimate: "Estimate") -> tuple[float, float] | None:
        """An estimate's interval, clipped to the score's bounds. None if all seeds are equal."""
        if estimate.low is None or estimate.high is None or estimate.tied:
            return None
        if self.is_signed:
            return estimate.low, estimate.high
        return max(estimate.low, 0), min(estimate.high, 1) if self.is_share else estimate.high


ACCURACY = Ruler("accuracy", "accuracy", "Accuracy", is_share=True, higher_is_better=True)
_RULERS = {
    "accuracy": ACCURACY,
    "rmse": Ruler("rmse", "RMSE", "RMSE", is_share=False),
    "cost": Ruler("cost", "cost", "Cost", is_share=False),
}
