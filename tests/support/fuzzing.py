"""Give the readers mutated files: python tests/support/fuzzing.py SECONDS [FIRST_SEED]"""

import faulthandler
import io
import itertools
import random
import re
import sys
import time
import traceback
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import networkx as nx
import numpy as np
from scipy import sparse
from scipy.io import mmwrite, savemat

from aggsim import InputError
from aggsim.scenarios.graphs.describe import GraphDescription, load_graph
from aggsim.scenarios.tasks.forecast import ForecastTask
from aggsim.scenarios.tasks.nodes import NodesTask
from aggsim.scenarios.tasks.signals.settings import SignalsTask

CASES = Path(__file__).parents[1] / "data" / "cases"
ABC = load_graph(CASES / "abc.csv")[1]
WORDS = [b"", b" ", b"\n", b",", b";", b'"', b"#", b"-1", b"0", b"1e999", b"nan", b"inf", b"NA"]
WORDS += [b"9" * 30, b"9" * 5000, b"0.5", b"a", b"\xff", b"\0", b"[", b"]", b"{", b"<", b"%"]
WORDS += ["²".encode(), "٣".encode(), b"null", b"true", b"13/13/13", b"+99:00", b"1e308", b"[]"]


def graph(**keys):
    def read(path):
        name, found = load_graph(path, **keys)
        return GraphDescription.of(found, name)

    return read


def task(kind=SignalsTask, **keys):
    return lambda path: kind(path=str(path), **keys).build(ABC, 0)


def saved(save, *arguments, **named):
    save(file := io.BytesIO(), *arguments, **named)
    return file.getvalue()


def samples():
    """Files, each with a reader that takes it or asks about it."""
    in_order = {"split": "chronological"}
    readers = {
        "pdr.csv": graph(directed=True),
        "delivery-ratios.txt": graph(directed=True, delivery=3),
        "degrees-no-header.csv": graph(radius=1000, lat=2, lon=3),
        "degrees-minutes.csv": graph(radius=2000),
        "distances.csv": graph(neighbors=1, distance=3),
        "x-location.txt": graph(radius=4, x=2, y=3),
        "contacts-tij.tsv": graph(source=2, target=3),
        "gain-rows.txt": graph(source=2, target=3),
        "all-pairs.csv": graph(weight="connected"),
        "matrix-na.csv": graph(missing="zero"),
        "edge-index.npy": graph(format="edges"),
        "cell-of-graphs.mat": graph(variable="graphs{1}.W"),
        "index-newest-first.csv": task(**in_order),
        "date-slashes.csv": task(ForecastTask, ignore=["label"]),
        "missing-word.csv": task(missing="mean", missing_value="mq"),
        "long-form.csv": task(node="node", missing="zero", **in_order),
    }
    files = {path.name: path.read_bytes() for path in sorted(CASES.glob("*.*"))}
    found = [(files[name], reader) for name, reader in readers.items()]
    # An uncompressed MATLAB file costs a process for each try.
    found += [(data, graph()) for name, data in files.items() if not name.endswith(".mat")]
    found += [(files[name], graph(radius=400)) for name in ("distances.csv", "x-location.txt")]
    found += [
        (files["long-form.csv"], task(node=2, per_node=True)),
        (files["long-form.csv"], task()),
    ]
    hold, moving = {"kind": ForecastTask, "missing": "hold"}, graph(kind="motion", radius=400)
    logs = {
        "clock-back.csv": task(**hold, timezone="Europe/Berlin"),
        "clock-forward.csv": task(**hold, step="2h", repeats="mean"),
        "row-twice.csv": task(**hold, node="node"),
        "row-id.dyna": task(**hold, node="entity_id", ask=False),
    }
    for name in "compact-stamps", "date-and-time", "empty-rows", "hour-24", "zeros-for-missing":
        logs[f"{name}.csv"] = task(**hold)
    for name in "node-first.dat", "gps-degrees.csv", "empty-timestep.csv", "waypoints.ns_movements":
        logs[name] = moving
    found += [((CASES / "logs" / name).read_bytes(), reader) for name, reader in logs.items()]

    ring = nx.cycle_graph(4)
    nx.set_edge_attributes(ring, 0.5, "pdr")
    nx.set_edge_attributes(ring, 2, "weight")
    matrix = nx.to_numpy_array(ring)
    writers = nx.write_graphml_xml, nx.write_gml, nx.write_edgelist
    others = [saved(lambda file, write=write: write(ring, file)) for write in writers]
    others += [
        str(nx.node_link_data(ring)).replace("'", '"').replace("False", "false").encode(),
        saved(mmwrite, sparse.coo_array(matrix)),
        saved(sparse.save_npz, sparse.csr_array(matrix), compressed=False),
        saved(savemat, {"A": matrix, "s": {"b": [1]}}, do_compression=True),
        b"# name: A\n# type: sparse matrix\n# nnz: 2\n# rows: 3\n# columns: 3\n2 1 5\n1 2 5\n",
    ]
    found += [(data, graph()) for data in others]
    distances = b"0,3,5\n3,0,4\n5,4,0\n"
    nodes = b"node,f,label,split\na,1,x,train\nb,2,y,valid\nc,3,x,test\n"
    arrays = {"x": np.ones((9, 3)), "y": np.arange(9) % 2, "nodes": list("abc"), "time": range(9)}
    return [
        *found,
        (distances, graph(distance=True, radius=4)),
        (saved(np.save, matrix), graph(distance=True, neighbors=1)),
        (saved(np.save, matrix[:, :2]), graph(radius=2)),
        (b"time,node,x,y\n0,a,0,0\n0,b,1,0\n1,a,0,1\n1,b,2,0\n", graph(kind="motion", radius=2)),
        (nodes, task(NodesTask)),
        (saved(np.savez, **arrays), task(**in_order)),
    ]


def mutated(data, rng):
    for _ in range(rng.choice([1, 1, 2, 4])):
        parts = re.split(rng.choice([rb"(\n)", rb"([\s,<>\"]+)", rb"(?s)(.)"]), data)
        one, other = (rng.randrange(len(parts)) for _ in range(2))
        match rng.randrange(6):
            case 0:
                del parts[one : one + 2]
            case 1:
                parts.insert(one, parts[other])
            case 2:
                parts[one], parts[other] = parts[other], parts[one]
            case 3:
                del parts[one + 1 :]
            case 4:
                parts[one] = rng.choice(WORDS)
            case _:
                parts[one] = rng.randbytes(1)
        data = b"".join(parts)
    return data


def survives(sample, seed, path):
    """Whether it gave a result. Anything but an InputError is raised, a warning too."""
    data, read = sample
    path.write_bytes(mutated(data, random.Random(seed)))
    try:
        with warnings.catch_warnings(action="error"):
            read(path)
    except InputError:
        return False
    return True


def main(seconds, first=0):
    cases, end, results, faults = samples(), time.monotonic() + seconds, 0, {}
    with TemporaryDirectory() as folder:
        for seed in itertools.count(first):
            if time.monotonic() > end:
                break
            faulthandler.dump_traceback_later(20, exit=True)
            try:
                results += survives(cases[seed % len(cases)], seed, Path(folder, "file"))
            except Exception as error:
                place = traceback.extract_tb(error.__traceback__)[-1][:2]
                if faults.setdefault(place, seed) == seed:
                    print(f"Seed {seed}:", traceback.format_exc(limit=-3))
    print(f"{seed - first:,} files: {results:,} results, {len(faults)} kinds of fault")
    return bool(faults)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
