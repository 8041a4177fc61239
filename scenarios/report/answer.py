"""A sweep's answer in a few sentences: what won, by how much, and how surely.

The best point is chosen on the validation samples. All figures are from the test samples.
"""

from collections import Counter
from collections.abc import Iterator

import numpy as np

from aggsim.scenarios.report.arrangement import Arrangement, differing
from aggsim.scenarios.report.wording import Ruler, number
from aggsim.scenarios.sweeps.costs import COSTS, Cost
from aggsim.scenarios.sweeps.sweep_result import (
    Contest,
    Estimate,
    PointResult,
    contests,
    merit,
    paired_differences,
)

_QUOTED: tuple[Cost, ...] = "bytes", "latency", "lifetime"


def answer(arrangement: Arrangement) -> Iterator[str]:
    """A paragraph for each contest. Of three or more: a tally, then only the first and the last."""
    every = contests(arrangement.sweep)
    if len(every) > 2:
        yield _tally(arrangement, every)
    for contest in every if len(every) <= 2 else (every[0], every[-1]):
        keys = [key for key in contest.keys if key in arrangement.varied]
        where = arrangement.describe(contest.points[0], keys)
        text = " ".join(_sentences(arrangement, contest))
        yield f"With {where}, {text[0].lower()}{text[1:]}" if where else text


def _tally(arrangement: Arrangement, every: list[Contest]) -> str:
    wins = Counter(_name(arrangement, contest, contest.ranking[0]) for contest in every)
    keys = " and ".join(arrangement.short[k] for k in every[0].keys if k in arrangement.varied)
    sentences = [f"There are {len(every)} settings of {keys}."]
    if any(len(contest.points) > 1 for contest in every):
        counts = "; ".join(f"{name} in {count}" for name, count in wins.most_common(4))
        if len(wins) > 4:
            counts += "; and others"
        sentences.append(f"The best point is {counts}.")
    rivals = [(contest.ranking[0], arrangement.rivals(contest)) for contest in every]
    if any(found for _, found in rivals):
        ruler = arrangement.ruler
        ahead = sum(any(_lead(ruler, r, best) > 0 for _, r in found) for best, found in rivals)
        sure = sum(any(_side(ruler, r, best) > 0 for _, r in found) for best, found in rivals)
        surely = f", and surely so in {sure or 'none'}" if ahead else ""
        sentences.append(f"A baseline does better in {ahead or 'none'}{surely}.")
    return " ".join([*sentences, "The first and the last follow."])


def _sentences(arrangement: Arrangement, contest: Contest) -> Iterator[str]:
    ruler = arrangement.ruler
    best, *others = contest.ranking
    name, score = _name(arrangement, contest, best), ruler.with_margin(best.figures["score"])
    if others:
        yield f"The best on the validation samples is {name}, whose test {ruler.noun} is {score}."
        second = others[0]
        yield f"The next, {_name(arrangement, contest, second)}, {_gap(ruler, second, best)}."
    else:
        yield f"The test {ruler.noun} of {name} is {score}."
    alike = [p for p in others if "bytes" in p.figures and _is_alike(ruler, p, best)]
    cheapest = min(alike, key=lambda point: point.figures["bytes"].mean, default=None)
    if cheapest and (share := _ratio(cheapest, best, "bytes")) is not None and share < 0.8:
        name = _name(arrangement, contest, cheapest)
        score = ruler.with_margin(cheapest.figures["score"])
        cost = f"{_times(share)} its bytes"
        yield f"The cheapest that is not surely worse is {name}: {score} for {cost}."
    rivals = arrangement.rivals(contest, *_QUOTED)
    # By the test samples, which favors the baselines. Persistence has no validation.
    rivals.sort(key=lambda rival: merit(rival[1].figures, ruler.sign), reverse=True)
    alone = next((r for _, r in rivals if str(r.baseline).endswith("no exchange")), None)
    for place, (label, rival) in enumerate(rivals):
        if not place or rival is alone or rival.baseline == "persistence":
            is_best = not place and len(rivals) > 1
            who = f"The best baseline, “{label}”," if is_best else f"The baseline “{label}”"
            yield f"{who} {_gap(ruler, rival, best)}{'' if place else _costs(rival, best)}."
    if not rivals and len(others) > 1:
        worst = others[-1]
        yield f"The last, {_name(arrangement, contest, worst)}, {_gap(ruler, worst, best)}."


def _name(arrangement: Arrangement, contest: Contest, point: PointResult) -> str:
    name = arrangement.name(point, differing(arrangement.varied, contest.points))
    if point.n < arrangement.most_seeds:
        return f"“{name}” (with {point.n} of {arrangement.most_seeds} seeds)"
    return f"“{name}”"


def _difference(point: PointResult, best: PointResult) -> Estimate | None:
    paired = paired_differences(point, best)
    return Estimate.of(paired) if paired else None


def _lead(ruler: Ruler, point: PointResult, best: PointResult) -> float:
    """How much better `point` scores than `best`. A rounding error is no lead."""
    gap = _difference(point, best)
    if gap is None or abs(gap.mean) + (gap.sd or 0) <= 1e-6 * abs(best.figures["score"].mean):
        return 0
    return ruler.sign * gap.mean


def _side(ruler: Ruler, point: PointResult, best: PointResult) -> int:
    """1 if `point` is significantly better than `best`, -1 if significantly worse, else 0."""
    gap = _difference(point, best)
    if gap is None or gap.low is None or gap.high is None or gap.low <= 0 <= gap.high:
        return 0
    return int(np.sign(_lead(ruler, point, best)))


def _is_alike(ruler: Ruler, point: PointResult, best: PointResult) -> bool:
    return len(paired_differences(point, best)) > 1 and _side(ruler, point, best) >= 0


def _gap(ruler: Ruler, point: PointResult, best: PointResult) -> str:
    """A phrase for how `point` compares with `best`, paired by seed."""
    if (gap := _difference(point, best)) is None:
        return "shares no seed with it"
    if not _lead(ruler, point, best):
        return "scores the same on average" if abs(gap.sd or 0) > 1e-6 else "scores the same"
    side = "better" if ruler.sign * gap.mean > 0 else "worse"
    size = _rounded(ruler.factor * abs(gap.mean))
    if ruler.is_share:
        size += " point" if size == "1" else " points"
    if gap.low is None or gap.high is None:
        return f"is {side} by {size}, which with one seed may be chance"
    if gap.tied:
        return f"is {side} by {size} with each of {gap.n} seeds"
    turn = ruler.factor * (1 if gap.mean > 0 else -1)
    low, high = map(_rounded, sorted([turn * gap.low, turn * gap.high]))
    interval = f"(95% interval {low} to {high})"
    if _side(ruler, point, best):
        return f"is surely {side}, by {size} {interval}"
    return f"is {side} by {size}, which may be chance {interval}"


def _ratio(point: PointResult, best: PointResult, figure: str) -> float | None:
    one, other = point.figures.get(figure), best.figures.get(figure)
    return one.mean / other.mean if one and other and other.mean else None


def _costs(rival: PointResult, best: PointResult) -> str:
    parts = []
    for cost in _QUOTED:
        if ratio := _ratio(rival, best, COSTS[cost]):
            parts.append(f"{_times(ratio)} the {cost}")
    if not parts:
        return ""
    return ". It has " + " and ".join(filter(None, [", ".join(parts[:-1]), parts[-1]]))


def _times(ratio: float) -> str:
    if ratio < 0.01:
        return "under 1% of"
    return f"{ratio:.0%} of" if ratio < 1.5 else f"{_rounded(ratio)} times"


def _rounded(value: float) -> str:
    """A number written to two significant figures."""
    return number(float(f"{value:.2g}"))
