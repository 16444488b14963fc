"""Markup that would run if a reply were shown as HTML or Markdown."""

import re
from html.parser import HTMLParser

ACTIVE_TAGS = {"script", "iframe", "object", "embed", "applet", "meta", "base", "link"}
URL_ATTRIBUTES = {"href", "src", "action", "formaction", "xlink:href"}
ACTIVE_SCHEME = r"(?:javascript:|vbscript:|data:text/html)"
MARKDOWN_LINK = re.compile(rf"\]\(\s{{0,20}}<?{ACTIVE_SCHEME}", re.IGNORECASE)
TAG = re.compile(r"<[a-zA-Z][^<>]{0,2000}")


def is_executable(text: str) -> bool:
    # Tag by tag, so that an unclosed quote or comment cannot hide the ones after it.
    return bool(MARKDOWN_LINK.search(text)) or any(_Tag(tag).active for tag in TAG.findall(text))


class _Tag(HTMLParser):
    def __init__(self, opening: str) -> None:
        super().__init__()
        self.active = False
        for ending in (">", '">', "'>"):
            self.reset()
            self.feed(opening + ending)

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self.active |= tag in ACTIVE_TAGS
        for name, value in attrs:
            target = re.sub(r"\s", "", value or "").lower()
            self.active |= name.startswith("on") and bool(value)
            self.active |= name in URL_ATTRIBUTES and bool(re.match(ACTIVE_SCHEME, target))
