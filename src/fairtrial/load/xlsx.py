"""The XML inside a workbook, for what calamine does not do: see failed formulas, and write."""

import io
import re
from collections.abc import Iterator, Mapping
from xml.dom.minidom import Document, Element, parseString
from zipfile import ZIP_DEFLATED, ZipFile

from fairtrial.load.tables import FAILED_FORMULAS, NO_RESULT

# An error, or a formula with no value. One whose value is empty text has the type "str".
FAILED = re.compile(
    rb'<c (?=[^<>]*\br="([A-Z]+)(\d+)")'
    rb'(?:(?=[^<>]*\bt="e")[^<>]*(?<!/)>\s*+(?:<f[^<]*+(?:</f>\s*+)?)?(?:<v>([^<]*))?'
    rb'|(?![^<>]*\bt="str")[^<>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>)'
)
NOT_IN_XML = re.compile(r"[\x00-\x08\x0b-\x1f]|_(?=x[0-9A-Fa-f]{4}_)")


def failed_cells(content: bytes, sheet: str) -> Iterator[tuple[int, int, str]]:
    """Row and column from 0, and the error. calamine gives these cells as empty."""
    with ZipFile(io.BytesIO(content)) as book:
        xml = book.read(_part(book, sheet))
    for letters, row, error in FAILED.findall(xml) if b"<f" in xml or b't="e"' in xml else ():
        text = error.decode() or NO_RESULT
        yield (
            int(row) - 1,
            column_index(letters.decode()),
            text if text in FAILED_FORMULAS else "#N/A",
        )


def with_cells(content: bytes, sheet: str, rows: Mapping[int, Mapping[int, str]]) -> bytes:
    """The workbook with text put in some cells, by row from 1 and column from 0."""
    out = io.BytesIO()
    with ZipFile(io.BytesIO(content)) as book, ZipFile(out, "w", ZIP_DEFLATED) as copy:
        part = _part(book, sheet)
        document = parseString(book.read(part))
        for size in _all(document, "dimension"):  # It is optional, and would be out of date.
            size.parentNode.removeChild(size)  # type: ignore[union-attr]
        for number, cells in rows.items():
            row = _child(_all(document, "sheetData")[0], "row", str(number))
            if row.hasAttribute("spans"):
                row.removeAttribute("spans")
            for column, text in cells.items():
                _fill(_child(row, "c", f"{_letters(column)}{number}"), text)
        for item in book.infolist():
            copy.writestr(
                item, document.toxml("utf-8") if item.filename == part else book.read(item)
            )
    return out.getvalue()


def _part(book: ZipFile, sheet: str) -> str:
    sheets = _all(parseString(book.read("xl/workbook.xml")), "sheet")
    entry = {entry.getAttribute("name"): entry for entry in sheets}[sheet]
    ids = [value for name, value in entry.attributes.items() if name.endswith(":id")]
    links = _all(parseString(book.read("xl/_rels/workbook.xml.rels")), "Relationship")
    target = {link.getAttribute("Id"): link.getAttribute("Target") for link in links}[ids[0]]
    return target[1:] if target.startswith("/") else f"xl/{target}"


def _all(parent: Document | Element, tag: str) -> list[Element]:
    return list(parent.getElementsByTagNameNS("*", tag))


def _child(parent: Element, tag: str, address: str) -> Element:
    """The row or cell at that address, which is made in its place if there is none."""
    siblings = [node for node in parent.childNodes if isinstance(node, Element)]
    later = (node for node in siblings if _order(node.getAttribute("r")) >= _order(address))
    following = next(later, None)
    if following is not None and following.getAttribute("r") == address:
        return following
    child = _new(parent, tag)
    child.setAttribute("r", address)
    parent.insertBefore(child, following)
    return child


def _fill(cell: Element, text: str) -> None:
    assert cell.ownerDocument
    cell.childNodes.clear()
    cell.setAttribute("t", "inlineStr")
    holder = cell.appendChild(_new(cell, "is")).appendChild(_new(cell, "t"))
    holder.setAttribute("xml:space", "preserve")
    escaped = NOT_IN_XML.sub(lambda match: f"_x{ord(match[0]):04X}_", text)
    holder.appendChild(cell.ownerDocument.createTextNode(escaped))


def _new(parent: Element, tag: str) -> Element:
    assert parent.ownerDocument
    name = f"{parent.prefix}:{tag}" if parent.prefix else tag
    return parent.ownerDocument.createElementNS(parent.namespaceURI, name)


def _order(address: str) -> tuple[int, str]:
    return len(address), address


def column_index(letters: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(letters[::-1])) - 1


def _letters(column: int) -> str:
    return (_letters(column // 26 - 1) if column >= 26 else "") + chr(65 + column % 26)
