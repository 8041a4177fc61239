"""A week of speeds at 207 road sensors of METR-LA (Li et al.), as T-GCN (Zhao et al.) has it."""

from aggsim.scenarios.datasets.download import PublishedFile

_FOLDER = "https://raw.githubusercontent.com/lehaifeng/T-GCN/219a2346f5bf68d54d91a948e7a41a08f9edc46b/data"

ROADS = PublishedFile(
    "deployments/los_adj.csv",
    f"{_FOLDER}/los_adj.csv",
    "7a6eb41e10677992b5af50f5ab187c6c05c5c3a92cb973950cfddbf857361e76",
)
SPEEDS = PublishedFile(
    "deployments/los_speed.csv",
    f"{_FOLDER}/los_speed.csv",
    "7b732d86ae32b2930595becba28aff39dacbfb2197e250fc0332e1744ce2cbf4",
)
