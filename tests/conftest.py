import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# Tests run in parallel processes, on arrays too small to gain from threads.
os.environ.setdefault("OMP_NUM_THREADS", "1")

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of other people's data sets, which is not part of the repository."""
    if named := os.environ.get("AGGSIM_REAL_DATA"):
        assert Path(named).is_dir(), f"AGGSIM_REAL_DATA names {named}, which is no folder"
        return Path(named)
    pytest.skip("AGGSIM_REAL_DATA names no folder of real data sets")
