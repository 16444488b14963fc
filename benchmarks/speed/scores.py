"""Two files of scores for `compare`, written a row at a time to keep this process small."""

import math
import random
from collections.abc import Iterator
from pathlib import Path

MEANS = {"control": 0.70, "variant": 0.72}
FAMILY_SIZE = 10
EMPTY_EVERY = 5_000


def write_scores(path: Path, arm: str, size: int, untidy: bool) -> float:
    """Returns the sum of the scores."""
    draw, total = random.Random(arm), 0.0
    with path.open("w") as file:
        file.write("id,score,family\n" if untidy else "id,score\n")
        for number in _scattered(size) if untidy and arm == "variant" else range(size):
            if not untidy:
                score: float = int(draw.random() < MEANS[arm])
                file.write(f"case-{number},{score}\n")
            else:
                is_empty = draw.randrange(EMPTY_EVERY) == 0
                score = 0 if is_empty else round(draw.random() ** (1 / MEANS[arm] - 1), 6)
                family = f"family-{number // FAMILY_SIZE}"
                file.write(f"case-{number},{'' if is_empty else score},{family}\n")
            total += score
    return total


def _scattered(size: int) -> Iterator[int]:
    """Every number below `size` once, and no two neighbours together."""
    stride = next(n for n in range(round(size * 0.618), 2 * size) if math.gcd(n, size) == 1)
    return (step * stride % size for step in range(size))
