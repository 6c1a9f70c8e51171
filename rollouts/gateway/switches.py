"""Which episodes have been handed to Strong, on disk, so that a restart forgets none."""

import logging
import sqlite3
from pathlib import Path

from switchpoint.schemas.errors import UserError

log = logging.getLogger("switchpoint")

MOST_SWITCHES = 1_000_000


class Switches:
    """The latest `most` handoffs: a hash of the episode's id, and the steps that were kept."""

    def __init__(self, path: Path, most: int = MOST_SWITCHES) -> None:
        self._path = path
        self._most = most
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path)
            self._db.executescript(
                """PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;
                CREATE TABLE IF NOT EXISTS switches (episode TEXT UNIQUE, kept INTEGER NOT NULL);
                DELETE FROM switches WHERE false;  -- fails now if the file is read-only"""
            )
        except (OSError, sqlite3.Error) as error:
            raise UserError(f"{path}: cannot keep the gateway's state here: {error}") from None

    def kept(self, episode: str) -> int | None:
        row = self._db.execute("SELECT kept FROM switches WHERE episode = ?", (episode,)).fetchone()
        return None if row is None else int(row[0])

    def add(self, episode: str, kept: int) -> None:
        try:
            with self._db:
                self._db.execute("INSERT OR IGNORE INTO switches VALUES (?, ?)", (episode, kept))
                self._db.execute(
                    "DELETE FROM switches WHERE rowid <= (SELECT max(rowid) FROM switches) - ?",
                    (self._most,),
                )
        except sqlite3.Error as error:
            log.warning(
                "%s: a handoff was not saved, and a restart may undo it: %s", self._path, error
            )

    def close(self) -> None:
        self._db.close()
