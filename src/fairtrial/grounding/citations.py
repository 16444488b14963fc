"""Reading citations, inline or listed, and finding what they name."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from fairtrial.core.kb import KnowledgeBase, Page
from fairtrial.core.values import Json, is_blank

INLINE = re.compile(r"\[ ?sources? ?:((?:[^\[\]]|\[[^\[\]]*+\])*+)\]", re.IGNORECASE)
DOC_KEYS = ("doc", "doc_id", "id", "source", "page", "document", "path", "url", "title")
NOTHING = ("", "none", "n/a", "null", "[]")


@dataclass(frozen=True)
class Citation:
    doc: str
    section: str = ""
    page: Page | None = None
    """None when the citation names no page of the knowledge base."""


def read_inline(content: str, kb: KnowledgeBase) -> list[Citation]:
    """What stands after `source:`. Several citations may share the brackets."""
    whole = _read_one(content, kb)
    parts = re.split(r";|\n" if "|" in content or "#" in content else r"[;,\n]", content)
    several = [_read_one(part, kb) for part in parts if part.strip()]
    # A title or a section may have a comma or a semicolon of its own.
    found = several if len(several) > 1 and _are_several(whole, several) else [whole]
    return [citation for citation in found if citation.page or citation.doc not in NOTHING]


def _are_several(whole: Citation, several: list[Citation]) -> bool:
    if whole.page and not whole.section:
        return False
    return any(citation.page or citation.section for citation in several[1:]) or not whole.page


def read_listed(listed: Json, kb: KnowledgeBase) -> Iterator[Citation]:
    """A reply's `citations` field, in whatever shape the agent gave it."""
    pending = [listed]
    while pending:
        item = pending.pop()
        if is_blank(item) or isinstance(item, bool):
            continue
        if isinstance(item, list | tuple):
            pending += reversed(item)
        elif isinstance(item, Mapping):
            yield _read_object(item, kb)
        else:
            for content in INLINE.findall(str(item)) or [str(item)]:
                yield from read_inline(content, kb)


def _read_object(item: Mapping[Json, Json], kb: KnowledgeBase) -> Citation:
    """An `id` may number the citation and a `page` be a page number, so any key may name it."""
    values = [item.get(key) for key in DOC_KEYS]
    named = [_read_one(str(v), kb) for v in values if isinstance(v, str | int | float) and v != ""]
    found = next((c for c in named if c.page), named[0] if named else Citation(""))
    section = item.get("section")
    return Citation(found.doc, section if isinstance(section, str) else found.section, found.page)


def _read_one(text: str, kb: KnowledgeBase) -> Citation:
    text = re.sub(r"^\s*source:", "", text, flags=re.IGNORECASE)
    doc, _, rest = text.partition("|")
    section = rest.partition("|")[0].strip()
    if not _find(doc, kb) and "#" in doc:
        doc, _, section = doc.partition("#")
    return Citation(doc.strip().casefold(), section.strip(), _find(doc, kb))


def _find(name: str, kb: KnowledgeBase) -> Page | None:
    """Agents quote names, and give paths with the knowledge base's own folder in front."""
    bare = name.strip(" \t\n\"'`*[]<>")
    if page := kb.find(name) or kb.find(bare):
        return page
    page = kb.find(bare.rpartition("/")[2])
    return page if page and bare.casefold().endswith(f"/{page.path.casefold()}") else None


@lru_cache(maxsize=512)
def passage(page: Page, section: str = "") -> str:
    """A section with its subsections, under the page's title. All of the page if it has none."""
    title = f"# {page.title}\n\n" if page.title else ""
    parts: list[str] = []
    level, wanted = 0, _slug(section)
    for found in page.sections if wanted else ():
        if parts and found.level <= level:
            break
        if not parts and _slug(found.heading) == wanted:
            level = found.level
        if level:
            parts.append(f"{'#' * found.level} {found.heading}\n\n{found.text}")
    return title + ("\n\n".join(parts) or page.body)


def _slug(heading: str) -> str:
    return "".join(filter(str.isalnum, heading.casefold()))
