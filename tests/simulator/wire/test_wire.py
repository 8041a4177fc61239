import math
import struct

import msgpack
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggsim.simulator.wire.codecs import CODECS
from aggsim.simulator.wire.encoding import Wire

SPANS = [(0.0, 1.0), (-100.0, 100.0), (0.0, 1000.0)]
vectors = st.lists(st.floats(-100, 100), max_size=200).map(np.array)


def wire(codec):
    return Wire(CODECS[codec], SPANS, frozenset({"@1"}))


def test_one_float32_and_its_tag_are_eight_bytes_of_msgpack():
    payload = wire("float32").encode(1, np.array([0.1]), 1)
    assert len(payload) == 8
    assert msgpack.unpackb(payload) == [1, msgpack.ExtType(1, struct.pack("<f", 0.1))]


def test_bodies_that_plain_msgpack_trips_on():
    body = {1: np.float32(0.5), (2, 3): np.int8(4), "b": [b"x", np.bool_(True), (None,)]}
    coded = wire("float64")
    assert coded.decode(coded.encode("t", body, 0)) == {
        1: 0.5,
        (2, 3): 4,
        "b": [b"x", True, [None]],
    }


@pytest.mark.parametrize(
    "array",
    [
        np.arange(6).reshape(2, 3).T,
        np.arange(12.0).reshape(3, 4)[:, ::2],
        np.array(2.0),
        np.eye(2) > 0,
    ],
)
def test_arrays_keep_their_shape_and_order(array):
    coded = wire("float16")
    (found,) = coded.decode(coded.encode(0, [array], 0))
    np.testing.assert_array_equal(found, array, strict=True)


@given(vectors, st.sampled_from(list(CODECS)))
def test_the_shortcut_for_vectors_gives_the_same_bytes_and_values(values, codec):
    coded = wire(codec)
    for body in (values, -values, -values):
        payload, vector = coded.vector(1, body, 1)
        assert payload == coded.encode(1, body, 1)
        np.testing.assert_array_equal(vector, coded.decode(payload))


@given(vectors, st.integers(2, 16))
def test_a_quantizer_packs_its_bits_and_errs_by_half_a_step(values, bits):
    codec, values = CODECS[f"int{bits}"], np.append(values, 0.0)
    data = codec.encode(values, (-100, 100))
    found = codec.decode(data, len(values), (-100, 100))
    assert len(data) == math.ceil(bits * len(values) / 8)
    assert np.abs(found - values).max() <= 0.50001 * 200 / (2**bits - 1)
    assert found[-1] == 0


def test_four_bits_by_hand():
    assert CODECS["int4"].encode(np.array([1.0, 15.0, 99.0, -3.0, 2.4]), (0, 15)) == b"\x1f\xf0\x20"


@pytest.mark.parametrize(
    ("tag", "round", "top"),
    [(0, 0, 1), (0, 2, 1000), ("@1", 0, 1000), ("mine", 0, 1), ("mine", 2, 1000), (2, 0, 1)],
)
def test_the_span_is_the_readouts_or_that_of_the_senders_round(tag, round, top):
    coded = wire("int8")
    assert coded.decode(coded.encode(tag, np.array([1e9]), round)) == pytest.approx([top])


@given(vectors)
def test_float16_is_ieee_half_precision(values):
    found = CODECS["float16"].decode(CODECS["float16"].encode(values, (0, 0)), len(values), (0, 0))
    np.testing.assert_allclose(found, values, rtol=2**-11, atol=2**-25)
