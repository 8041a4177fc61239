"""A run of a valid scenario: train or load a model, simulate the test samples, and report."""

import json
import logging
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.workers import UnrepeatableError
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.training.fitting import one_thread
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.files.saving import unused, write_atomically
from aggsim.scenarios.runs import summarizing
from aggsim.scenarios.runs.evaluation import Evaluation, table_in_effect
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement, measure
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.runs.refusals import Engine
from aggsim.scenarios.runs.run import Run
from aggsim.scenarios.runs.run_folder import NotSavedError, save_run
from aggsim.scenarios.runs.summarizing import details
from aggsim.simulator.base.errors import InputError, ProtocolError
from aggsim.simulator.bus import Fate, Journal
from aggsim.simulator.topology import Label
from aggsim.simulator.wire.encoding import Packet


def run_scenario(
    settings: Scenario,
    supplied: Supplied,
    engine: Engine,
    workers: int,
    out: Path | None,
    trace: Path | None,
    progress: bool,
) -> Run:
    with one_thread():
        evaluation = Evaluation.of(settings, supplied, supplied.model, engine, progress, workers)
        experiment, deployed = evaluation.deployed, evaluation.model
        task = experiment.problem.task
        try:
            measured = _tested(evaluation, engine, workers, progress)
        except ProtocolError as error:
            if trace is not None:
                write_trace(experiment, deployed, error.inference, trace)
            raise
        result = Run(
            evaluation.summary(measured),
            summarizing.inferences(measured, task),
            table_in_effect(experiment),
            None,
            measured.outputs,
            measured.labels if task.objective is None else measured.targets,
            evaluation,
            experiment.scenario.derived,
        )
        try:
            if out is not None:
                saved = details(measured, experiment), evaluation.trained.dump()
                result = replace(result, folder=save_run(result, *saved, out))
            if trace is not None:  # last, as it may be meant to go into the run's folder
                write_trace(experiment, deployed, 0, trace)
        except (InputError, OSError) as error:
            unsaved = NotSavedError(str(error))
            unsaved.run = result
            raise unsaved from None
    return result


def _tested(evaluation: Evaluation, engine: Engine, workers: int, progress: bool) -> Measurement:
    experiment = evaluation.deployed
    test = partial(
        measure, experiment, evaluation.model, experiment.problem.task.episodes("test"), engine
    )
    with suppress(UnrepeatableError):
        return test(progress=progress, workers=workers)
    logging.getLogger("aggsim").warning(
        "Your code keeps something from one inference or episode to the next, or draws from a "
        "generator of its own, so the run starts again in one process. To use several workers, "
        "keep state on self, and draw from the rng that aggsim gives you."
    )
    return test(progress=progress)


# One inference, or a few ticks, in the Trace Event Format, which Perfetto opens.

Event = dict[str, Any]

# Of a stream: the first so many, or those up to the one in which the protocol raised.
_TICKS = 3


def write_trace(experiment: Experiment, gnn: Gnn, number: int, path: Path) -> None:
    """Run an inference again. If the protocol raises, the trace shows the way there."""
    deployment, problem, journal = experiment.deployment, experiment.problem, Journal()
    engine = AgentEngine(deployment, experiment.in_role(gnn), experiment.scenario.seed)
    test, loop = problem.task.test, problem.task.loop
    with suppress(ProtocolError):
        if loop and loop.pilot == "expert":  # which sends nothing
            pass
        elif loop:
            which, tick = divmod(number, loop.test.ticks)
            _up_to(tick, engine.each(loop.test.start(which), number - tick, journal), journal)
        elif deployment.schedule.ticks is None:
            engine.sample(test, number, 0, journal)
        else:
            _up_to(number, engine.each(test, 0, journal), journal)
    text = _trace_json(journal, problem.graph.labels, deployment.schedule.sink)
    write_atomically(unused(path), text)


def _up_to(last: int, ticks: Iterator[object], journal: Journal) -> None:
    first = max(0, last + 1 - _TICKS)
    for tick, _ in enumerate(islice(ticks, first + _TICKS)):
        if tick < first:
            journal.activities.clear()
            journal.fates.clear()


def _trace_json(journal: Journal, labels: Sequence[Label], sink: int | None) -> str:
    """A track for each node, with rounds as slices, messages as arrows, and drops as marks."""
    events: list[Event] = [{"ph": "M", "name": "process_name", "pid": 1, "args": {"name": "nodes"}}]
    for node, label in enumerate(labels):
        name = f"node {label}{' (sink)' * (node == sink)}, track"  # the viewer adds a number
        events.append({"ph": "M", "name": "thread_name", **_at(node, 0), "args": {"name": name}})
    for node, name, start_ns, end_ns in journal.activities:
        duration_us = (end_ns - start_ns) / 1e3
        events.append({"ph": "X", "name": name, **_at(node, start_ns), "dur": duration_us})
    by_packet: dict[Packet, list[tuple[int, Fate]]] = {}
    for number, fate in enumerate(journal.fates, start=1):
        by_packet.setdefault(fate.packet, []).append((number, fate))
    for packet, fates in by_packet.items():
        events += _messages(packet, fates, labels)
    return json.dumps({"displayTimeUnit": "ms", "traceEvents": events})


def _messages(
    packet: Packet, fates: list[tuple[int, Fate]], labels: Sequence[Label]
) -> Iterator[Event]:
    """An arrow holds on to the slice before its start and the slice after its end."""
    args = {"from": labels[packet.sender], "tag": packet.tag, "bytes": len(packet.payload)}
    sent = _at(packet.sender, packet.sent_ns)
    yield {"ph": "X", "name": f"send {packet.tag}", **sent, "dur": 0, "args": args}
    for number, fate in fates:
        ended = _at(fate.receiver, fate.time_ns)
        if fate.cause is None:
            arrow = {"name": "message", "cat": "message", "id": number}
            yield {"ph": "s", **arrow, **sent}
            yield {"ph": "f", **arrow, **ended}
            yield {"ph": "X", "name": f"receive {packet.tag}", **ended, "dur": 0, "args": args}
        else:
            why = args | {"cause": fate.cause}
            yield {"ph": "i", "s": "t", "name": f"drop: {fate.cause}", **ended, "args": why}


def _at(node: int, time_ns: int) -> Event:
    # Thread 0 is special to the viewer.
    return {"pid": 1, "tid": node + 1, "ts": time_ns / 1e3}
