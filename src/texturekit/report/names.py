"""Short captions for images, which still tell them apart."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence

_LONGEST = 40  # characters: two lines under a thumbnail
_CONTEXT = 8  # characters that stay on each side of a cut
_CUT = "…"


def distinct_names(paths: Sequence[str]) -> list[str]:
    """Return a short caption for each path. Different paths get different captions.

    A caption is the file's name, with as many of its folders as are needed to tell it from the others. A long caption
    is cut where it agrees with the captions that are most like it, never where it differs from them.

    >>> distinct_names(["scans/slab_1/img_002.png", "scans/slab_3/img_002.png", "scans/slab_3/img_004.png"])
    ['slab_1/img_002.png', 'slab_3/img_002.png', 'img_004.png']
    """
    endings = _distinct_endings(list(dict.fromkeys(paths)))
    shortened = _shortened(list(endings.values()))
    return [shortened[endings[path]] for path in paths]


def _distinct_endings(paths: list[str]) -> dict[str, str]:
    """Return the fewest last parts of each path that no other path ends with."""
    endings: dict[str, str] = {}
    depth = 1
    while paths:
        sharing = defaultdict(list)
        for path in paths:
            parts = re.split(r"(?<=[/\\])(?=.)", path)
            sharing["".join(parts[-depth:])].append(path)
        endings |= {same[0]: ending for ending, same in sharing.items() if len(same) == 1}
        paths = [path for path in paths if path not in endings]
        depth += 1
    return endings


def _shortened(names: list[str]) -> dict[str, str]:
    """Return each name, cut against the name that shares the longest start with it."""
    ordered = sorted(names)
    sharing = defaultdict(list)
    for index, name in enumerate(ordered):
        neighbours = ordered[max(index - 1, 0) : index] + ordered[index + 1 : index + 2]
        nearest = max(neighbours, key=lambda other: _common_start(name, other), default=name)
        sharing[_cut(name, nearest)].append(name)
    # Names that a cut would make equal stay whole.
    return {name: cut if len(same) == 1 else name for cut, same in sharing.items() for name in same}


def _cut(name: str, other: str) -> str:
    """Shorten the start and the end that a long name shares with another."""
    if len(name) <= _LONGEST:
        return name
    start = _common_start(name, other)
    end = len(name) - _common_start(name[start:][::-1], other[start:][::-1])
    return _without_middle(name[:start]) + name[start:end] + _without_middle(name[end:])


def _common_start(first: str, second: str) -> int:
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071, as characters are meant, not folders


def _without_middle(text: str) -> str:
    return text if len(text) <= 2 * _CONTEXT + len(_CUT) else text[:_CONTEXT] + _CUT + text[-_CONTEXT:]
