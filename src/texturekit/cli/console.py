"""Results on stdout; progress and notices on stderr."""

import logging
import math
import os
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from texturekit._core.columns import printable

if TYPE_CHECKING:
    from rich.table import Table

    from texturekit.report.tables import TextTable

_LOG_SECONDS = 10  # between lines of progress, where there is no terminal for a bar
_NOTE_WIDTH = 100
_UNLIMITED_WIDTH = 10**6


def notice(message: str) -> None:
    print(f"texturekit: {printable(message)}", file=sys.stderr, flush=True)


class Notices(logging.Handler):
    """Says each of the library's warnings once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        message = record.getMessage()
        if message not in self._said:
            self._said.add(message)
            notice(message)


def print_json(result: Mapping[str, Any]) -> None:
    """The text is ASCII, so any terminal takes it, and a file name that is not UTF-8 survives as escapes."""
    import json

    print(json.dumps(_as_json(result), allow_nan=False), flush=True)


def _as_json(value: Any) -> Any:
    """Plain lists, dicts and numbers. JSON has no NaN or infinity, so these become null."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, Mapping):
        return {str(key): _as_json(item) for key, item in value.items()}
    if hasattr(value, "tolist"):  # NumPy's arrays and numbers; a large matrix of counts needs no second look
        return value.tolist() if value.dtype.kind in "iub" else _as_json(value.tolist())
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return [_as_json(item) for item in value]


def print_tables(tables: Iterable["TextTable"]) -> None:
    """Users' text is never read as markup. In a pipe or a file, no cell is cut or wrapped."""
    from rich.console import Console

    console = Console(width=None if sys.stdout.isatty() else _UNLIMITED_WIDTH, highlight=False)
    blocks = []
    for table in tables:
        lines = [printable(table.title)]
        if table.rows:
            with console.capture() as capture:
                console.print(_rich_table(table))
            lines += map(str.rstrip, capture.get().splitlines())
        lines += textwrap.wrap(printable(" ".join(table.note.split())), _NOTE_WIDTH)
        blocks.append("\n".join(lines))
    print("\n\n".join(blocks), flush=True)


def _rich_table(table: "TextTable") -> "Table":
    from rich.table import Table
    from rich.text import Text

    drawn = Table(box=None, padding=(0, 0, 0, 2))
    for heading, is_right in zip(table.headings, table.right, strict=True):
        drawn.add_column(Text(printable(heading)), justify="right" if is_right else "left", overflow="fold")
    for row in table.rows:
        drawn.add_row(*(Text(printable(cell)) for cell in row))
    return drawn


@contextmanager
def progress(activity: str) -> Iterator[Callable[[int, int], None]]:
    """A bar on a terminal; a line now and then in a log."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def log(done: int, total: int) -> None:
            nonlocal last
            if time.monotonic() - last > _LOG_SECONDS:
                last = time.monotonic()
                notice(f"{activity}: {done:,} of {total:,}")

        yield log
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(activity, total=None, visible=False)
        yield lambda done, total: bar.update(task, completed=done, total=total, visible=done < total)
