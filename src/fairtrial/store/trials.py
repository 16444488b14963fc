"""One experiment's trials: a row each, committed as it finishes."""

import json
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path

from fairtrial.core.errors import Halt
from fairtrial.core.trials import Reply, ToolCall, Trial, TrialKey

FORMAT_VERSION = 1
SCHEMA = f"""
    BEGIN;
    CREATE TABLE meta (key TEXT PRIMARY KEY, value TEXT NOT NULL);
    CREATE TABLE trials (
        arm TEXT NOT NULL,
        case_id TEXT NOT NULL,
        repeat INTEGER NOT NULL,
        ending TEXT NOT NULL,
        seconds REAL NOT NULL,
        error TEXT NOT NULL,
        reply TEXT NOT NULL,
        PRIMARY KEY (arm, case_id, repeat)
    );
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""
REPLY_FIELDS = tuple(field.name for field in fields(Reply))


class TrialStore:
    """Survives `kill -9` at any moment. A power cut may lose the last rows, which run again."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._faults():
            # The engine's thread takes over from the caller's; the two never overlap.
            self._db = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
            self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
            (version,) = self._db.execute("PRAGMA user_version").fetchone()
            if version > FORMAT_VERSION:
                raise Halt(f"{path} was written by a newer fairtrial. Upgrade to read it.")
            if version == 0:
                self._db.executescript(SCHEMA)
            self.id = self._constant("id")
            """Names this store in the plan, so that no other can stand in for it."""
            self.salt = self._constant("salt")
            """Never leaves the store: it makes ids opaque and the order of cases unguessable."""

    def add(self, trial: Trial) -> None:
        reply = json.dumps({name: getattr(trial.reply, name) for name in REPLY_FIELDS})
        error = trial.error.encode(errors="replace").decode()
        with self._faults():
            self._db.execute(
                "INSERT OR IGNORE INTO trials VALUES (?, ?, ?, ?, ?, ?, ?)",
                (*trial.key, trial.ending, trial.seconds, error, reply),
            )

    def keys(self) -> set[TrialKey]:
        with self._faults():
            rows = self._db.execute("SELECT arm, case_id, repeat FROM trials")
            return {TrialKey(*row) for row in rows}

    def trials(self) -> Iterator[Trial]:
        """In the order of their keys, so that nothing downstream depends on timing."""
        with self._faults():
            rows = self._db.execute("SELECT * FROM trials ORDER BY arm, case_id, repeat")
            for arm, case, repeat, ending, seconds, error, stored in rows:
                reply = json.loads(stored)
                reply["tool_calls"] = tuple(ToolCall(*call) for call in reply["tool_calls"])
                yield Trial(TrialKey(arm, case, repeat), Reply(**reply), seconds, ending, error)

    def close(self) -> None:
        self._db.close()

    def _constant(self, key: str) -> str:
        self._db.execute("INSERT OR IGNORE INTO meta VALUES (?, ?)", (key, secrets.token_hex(16)))
        return str(self._db.execute("SELECT value FROM meta WHERE key = ?", (key,)).fetchone()[0])

    @contextmanager
    def _faults(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            raise Halt(
                f"{self.path} cannot be used: {error}. Check the disk's space and permissions; "
                "if the file is damaged, delete its folder to start afresh."
            ) from error
