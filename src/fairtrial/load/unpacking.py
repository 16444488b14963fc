"""Measuring a workbook before calamine unpacks it, since running out of memory there aborts."""

import io
import re
import sys
from copy import copy
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, is_zipfile

from fairtrial.core import limits
from fairtrial.core.errors import Refusal
from fairtrial.load.files import shown
from fairtrial.load.xlsx import column_index

# A cell that is only formatted closes itself, and takes no room.
FILLED = re.compile(
    rb"""<(?:\w{1,20}:)?c\s[^<>]{0,200}?\br=["']([A-Za-z]{1,9})(\d{1,20})["'][^<>]{0,200}(?<!/)>"""
)
OVERLAP = 512


def check_workbook(content: bytes, path: Path) -> None:
    if not is_zipfile(io.BytesIO(content)):
        raise BadZipFile("it is not a ZIP archive")
    with ZipFile(io.BytesIO(content)) as book:
        _check_size(sum(member.file_size for member in book.infolist()), path)
        unpacked = 0
        for member in map(copy, book.infolist()):
            if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
                raise BadZipFile("its compression is not Excel's")
            member.file_size = sys.maxsize  # calamine reads on past the size that is declared.
            rows, columns, tail = 0, 0, b""
            with book.open(member) as part:
                while chunk := part.read(limits.MB):
                    _check_size(unpacked := unpacked + len(chunk), path)
                    if cells := FILLED.findall(tail + chunk):
                        letters, numbers = zip(*cells, strict=True)
                        rows = max(rows, *map(int, numbers))
                        widths = (column_index(name.decode().upper()) + 1 for name in set(letters))
                        columns = max(columns, *widths)
                        _check_area(rows, columns, path)
                    tail = chunk[-OVERLAP:]


def _check_size(unpacked: int, path: Path) -> None:
    if unpacked > limits.MAX_UNPACKED:
        raise Refusal(
            f"{shown(path)} unpacks to over {limits.size(limits.MAX_UNPACKED)}. "
            "Save the one sheet as CSV."
        )


def _check_area(rows: int, columns: int, path: Path) -> None:
    if rows * columns > limits.MAX_SHEET_CELLS:
        raise Refusal(
            f"{shown(path)}: a sheet spans {rows:,} rows by {columns:,} columns, which is over "
            f"{limits.MAX_SHEET_CELLS:,} cells. Delete stray cells far from the table."
        )
