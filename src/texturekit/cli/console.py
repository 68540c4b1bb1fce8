"""Results on stdout; progress and notices on stderr."""

import logging
import sys
import textwrap
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from texturekit.report.tables import TextTable

_LOG_SECONDS = 10


def printable(text: str) -> str:
    """A file name must not break the line or drive the terminal."""
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def notice(message: str) -> None:
    print(f"texturekit: {printable(message)}", file=sys.stderr, flush=True)


class Notices(logging.Handler):
    """Says each of the library's warnings once."""

    def __init__(self) -> None:
        super().__init__()
        self._said: set[str] = set()

    def emit(self, record: logging.LogRecord) -> None:
        if (message := record.getMessage()) not in self._said:
            self._said.add(message)
            notice(message)


def print_json(result: dict[str, Any]) -> None:
    import json

    import orjson

    # orjson turns NaN into null, and json keeps the text ASCII for any terminal.
    print(json.dumps(json.loads(orjson.dumps(result, default=list, option=orjson.OPT_SERIALIZE_NUMPY))))


def print_tables(sheets: Iterable["TextTable"]) -> None:
    blocks = []
    for sheet in sheets:
        rows = [list(map(printable, row)) for row in (sheet.headings, *sheet.rows)] if sheet.rows else []
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if right else cell.ljust(width)
                for cell, width, right in zip(row, widths, sheet.right, strict=True)
            )
            for row in rows
        ]
        blocks.append(
            "\n".join([sheet.title, *(f"  {line}".rstrip() for line in lines), *textwrap.wrap(sheet.note, 100)])
        )
    print("\n\n".join(blocks), flush=True)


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
