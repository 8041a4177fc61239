"""How floats become bytes."""

from abc import ABC, abstractmethod

import numpy as np

from aggsim.simulator.base.arrays import Floats

Span = tuple[float, float]


class Codec(ABC):
    """Turns a flat float64 array into bytes and back.

    `span` is the (lowest, highest) value that training saw in the message's round. Both ends
    of a link know it. It includes zero, except for the readings and outputs of `collect`.
    """

    @abstractmethod
    def encode(self, values: Floats, span: Span) -> bytes: ...

    @abstractmethod
    def decode(self, data: bytes, count: int, span: Span) -> Floats:
        """Return the `count` values that `data` stands for."""


class FloatCodec(Codec):
    """IEEE 754 floats, little-endian."""

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self._dtype = np.dtype(f"<f{bits // 8}")
        self.plain_type = None if bits == 16 else self._dtype

    def encode(self, values: Floats, span: Span) -> bytes:
        if self.bits == 16:
            # The mean of two halves is often exactly a tie. Break ties away from zero, so that
            # the order in which a sum was taken cannot decide them.
            values = values * (1 + 2.0**-40)
        return values.astype(self._dtype).tobytes()

    def decode(self, data: bytes, count: int, span: Span) -> Floats:
        return np.frombuffer(data, self._dtype).astype(np.float64)


class Quantizer(Codec):
    """Evenly spaced levels over the span, packed `bits` to a value. Values outside it are clipped.

    Zero is always a level, so that leaving out zero padding changes nothing.
    """

    def __init__(self, bits: int) -> None:
        self.bits = bits
        self._top = 2**bits - 1

    def encode(self, values: Floats, span: Span) -> bytes:
        step, zero = self.grid(span)
        # Just over a half, so that rounding error in a sum cannot decide an exact tie.
        levels = np.floor(values / step + 0.500001) + zero if step else np.zeros(len(values))
        words = levels.clip(0, self._top).astype(">u2")
        bits = np.unpackbits(words.view(np.uint8)).reshape(-1, 16)
        return np.packbits(bits[:, 16 - self.bits :]).tobytes()

    def decode(self, data: bytes, count: int, span: Span) -> Floats:
        step, zero = self.grid(span)
        packed = np.unpackbits(np.frombuffer(data, np.uint8), count=count * self.bits)
        bits = np.zeros((count, 16), np.uint8)
        bits[:, 16 - self.bits :] = packed.reshape(count, self.bits)
        return (np.packbits(bits).view(">u2").astype(np.float64) - zero) * step

    def grid(self, span: Span) -> tuple[float, int]:
        """The distance between levels, and the level that stands for zero."""
        low, high = span
        step = (high - low) / self._top
        return step, round(-low / step) if step else 0


CODECS: dict[str, Codec] = {f"float{bits}": FloatCodec(bits) for bits in (16, 32, 64)} | {
    f"int{bits}": Quantizer(bits) for bits in range(2, 17)
}
