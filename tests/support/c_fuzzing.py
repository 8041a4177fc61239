"""Fuzz `aggsim_receive` for so many seconds, with clang's libFuzzer: python c_fuzzing.py 600."""

import json
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from c_nodes import READOUTS, SANITIZED, cc, classifier, macro
from real_nodes import folders_of, vectors_of

import aggsim

TARGET = Path(__file__).with_name("fuzz_receive.c")


def busiest(export):
    """The sink, and the relay with the most parcels to take in."""

    def parcels(folder):
        return len(json.loads((folder / "briefing.json").read_text())["plan"]["origins"])

    return sorted(folders_of(export), key=parcels)[-2:]


def first_input(folder):
    """The real messages of the first test vector, and then some steps."""
    neighbors = json.loads((folder / "briefing.json").read_text())["neighbors"]
    places = {neighbor["label"]: n for n, neighbor in enumerate(neighbors)}
    received = vectors_of(folder)[0]["received"]
    messages = [(places[own["from"]], bytes.fromhex(own["payload"])) for own in received]
    steps = bytes([200, 0]) * macro(folder, "STEPS")[0]
    return b"".join(bytes([n, len(p)]) + p for n, p in messages if len(p) < 256) + steps


def main(seconds):
    for name, changes in READOUTS.items():
        with TemporaryDirectory() as scratch:
            export = aggsim.export(classifier(changes), Path(scratch, "nodes"), c=True)
            for folder in busiest(export):
                sources = "-I.", TARGET, "runtime.c", "model.c"
                cc(folder, "-O1", "-fsanitize=fuzzer", *SANITIZED, *sources, compiler="clang")
                (folder / "corpus").mkdir()
                (folder / "corpus" / "first").write_bytes(first_input(folder))
                time = f"-max_total_time={-(-seconds // (2 * len(READOUTS)))}"
                done = subprocess.run(["./a.out", time, "corpus"], cwd=folder, capture_output=True)
                lines = done.stderr.decode(errors="replace").splitlines()
                print(name, folder.name, *lines[-40 if done.returncode else -2 :], flush=True)
                done.check_returncode()


if __name__ == "__main__":
    main(int(sys.argv[1]))
