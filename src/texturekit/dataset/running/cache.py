"""Measurements kept on disk: the feature cache, and the journal that lets a job resume."""

import logging
import os
import sqlite3
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import platformdirs

from texturekit._core.errors import InputError
from texturekit.io.atomic import hidden_beside

log = logging.getLogger("texturekit")

DEFAULT_CACHE_MB = 2048
_WAIT_SECONDS = 20  # for another command that is writing to the same cache


def cache_path() -> Path:
    folder = os.environ.get("TEXTUREKIT_CACHE") or platformdirs.user_cache_dir("texturekit")
    return Path(folder, "features.sqlite")


@contextmanager
def journal_beside(output: str) -> Iterator[Path]:
    """The path of a store that outlives any run which is cut off. It needs no cache, and has no size limit."""
    journal = hidden_beside(output, "resume")
    is_resumed = journal.exists()
    try:
        yield journal
    except InputError:
        if not is_resumed:  # a mistyped command must not cost an earlier run's work
            _delete(journal)
        raise
    _delete(journal)


def _delete(path: Path) -> None:
    for ending in ("", "-journal"):
        with suppress(OSError):
            Path(f"{path}{ending}").unlink()


class Store:
    """Bytes by key, of which the oldest go once `limit` bytes are passed.

    A store only saves time, so one that cannot be read or written says so and steps aside.
    """

    def __init__(self, path: Path, limit: int | None = None) -> None:
        self.path = path
        self._limit = limit
        self._db: sqlite3.Connection | None = None
        with self._stepping_aside():
            path.parent.mkdir(parents=True, exist_ok=True)
            self._db = sqlite3.connect(path, timeout=_WAIT_SECONDS)
            # The file shrinks as entries go. Nothing waits for the disk, as each entry has a checksum.
            self._db.executescript(
                "PRAGMA auto_vacuum = FULL; PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE;"
                "CREATE TABLE IF NOT EXISTS entries (key BLOB UNIQUE, checksum INTEGER, value BLOB)"
            )
            self._evict(self._db)

    def get(self, keys: Sequence[bytes]) -> dict[bytes, bytes]:
        with self._stepping_aside():
            if self._db and keys:
                query = f"SELECT key, checksum, value FROM entries WHERE key IN ({','.join('?' * len(keys))})"
                rows = self._db.execute(query, keys).fetchall()
                return {key: value for key, checksum, value in rows if zlib.crc32(key + value) == checksum}
        return {}

    def put(self, entries: Mapping[bytes, bytes]) -> None:
        with self._stepping_aside():
            if self._db and entries:
                with self._db:
                    rows = ((key, zlib.crc32(key + value), value) for key, value in entries.items())
                    self._db.executemany("INSERT OR REPLACE INTO entries VALUES (?, ?, ?)", rows)
                self._evict(self._db)

    def close(self) -> None:
        if self._db:
            self._db.close()
        self._db = None

    def _evict(self, db: sqlite3.Connection) -> None:
        """An eighth goes at a time, so that a full cache is not trimmed again at every batch."""
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        oldest = "SELECT rowid FROM entries ORDER BY rowid LIMIT (SELECT count(*) / 8 + 1 FROM entries)"
        while self._limit is not None and db.execute(size).fetchone()[0] > self._limit:
            with db:
                if not db.execute(f"DELETE FROM entries WHERE rowid IN ({oldest})").rowcount:
                    break

    @contextmanager
    def _stepping_aside(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, TypeError) as error:
            log.warning("going on without %s: %s", self.path, error)
            self.close()
            if type(error) is sqlite3.DatabaseError:  # damaged, so the next run starts a new one
                _delete(self.path)
