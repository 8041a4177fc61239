"""`aggsim check-protocol`: the scenarios that a protocol is put through, and the verdict."""

import os
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.outcome import Outcome, difference
from aggsim.agents.training.fitting import one_thread
from aggsim.protocols.protocol import Protocol
from aggsim.protocols.settings import PROTOCOLS, ProtocolSettings
from aggsim.scenarios.config.loading import load
from aggsim.scenarios.config.overrides import override
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.files.saving import check_new_file
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.recording import Recorder
from aggsim.scenarios.runs.replay import Replay
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.journal import Journal

PERFECT, REORDERING, DUPLICATION = "a perfect network", "reordering", "duplication"
MERGING = "a merged readout"

_GRAPHS: dict[str, Table] = {
    "a line": {"kind": "line", "nodes": 5},
    "a ring": {"kind": "ring", "nodes": 6},
    "a star": {"kind": "star", "nodes": 5},
    "a directed ring": {"kind": "ring", "nodes": 4, "directed": True},
    "one node": {"kind": "line", "nodes": 1},
}

# Microseconds, so that no sensible timeout fires: whatever goes wrong on these is a fault.
_TIMELY: dict[str, Table] = {
    PERFECT: {"latency": "1us"},
    "jitter": {"latency": "1us", "jitter": "0.5us"},
    REORDERING: {"latency": "1us", "jitter": "20us"},
    DUPLICATION: {"latency": "1us", "duplicate": 0.5},
    "duplication and reordering": {"latency": "1us", "jitter": "20us", "duplicate": 0.5},
    "slow CNNs": {"latency": "1us", "jitter": "0.5us", "compute": "50us"},
    "pruning": {"latency": "1us", "jitter": "0.5us"},
    MERGING: {"latency": "1us", "jitter": "20us", "duplicate": 0.5},
}
_HARSH: dict[str, Table] = {
    "loss": {"jitter": "1ms", "loss": 0.2, "duplicate": 0.1},
    "late messages": {"jitter": "150ms"},
    f"{MERGING} and loss": {"jitter": "1ms", "loss": 0.2},
}

# On these, each case also runs as a stream, and then with a streaming model's outputs at all nodes.
_STREAMED = PERFECT, "duplication and reordering", "loss"
_PERIOD = "300s"
_STREAMING: Table = {
    "task": {"kind": "field", "period": _PERIOD, "train": 20, "valid": 1, "test": 4, "warm_up": 0},
    "model": {"kind": "streaming", "q": 3, "history": 1, "hidden": [4]},
}


@dataclass(frozen=True)
class Case:
    """One scenario of the check. It is an ordinary one, which `aggsim run` can repeat."""

    graph: str
    network: str
    table: Table

    @property
    def in_stream(self) -> bool:
        return "period" in self.table["task"]

    @property
    def merges(self) -> bool:
        return self.network.startswith(MERGING)

    @property
    def timely(self) -> bool:
        """Whether every message comes, and comes soon."""
        return self.network in _TIMELY


def cases(protocol: Protocol, settings: Table) -> Iterator[Case]:
    networks = _TIMELY | (_HARSH if protocol.tolerates_loss else {})
    for network, links in networks.items():
        merge = {"merge": True} if network.startswith(MERGING) else {}
        for graph, shape in _GRAPHS.items():
            one_way = shape.get("directed", False)
            if one_way and protocol.acknowledges == "everything":
                continue
            # The ends are selected, so that the readout has to be relayed.
            selection = [*dict.fromkeys([shape["nodes"] - 1, 0, shape["nodes"] // 2])]
            last = 1 if one_way and protocol.acknowledges == "readout" else len(selection)
            stages = [{"nodes": len(selection), "q": 4}, {"nodes": last, "q": 3}]
            table = {
                "graph": shape,
                "task": {"kind": "random", "features": 2, "test": 4},
                "model": {"selection": selection, "stages": stages},
                "training": {"epochs": 0},
                "network": links,
                "protocol": {"codec": "float64", "prune": network == "pruning"} | settings | merge,
            }
            yield Case(graph, network, table)
            if merge and not one_way:
                yield Case(graph, network, table | _STREAMING | {"role": "collect"})
            if network in _STREAMED:
                yield Case(graph, network, table | {"task": table["task"] | {"period": _PERIOD}})
                yield Case(graph, network, table | _STREAMING)


# Running the cases, and the verdict.

FINISHES = "finishes"
DETERMINISTIC = "is deterministic"
EXACT = "is exact on a perfect network"
UNDISTURBED = "is undisturbed by reordering, duplicates and pruning"
ISOLATED = "passes values only over the bus"
MERGES = "carries a merged readout"
STREAMS = "does all that from tick to tick"

_TOLERANCE = 1e-9
_TICKS_HINT = (
    "\nIn a stream, one instance lives through all ticks, and rounds and node.now count on. Take "
    "deadlines from node.plan, and put the round in every tag."
)


@dataclass(frozen=True)
class Failure:
    """A check that a protocol failed, with where and why."""

    check: str
    case: str
    detail: str
    # A scenario file that shows it.
    scenario: str
    _table: Table = field(repr=False)

    def replay(self, path: str | os.PathLike[str]) -> Path:
        """Write a new HTML file that replays the inference that best shows the failure."""
        from aggsim.scenarios.report.reporting import write_replay  # matplotlib is slow to load

        check_new_file(Path(path))
        with one_thread():
            record = _worst(self._table)
        title = f"Failed: {self.check}, on {self.case}"
        return write_replay(record, Path(path), title, self.detail)

    def __str__(self) -> str:
        return f"Failed: {self.check}, on {self.case}.\n{self.detail}\n\n{self.scenario}"


@dataclass(frozen=True)
class Conformance:
    """The verdict of `check_protocol`, which is truthy if the protocol passed.

    `checks` has None for a check that did not apply.
    """

    checks: dict[str, bool | None]
    # The first failure of each check.
    failures: list[Failure]
    notes: list[str]

    @property
    def passed(self) -> bool:
        return not self.failures

    def __bool__(self) -> bool:
        return self.passed

    def __str__(self) -> str:
        verdicts = {True: "yes", False: "NO", None: "not checked"}
        lines = [f"{verdicts[held]:12}{check}" for check, held in self.checks.items()]
        return "\n\n".join(["\n".join(lines + self.notes), *map(str, self.failures)])


def check_protocol(protocol: type[Protocol] | str, /, **parameters: Any) -> Conformance:
    """Run a protocol on small graphs under jitter, reordering, duplicates and loss, and in streams.

    In a test, write `result = check_protocol(Mine)` and then `assert result, str(result)`.
    """
    if fixed := {"name", "codec", "prune", "spread"} & set(parameters):
        raise InputError(f"protocol.{min(fixed)}: the checks set this themselves")
    settings = load({"protocol": {"name": protocol, **parameters}}).table["protocol"]
    stack = ProtocolSettings.of(settings).stack()
    if stack.protocol in PROTOCOLS.values():  # timers that were derived would suit every case
        settings = {**stack.parameters, **settings}
    declared = stack.instance()
    checks: dict[str, bool | None] = dict.fromkeys(
        [FINISHES, DETERMINISTIC, EXACT, UNDISTURBED, ISOLATED, MERGES, STREAMS]
    )
    failures: list[Failure] = []
    on_perfect: dict[str, list[Outcome]] = {}
    with one_thread():
        for case in sorted(
            cases(declared, settings), key=lambda case: (case.in_stream, case.merges)
        ):
            # These would only show the same faults again.
            if (case.in_stream or case.merges) and failures:
                break
            for found, fault in _examine(case, declared.approximate, on_perfect):
                check = MERGES if case.merges else STREAMS if case.in_stream else found
                if checks[check] is not False:
                    checks[check] = fault is None
                    if fault is not None:
                        failures.append(_failure(check, case, fault))
    excuses = {
        "It declares itself approximate.": declared.approximate,
        "It declares itself unfit for loss, so no message was lost.": not declared.tolerates_loss,
        "It needs two-way links, so no graph was directed.": declared.acknowledges == "everything",
    }
    return Conformance(checks, failures, [note for note, holds in excuses.items() if holds])


def _examine(
    case: Case, approximate: bool, on_perfect: dict[str, list[Outcome]]
) -> Iterator[tuple[str, str | None]]:
    """Each check that applies to a case, with its fault if it has one."""
    try:
        bench = _quickest_bench(case.table)
        outcomes, again = bench.outcomes, bench.run()
    except (ProtocolError, InputError) as error:
        yield FINISHES, str(error)
        return
    stall = next((outcome.stall for outcome in outcomes if outcome.stall), None)
    if case.table.get("role") == "collect" and not case.timely:
        stall = None  # an output that is lost on its way back is no fault of the protocol
    yield FINISHES, stall and _with_hint(stall, case)
    repeats = all(difference(a, b, 0) is None for a, b in zip(outcomes, again, strict=True))
    fault = "Two runs with one seed differ. Draw from self.node.rng, and keep state on self."
    yield DETERMINISTIC, None if repeats else fault
    if stall is not None:
        return
    if case.network == PERFECT:
        on_perfect[case.graph] = outcomes
    if case.timely and not approximate:
        check = EXACT if case.network == PERFECT else UNDISTURBED
        yield check, _departure(outcomes, bench.central(), "the matrix form's")
    elif case.network == DUPLICATION and case.graph in on_perfect and repeats:
        expected = np.array([outcome.logits for outcome in on_perfect[case.graph]])
        yield UNDISTURBED, _departure(outcomes, expected, "those without duplicates")
    if case.network == REORDERING and repeats:
        yield ISOLATED, bench.leak()


def _quickest_bench(table: Table) -> "_Bench":
    """The case's bench with a time limit of 2 s, or with its own limit if that is too short.

    Otherwise a protocol's task that never ends would make every case slow.
    """
    key = "task.period" if "period" in table["task"] else "network.time_limit"
    with suppress(InputError):  # as when that period is too short for the protocol's timeout
        bench = _Bench(override(table, {key: 2.0}))
        stalls = [outcome.stall or "" for outcome in bench.outcomes]
        if not any("time_limit" in stall or "time was up" in stall for stall in stalls):
            return bench
    return _Bench(table)


def _worst(table: Table) -> Replay:
    """A replay of the inference that raises, or the first that stalls, or the least exact."""
    try:
        bench = _quickest_bench(table)
        outcomes = bench.outcomes
    except ProtocolError as error:
        return _Bench(table).recorder.up_to_error(error)
    errors = [
        np.inf if outcome.stall else np.abs(outcome.logits - central).max()
        for outcome, central in zip(outcomes, bench.central(), strict=True)
    ]
    return bench.recorder.up_to(int(np.argmax(errors)))


def _with_hint(stall: str, case: Case) -> str:
    text = f"{'An output never came' if case.in_stream else 'The sink never decided'}: {stall}."
    if not case.timely:
        text += " If it is not meant to survive this, declare tolerates_loss = False."
    return text


def _departure(outcomes: list[Outcome], expected: Floats, what: str) -> str | None:
    """A description of how the logits differ from `expected`, or None if they agree."""
    error = np.abs(np.array([outcome.logits for outcome in outcomes]) - expected).max()
    if error <= _TOLERANCE:
        return None
    causes = []
    if filled := sum(outcome.ledger.filled for outcome in outcomes):
        causes.append(f"{filled} values were missing")
    if not all(outcome.readout_complete for outcome in outcomes):
        late = ", as some came after its deadline" if any(o.hasty for o in outcomes) else ""
        causes.append(f"the readout did not bring every node's values to the sink{late}")
    cause = ", and ".join(causes) or "no value was missing, so some were wrong"
    dropped = sum((outcome.ledger.dropped for outcome in outcomes), Counter[str]())
    lost = f"Messages were dropped ({', '.join(dropped)})" if dropped else "Nothing was lost"
    return f"The logits differ from {what} by {error:.2g}. {lost}, and {cause}."


def _failure(check: str, case: Case, detail: str) -> Failure:
    protocol = Scenario.of(case.table).table()["protocol"]
    text = tomli_w.dumps(case.table | {"protocol": protocol})
    header = "# Save this as a file, and give it to aggsim run (with --replay FILE, to watch it).\n"
    where = f"{case.graph} with {case.network}"
    if case.in_stream:
        where += ", in a stream"
        detail += _TICKS_HINT
    return Failure(check, where, detail, header + text, case.table)


class _Bench:
    """One case, set up as `aggsim run` would, and the outcomes of its first run."""

    def __init__(self, table: dict[str, Any]) -> None:
        scenario = Scenario.of(table)
        experiment = Experiment.of(scenario, Problem.of(scenario, Supplied()))
        self._samples = experiment.problem.task.test.kept()
        self._signals = self._samples.signals(np.arange(len(self._samples)))
        self._gnn = Trained.fresh(experiment).model
        model = experiment.in_role(self._gnn)
        self._engine = AgentEngine(experiment.deployment, model, scenario.seed)
        self.recorder = Recorder(experiment, self._gnn)

    @cached_property
    def outcomes(self) -> list[Outcome]:
        return self.run()

    def run(self) -> list[Outcome]:
        return list(self._engine.run(self._samples))

    def central(self) -> Floats:
        return self._gnn.outputs(self._gnn.central(), self._samples)

    def leak(self) -> str | None:
        """A description of the fault if nodes share state outside the bus, or else None.

        Run alone, with the same messages at the same times, the sink must decide the same.
        """
        journal = Journal()
        try:
            together = self._engine.infer(self._signals[0], 0, journal).outcome.logits
            # Any shared state now holds another inference's values.
            self._engine.infer(self._signals[1], 1)
            alone = self._engine.sink_alone(self._signals[0], 0, journal)
        except ProtocolError as error:
            found = f"failed: {error}"
        else:
            if (
                alone is not None
                and together is not None
                and np.allclose(alone, together, 0, 1e-12)
            ):
                return None
            found = "decided otherwise, or not at all."
        return (
            "Nodes share a class attribute or a global. Run alone, and given the very messages "
            f"that it had received, the sink {found}"
        )
