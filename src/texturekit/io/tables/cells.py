"""Text that stays text in a spreadsheet, and comes back unchanged."""

import re

_PLAIN_NUMBER = re.compile(r"[+-]?\d+(\.\d+)?")


def _needs_guard(text: str) -> bool:
    bare = text.lstrip("'")
    formula = bare.startswith(("=", "+", "-", "@")) and not _PLAIN_NUMBER.fullmatch(bare)
    return formula or bare != bare.strip()


def guarded(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run, or that reading would trim."""
    return "'" + text if _needs_guard(text) else text


def unguarded(cell: str) -> str:
    cell = cell.lstrip(" ")
    return cell[1:] if cell.startswith("'") and _needs_guard(cell[1:]) else cell.strip()
