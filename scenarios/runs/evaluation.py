"""From a scenario to its model and its summary: the steps that a run and a sweep's trial share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from aggsim.agents.fabric import diffusions
from aggsim.agents.models.gnn import Gnn
from aggsim.agents.models.settings import PYG
from aggsim.protocols.settings import PROTOCOLS, ProtocolSettings
from aggsim.scenarios.config.overrides import override
from aggsim.scenarios.config.scenario import Scenario, Table
from aggsim.scenarios.graphs.change import Change
from aggsim.scenarios.migration import flat
from aggsim.scenarios.runs.experiment import Experiment
from aggsim.scenarios.runs.measuring import Measurement, measure
from aggsim.scenarios.runs.notes import notes
from aggsim.scenarios.runs.problem import Problem, Supplied
from aggsim.scenarios.runs.refusals import Engine, check_divisible, uses_batch
from aggsim.scenarios.runs.results import Summary
from aggsim.scenarios.runs.reuse import as_learned, experiment_for, in_order_of
from aggsim.scenarios.runs.sleeping import check_against_awake, may_have_overslept
from aggsim.scenarios.runs.storage import Stored
from aggsim.scenarios.runs.summarizing import summarize
from aggsim.scenarios.runs.trained import Trained
from aggsim.simulator.base.errors import InputError
from aggsim.simulator.media.radio.settings import RadioSettings

# Keys that are set and cannot change a result. They are refused, as the user believes they do.
#
# A limit that is never met, such as `max_retries` where nothing is lost, is not among them.

_READOUT = "merge", "queues", "reroute", "readout_retries", "retry_after"
_BATTERY = "upkeep", "energy.battery_mah", "energy.self_discharge", "energy.sink_on_mains"


class IdleKeys:
    """Collects the keys that have no effect in a run, or in every point of a sweep."""

    def __init__(self) -> None:
        self._reasons: dict[str, str] = {}
        self._effective: set[str] = set()

    def add(self, experiment: Experiment, is_asked_for: bool = True) -> "IdleKeys":
        reasons, has = _reasons(experiment), flat(experiment.scenario.table())
        if is_asked_for and not experiment.asked.is_lenient:
            self._reasons |= {
                key: reasons[key] for key in _non_default(experiment.scenario, reasons)
            }
        self._effective |= has.keys() - reasons.keys()
        return self

    def refuse(self) -> None:
        for key in sorted(self._reasons.keys() - self._effective):
            raise InputError(f"{key}: it has no effect {self._reasons[key]}; leave it out")


def table_in_effect(experiment: Experiment) -> Table:
    """The experiment's settings as a table to store, without the keys that have no effect.

    `[derived]` lists the values that the user left to aggsim.
    """
    scenario = experiment.scenario
    idle = _non_default(scenario, _reasons(experiment), derived_too=True)
    table = override(scenario.table(), dict.fromkeys(idle))
    marks = {f"derived.{k}": value for k, value in flat(table).items() if k in scenario.left_open}
    return override(table, marks)


def _non_default(scenario: Scenario, keys: Iterable[str], derived_too: bool = False) -> list[str]:
    """Those `keys` whose values differ from their defaults.

    Being present is not enough, because a stored scenario spells out its defaults too.
    """
    network, protocol = scenario.network, scenario.protocol
    plain: dict[str, Any] = {}
    if isinstance(network, RadioSettings):
        plain = {"energy": {"chip": network.energy.chip}, "path_loss": {}}
    defaults = {
        "network": type(network).model_validate(plain).model_dump(mode="json"),
        "protocol": ProtocolSettings.defaults_for({"name": protocol.name}),
        "change": Change().model_dump(),
    }
    usual, values = flat(defaults), flat(scenario.table())
    if scenario.model.kind == PYG and usual["protocol.fill"] == "renormalize":
        usual["protocol.fill"] = "zero"
    differing = (key for key in keys if key in values and values[key] != usual.get(key))
    return [key for key in differing if derived_too or key not in scenario.derived]


def _reasons(experiment: Experiment) -> dict[str, str]:
    """For each key that cannot matter in this experiment, the reason."""
    rules = [("network", _of_network(experiment)), ("protocol", _of_protocol(experiment))]
    reasons = {
        f"{section}.{key}": reason
        for section, found in rules
        for is_idle, keys, reason in found
        for key in keys
        if is_idle
    }
    if not experiment.scenario.change:
        reasons["change.aware"] = "where no link changes"
    return reasons


_Rules = Iterator[tuple[bool, Iterable[str], str]]


def _of_network(experiment: Experiment) -> _Rules:
    """For the network's keys: whether they have no effect, the keys, and the reason."""
    scenario = experiment.scenario
    deployment = experiment.deployment
    graph = experiment.problem.graph
    network, name = scenario.network, scenario.protocol.name
    yield not (graph.link_values or graph.trace), ["from_graph"], "on a graph with no link values"
    channel = [key for key in flat(network.model_dump(serialize_as_any=True)) if "channel." in key]
    yield not deployment.schedule.rounds, channel, "without rounds, whose messages it alters"
    if not isinstance(network, RadioSettings):
        return
    mac = getattr(network, "mac", None)
    once = deployment.schedule.ticks is None
    yield mac == "tsch", ["turnaround"], "under TSCH, whose slots have their own timing"
    yield mac != "csma", ["path_loss.busy_dbm"], "without CSMA's channel check"
    yield once, _BATTERY, "without task.period, which a lifetime needs"
    can_sleep = name not in [*PROTOCOLS] or mac == "tsch" or deployment.stack.options.sleep
    yield not can_sleep, ["energy.sleep_ma"], "without protocol.sleep"
    yield not deployment.timing.is_fitted, ["delivery_target"], "where TSCH's cells repeat"
    yield not network.acknowledges, ["max_retries", "delivery_target"], "without network.acks"
    broadcasts = name in ("sync", "deadline", "triggered") and not deployment.schedule.readout_hops
    yield broadcasts, ["acks", "max_retries", "delivery_target"], "where all is broadcast"


def _of_protocol(experiment: Experiment) -> _Rules:
    """Like `_of_network`, for a built-in protocol. A user's may do anything with its keys."""
    scenario, schedule = experiment.scenario, experiment.deployment.schedule
    protocol, model, stack = scenario.protocol, scenario.model, experiment.deployment.stack
    if protocol.name not in [*PROTOCOLS]:
        return
    yield not isinstance(scenario.network, RadioSettings), ["sleep"], "without a radio"
    has_spares = schedule.readout_hops and getattr(scenario.network, "acks", False)
    is_asleep = experiment.deployment.timing.is_fitted and not has_spares
    yield is_asleep, ["sleep"], "where TSCH wakes a node only for its own messages"
    is_acknowledged = stack.readout_retries is not None
    yield not is_acknowledged, ["retry_after"], "without retries or readout_retries"
    of_readout = [*_READOUT] if protocol.name == "reliable" else [*_READOUT, "retries"]
    yield not schedule.readout_hops, of_readout, "where nothing travels to a sink"
    needs_all = experiment.problem.task.sizes.everywhere
    nodes, stages = experiment.problem.graph.nodes, diffusions(schedule.phases)
    needs_all |= bool(stages) and all(stage.receivers == range(nodes) for stage in stages)
    needs_all |= scenario.role == "collect" and model.kind != "aggregation"
    yield needs_all, ["prune"], "where every node's values are needed"
    yield not schedule.rounds, ["use_late"], "without rounds"
    # In a stream, a sink can hold the readings for a model that does not do so anyway.
    may_hold = (
        schedule.ticks is not None and scenario.role == "collect" and model.kind != "streaming"
    )
    yield not (schedule.rounds or (may_hold and stack.fill.holds)), ["fill"], "without rounds"
    goes_without = model.kind == PYG and protocol.fill == "renormalize"
    yield goes_without, ["fill"], 'on a PyG layer, which goes without a message as under "zero"'


# A derived timeout is at least this where nodes are real processes, which simulated time ignores.
_REAL_TIMEOUT_S = 0.05


@dataclass(frozen=True, eq=False)
class Evaluation:
    """An experiment with its trained model."""

    # What the model is trained on; and what it runs on, which differs by any `[change]`.
    original: Experiment
    deployed: Experiment
    trained: Trained

    @classmethod
    def of(
        cls,
        scenario: Scenario,
        supplied: Supplied,
        stored: Stored | None,
        engine: Engine,
        progress: bool = False,
        workers: int = 1,
        replay_from: int | None = None,
    ) -> "Evaluation":
        """Set up a scenario, and train or load its model. What cannot run is refused first."""
        if engine == "sockets":
            scenario = scenario.with_least_timeout(_REAL_TIMEOUT_S)
        problem = Problem.of(scenario, supplied)
        stored = in_order_of(problem, stored)
        problem = as_learned(scenario, problem, stored)
        original = experiment_for(scenario, problem, stored)
        deployed = original.after_change()
        IdleKeys().add(deployed).refuse()
        uses_batch(engine, deployed.deployment, problem.task)
        test = problem.task.episodes("test")
        count = test.inferences - getattr(test, "warm_up", 0)
        if replay_from is not None and replay_from >= count:
            raise InputError(f"replay_from: this run has {count:,} inferences, counted from 0")
        if workers > 1:
            check_divisible(engine, deployed.deployment, problem.task.loop is not None)
        if stored is None:
            return cls(original, deployed, Trained.fresh(original, progress))
        return cls(original, deployed, Trained.loaded(stored, original))

    def on_real_nodes(self) -> "Evaluation":
        """A copy whose derived settings suit processes in real time, which can lose datagrams."""
        original = self.original
        asked = original.asked.deriving({"protocol.name": "deadline"})
        asked = asked.with_least_timeout(_REAL_TIMEOUT_S)
        real = Experiment.of(asked, original.problem, original.selected, is_trained=True)
        return Evaluation(real, real.after_change(), self.trained)

    @cached_property
    def model(self) -> Gnn:
        """The trained model on the deployed graph, after any `[change]`."""
        if self.deployed is self.original:
            return self.trained.model
        return Trained.loaded(self.trained.stored(), self.deployed).model

    def _awake(self) -> Measurement:
        """The test once more, with radios that aggsim does not put to sleep."""
        original = self.original
        asked = original.asked.deriving({"protocol.sleep": False})
        awake = Experiment.of(asked, original.problem, original.selected, is_trained=True)
        test = original.problem.task.episodes("test")
        return measure(awake.after_change(), self.model, test, "agents")

    def summary(self, measured: Measurement) -> Summary:
        if may_have_overslept(self.deployed.scenario, measured):
            check_against_awake(measured, self._awake())
        problem, provenance = self.original.problem, self.trained.provenance
        found = notes(self.deployed, self.model, measured)
        if provenance.graph != problem.graph_digest and not measured.flights:
            found.append("The model was trained on another graph.")
        overlap, seen = None, self.trained.seen
        if provenance.data == problem.data_digest:
            overlap = problem.overlap if problem.gnn is None else None
        elif seen and problem.seen and not problem.task.by_node:
            overlap = seen.overlap_with(problem.seen)
        if seen and problem.seen and seen.leaked_into(problem.seen):
            found.append("The model learned from some test samples, so its score is too good.")
        elif provenance.data != problem.data_digest and overlap is None:
            found.append("The model was trained on other samples, so the overlap is unknown.")
        return summarize(measured, self.deployed, overlap, found)
