"""A run's figures, as the terminal and the page show them."""

from collections.abc import Iterator

from aggsim.scenarios.report.numerals import number, percent, quantity
from aggsim.scenarios.runs.results import Summary


def summary_rows(s: Summary) -> Iterator[tuple[str, str]]:
    low, high = s.accuracy_ci95
    error = (
        "" if s.max_logit_error is None else f" (logits differ by {s.max_logit_error:.2g} at most)"
    )
    yield "Graph", f"{s.graph.nodes:,} nodes, {s.graph.links:,} links, sink {s.selected[0]}"
    yield "Inferences", f"{s.inferences:,} on the {s.engine} engine, {percent(s.answered)} answered"
    yield "Accuracy", f"{percent(s.accuracy)} (95% interval {percent(low)} to {percent(high)})"
    yield (
        "  balanced",
        f"{percent(s.balanced_accuracy)}; the largest class is {percent(s.majority_rate)}",
    )
    yield "  run centrally", f"{percent(s.central_accuracy)}{error}"
    if s.overlap is not None:
        yield "  overlap", f"{percent(s.overlap)} of the test samples also occur in training"
    yield (
        "Rounds",
        f"{s.rounds}, then {s.readout_hops} hop{'s' * (s.readout_hops != 1)} to the sink",
    )
    yield "Messages", f"{number(s.messages)} an inference, in {number(s.frames)} frames"
    fates = {f"dropped: {cause}": amount for cause, amount in s.dropped.items()}
    fates |= {"in flight": s.in_flight, "late": s.late, "filled in": s.filled} | s.counters
    yield from ((f"  {name}", number(amount)) for name, amount in fates.items() if amount)
    if s.readout_complete < 1:
        yield "  whole readout", f"in {percent(s.readout_complete)} of inferences"
    yield "Bytes", f"{number(s.payload_bytes)} of payload, {number(s.header_bytes)} of headers"
    times = (f"{name} {quantity(time_s, 's')}" for name, time_s in s.latency_s or ())
    yield "Latency", ", ".join(times) or "none answered"
    if s.airtime_s is not None and s.energy_j is not None:
        joules = {name: quantity(amount, "J") for name, amount in s.energy_j}
        yield "Airtime", quantity(s.airtime_s, "s")
        yield "Energy", "{total} in all, {worst_node} at the worst node".format(**joules)
        yield (
            "  of that",
            "{transmit} to transmit, {receive} to receive, {idle} idle".format(**joules),
        )
