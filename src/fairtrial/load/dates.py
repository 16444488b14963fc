"""A column of dates, whose other cells say whether 03/04/2026 is in March."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time, timedelta

from fairtrial.core.kb import TIME_OF_DAY, as_date
from fairtrial.core.values import Json
from fairtrial.load.fields import quoted

YEAR_LAST = re.compile(r"(\d\d?)([/.-]) ?(\d\d?)\2 ?(\d\d|\d{4}),?")
SHORT_YEAR = re.compile(r"(\d\d?[ -][a-z]{3}[ -])(\d\d)", re.IGNORECASE)
CLOCK = re.compile(
    r"(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?\s*(?:([ap])\.?m\.?)?\s*(z|utc|gmt|[+-]\d\d:?\d\d)?$",
    re.IGNORECASE,
)
# A date that lost its format in a spreadsheet is a count of days. These are 1982 to 2091.
SERIAL, SERIAL_ZERO = re.compile(r"[3-6]\d{4}(?:[.,]\d+)?"), datetime(1899, 12, 30)


class DateColumn:
    def __init__(self, name: str, cells: Iterable[Json]) -> None:
        self.name = name
        found = (_days(str(cell).strip()) for cell in cells)
        self._orders = {min(days) for days in found if len(days) == 1}

    def read(self, cell: Json) -> str | None:
        """In ISO 8601. None where it is no date. Raises ValueError where it could be two."""
        text = str(cell).strip()
        with suppress(ValueError):
            datetime.fromisoformat(text)
            return text
        if SERIAL.fullmatch(text):
            seconds = round(float(text.replace(",", ".")) * 86_400)
            return (SERIAL_ZERO + timedelta(seconds=seconds)).isoformat().removesuffix("T00:00:00")
        day = self._day(text)
        return None if day is None else day.isoformat() + _clock(text)

    def _day(self, text: str) -> date | None:
        days = _days(text)
        if len(set(days.values())) < 2:
            return next(iter(days.values()), None) or as_date(SHORT_YEAR.sub(_century, text))
        if len(self._orders) == 1:
            return days[min(self._orders)]
        raise ValueError(
            f"{self.name} is {quoted(text)}, which could be {days['day']} or {days['month']}, "
            "and no other date settles which. Write it as YYYY-MM-DD."
        )


def _days(text: str) -> dict[str, date]:
    """By what comes first, the day or the month."""
    if not (match := YEAR_LAST.fullmatch(TIME_OF_DAY.sub("", text))):
        return {}
    first, second, year = int(match[1]), int(match[3]), int(match[4])
    orders = {"day": (second, first), "month": (first, second)}
    if match[2] == ".":  # Those who write dates with dots put the day first.
        del orders["month"]
    days = {}
    for order, (month, day) in orders.items():
        with suppress(ValueError):
            days[order] = date(year + 2000 * (year < 100), month, day)
    return days


def _century(match: re.Match[str]) -> str:
    return match[0] if match.string[match.end() :][:1].isdigit() else f"{match[1]}20{match[2]}"


def _clock(text: str) -> str:
    if match := CLOCK.search(text):
        hour, minute, second, half, zone = match.groups("")
        hours = int(hour) % 12 + 12 * (half.lower() == "p") if half else int(hour)
        with suppress(ValueError):
            return f"T{time(hours, int(minute), int(second or 0))}{'Z' if zone.isalpha() else zone}"
    return ""
