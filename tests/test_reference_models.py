"""Every file in data/reference_models holds values captured from a run of the authors' code."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array

from aggsim.agents.central import Recorder
from aggsim.agents.engines.agent_engine import AgentEngine
from aggsim.agents.engines.batch.engine import BatchEngine
from aggsim.agents.models.aggregation import Aggregation
from aggsim.agents.models.gnn import Site
from aggsim.agents.models.settings import ModelSettings, Sizes, StageSettings
from aggsim.agents.samples import Samples
from aggsim.agents.setup.deployment import Deployment, routes_for, schedule_of
from aggsim.agents.setup.schedule import LinkWeights
from aggsim.protocols.settings import ProtocolSettings
from aggsim.simulator.media.point_to_point import PointToPointSettings
from aggsim.simulator.network import Network
from aggsim.simulator.topology import Topology

FILES = sorted((Path(__file__).parent / "data" / "reference_models").glob("*.json"))


def stage_settings(stage):
    first = stage["models"][0]
    return StageSettings(
        nodes=len(stage["nodes"]),
        q=stage["register_length"],
        features=[len(layer["bias"]) for layer in first["conv"]],
        taps=[len(layer["weight"][0][0]) for layer in first["conv"]],
        pool=[layer["pool"] for layer in first["conv"]],
        outputs=len(first["linear"]["bias"]),
    )


def load_model(case):
    stages = [stage_settings(stage) for stage in case["stages"]]
    classes, readout = len(case["expected_logits"][0]), case["readout"]
    linears = [[cnn["linear"] for cnn in stage["models"]] for stage in case["stages"]]
    fold = readout is not None and stages[-1].nodes == 1
    if fold:
        stages[-1] = stages[-1].changed(outputs=classes)
    settings = ModelSettings(stages=stages, padding="valid", standardize=False)
    sizes = Sizes(case["num_nodes"], len(case["inputs"][0]), classes)
    site = Site(sizes, case["stages"][0]["nodes"], weights_of(case).links, case["signals"])
    model = Aggregation(settings, site)
    if fold:
        # A lone last node puts out the logits here, so the two linear maps become one.
        (last,), weight = linears[-1], np.array(readout["weight"])
        bias = weight @ last["bias"] + readout["bias"]
        linears[-1] = [{"weight": weight @ last["weight"], "bias": bias}]
    elif readout is not None:
        assign(model.readout, [readout])
    for cnn, stage, linear in zip(model.stages, case["stages"], linears, strict=True):
        assign(cnn.linear, linear)
        for number, layer in enumerate(cnn.conv):
            assign(layer, [each["conv"][number] for each in stage["models"]])
    return model, fold


def assign(layer, by_node):
    names = ("weight", "bias")
    layer.load_state_dict({n: torch.tensor(np.array([part[n] for part in by_node])) for n in names})


def weights_of(case):
    shift = np.array(case["S"])
    receivers, senders = np.nonzero(shift - np.diag(np.diag(shift)))
    return LinkWeights(csr_array(shift), Topology(range(len(shift)), senders, receivers))


def deployed(case, model, prune):
    weights = weights_of(case)
    network = Network(weights.topology, PointToPointSettings(jitter=0.003))
    stack = ProtocolSettings.of({"codec": "float64", "prune": prune}).stack()
    routes = routes_for(stack.instance(), network, model.selected[:1])
    schedule = schedule_of(network, stack, weights, model.phases, routes)
    return Deployment.of(network, stack, weights, schedule)


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-9)


@pytest.fixture(params=FILES, ids=lambda path: path.stem)
def case(request):
    case = json.loads(request.param.read_text())
    return case | {"signals": np.array(case["inputs"], dtype=float).transpose(0, 2, 1).copy()}


def test_the_folder_is_not_empty():
    assert len(FILES) >= 3


def test_the_matrix_form_gives_the_authors_registers_features_and_logits(case):
    model, folded = load_model(case)
    recorded = Recorder(model.central())
    logits = recorded.run(model.program(), case["signals"])
    registers, features = [*recorded.received.values()][:-1], [*recorded.sent.values()][1:]
    for stage, register, output in zip(case["stages"], registers, features, strict=True):
        assert_close(register, stage["expected_registers"])
        if not (folded and stage is case["stages"][-1]):
            assert_close(output, stage["expected_outputs"])
    assert_close(logits, case["expected_logits"])


@pytest.mark.parametrize("prune", [False, True])
def test_the_agents_give_the_authors_registers_and_logits(case, prune):
    model, _ = load_model(case)
    engine = AgentEngine(deployed(case, model, prune), model, seed=0)
    for number, signal in enumerate(case["signals"]):
        inference = engine.infer(signal, number)
        for s, stage in enumerate(case["stages"]):
            found = [inference.seen.registers[s, node].values for node in stage["nodes"]]
            assert_close(found, stage["expected_registers"][number])
        assert_close(inference.outcome.logits, case["expected_logits"][number])


def test_the_batch_engine_gives_the_authors_logits(case):
    model, _ = load_model(case)
    samples = Samples.of(case["signals"], np.zeros(len(case["signals"]), int))
    outcomes = BatchEngine(deployed(case, model, False), model, seed=0).run(samples)
    assert_close([outcome.logits for outcome in outcomes], case["expected_logits"])
