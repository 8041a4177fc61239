"""What a replay costs: the time that recording adds to `aggsim run`, and the size of the report.

Run it as `python benchmarks/replay.py`. docs/replay.md has the table.
"""

import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

QUIET = {"check": True, "capture_output": True}
CASES = [
    "sbm",
    "field",
    "field --set graph.nodes=200 --set network.medium=radio",
    "field --set graph.nodes=200 --set network.medium=radio --set network.mac=tsch",
    "radio-csma --set graph.nodes=200",
]


def main():
    print("| `aggsim run` | Recording adds | The report (MB) |\n|---|---|---|")
    for case in CASES:
        with TemporaryDirectory() as folder:
            command = [sys.executable, "-m", "aggsim"]
            start_s = time.time()
            subprocess.run([*command, "run", *case.split(), "--out", folder], **QUIET)
            # The summary is the last file of the results, and the recording follows it.
            saved_s, recorded_s = (
                (Path(folder) / name).stat().st_mtime for name in ("summary.json", "replay.json.gz")
            )
            recording_s = recorded_s - saved_s
            share = recording_s / (time.time() - start_s - recording_s)
            subprocess.run([*command, "report", folder], **QUIET)
            size = (Path(folder) / "report.html").stat().st_size
        print(f"| `{case}` | {share:.1%} | {size / 1e6:.1f} |", flush=True)


if __name__ == "__main__":
    main()
