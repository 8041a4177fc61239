import hmac
import random
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggsim import InputError
from aggsim.simulator.sockets.post import Letter, Seals, link_keys

KEY, START_NS = bytes(range(32)), 1_800_000_000 * 10**9
LETTER = Letter(sender=7, inference=1, round=2, payload=bytes.fromhex("9202d6010000c03f"))


def sealed(letter=LETTER, key=KEY, start_ns=START_NS):
    return Seals({3: key}, [], start_ns).seal(letter, 3)


@pytest.fixture
def receiver():
    # It has a key for node 9, which hears it, but it does not hear that one.
    seals = Seals({7: KEY, 9: KEY}, [7], START_NS)
    seals.accept(range(1, 3))
    return seals


def test_the_documented_example():
    page = (Path(__file__).parents[3] / "docs" / "export.md").read_text()
    shown = bytes.fromhex(re.search(r"```text\n(.*)", page)[1])
    assert sealed() == [shown]
    signed = (1_800_000_000 * 10**6).to_bytes(8, "big") + shown[:-16]
    assert shown[-16:] == hmac.new(KEY, signed, "sha256").digest()[:16]


@pytest.mark.parametrize(
    ("datagram", "cause"),
    [
        (bytes(1233), "oversized"),
        (b"", "malformed"),
        (b"\2" + sealed()[0][1:], "malformed"),
        (sealed(LETTER._replace(sender=9))[0], "stranger"),
        (sealed(key=bytes(32))[0], "forged"),
        (sealed(start_ns=START_NS - 10**9)[0], "forged"),
        (sealed(LETTER._replace(inference=0))[0], "untimely"),
        (sealed(LETTER._replace(inference=3))[0], "untimely"),
    ],
    ids=range(8),
)
def test_each_cause_is_counted(receiver, datagram, cause):
    assert receiver.open(datagram) is None
    assert receiver.rejected == {cause: 1}


def test_a_replay_is_refused_also_once_it_is_forgotten(receiver):
    assert [receiver.open(datagram) for datagram in sealed() * 2] == [LETTER, None]
    receiver.accept(range(2, 4))
    assert receiver.open(sealed()[0]) is None
    assert receiver.rejected == {"replayed": 1, "untimely": 1}


def test_a_repeat_by_the_sender_is_a_new_message(receiver):
    sender = Seals({3: KEY}, [], START_NS)
    assert [receiver.open(*sender.seal(LETTER, 3)) for _ in range(2)] == [LETTER] * 2


@given(st.sampled_from([1, 1187, 1188, 5000, 75_968]), st.integers(0, 999))
def test_pieces_come_in_any_order_and_any_number_of_times(size, seed):
    rng, receiver = random.Random(seed), Seals({7: KEY}, [7], START_NS)
    receiver.accept(range(2))
    pieces = sealed(letter := LETTER._replace(payload=rng.randbytes(size)))
    assert len(pieces) == -(-size // 1187) and max(map(len, pieces)) <= 1232
    opened = map(receiver.open, rng.sample(pieces * 2, 2 * len(pieces)))
    assert [*filter(None, opened)] == [letter]


def test_a_larger_message_is_refused():
    with pytest.raises(InputError, match="75,969 bytes"):
        sealed(LETTER._replace(payload=bytes(75_969)))


def test_each_link_has_a_key_of_its_own():
    key = link_keys()
    assert key(1, 2) == key(2, 1)
    assert len({key(1, 2), key(1, 3), link_keys()(1, 2)}) == 3
