"""What makes two points the same, so that a folder never mixes results of different scenarios."""

from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import joblib

from aggsim.agents.models.kinds import class_of
from aggsim.agents.models.settings import LocalSettings
from aggsim.scenarios import migration
from aggsim.scenarios.config.paths import DATA
from aggsim.scenarios.config.scenario import Scenario
from aggsim.scenarios.graphs.pyg_data import array_of, is_data
from aggsim.scenarios.runs.problem import Supplied
from aggsim.scenarios.sweeps import code_digests
from aggsim.scenarios.sweeps.data_files import content_digest, files_at
from aggsim.scenarios.sweeps.records import Manifest, PointRecord, short_digest
from aggsim.scenarios.tasks.control import ControlTask
from aggsim.simulator.base.errors import InputError


def plugin_classes(scenario: Scenario) -> dict[str, type]:
    """The user's own classes, such as a protocol or a model, by the key that names each."""
    stack = scenario.protocol.stack()
    classes: dict[str, type] = {
        "protocol.name": stack.protocol,
        "protocol.codec": type(stack.codec),
        "protocol.fill": type(stack.fill),
    }
    if isinstance(scenario.model, LocalSettings) and (cls := class_of(scenario.model)):
        classes["model.module" if scenario.model.module else "model.kind"] = cls
    if isinstance(scenario.task, ControlTask):
        classes["task.environment"] = scenario.task.world()
    return {
        key: cls
        for key, cls in classes.items()
        if not cls.__module__.startswith(("aggsim.", "torch_geometric."))
    }


def own_code(scenario: Scenario, supplied: Supplied) -> dict[str, Any]:
    """The user's classes and CNN factory, by dotted key."""
    codes = plugin_classes(scenario)
    return codes if supplied.cnn is None else {**codes, "model.cnn": supplied.cnn}


@dataclass(frozen=True)
class Identity:
    """Settings by dotted key, with a digest in place of each file, class and object."""

    settings: dict[str, Any]
    # Digests of what the user's code reads: as the folder knows them, and as they are right now.
    reads: dict[str, str]
    reads_here: dict[str, str]

    @property
    def models(self) -> str:
        """A digest that is the same for points that differ only in what training does not see."""
        seen = ["graph.", "task.", "model.", "training."]
        if through := self.settings["training.through_network"]:
            seen += ["protocol.codec", "protocol.fill", "protocol.prune"]
            if through is True:
                seen += ["network.loss", "network.from_graph", "network.replay."]
            if self.settings["graph.kind"] == "swarm":  # where delays are rehearsed too
                seen += ["network.latency", "network.jitter", "protocol."]
                if self.settings.get("protocol.timeout") is None:  # which the network then decides
                    seen.append("network.")
        return short_digest({k: v for k, v in self.settings.items() if k.startswith(tuple(seen))})

    def difference(self, stored: PointRecord) -> str | None:
        for key in stored.identity | self.settings:
            before, after = stored.identity.get(key), self.settings.get(key)
            if after == before or key == "format":
                continue
            if key.endswith((*DATA, ".object", ".cnn")) or _is_same_class(before, after):
                return f"what {key} names has been edited since"
            was = repr(before) if key in stored.identity else "not set"
            return f"{key} was {was} and is now {after!r}"
        for key, digest in stored.reads.items():
            if self.reads.get(key) != digest:
                return f"what {key} names has been edited since, or a value that it reads"
        return None


class Identities:
    """`stored` is what the sweep's folder holds already."""

    def __init__(self, supplied: Supplied, stored: Manifest | None) -> None:
        self._supplied = supplied
        self._stored = stored.points if stored else []
        self.aliases = dict(stored.aliases) if stored else {}
        # The digest of each file or folder that a point has named.
        self.digests: dict[Path, str] = {}
        # The same for what each of the user's classes and functions reads.
        self._reads: dict[int, tuple[Any, str]] = {}

    def of(self, scenario: Scenario) -> Identity:
        table = scenario.model_dump(mode="json", serialize_as_any=True, exclude={"seed"})
        digests = dict(self._objects)
        for key in DATA:
            section, name = key.split(".")
            if path := getattr(getattr(scenario, section), name, None):
                digests[key] = self._data(key, Path(path), scenario)
        for key, cls in plugin_classes(scenario).items():
            own = [base for base in cls.__mro__ if not code_digests.is_stock(base)]
            digests[key] = f"{cls.__name__} {short_digest([*map(self._code, own)])}"
        here = {
            key: self._read_by(code) for key, code in own_code(scenario, self._supplied).items()
        }
        reads = {key: self.aliases.get(digest, digest) for key, digest in here.items()}
        return Identity(
            migration.flat(table) | dict.fromkeys(scenario.unset) | digests, reads, here
        )

    def allow_for_logs(self) -> None:
        """Call it after the trials. What they wrote into the user's lists and dicts is no edit."""
        for code, before in self._reads.values():
            if (after := code_digests.reads_digest(code)) != before:
                self.aliases[after] = self.aliases.get(before, before)

    @cached_property
    def _objects(self) -> dict[str, str | None]:
        supplied = self._supplied
        graph, gnn, stored = supplied.graph, supplied.gnn, supplied.model
        later = {}
        if gnn is not None:
            classes = {type(part) for part in gnn.modules()}
            own = sorted(self._code(cls) for cls in classes if not code_digests.is_stock(cls))
            settings = [
                {
                    k: v
                    for k, v in vars(p).items()
                    if type(v) in (int, float, str, bool) and k != "training"
                }
                for p in gnn.modules()
            ]
            later["model.object"] = joblib.hash(
                [own, settings, repr(gnn), _arrays(gnn.state_dict())]
            )
        if stored is not None:
            later["model.object"] = joblib.hash([later, _arrays(stored.tensors)])
        if is_data(graph):
            graph = {key: array_of(graph, key) for key in sorted(graph.keys())}
        samples = [supplied.signals, supplied.labels]
        if supplied.targets is not None:
            samples.append(supplied.targets)
        if hasattr(graph, "edges"):  # a networkx graph, which also holds caches of its views
            graph = [graph.is_directed(), *graph.nodes(data=True), *graph.edges(data=True)]
        return {
            "graph.object": None if graph is None else joblib.hash(graph),
            "task.object": None if supplied.signals is None else joblib.hash(samples),
            "model.cnn": None if supplied.cnn is None else self._code(supplied.cnn),
        } | later

    def _data(self, key: str, path: Path, scenario: Scenario) -> str:
        if path not in self.digests:
            digest = self.digests[path] = content_digest(path, files_at(path, scenario))
            known = {point.identity.get(key) for point in self._stored}
            if known and path.is_dir() and self.aliases.get(digest, digest) not in known:
                with suppress(InputError):
                    for files in migration.whole_folders(path):
                        if (old := content_digest(path, files)) in known:
                            self.aliases[digest] = old
        return self.aliases.get(self.digests[path], self.digests[path])

    def _code(self, thing: Any) -> str:
        """A digest of a class or function, and of the file that defines it."""
        file = code_digests.source_file(getattr(thing, "func", thing))
        if file and file not in self.digests:
            self.digests[file] = content_digest(file, [file])
        return short_digest([file and self.digests[file], code_digests.code_description(thing)])

    def _read_by(self, code: Any) -> str:
        if id(code) not in self._reads:
            self._reads[id(code)] = code, code_digests.reads_digest(code)
        return self._reads[id(code)][1]


def _arrays(tensors: dict[str, Any]) -> dict[str, Any]:
    """A tensor's own hash changes from one process to the next."""
    return {name: tensor.detach().cpu().numpy() for name, tensor in tensors.items()}


def _is_same_class(before: object, after: object) -> bool:
    return isinstance(before, str) and str(after).partition(" ")[0] == before.partition(" ")[0]
