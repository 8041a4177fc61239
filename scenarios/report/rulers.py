"""How each kind of score is written and drawn."""

from dataclasses import dataclass

from aggsim.scenarios.report.numerals import number, percent, plus_minus
from aggsim.scenarios.sweeps.statistics import Estimate


@dataclass(frozen=True)
class Ruler:
    """For a share, of which more is better; or else for an error, of which less is."""

    name: str
    # In the middle of a sentence, and at its start.
    noun: str
    title: str
    is_share: bool

    @property
    def factor(self) -> float:
        """From a value to its place on an axis."""
        return 100 if self.is_share else 1

    @property
    def sign(self) -> int:
        return 1 if self.is_share else -1

    @property
    def if_missed(self) -> str:
        """How an output that did not come is scored."""
        if self.is_share:
            return "counts as wrong"
        if self.name == "cost":
            return "leaves its node with its last action"
        return "is scored as the last one in its stream, or else as the training mean"

    def text(self, value: float) -> str:
        return percent(value) if self.is_share else number(value)

    def with_margin(self, estimate: Estimate) -> str:
        margin = None if estimate.high is None else estimate.high - estimate.mean
        if self.is_share:
            return plus_minus(estimate.mean, margin)
        tail = "" if margin is None else f" ± {margin:.2g}" if margin else " (all equal)"
        return number(estimate.mean) + tail

    def interval(self, estimate: Estimate) -> tuple[float, float] | None:
        """Student's t knows nothing of a score's bounds, and nothing at all if seeds are equal."""
        if estimate.low is None or estimate.high is None or estimate.tied:
            return None
        return max(estimate.low, 0), min(estimate.high, 1) if self.is_share else estimate.high


ACCURACY = Ruler("accuracy", "accuracy", "Accuracy", is_share=True)
ANSWERED = Ruler("answered", "answered", "Answered", is_share=True)
RULERS = {
    "accuracy": ACCURACY,
    "rmse": Ruler("rmse", "RMSE", "RMSE", is_share=False),
    "cost": Ruler("cost", "cost", "Cost", is_share=False),
}
