"""A node in NumPy alone. It shows how the tensors that docs/export.md lists are used."""

import hmac
import io
import json
import struct
import sys
from collections import defaultdict, namedtuple
from pathlib import Path

import numpy as np

# As much of MessagePack as a node needs. A first byte gives the kind of a value, and then
# either its count (SHORT) or how many bytes the count takes (LONG).
Ext = namedtuple("Ext", "type data")
SHORT = {n: (int, n) for n in range(128)} | {0x90 + n: (list, n) for n in range(16)}
SHORT |= {0xA0 + n: (str, n) for n in range(32)} | {0xD4 + n: (Ext, 2**n) for n in range(5)}
LONG = {0xCC + n: (int, 2**n) for n in range(4)} | {0xDC: (list, 2), 0xDD: (list, 4)}
LONG |= {b + n: (k, 2**n) for b, k in [(0xC4, bytes), (0xC7, Ext), (0xD9, str)] for n in range(3)}
NIL = 0xC0

HEADER = struct.Struct(">BIQQIHH")  # version, sender, inference, round, counter, piece, pieces
PIECE, MAC, MAX_PIECES = 1187, 16, 64


def head(kind, count):
    """The MessagePack bytes that give a value's kind and count."""
    for first, form in SHORT.items():
        if form == (kind, count):
            return bytes([first])
    first = min(b for b, (k, size) in LONG.items() if k is kind and count < 256**size)
    return bytes([first]) + count.to_bytes(LONG[first][1], "big")


def pack(value):
    if value is None:
        return bytes([NIL])
    if isinstance(value, int):
        return head(int, value)
    if isinstance(value, list):
        return head(list, len(value)) + b"".join(map(pack, value))
    if isinstance(value, Ext):
        return head(Ext, len(value.data)) + bytes([value.type]) + value.data
    data = value.encode() if isinstance(value, str) else value
    return head(type(value), len(data)) + data


def unpack(data):
    take = io.BytesIO(data).read

    def read():
        if (first := take(1)[0]) == NIL:
            return None
        kind, n = SHORT.get(first) or LONG[first]
        n = n if first in SHORT else int.from_bytes(take(n), "big")
        if kind is int:
            return n
        if kind is list:
            return [read() for _ in range(n)]
        if kind is Ext:
            return Ext(take(1)[0], take(n))
        return take(n).decode() if kind is str else take(n)

    return read()


def quantizer(codec, span):
    """The bits of a value, the step between levels, and the level of zero."""
    bits, (low, high) = int(codec.removeprefix("int")), span
    step = (high - low) / (2**bits - 1)
    return bits, step, round(-low / step) if step else 0


def encode(v, codec, span):
    if codec.startswith("float"):
        nudged = v * (1 + 2**-40) if codec == "float16" else v
        data = nudged.astype(np.dtype(codec).newbyteorder("<")).tobytes()
    else:
        bits, step, zero = quantizer(codec, span)
        levels = np.floor(v / step + 0.500001) + zero if step else np.zeros(len(v))
        levels = levels.clip(0, 2**bits - 1).astype(int)
        data = np.packbits((levels[:, None] >> np.arange(bits)[::-1]) & 1).tobytes()
    return Ext(len(v), data) if len(v) < 126 else Ext(126, pack([[len(v)], None, data]))


def decode(ext, codec, span):
    (count,), _, data = unpack(ext.data) if ext.type == 126 else ([ext.type], None, ext.data)
    if codec.startswith("float"):
        return np.frombuffer(data, np.dtype(codec).newbyteorder("<")).astype(float)
    bits, step, zero = quantizer(codec, span)
    digits = np.unpackbits(np.frombuffer(data, np.uint8), count=count * bits)
    return (digits.reshape(count, bits) @ 2 ** np.arange(bits)[::-1] - zero) * step


def sign(key, start_us, data):
    return data + hmac.digest(key, start_us.to_bytes(8, "big") + data, "sha256")[:MAC]


def seal(key, start_us, sender, inference, round, counter, payload) -> list[bytes]:
    """The datagrams that carry a payload."""
    pieces = [payload[i : i + PIECE] for i in range(0, len(payload), PIECE)]
    if not 1 <= len(pieces) <= MAX_PIECES:
        raise ValueError(f"a payload has 1 to {MAX_PIECES * PIECE} bytes, not {len(payload)}")
    fields, count = (1, sender, inference, round, counter), len(pieces)
    return [sign(key, start_us, HEADER.pack(*fields, i, count) + p) for i, p in enumerate(pieces)]


def unseal(key, start_us, datagram):
    """A datagram's sender, inference, round, counter, piece number, piece count and piece."""
    if len(datagram) > HEADER.size + PIECE + MAC:
        raise ValueError("oversized")
    if len(datagram) <= HEADER.size + MAC:
        raise ValueError("malformed")
    version, *fields, piece, pieces = HEADER.unpack_from(datagram)
    if version != 1 or not piece < pieces <= MAX_PIECES:
        raise ValueError("malformed")
    if not hmac.compare_digest(datagram, sign(key, start_us, datagram[:-MAC])):
        raise ValueError("forged")
    return *fields, piece, pieces, datagram[HEADER.size : -MAC]


def load_weights(path):
    raw = path.read_bytes()
    end = 8 + int.from_bytes(raw[:8], "little")
    return {
        name: np.frombuffer(raw[end:][slice(*t["data_offsets"])], "<f8").reshape(t["shape"])
        for name, t in json.loads(raw[8:end]).items()
        if t.get("dtype") == "F64"
    }


def convolve(h, weight, bias, pool, causal):
    """One layer of a CNN, with its pooling and ReLU."""
    taps = weight.shape[2]
    h = np.pad(h, [(0, 0), (taps - 1 if causal else 0, 0)])
    windows = np.lib.stride_tricks.sliding_window_view(h, taps, axis=1)
    y = np.einsum("oct,cnt->on", weight, windows) + bias[:, None]
    length = y.shape[1] if causal else y.shape[1] // pool * pool
    return np.maximum.reduceat(y[:, :length], range(0, length, pool), axis=1).clip(min=0)


class Node:
    """One node, without timers: it is handed all that came in time for an inference."""

    def __init__(self, folder):
        self.brief = json.loads((folder / "briefing.json").read_text(encoding="utf-8"))
        self.w = load_weights(folder / "weights.safetensors")
        self.plan, self.model = self.brief["plan"], self.brief["model"]
        self.settings, self.sizes = self.model["settings"], self.model["sizes"]
        self.is_sink = self.plan["distance"] == 0
        self.tick, self.past, self.held = 0, None, defaultdict(dict)

    def infer(self, reading, received):
        """Run one inference, and return the output, if this node has one.

        `received` lists (label, payload), and afterwards `self.sent` does too.
        """
        self.inbox, self.sent, self.registers = defaultdict(dict), [], {}
        for sender, payload in received:
            tag, body = unpack(payload)
            self.inbox[tag].setdefault(sender, body)  # The first copy counts.
        run = {"aggregation": self.aggregate, "streaming": self.stream}[self.settings["kind"]]
        output = run(np.array(reading, float))
        self.tick += bool(self.plan["ticks"])
        return output

    def codec(self, tag):
        entry = tag % len(self.brief["rounds"]) if isinstance(tag, int) else -1
        return self.brief["protocol"]["codec"], self.brief["spans"][entry]

    def ticked(self, tag):
        return f"{tag}/{self.tick}" if self.plan["ticks"] else tag

    def send(self, to, tag, v, mask=None):
        body = encode(v, *self.codec(tag))
        self.sent.append((to, pack([tag, body if mask is None else [body, mask]])))

    def contents(self, tag, body):
        """A body's vector, and its mask if it has one."""
        ext, mask = body if isinstance(body, list) else (body, None)
        return decode(ext, *self.codec(tag)), mask

    def arrivals(self, tags):
        """Each of these readout tags that came, with its vector and mask."""
        for tag in tags:
            if bodies := list(self.inbox[self.ticked(tag)].values()):
                yield tag, *self.contents(tag, bodies[0])

    def exchange(self, k, v, held):
        """Run round k: send v, and return this node's entry of S times the values."""
        turn, fill = self.brief["rounds"][k], self.brief["protocol"]["fill"]
        tag = self.tick * len(self.brief["rounds"]) + k
        for label in turn["tells"]:
            self.send(label, tag, v)
        weights = {
            n["label"]: n["weight"] for n in self.brief["neighbors"] if n["weight"] is not None
        }
        came = {j: decode(body, *self.codec(tag)) for j, body in self.inbox[tag].items()}
        came |= {j: 0 for j in weights if j not in turn["hears"]}  # Pruned, so not missing.
        held |= came
        u = {"own": dict.fromkeys(weights, v), "hold": held}.get(fill, {}) | came
        total = sum(weight * u.get(j, 0) for j, weight in weights.items())
        if fill == "renormalize" and weights.keys() - came:
            present = sum(weights[j] for j in came)
            total *= sum(weights.values()) / present if present else 0
        return self.brief["own_weight"] * v + total

    def diffuse(self, r, v):
        """The register of phase r."""
        phase, columns, held = self.brief["phases"][r], [v], {}
        by_round = self.plan["ticks"]
        for k in range(*phase["rounds"]):
            columns.append(self.exchange(k, columns[-1], self.held[k] if by_round else held))
        register = np.column_stack(columns)
        if phase["receives"]:
            self.registers[str(r)] = register
        return register

    def linear(self, name, h):
        return self.w[f"{name}.weight"] @ h.ravel() + self.w[f"{name}.bias"]

    def standardize(self, h):
        return (h - self.w.get("center", 0)) / self.w.get("scale", 1)

    def rescale(self, y):
        return self.w["target_center"] + self.w["target_scale"] * y if self.sizes["numbers"] else y

    def cnn(self, r, register):
        stage, causal = self.settings["stages"][r], self.settings["padding"] == "causal"
        h = self.standardize(register) if r == 0 else register
        for i, pool in enumerate(np.broadcast_to(stage["pool"], len(stage["features"]))):
            name = f"stages.{r}.conv.{i}"
            h = convolve(h, self.w[f"{name}.weight"], self.w[f"{name}.bias"], pool, causal)
        return self.linear(f"stages.{r}.linear", h)

    def aggregate(self, v):
        for r, phase in enumerate(self.brief["phases"][: len(self.settings["stages"])]):
            register = self.diffuse(r, np.zeros(phase["width"]) if v is None else v)
            v = self.cnn(r, register) if phase["receives"] else None
        if not self.sizes["everywhere"]:
            v = self.merge(v) if self.model["adds"] else self.read_out(v)
        return None if v is None else self.rescale(v)

    def read_out(self, result):
        rows = {tag: v for tag, v, _ in self.arrivals(self.plan["origins"])}
        if self.brief["has_value"]:
            rows[self.plan["readout_tag"]] = result
        if not self.is_sink:
            for tag, v in rows.items():
                self.send(self.plan["next_hop"], self.ticked(tag), v)
            return None
        f = self.w["readout.stand_ins"].copy()
        for tag, v in rows.items():
            f[self.brief["origins"].index(self.plan["origins"].get(tag, self.brief["label"]))] = v
        return self.linear("readout", f.T) if "readout.weight" in self.w else f[0]

    def merge(self, result):
        if (branch := self.plan["relaying"]["branch"]) is None:
            return None
        first, end = branch["places"]
        total, included = np.zeros(self.brief["phases"][-1]["width"]), np.zeros(end, bool)
        if branch["has_own"]:
            total += (result - self.w["share.mean"]) @ self.w["share.weight"]
            included[first] = True
        for tag, v, mask in self.arrivals(branch["children"]):
            a, b = branch["below"][tag]
            total += v
            included[a:b] = np.unpackbits(np.frombuffer(mask, np.uint8))[: b - a] if mask else True
        if self.is_sink:
            return total + self.w["share.offset"]
        mask = None if included[first:].all() else np.packbits(included[first:]).tobytes()
        self.send(self.plan["next_hop"], self.ticked(self.plan["readout_tag"]), total, mask)
        return None

    def stream(self, reading):
        x, q = reading - self.w["reading_center"], self.settings["q"]
        if self.past is None:
            self.past = np.zeros((self.settings["history"] + 1, len(x), q))
        entry = x[:, None]
        if q > 1:
            v = np.column_stack([x, self.past[0, :, 1:-1]]).ravel()
            entry = np.column_stack([x, self.diffuse(0, v)[:, 1].reshape(len(x), q - 1)])
        self.past = np.concatenate([[entry], self.past[:-1]])
        if not (self.sizes["everywhere"] or self.is_sink):
            return None
        h = self.past
        if self.settings["standardize"]:
            h = h - entry
            h[0] = np.column_stack([x, entry[:, 1:] - x[:, None]])
            h = self.standardize(h)
        h = self.linear("network.layers.0", h)
        for i in range(len(self.settings["hidden"])):
            h = np.tanh(h) if self.settings["activation"] == "tanh" else h.clip(min=0)
            h = self.linear(f"network.layers.{i + 1}", h)
        return self.rescale(h) + x @ self.w["trend"] if self.sizes["numbers"] else h


def results(node, sent, registers, output):
    """All that an inference gave, as arrays under names that can be shown."""
    named = {f"register {r}": register for r, register in registers.items()}
    for to, payload in sent:
        tag, body = unpack(payload)
        v, mask = node.contents(tag, body)
        name = f"message {tag!r} to {to!r}" + (f" with mask {mask.hex()}" if mask else "")
        assert name not in named, f"{name} is sent twice"
        named[name] = v
    return named if output is None else named | {"output": output}


def check(folder: Path) -> int:
    """Replay a node's test vectors, and return how many values were compared."""
    node, compared = Node(folder), 0
    vectors = json.loads((folder / "vectors.json").read_text(encoding="utf-8"))
    # A mean of float32 values can be a tie, which the order of the sum then breaks.
    rounding = 2**-23 if node.brief["protocol"]["codec"] == "float32" else 1e-9
    for i, case in enumerate(vectors["inferences"]):
        received = [(m["from"], bytes.fromhex(m["payload"])) for m in case["received"]]
        sent = [(m["to"], bytes.fromhex(m["payload"])) for m in case["sent"]]
        output = node.infer(case["reading"], received)
        ours = results(node, node.sent, node.registers, output)
        theirs = results(node, sent, case["registers"], case["output"])
        where = f"{folder}, inference {i}"
        missing, extra = sorted(theirs.keys() - ours), sorted(ours.keys() - theirs)
        assert not (missing or extra), f"{where}: missing {missing}, unexpected {extra}"
        for name, want in theirs.items():
            got, rtol = ours[name], rounding if name.startswith("message") else 1e-9
            same = got.shape == np.shape(want) and np.allclose(got, want, rtol, atol=1e-9)
            assert same, f"{where}: {name} is {got.tolist()}, not {np.asarray(want).tolist()}"
            compared += got.size
    return compared


if __name__ == "__main__":
    if len(sys.argv) < 2:
        sys.exit("usage: python examples/port.py FOLDER...")
    for path in map(Path, sys.argv[1:]):
        print(f"{path}: {check(path)} values agree")
