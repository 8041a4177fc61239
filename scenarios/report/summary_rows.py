"""A run's summary as rows of text, for the terminal and the page."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from statistics import fmean, median

from aggsim.scenarios.files.labels import counted
from aggsim.scenarios.report.wording import Ruler, number, percent, quantity, written
from aggsim.scenarios.runs.results import CENTRAL, Causes, Summary, scoring_of


def summary_rows(s: Summary) -> Iterator[tuple[str, str]]:
    outputs = "an output at each" if s.everywhere else f"sink {s.selected[0]}"
    yield "Graph", f"{s.graph.nodes:,} nodes, {s.graph.links:,} links, {outputs}"
    ran = f"on the {s.engine} engine, {percent(s.answered)} answered"
    if s.episodes is not None and s.period_s is not None:
        length = f"{counted(s.episodes.ticks, 'tick')} of {quantity(s.period_s, 's')}"
        ran = "by the central expert" if s.engine == CENTRAL else ran
        yield "Episodes", f"{len(s.episodes.costs):,} of {length}, {ran}"
    elif s.period_s is None:
        yield "Inferences", f"{s.inferences:,} {ran}"
    else:
        yield "Ticks", f"{s.inferences:,} of {quantity(s.period_s, 's')} {ran}"
    yield from _quality(s)
    if s.engine == CENTRAL:
        return
    hops = f", then {counted(s.readout_hops, 'hop')} to the sink"
    if s.everywhere:
        hops = f"{hops} and back" if s.readout_hops else ""
    yield "Rounds", f"{s.rounds}{hops}"
    if s.widths and max(s.widths) > 1:
        runs = ((width, len([*same])) for width, same in groupby(s.widths))
        widths = (f"{width:,} ({n} times)" if n > 1 else f"{width:,}" for width, n in runs)
        yield "  floats in each", ", ".join(widths)
    each = "an inference" if s.period_s is None else "a tick"
    yield "Messages", f"{number(s.messages)} {each}, in {number(s.frames)} frames"
    fates = {f"dropped: {cause}": amount for cause, amount in s.dropped.items()}
    fates |= {"in flight": s.in_flight, "late": s.late, "filled in": s.filled} | s.counters
    yield from ((f"  {name}", number(amount)) for name, amount in fates.items() if amount)
    if s.readout_complete < 1:
        yield "  whole readout", f"in {percent(s.readout_complete)} of inferences"
    yield "Bytes", f"{number(s.payload_bytes)} of payload, {number(s.header_bytes)} of headers"
    if s.worst_node_bytes is not None:
        yield "  busiest node", number(s.worst_node_bytes)
    times = (f"{name} {quantity(time_s, 's')}" for name, time_s in s.latency_s or ())
    yield "Latency", ", ".join(times) or "none answered"
    if s.airtime_s is not None and s.energy_j is not None:
        joules = {name: quantity(amount, "J") for name, amount in s.energy_j}
        yield "Airtime", quantity(s.airtime_s, "s")
        yield "Energy", "{total} in all, {worst_node} at the worst node".format(**joules)
        uses = "{transmit} to transmit, {receive} to receive, {idle} idle".format(**joules)
        if s.energy_j.sleep:
            uses += f", {joules['sleep']} asleep"
        if s.energy_j.upkeep:
            uses += f", {joules['upkeep']} for upkeep"
        yield "  of that", uses
    if s.current_ua is not None:
        yield "Current, mean", _current(s.current_ua.mean)
        yield "  hungriest node", _current(s.current_ua.worst)
    if s.lifetime_days is not None:
        yield "Lifetime", f"{number(s.lifetime_days)} days, until the first battery is empty"


def derived_rows(derived: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    for place, (key, value) in enumerate(derived.items()):
        text = quantity(value, "s") if isinstance(value, float) else written(value)
        yield "" if place else "Derived", f"{key} = {text}"


def _current(causes: Causes) -> str:
    parts = (f"{number(amount)} {cause.replace('_', '-')}" for cause, amount in causes)
    return f"{number(sum(amount for _, amount in causes))} µA: {', '.join(parts)}"


def _quality(s: Summary) -> Iterator[tuple[str, str]]:
    ruler, errors = Ruler.of(scoring_of(s)), s.errors
    interval = " to ".join(map(ruler.text, s.score.ci95 or ()))
    title = "Median cost" if s.episodes else ruler.title
    score = ruler.text(s.score.value)
    yield title, f"{score} (95% interval {interval})" if interval else score
    if interval:
        yield "  interval", "for this model, graph and data; sweep over seeds for others"
    if s.episodes is not None:
        costs = s.episodes.costs
        if len(costs) > 1:
            yield "  mean", number(fmean(costs)) + _range(costs)
        for name, values in s.episodes.measures.items():
            yield f"  {name.replace('_', ' ')}", number(median(values)) + _range(values)
        if s.episodes.gain is not None:
            yield "  gain", number(s.episodes.gain)
    if s.engine == CENTRAL:
        return
    if s.balanced_accuracy is not None and s.majority_rate is not None:
        largest = percent(s.majority_rate)
        yield "  balanced", f"{percent(s.balanced_accuracy)}; the largest class is {largest}"
    if errors is not None:
        yield "  MAE", number(errors.mae)
        if errors.persistence_rmse is not None and errors.persistence_mae is not None:
            rmse, mae = number(errors.persistence_rmse), number(errors.persistence_mae)
            yield "  persistence", f"RMSE {rmse}, MAE {mae}"
    central = ruler.text(s.central_score.value)
    if s.max_logit_error is not None:
        central += (
            f" ({'logits' if s.classes else 'outputs'} differ by {s.max_logit_error:.2g} at most)"
        )
    yield "  run centrally", central
    if s.overlap is not None:
        yield "Test samples", f"{percent(s.overlap)} of them also occur in training"


def _range(values: list[float]) -> str:
    low, high = number(min(values)), number(max(values))
    return "" if low == high else f" (from {low} to {high})"
