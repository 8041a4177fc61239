"""The points that no other beats."""

from collections.abc import Iterable


def pareto_front(points: Iterable[tuple[float, float]]) -> list[tuple[float, float]]:
    """Of (cost, merit) pairs, those that no other equals in one and betters in the other."""
    front: list[tuple[float, float]] = []
    for cost, merit in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or merit > front[-1][1]:
            front.append((cost, merit))
    return front
