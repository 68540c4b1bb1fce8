"""Decide which rows must stay on one side of every split, and say what a score on such splits is for."""

import logging
from dataclasses import replace

import numpy as np

from texturekit._core.columns import listed
from texturekit.dataset.copies.relations import find_relations
from texturekit.dataset.dataset import Grouped
from texturekit.dataset.numbering import count_distinct, merged, numbered, without_gaps
from texturekit.dataset.running.pieces import tile_corner
from texturekit.dataset.samples import Samples
from texturekit.dataset.specimens import Grouping, labelled_groups

log = logging.getLogger("texturekit")

_SHARED_COPIES = 0.25  # of the smaller group
_BLOCKS_A_SIDE = 3  # up to nine blocks an image: enough for five folds, with few borders between them
_UNCHECKED = "Copies were not checked, as the images are not at hand; only equal rows would show."
_NEW_GROUPS = "The score is for new specimens, if each group is one."
_NEW_IMAGES = (
    "Each image counts as a specimen; if some share one, the score is for new images of these same specimens. "
    "To score new specimens, give each a subfolder, name them in a column of the manifest, or use --group-by."
)
_NEW_VIEWS = "For {classes}, the score is only for new views of the same specimen. Add specimens to score new ones."


def keep_together(samples: Samples, copies: bool = True, overlaps: bool = True) -> Samples:
    """Join each image's rows with its copies, the images that overlap it, and its group, into `units`."""
    samples = _grouped_by_region(samples)
    related = samples.copy_of
    if copies:
        copy_of, related = _relations(samples, overlaps)
        samples = replace(samples, copy_of=merged(copy_of, samples.copy_of))
        related = merged(related, samples.copy_of)
        _name_disagreeing_copies(samples)

    # From the strictest way to join rows to the loosest. A class that lies in one unit moves on to the next way.
    ways = [related, samples.copy_of]
    if samples.group:
        groups = _group_numbers(samples)
        ways = [_joined_groups(groups, links, samples) for links in ways]
        if _crosses_images(groups, samples):
            ways = [groups]
        if samples.dataset.grouped != Grouped.AS_GIVEN:
            ways.append(samples.copy_of)
    units = ways[0]
    loosened = np.zeros(len(samples), bool)
    for looser in ways[1:]:
        lone = _in_lone_classes(samples, units)
        if lone.any() and count_distinct(looser[lone]) > count_distinct(units[lone]):
            units = np.where(lone, units.max() + 1 + looser, units)
            loosened |= lone
    samples = replace(samples, units=units)

    parted = _lone_images(samples)
    words = _describe(samples, count_distinct(samples.copy_of[~loosened]) - count_distinct(related[~loosened]), parted)
    scope = _scope(samples, loosened | parted)
    return replace(_in_blocks(samples, parted) if parted.any() else samples, kept_together=words, scope=scope)


def _grouped_by_region(samples: Samples) -> Samples:
    """Make each region a group, where the same polygons are measured in several images."""
    if not samples.region or samples.target is None or samples.dataset.grouped != Grouped.AS_INFERRED:
        return samples
    rows = np.unique(samples.item, return_index=True)[1].tolist()
    regions = Grouping([samples.region[row] for row in rows], "the regions that recur in several images")
    if not labelled_groups([regions], samples.target[rows].tolist(), not samples.numeric):
        return samples
    return replace(samples, group=list(map(str, samples.region)), dataset=samples.dataset.noting(groups=regions.origin))


def _relations(samples: Samples, overlaps: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return, for each row, the first image of its copies, and the first of all that it overlaps.

    An image's rows are summed up by their mean, which no mirroring or turning of its tiles changes.
    """
    sources = np.unique(samples.source)
    relations = find_relations(
        samples.means(samples.source),
        None if samples.thumbnails is None else samples.thumbnails[sources],
        overlaps=overlaps and samples.dataset.grouped != Grouped.NOT_AT_ALL,
    )
    images = without_gaps(samples.source)
    return sources[relations.copy_of][images], sources[relations.related][images]


def _group_numbers(samples: Samples) -> np.ndarray:
    """Number the groups. An image with no group is joined to nothing."""
    own = zip(samples.group, samples.source.tolist(), strict=True)
    return numbered((source,) if group == "" else group for group, source in own)


def _crosses_images(groups: np.ndarray, samples: Samples) -> bool:
    """Say whether most files hold several groups that recur in other files, as fields do on several dates."""
    files = numbered(samples.paths) if samples.paths else samples.source
    file_of_pair, group_of_pair = np.unique([files, groups], axis=1)
    recurs = np.bincount(group_of_pair)[group_of_pair] > 1
    return bool(2 * np.count_nonzero(np.bincount(file_of_pair, recurs) > 1) > count_distinct(files))


def _joined_groups(groups: np.ndarray, links: np.ndarray, samples: Samples) -> np.ndarray:
    """Join two groups that share many linked images. A stray image only joins the group of the first it is linked to.

    Were every stray to join two groups, a few could chain all of them into one.
    """
    homes = groups[replace(samples, copy_of=links).original_rows()]
    sizes = np.bincount(groups)
    away = groups != homes
    pairs, counts = np.unique(np.sort([groups[away], homes[away]], axis=0), axis=1, return_counts=True)
    joined = pairs[:, counts >= _SHARED_COPIES * sizes[pairs].min(axis=0, initial=len(samples))]
    # Each group has an entry under its own number, and one more under that of each group that it is joined to.
    every = np.arange(len(sizes))
    return merged(np.append(every, joined[0]), np.append(every, joined[1]))[homes]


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


def _in_lone_classes(samples: Samples, numbers: np.ndarray) -> np.ndarray:
    """Mark the rows of each class that has one of `numbers` throughout, and so could not be both learnt and tested."""
    if samples.target is None or samples.in_test.any() or count_distinct(numbers) == len(samples):
        return np.zeros(len(samples), bool)
    codes = np.zeros(len(samples), int) if samples.numeric else np.unique(samples.target, return_inverse=True)[1]
    first_rows = np.unique(codes, return_index=True)[1]
    return np.asarray(np.bincount(codes, numbers != numbers[first_rows][codes])[codes] == 0)


def _lone_images(samples: Samples) -> np.ndarray:
    """Mark the rows of each image that has to be parted, because it holds all there is of some class."""
    parted = np.zeros(len(samples), bool)
    for unit in np.unique(samples.units[_in_lone_classes(samples, samples.source)]):
        rows = samples.units == unit
        has_own_targets = samples.target is not None and len(np.unique(samples.target[rows])) > 1
        if count_distinct(samples.source[rows]) == 1 and (samples.tile or has_own_targets):
            parted |= rows
    return parted


def _in_blocks(samples: Samples, parted: np.ndarray) -> Samples:
    """Make each region that has a target of its own a unit, or else each block of neighbouring tiles."""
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
    """Return what the rows of one image are."""
    return "regions" if samples.region else "tiles" if samples.tile else "rows"


def _describe(samples: Samples, n_overlapping: int, parted: np.ndarray) -> str:
    kept = []
    if samples.group:
        kept.append(f"{len(set(samples.group) - {''}):,} groups, from {samples.grouped_by}")
    if samples.n_copies:
        found = "rows that repeat another" if samples.thumbnails is None else "copies of other images"
        one = "1 row that repeats another" if samples.thumbnails is None else "1 copy of another image"
        kept.append(one if samples.n_copies == 1 else f"{samples.n_copies:,} {found}")
    if n_overlapping:
        kept.append(
            "1 image that overlaps another"
            if n_overlapping == 1
            else f"{n_overlapping:,} images that overlap earlier ones"
        )
    sources, units = samples.source[~parted], samples.units[~parted]
    if count_distinct(sources) < len(sources) and np.unique([sources, units], axis=1).shape[1] == count_distinct(
        sources
    ):
        kept.append(f"each image's {_parts(samples)}")

    sentences = []
    if kept:
        sentences.append(f"Kept together: {'; '.join(kept)}.")
    elif not parted.any():
        reason = "" if samples.thumbnails is None else ", as no groups or copies were found"
        sentences.append(f"Kept together: nothing{reason}.")
    if samples.thumbnails is None:
        sentences.append(_UNCHECKED)
    if parted.any():
        parts = "blocks" if _parts(samples) == "tiles" else _parts(samples)
        sentences.append(
            f"Some classes lie in one image alone, so {parts} of it are held out. That is optimistic for new images."
        )
    return " ".join(sentences)


def _scope(samples: Samples, same_specimen: np.ndarray) -> str:
    """Say what a score on these rows is for. `same_specimen` marks the rows whose specimen lies on both sides."""
    if same_specimen.any():
        assert samples.target is not None
        names = listed([repr(name) for name in np.unique(samples.target[same_specimen]).tolist()])
        return _NEW_VIEWS.format(classes="all of the data" if same_specimen.all() else names)
    if samples.in_test.any() and not samples.group:
        return "The score is for new specimens only if those of the test side are not among those of the training side."
    if "" in samples.group:
        return "The score is for new specimens, if each group is one, and so is each image that has no group."
    return _NEW_GROUPS if samples.group else _NEW_IMAGES
