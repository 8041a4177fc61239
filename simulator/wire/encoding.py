"""The wire format: a message is the msgpack array `[tag, body]`.

Arrays travel as msgpack extensions. A short float vector carries its length in the extension's
type code, so that one float32 under a small integer tag takes 8 bytes in all.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any, TypeAlias

import msgpack
import numpy as np

from aggsim.simulator.base.arrays import Floats
from aggsim.simulator.ledger import Ledger
from aggsim.simulator.wire.codecs import Codec, FloatCodec, Span

Tag: TypeAlias = int | str

# The tag prefixes of values on their way to a sink, and of outputs on their way back.
UP, BACK = "@", "<"
# The prefix that turns a tag into that of its acknowledgment.
ACK = "!"

_MARK = "/"
_OF_ONE_READOUT = re.compile(rf"[{UP}{BACK}]\d+{_MARK}\d+$")


@lru_cache(maxsize=256)
def ack_tag(tag: Tag) -> str:
    return f"{ACK}{tag}"


def in_tick(tag: str, tick: int) -> str:
    """A tag with its tick appended, so that a late message cannot pass for the next tick's."""
    return f"{tag}{_MARK}{tick}"


def stem(tag: Tag) -> str:
    """A tag without its tick."""
    return str(tag).partition(_MARK)[0]


def tick_of(tag: Tag) -> int:
    """The tick that a tag names, or 0 if it names none."""
    number = str(tag).partition(_MARK)[2]
    return int(number) if number.isdecimal() else 0


def names_a_readout(tag: Tag) -> bool:
    """Whether this is a readout's tag with a tick, such as "@3/7", or its acknowledgment's."""
    return isinstance(tag, str) and bool(_OF_ONE_READOUT.search(tag))


class TagFamily(frozenset[Tag]):
    """A set that matches more tags than it lists, by a pattern. It matches no integer tag."""


class Prefixes(TagFamily):
    """The tags that begin with one of these."""

    @cached_property
    def _prefixes(self) -> tuple[str, ...]:
        return tuple(map(str, self))

    def __contains__(self, tag: object) -> bool:
        return isinstance(tag, str) and tag.startswith(self._prefixes)


class EveryTick(TagFamily):
    """The given tags, each with any tick or with none."""

    def __new__(cls, tags: Iterable[str]) -> "EveryTick":
        return super().__new__(cls, map(stem, tags))

    def __contains__(self, tag: object) -> bool:
        return isinstance(tag, str) and super().__contains__(stem(tag))


# By an array's `id`: the round whose value it was, and the array, so that the id is not reused.
Offered: TypeAlias = Mapping[int, tuple[int, object]]

_NOTHING: Offered = {}

_LONGEST_VECTOR = 125  # type codes up to this one are the length of a float vector
_FLOATS = 126  # any other float array: [shape, span number or nil, coded bytes]
_EXACT = 127  # an array of integers or booleans: [shape, dtype, bytes]

FLOAT64 = np.dtype(np.float64)


class Wire:
    """Encodes and decodes with one codec.

    `spans[k]` is the span of round k, and the last one is that of the readout. Under one of
    `readout_tags` a float array is coded with the readout's span. Otherwise it takes that of the
    round in which the sender `offered` it, or else of the sender's current round. Unless the tag
    is that round's number, the message has to say which it was.

    Outputs that travel back, under `return_tags`, take the span before the readout's. In a stream
    the rounds' spans repeat after `cycle` rounds, and a sender's round is None in the readout.
    """

    def __init__(
        self,
        codec: Codec,
        spans: Sequence[Span],
        readout_tags: frozenset[Tag] = frozenset(),
        return_tags: frozenset[Tag] = frozenset(),
        cycle: int = 0,
    ) -> None:
        self.codec = codec
        self.spans = spans
        self.readout_tags = readout_tags
        self._return_tags, self._cycle = return_tags, cycle
        self.needs_span = not isinstance(codec, FloatCodec)
        self._frames: dict[tuple[Tag, int, int], bytes] = {}
        # The type that the codec casts floats to, if it does nothing else.
        self.plain_type = codec.plain_type if type(codec) is FloatCodec else None
        self._latest: tuple[object, bytes, Floats] = None, b"", np.zeros(0)

    def vector(
        self, tag: Tag, body: Any, round: int | None, offered: Offered = _NOTHING
    ) -> tuple[bytes, Floats | None]:
        """The encoded message and, if the body is a round's own vector, that vector as decoded.

        In this common case, all messages of one tag and size begin with the same bytes, so msgpack
        runs only for the first. The vector is shared and may be narrower than float64: a protocol
        must get a copy.
        """
        if body is None:  # as an acknowledgment's is
            return bare(tag), None
        if not (
            type(body) is np.ndarray
            and type(tag) is int
            and (
                not self.needs_span
                or tag == (offered[id(body)][0] if id(body) in offered else round)
            )
            and body.dtype is FLOAT64
            and body.ndim == 1
        ):
            return self.encode(tag, body, round, offered), None
        if self.plain_type is not None:
            vector = body.astype(self.plain_type)
            data = vector.tobytes()
        else:
            data, vector = self._coded(body, tag)
        try:
            return self._frames[tag, len(body), len(data)] + data, vector
        except KeyError:
            pass
        payload = self.encode(tag, body, round, offered)
        frame = self._frames[tag, len(body), len(data)] = payload[: len(payload) - len(data)]
        return frame + data, vector

    def _coded(self, body: Floats, tag: Tag) -> tuple[bytes, Floats]:
        """A vector's bytes and decoded values, cached for a value sent to several neighbors."""
        if (key := (body.tobytes(), tag)) != self._latest[0]:
            number = self._span_number(tag)
            data = self.codec.encode(body.copy(), self.spans[number])
            self._latest = key, data, self._floats(data, len(body), number)
        return self._latest[1:]

    def as_received(self, array: Floats, round: int | None) -> Floats:
        """An array as its receiver would decode it, if it were sent in this round."""
        number = self._span_number(round)
        data = self.codec.encode(array.flatten(), self.spans[number])
        return np.array(self._floats(data, array.size, number), np.float64).reshape(array.shape)

    def forget(self) -> None:
        """Clear the cached message prefixes between ticks, as a tick's tags do not come again."""
        self._frames.clear()

    def encode(self, tag: Tag, body: Any, round: int | None, offered: Offered = _NOTHING) -> bytes:
        def plain(part: Any) -> Any:
            return self._plain(part, tag, offered[id(part)][0] if id(part) in offered else round)

        return msgpack.packb([tag, body], default=plain)

    def decode(self, payload: bytes) -> Any:
        """The body, as new objects that nobody else holds."""
        return self.read(payload)[1]

    def read(self, payload: bytes) -> tuple[Tag, Any]:
        """Decode the tag and the body. A malformed payload may raise any exception."""
        message = msgpack.unpackb(payload, strict_map_key=False, object_pairs_hook=_mapping)
        tag, body = message
        if type(message) is not list or type(tag) not in (int, str):
            raise ValueError("a message is [tag, body]")
        return tag, self._restore(body, tag)

    def _span_number(self, tag: Tag | None) -> int:
        """The span that a tag or round names, or 0 if it names none."""
        if isinstance(tag, int):
            number = tag % self._cycle if self._cycle else tag
            return number if 0 <= number < len(self.spans) else 0
        if tag is None or tag in self.readout_tags:
            return len(self.spans) - 1
        return len(self.spans) - 2 if tag in self._return_tags else 0

    def _extension(self, array: Any, tag: Tag, round: int | None) -> msgpack.ExtType:
        kind = array.dtype.kind
        if kind in "iub":
            return _array(_EXACT, array.shape, array.dtype.str, array.tobytes())
        if kind != "f":
            raise TypeError(f"cannot send an array of {array.dtype}; send numbers or booleans")
        named = tag == round or tag in self.readout_tags or tag in self._return_tags
        stated = self._span_number(round) if self.needs_span and not named else None
        number = self._span_number(tag) if stated is None else stated
        data = self.codec.encode(array.astype(np.float64).ravel(), self.spans[number])
        if stated is None and array.ndim == 1 and len(array) <= _LONGEST_VECTOR:
            return msgpack.ExtType(len(array), data)
        return _array(_FLOATS, array.shape, stated, data)

    def _plain(self, part: Any, tag: Tag, round: int | None) -> Any:
        if isinstance(part, np.ndarray):
            return self._extension(part, tag, round)
        if isinstance(part, np.floating):
            return float(part)
        if isinstance(part, np.integer | np.bool_):
            return part.item()
        if isinstance(part, Mapping):
            return dict(part)
        raise TypeError(
            f"cannot send {part!r:.60}, a {type(part).__name__}; a body is made of numbers, "
            "strings, bytes, None, lists, dicts and NumPy arrays"
        )

    def _restore(self, part: Any, tag: Tag) -> Any:
        if type(part) is list:
            return [self._restore(item, tag) for item in part]
        if type(part) is dict:
            return {key: self._restore(item, tag) for key, item in part.items()}
        if type(part) is not msgpack.ExtType:
            return part
        if part.code <= _LONGEST_VECTOR:
            return self._floats(part.data, part.code, self._span_number(tag))
        shape, detail, data = msgpack.unpackb(part.data)
        if part.code == _EXACT:
            return np.frombuffer(data, detail).reshape(shape).copy()
        number = self._span_number(tag) if detail is None else detail
        return self._floats(data, int(np.prod(shape)), number).reshape(shape)

    def _floats(self, data: bytes, count: int, span_number: int) -> Any:
        values = self.codec.decode(data, count, self.spans[span_number])
        if self.needs_span:  # a user's codec may return a list, or an array that it keeps
            return np.array(values, dtype=np.float64).reshape(count)
        return values


@dataclass(slots=True, eq=False)
class Packet:
    """One encoded `[tag, body]`, shared by all the messages of a broadcast."""

    _wire: Wire
    sender: int
    tag: Tag
    payload: bytes
    # The round that the sender was in, and the time. Neither is on the wire.
    round: int
    sent_ns: int
    # The ledger of the tick in which it was sent. Its fate is counted there, however late.
    ledger: Ledger
    # The body, if known to be an array of floats. It is shared, and may be narrower than float64.
    array: Any = None
    # Whether it was sent to one neighbor, which a MAC may acknowledge, and not broadcast.
    addressed: bool = False

    @classmethod
    def foreign(
        cls, wire: Wire, sender: int, payload: bytes, round: int, now_ns: int, ledger: Ledger
    ) -> "Packet | None":
        """A packet from bytes that another program sent, or None if they are malformed."""
        try:
            tag, body = wire.read(payload)
        except Exception:  # a codec of the user's may raise anything
            return None
        is_floats = type(body) is np.ndarray and body.dtype is FLOAT64
        return cls(wire, sender, tag, payload, round, now_ns, ledger, body if is_floats else None)

    def body(self) -> Any:
        """A private copy of the body. A float array is decoded once and then copied."""
        if self.array is None:
            body = self._wire.decode(self.payload)
            if type(body) is not np.ndarray or body.dtype is not FLOAT64:
                return body
            self.array = body
        return self.array.astype(FLOAT64)


@lru_cache(maxsize=256)
def bare(tag: Tag) -> bytes:
    """The encoding of a message whose body is None."""
    return msgpack.packb([tag, None])


def _array(code: int, shape: tuple[int, ...], detail: object, data: bytes) -> msgpack.ExtType:
    return msgpack.ExtType(code, msgpack.packb([shape, detail, data]))


def _mapping(pairs: Any) -> dict[Any, Any]:
    # msgpack returns a tuple as a list, which cannot be a key.
    return {tuple(key) if type(key) is list else key: value for key, value in pairs}
