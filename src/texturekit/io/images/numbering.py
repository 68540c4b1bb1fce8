"""Files that are named alike but for a slice number."""

import os
import re
from collections.abc import Iterable, Sequence
from itertools import pairwise

from texturekit._core.errors import InputError

_SLICE_WORD = re.compile(r"((?<![a-z])z|slice|sec(tion)?|plane)[ _-]?$", re.IGNORECASE)


def numbered_runs(paths: Iterable[str]) -> list[tuple[str, ...]]:
    """Group paths that differ only in their slice number, each run in numeric order.

    >>> numbered_runs(["a1_z10_c1.tif", "a1_z9_c1.tif", "a1_z9_c2.tif", "notes.tif"])
    [('a1_z9_c1.tif', 'a1_z10_c1.tif'), ('a1_z9_c2.tif',), ('notes.tif',)]
    """
    alike: dict[tuple[str, ...], list[str]] = {}
    for path in paths:
        words = _parts(path)[::2]
        alike.setdefault((os.path.dirname(path), *words), []).append(path)
    runs: list[tuple[str, ...]] = []
    for members in alike.values():
        field = _slice_field(members)
        if field is None:
            runs += [(path,) for path in members]
            continue
        by_other_numbers: dict[tuple[str, ...], list[tuple[int, str]]] = {}
        for path in members:
            parts = _parts(path)
            number = int(parts.pop(field))
            by_other_numbers.setdefault(tuple(parts), []).append((number, path))
        runs += [tuple(path for _, path in sorted(run)) for run in by_other_numbers.values()]
    return runs


def check_no_gaps(paths: Sequence[str]) -> None:
    """Refuse a run that lacks a slice. Every second or every tenth slice is a volume too."""
    field = _slice_field(paths) if len({len(_parts(path)) for path in paths}) == 1 else None
    if field is None:
        return
    numbers = [int(_parts(path)[field]) for path in paths]
    usual = min(after - before for before, after in pairwise(numbers))
    for before, after in pairwise(numbers):
        if after - before != usual or not usual:
            raise InputError(f"its numbered slices have a gap or a repeat: after {before} comes {after}")


def _parts(path: str) -> list[str]:
    """A file's name as words at the even places, and the numbers between them at the odd ones."""
    stem, ending = os.path.splitext(os.path.basename(path))
    parts = re.split(r"(\d+)", stem)
    parts[-1] += ending.lower()
    return parts


def _slice_field(paths: Sequence[str]) -> int | None:
    """Of the numbers that vary, the one called z or slice, or else the last."""
    names = list(map(_parts, paths))
    varying = [field for field in range(1, len(names[0]), 2) if len({name[field] for name in names}) > 1]
    called_slice = [field for field in varying if _SLICE_WORD.search(names[0][field - 1])]
    return (called_slice or varying)[-1] if varying else None
