import pytest
from small_sweeps import LOSS, own_files, sweep

from aggsim.scenarios.report import reporting


@pytest.fixture(autouse=True)
def no_report(monkeypatch):
    """Drawing takes longer than these sweeps do, and has tests of its own."""
    monkeypatch.setattr(reporting, "report", lambda folder: None)


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    """A sweep with the user's own protocol and graph files, run in this process."""
    folder = tmp_path_factory.mktemp("reference")
    changes = own_files(folder)
    sweep(folder / "out", LOSS, changes, seeds=2)
    return changes, (folder / "out" / "results.csv").read_text()
