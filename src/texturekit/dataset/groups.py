"""Which rows must stay on one side of every split: those of one image, of its copies, and of its group."""

import logging
from dataclasses import replace

import numpy as np

from texturekit._core.columns import listed
from texturekit.dataset.copies.equal_rows import find_equal_rows
from texturekit.dataset.copies.search import find_copies
from texturekit.dataset.numbering import count_distinct, numbered, without_gaps
from texturekit.dataset.running.pieces import tile_corner
from texturekit.dataset.samples import Samples

log = logging.getLogger("texturekit")

_SHARED_COPIES = 0.25  # of the smaller group
_UNCHECKED = "Copies were not checked, as the images are not at hand; only equal rows would show."
_BLOCKS_A_SIDE = 3  # up to nine blocks an image: enough for five folds, with few borders between them


def keep_together(samples: Samples, copies: bool = True) -> Samples:
    """Fill in `units`, `copy_of` and `kept_together`."""
    if copies:
        samples = replace(samples, copy_of=merged(_copies(samples), samples.copy_of))
        _name_disagreeing_copies(samples)
    samples = replace(samples, units=_grouped_units(samples) if samples.group else samples.copy_of)
    parted = _lone_images(samples)
    words = _describe(samples, parted)
    return replace(_in_blocks(samples, parted) if parted.any() else samples, kept_together=words)


def _grouped_units(samples: Samples) -> np.ndarray:
    """Two groups that share many copies are one thing under two names. A stray copy only joins its original's group.

    Were every stray to join two groups, a few could chain all of them into one.
    """
    own = zip(samples.group, samples.source.tolist(), strict=True)
    groups = numbered((source,) if group == "" else group for group, source in own)  # no group: joined to nothing
    homes = groups[samples.original_rows()]
    sizes = np.bincount(groups)
    away = groups != homes
    pairs, counts = np.unique(np.sort([groups[away], homes[away]], axis=0), axis=1, return_counts=True)
    joined = pairs[:, counts >= _SHARED_COPIES * sizes[pairs].min(axis=0, initial=len(samples))]
    # Each group has an entry under its own number, and one more under that of each group that it is joined to.
    every = np.arange(len(sizes))
    return merged(np.append(every, joined[0]), np.append(every, joined[1]))[homes]


def merged(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Rows that share a number in either array, or are linked through others that do, get the least of `first`."""
    if count_distinct(second) == len(second):
        return first
    parent = list(range(int(first.max()) + 1))

    def root(number: int) -> int:
        while parent[number] != number:
            parent[number] = parent[parent[number]]
            number = parent[number]
        return number

    _, heads, codes = np.unique(second, return_index=True, return_inverse=True)
    partners = first[heads][codes]
    differ = partners != first
    if not differ.any():
        return first
    for one, other in set(zip(first[differ].tolist(), partners[differ].tolist(), strict=True)):
        low, high = sorted((root(one), root(other)))
        parent[high] = low
    return np.array([root(number) for number in range(len(parent))])[first]


def _copies(samples: Samples) -> np.ndarray:
    """An image's rows are summed up by their mean, which no mirroring or turning of its tiles changes."""
    sources = np.flatnonzero(np.bincount(samples.source))
    values = samples.means(samples.source)
    first = find_equal_rows(values) if samples.thumbnails is None else find_copies(samples.thumbnails[sources], values)
    return sources[first][without_gaps(samples.source)]


def _name_disagreeing_copies(samples: Samples) -> None:
    if samples.target is None or samples.numeric or not samples.n_copies or samples.region:
        return
    heads = np.unique(samples.source, return_index=True)[1]
    originals = samples.original_rows()[heads]
    differ = samples.target[heads] != samples.target[originals]
    pairs = [
        f"{samples.name(copy)} ({samples.target[copy]}) and {samples.name(original)} ({samples.target[original]})"
        for copy, original in zip(heads[differ].tolist(), originals[differ].tolist(), strict=True)
        if samples.name(copy) != samples.name(original)  # one file, under two masks
    ]
    if pairs:
        log.warning("copies of one image have different labels: %s", listed(pairs, 10))


def _lone_images(samples: Samples) -> np.ndarray:
    """Mark the rows of each image that has to be parted, because it holds all there is of some class."""
    parted = np.zeros(len(samples), bool)
    if samples.target is None or samples.in_test.any() or count_distinct(samples.source) == len(samples):
        return parted
    codes = np.zeros(len(samples), int) if samples.numeric else np.unique(samples.target, return_inverse=True)[1]
    for code in range(codes.max() + 1):
        sources = np.unique(samples.source[codes == code])
        if len(sources) == 1:
            rows = samples.units == samples.units[codes == code][0]
            alone = (samples.source[rows] == sources[0]).all()
            own_targets = len(np.unique(samples.target[rows])) > 1
            if alone and (samples.tile or own_targets):
                parted |= rows
    return parted


def _in_blocks(samples: Samples, parted: np.ndarray) -> Samples:
    """Regions that have targets of their own become units. Otherwise blocks of neighbouring tiles do."""
    blocks = np.zeros(len(samples), np.int64)
    for item in np.unique(samples.item[parted]) if _parts(samples) == "tiles" else ():
        rows = np.flatnonzero(samples.item == item)
        for starts in np.transpose([tile_corner(samples.tile[row]) for row in rows]):
            places = np.unique(starts, return_inverse=True)[1]
            count = places.max() + 1
            blocks[rows] = blocks[rows] * _BLOCKS_A_SIDE + places * min(count, _BLOCKS_A_SIDE) // count
    items = numbered(zip(samples.item.tolist(), blocks.tolist(), strict=True))
    return replace(samples, item=items, units=np.where(parted, samples.units.max() + 1 + items, samples.units))


def _parts(samples: Samples) -> str:
    """What the rows of one image are."""
    return "regions" if samples.region else "tiles" if samples.tile else "rows"


def _describe(samples: Samples, parted: np.ndarray) -> str:
    kept = []
    if samples.group:
        kept.append(f"{len(set(samples.group) - {''}):,} groups, from {samples.grouped_by}")
    if samples.n_copies:
        found = "rows that repeat another" if samples.thumbnails is None else "copies of other images"
        one = "1 row that repeats another" if samples.thumbnails is None else "1 copy of another image"
        kept.append(one if samples.n_copies == 1 else f"{samples.n_copies:,} {found}")
    if count_distinct(samples.source[~parted]) < np.count_nonzero(~parted):
        kept.append(f"each image's {_parts(samples)}")
    words = (
        f"Kept together: {'; '.join(kept)}." if kept else "Kept together: nothing, as no groups or copies were found."
    )
    if samples.thumbnails is None:
        words = f"{words if kept else 'Kept together: nothing.'} {_UNCHECKED}"
    if not parted.any():
        return words
    parts = "blocks" if _parts(samples) == "tiles" else _parts(samples)
    warning = f"Some classes lie in one image alone, so {parts} of it are held out. That is optimistic for new images."
    return f"{words} {warning}" if kept else warning
