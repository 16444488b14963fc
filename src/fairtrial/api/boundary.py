"""The edge of the library: refusals and warnings are masked, and the holdout's key is hidden."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from fairtrial.core.errors import Refusal
from fairtrial.core.wording import unmarked
from fairtrial.detect.mask import mask
from fairtrial.store.keys import key_withheld

log = logging.getLogger("fairtrial")


@contextmanager
def boundary() -> Iterator[list[str]]:
    """Yields the list that this block's warnings are added to."""
    warnings: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        record.msg, record.args = mask(record.getMessage()), None
        is_new = record.msg not in warnings
        if is_new:
            warnings.append(record.msg)
        return is_new

    log.addFilter(collect)
    try:
        with key_withheld():
            yield warnings
    except Refusal as refusal:
        raise Refusal(mask(unmarked(str(refusal)))) from None
    finally:
        log.removeFilter(collect)
