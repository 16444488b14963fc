from collections.abc import Callable
from pathlib import Path

import pytest

from benchmarks.personal_data import alarms, banking77, presidio, tau_bench
from fairtrial.detect.scan import personal_data

DATA = Path(__file__).parents[3] / "shared" / "data"
pytestmark = pytest.mark.skipif(not DATA.is_dir(), reason="the outside data sets are absent")


def test_most_personal_data_is_caught() -> None:
    texts = presidio(DATA, personal=True)
    assert sum(bool(personal_data(text)) for text in texts) >= 0.95 * len(texts) > 0


@pytest.mark.parametrize("load", [banking77, tau_bench])
def test_support_conversations_rarely_raise_an_alarm(load: Callable[[Path], list[str]]) -> None:
    texts = load(DATA)
    assert texts
    assert sum(map(alarms, texts)) <= 0.002 * len(texts)
