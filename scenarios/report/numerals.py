"""Numbers as people read them, in the terminal and in reports."""

_PREFIXES = (("G", 1e9), ("M", 1e6), ("k", 1e3), ("", 1.0), ("m", 1e-3), ("µ", 1e-6))


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def prefixed(value: float, unit: str) -> tuple[str, float]:
    """The unit in which `value` reads best, such as ms, and its size. Seconds stop at s."""
    prefixes = _PREFIXES[3:] if unit in ("s", "J") else _PREFIXES[:4]
    prefix, size = next((p for p in prefixes if (value or 1) >= p[1]), prefixes[-1])
    return prefix + unit, size


def quantity(value: float, unit: str) -> str:
    name, size = prefixed(value, unit)
    return f"{number(value / size)} {name}"


def percent(share: float) -> str:
    """Rounding never turns most into all, or some into none."""
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 - 1e-12 else f"{share:.1%}"


def plus_minus(share: float, spread: float | None) -> str:
    """A percentage and so many points either way. A spread of zero is not claimed."""
    if spread is None:
        return percent(share)
    if spread == 0:
        return f"{percent(share)} (all equal)"
    return f"{percent(share)} ± {'<0.1' if spread < 0.0005 else f'{100 * spread:.1f}'}"
