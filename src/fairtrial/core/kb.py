"""A knowledge base: the help pages that an agent answers from, and how old they may get."""

import calendar
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from pathlib import PurePosixPath

from fairtrial.core.values import Json

FRESH_DAYS = {"volatile": 90}
FRESH_MONTHS = {"active": 6, "stable": 24}
TOPIC_CLASSES = (*FRESH_DAYS, *FRESH_MONTHS)

HEADING = re.compile(r" {0,3}(#{1,6})[ \t]+(\S.*)")
FENCES = ("```", "~~~")

TIME_OF_DAY = re.compile(r"(?:(?<=\d)T| at | )\d\d?:\d\d.*", re.IGNORECASE)
DATE_TRIMMINGS = re.compile(r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(?:st|nd|rd|th)\b")
DATE_FORMATS = ("%Y %m %d", "%d %m %Y", "%m %d %Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y")


@dataclass(frozen=True)
class Section:
    heading: str
    """Empty for the text above the first heading."""
    level: int
    text: str


@dataclass(frozen=True)
class Page:
    doc_id: str
    title: str
    path: str
    """The key in the folder's `Artifact.files`."""
    body: str
    """Without the front matter."""
    as_of: date | None
    topic_class: str | None

    @cached_property
    def sections(self) -> tuple[Section, ...]:
        return tuple(s for s in split_sections(self.body) if s.heading or s.text)

    def stale_on(self, day: date) -> bool | None:
        """Whether the page was too old to rely on that day. None if it does not say enough."""
        if self.as_of is None:
            return None
        if self.topic_class in FRESH_DAYS:
            return (day - self.as_of).days > FRESH_DAYS[self.topic_class]
        if self.topic_class in FRESH_MONTHS:
            last_fresh = _months_after(self.as_of, FRESH_MONTHS[self.topic_class])
            return (day.year, day.month, day.day) > last_fresh
        return None


@dataclass(frozen=True)
class KnowledgeBase:
    pages: tuple[Page, ...]

    def find(self, name: str) -> Page | None:
        """By doc_id, else by path, file name, stem or title, in any letter case."""
        return self._by_name.get(name.strip().casefold())

    @cached_property
    def _by_name(self) -> dict[str, Page]:
        found: dict[str, Page] = {}
        for names_of_one_kind in zip(*map(_names, self.pages), strict=True):
            for name, page in zip(names_of_one_kind, self.pages, strict=True):
                if name.strip():
                    found.setdefault(name.strip().casefold(), page)
        return found


def split_sections(markdown: str) -> Iterator[Section]:
    heading, level, fenced = "", 0, False
    lines: list[str] = []
    for line in markdown.splitlines():
        fenced ^= line.lstrip().startswith(FENCES)
        if not fenced and (match := HEADING.match(line)):
            yield Section(heading, level, "\n".join(lines).strip())
            heading, level, lines = match[2].strip().rstrip("#").strip(), len(match[1]), []
        else:
            lines.append(line)
    yield Section(heading, level, "\n".join(lines).strip())


def as_date(value: Json) -> date | None:
    """The day as it was written, whatever its time zone. None for 03/04/2026, which is two days."""
    if isinstance(value, date):
        return date(value.year, value.month, value.day)
    if not isinstance(value, str):
        return None
    with suppress(ValueError):
        return datetime.fromisoformat(value.strip()).date()
    day = DATE_TRIMMINGS.sub("", TIME_OF_DAY.sub("", value.strip()).lower())
    spelled = " ".join(re.findall(r"[^\s,./-]+", day))
    readings = set()
    for pattern in DATE_FORMATS:
        with suppress(ValueError):
            readings.add(datetime.strptime(spelled, pattern).date())
    return readings.pop() if len(readings) == 1 else None


def _names(page: Page) -> tuple[str, ...]:
    path = PurePosixPath(page.path)
    bare_path = page.path.removesuffix(path.suffix)
    return page.doc_id, page.path, bare_path, path.name, path.stem, page.title


def _months_after(day: date, months: int) -> tuple[int, int, int]:
    """Year, month and day. Not a `date`, which would overflow for an as_of of 9999-12-31."""
    year, month = divmod(day.year * 12 + day.month - 1 + months, 12)
    return year, month + 1, min(day.day, calendar.monthrange(year, month + 1)[1])
