"""A holdout's file: a JSONL corpus, encrypted in the age format."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

from fairtrial.core.cases import Case
from fairtrial.core.errors import Refusal
from fairtrial.core.settings import CorpusSettings
from fairtrial.core.values import Json
from fairtrial.evidence.files import write_bytes
from fairtrial.load.appending import json_lines
from fairtrial.load.cases import check_unique, load_cases
from fairtrial.load.columns import ColumnMap
from fairtrial.load.files import read_bytes, shown
from fairtrial.load.records import Records
from fairtrial.store.keys import KEY_VARIABLE, Key, WrongKey, find_key, key_file

AGE_HEADERS = (b"age-encryption.org/", b"-----BEGIN AGE")
AS_JSON_LINES = CorpusSettings(path="holdout.jsonl")


@dataclass(frozen=True)
class Holdout:
    """Its plain content is only ever in memory."""

    content: bytes
    path: Path
    """For messages."""

    @classmethod
    def read(cls, path: Path, columns: CorpusSettings | None) -> Self:
        """From a plain corpus. `columns` apply unless the file does without them."""
        try:
            cases, mapping = load_cases(path, AS_JSON_LINES, "corpus"), AS_JSON_LINES
        except Refusal:
            if columns is None:
                raise
            cases = []
        if columns and not (cases and _lacks(columns, path)):
            cases, mapping = load_cases(path, columns, "corpus"), columns
        check_unique(cases)
        records = Records(path)
        general = ColumnMap(mapping, "corpus", records.is_table).apply
        return cls(json_lines([general(record) for _, record in records]), path)

    @classmethod
    def open(cls, path: Path, key: Key) -> Self:
        locked = read_bytes(path)
        if not locked.startswith(AGE_HEADERS):
            raise Refusal(
                f"{shown(path)} is not sealed. Use:  fairtrial holdout seal {shown(path)}"
            )
        try:
            return cls(key.unlock(locked), path)
        except WrongKey:
            raise Refusal(
                f"the key in {key.source} does not open {shown(path)}: it is the wrong key, or the "
                f"file is damaged. Put the one that sealed it in {KEY_VARIABLE}."
            ) from None

    def write(self, path: Path, key: Key) -> None:
        write_bytes(path, key.lock(self.content), durably=True)

    @cached_property
    def cases(self) -> list[Case]:
        try:
            return load_cases(self._name, AS_JSON_LINES, "corpus", self.content, quiet=True)
        except Refusal as refusal:  # Its message may quote a case.
            line = match[0] if (match := re.search(r", line \d+", str(refusal))) else ""
            problem = "not a valid JSONL case. Open it with `age -d`, mend it and seal it again."
            raise Refusal(f"{shown(self.path)}{line}: {problem}") from None

    @property
    def records(self) -> list[dict[str, Json]]:
        """One for each case, in the same order."""
        return [record for _, record in Records(self._name, self.content)]

    @property
    def anonymous(self) -> list[Case]:
        """The cases under stand-in ids, so that nothing downstream ever holds a real one."""
        return [
            replace(case, id=f"sealed#{number}#", sealed=True, source=shown(self.path))
            for number, case in enumerate(self.cases)
        ]

    @property
    def _name(self) -> Path:
        return self.path.with_name(AS_JSON_LINES.path)


def _lacks(columns: CorpusSettings, path: Path) -> bool:
    try:
        load_cases(path, columns, "corpus", quiet=True)
    except Refusal:
        return True
    return False


def require_key(root: Path, holdout: Path) -> Key:
    if key := find_key(root):
        return key
    raise Refusal(
        f"there is no key to open {shown(holdout)}: {KEY_VARIABLE} is not set, and {key_file()} "
        "does not exist. Restore it from your backup, or if it is lost, seal new cases."
    )


def families(cases: Sequence[Case]) -> set[str]:
    return {case.family for case in cases if case.family}
