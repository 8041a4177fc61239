"""A codec and a fill rule of one's own. Use them as protocol.codec = "plug_ins.py:Signs"."""

import struct

import numpy as np

from aggsim import Codec, FillRule


class Signs(Codec):
    """One bit for each value, and one float32 for their mean size."""

    def encode(self, values, span):
        return struct.pack("<f", np.abs(values).mean()) + np.packbits(values < 0).tobytes()

    def decode(self, data, count, span):
        negative = np.unpackbits(np.frombuffer(data[4:], np.uint8), count=count)
        return struct.unpack("<f", data[:4])[0] * (1.0 - 2.0 * negative)


class Capped(FillRule):
    """Renormalize, but never by more than a factor of two."""

    def gain(self, total, received):
        return total / np.maximum(received, total / 2)
