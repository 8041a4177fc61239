import random
import subprocess
import sys
import tomllib
from typing import ClassVar

import pytest

import aggsim
from aggsim import Protocol
from aggsim.protocols.settings import PROTOCOLS
from aggsim.scenarios import conformance


@pytest.mark.parametrize("name", PROTOCOLS)
def test_every_built_in_passes(name):
    result = aggsim.check_protocol(name)
    assert result, str(result)
    assert result.checks[conformance.ISOLATED] is True
    assert result.checks[conformance.EXACT] is (None if name in ("gossip", "triggered") else True)


class Lossless(Protocol):
    tolerates_loss = False


class MixesUpRounds(Lossless):
    async def exchange(self, round, value):
        self.node.broadcast("value", value)
        return await self.node.gather("value")


class DropsEarlyMessages(Lossless):
    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        heard = {}
        while len(heard) < len(self.node.in_neighbors):
            sender, tag, body = await self.node.recv(range(self.node.plan.rounds))
            if tag == round:
                heard[sender] = body
        return heard


class CountsDuplicates(Lossless):
    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        messages = [await self.node.recv(round) for _ in self.node.in_neighbors]
        return {message.sender: message.body for message in messages}


class RoughlyCountsDuplicates(CountsDuplicates):
    approximate = True


class Unseeded(Lossless):
    async def exchange(self, round, value):
        await self.node.sleep(random.random() * 1e-3)
        self.node.broadcast(round, value)
        return await self.node.gather(round)


class SharesState(Lossless):
    values: ClassVar[dict] = {}

    async def exchange(self, round, value):
        self.values[self.node.id, round] = value
        self.node.broadcast(round, None)
        return {sender: self.values[sender, round] for sender in await self.node.gather(round)}


class HangsOnLoss(Protocol):
    exchange = PROTOCOLS["sync"].exchange


class Raises(Lossless):
    async def exchange(self, round, value):
        return self.missing


def unanswered(summary):
    return summary.answered < 1


def inexact(summary):
    return summary.max_logit_error > 1e-9


@pytest.mark.parametrize(
    ("protocol", "check", "shown"),
    [
        (MixesUpRounds, conformance.UNDISTURBED, inexact),
        (DropsEarlyMessages, conformance.FINISHES, unanswered),
        (CountsDuplicates, conformance.UNDISTURBED, inexact),
        (RoughlyCountsDuplicates, conformance.UNDISTURBED, inexact),
        (HangsOnLoss, conformance.FINISHES, unanswered),
        (Unseeded, conformance.DETERMINISTIC, None),
        (SharesState, conformance.ISOLATED, None),
        (Raises, conformance.FINISHES, None),
    ],
)
def test_a_planted_fault_is_caught_and_its_scenario_shows_it(protocol, check, shown):
    result = aggsim.check_protocol(protocol)
    assert not result
    (failure,) = (failure for failure in result.failures if failure.check == check)
    if shown is not None:
        assert shown(aggsim.run(tomllib.loads(failure.scenario), protocol=protocol).summary)


def test_the_command_exits_with_one_and_prints_a_scenario_that_runs(tmp_path):
    (tmp_path / "mine.py").write_text(
        "from aggsim import Protocol\n"
        "class Mute(Protocol):\n"
        "    async def exchange(self, round, value):\n"
        "        return {}\n"
    )
    command = [sys.executable, "-m", "aggsim", "check-protocol", "mine.py:Mute"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    text = done.stdout[done.stdout.rindex("# Save this") :]
    assert aggsim.run(tomllib.loads(text)).summary.messages < 10


class OwnGrid(Protocol):
    async def exchange(self, round, value):
        self.node.broadcast(round, value)
        return await self.node.gather(round, (round + 1) * 0.01 - self.node.now)

    def readout_deadline(self):
        return self.node.now + 0.1


def test_a_protocol_that_keeps_its_own_grid_fails_in_a_stream_alone():
    (failure,) = aggsim.check_protocol(OwnGrid).failures
    assert (failure.check, "node.plan" in failure.detail) == (conformance.STREAMS, True)
    assert aggsim.run(tomllib.loads(failure.scenario)).summary.filled > 0


def test_a_readout_that_timed_out_is_not_called_a_wrong_value():
    class Impatient(aggsim.Protocol):
        tolerates_loss = False

        async def exchange(self, round, value):
            self.node.broadcast(round, value)
            return await self.node.gather(round)

        def readout_deadline(self):
            return self.node.now

    details = " ".join(failure.detail for failure in aggsim.check_protocol(Impatient).failures)
    assert "some came after its deadline" in details and "some were wrong" not in details
