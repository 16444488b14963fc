"""Building HTML in which every string is text, unless it was built here."""

from collections.abc import Iterable, Sequence
from html import escape
from typing import TypeAlias

from fairtrial.core.wording import UNPRINTABLE, printable

LONGEST = 10_000


class Html(str):
    __slots__ = ()


Content: TypeAlias = "str | Iterable[Content] | None"


def el(selector: str, *content: Content, **attributes: str | bool | None) -> Html:
    """`el("a.quiet", "text", data_arm="1")`. The selector is always our own."""
    name, *classes = selector.split(".")
    opening = [name, f'class="{" ".join(filter(None, classes))}"' * any(classes)]
    for key, value in attributes.items():
        key = key.rstrip("_").replace("_", "-")
        opening.append(f'{key}="{escape(value)}"' if isinstance(value, str) else key * bool(value))
    closing = "" if name in ("input", "meta", "link") else f"{join(content)}</{name}>"
    return Html(f"<{' '.join(filter(None, opening))}>{closing}")


def join(content: Content) -> Html:
    if isinstance(content, Html):
        return content
    if isinstance(content, str):
        return _text(content)
    return Html("".join(map(join, content or ())))


def _text(text: str) -> Html:
    text = text if len(text) <= LONGEST else f"{text[:LONGEST]} …"
    text = text.replace("\r\n", "\n").encode(errors="replace").decode()
    shown = UNPRINTABLE.sub(lambda m: m[0] if m[0] in "\n\t" else printable(m[0]), text)
    return Html(escape(shown, quote=False))


def size(content: Content) -> int:
    return len(join(content).encode("ascii", "xmlcharrefreplace"))


def fitting(blocks: Iterable[Html], room: int) -> list[Html]:
    """As many of the first blocks as fit in so many bytes."""
    kept = []
    for block in blocks:
        if (room := room - size(block)) < 0:
            break
        kept.append(block)
    return kept


def table(kind: str, header: Sequence[Content], rows: Iterable[Sequence[Content]]) -> Html | None:
    """Each row's first cell names it. None if there are no rows."""
    body = [
        el("tr", el("th", name, scope="row"), (el("td", c) for c in rest)) for name, *rest in rows
    ]
    head = el("thead", el("tr", (el("th", title, scope="col") for title in header)))
    return el(f"table.{kind}", head, el("tbody", body)) if body else None
