"""The one place where a difference gets its label."""

SMALL_CORPUS = 50
ONE_POINT = 0.01


def label(*, significant: bool, relative_delta: float, n: int) -> str:
    """`relative_delta` is the difference as a share of the metric's range."""
    if significant:
        return f"significant — n={n}"
    if round(abs(relative_delta), 12) < ONE_POINT and n < SMALL_CORPUS:
        return "no detectable difference (n too small)"
    if relative_delta == 0:
        return f"no difference observed — n={n}, not statistically significant"
    return f"directional — n={n}, not statistically significant"
