"""The splits of a learning curve: the same test sides, with fewer groups to train on."""

from dataclasses import replace

import numpy as np

from texturekit.learn.base import Training
from texturekit.learn.splits import Protocol, Split, strata_of

_SHARES = (0.125, 0.25, 0.5, 0.75, 1.0)  # of each split's training groups
_LEAST_GROUPS = 2  # of each class, as a learner tunes itself by holding one out
_LEAST_GROUPS_FOR_NUMBERS = 4
_MOST_RANDOM_SPLITS = 50  # more would take long, and hardly move the curve


def shrunken_protocols(data: Training, protocol: Protocol) -> list[Protocol]:
    """Return protocols that train on ever more groups, and last on all. Each includes the groups of the one before."""
    if protocol.kind == "splits":
        protocol = replace(protocol, count=min(protocol.n_splits(data), _MOST_RANDOM_SPLITS))
    rng = np.random.default_rng(data.seed)
    strata = strata_of(data)
    splits = list(protocol.pairs(data))
    places = [_places(data.groups[split.train], strata[split.train], rng) for split in splits]
    n_groups = np.mean([place.max() + 1 for place in places])
    least = _LEAST_GROUPS * data.n_classes or _LEAST_GROUPS_FOR_NUMBERS
    share_of_size = {round(share * n_groups): share for share in _SHARES if share * n_groups >= least or share == 1}
    protocols = []
    for share in share_of_size.values():
        kept = [place < max(round(share * (place.max() + 1)), 1) for place in places]
        given = tuple(Split(split.train[keep], split.test) for split, keep in zip(splits, kept, strict=True))
        protocols.append(Protocol("given", given=given))
    return protocols


def training_size(data: Training, protocol: Protocol) -> tuple[int, int]:
    """Return the mean numbers of groups and of items that the given splits train on."""
    n_groups = [len(np.unique(data.groups[split.train])) for split in protocol.given]
    n_items = [np.isin(data.item_rows, split.train).sum() for split in protocol.given]
    return round(float(np.mean(n_groups))), round(float(np.mean(n_items)))


def _places(groups: np.ndarray, strata: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return for each row its group's place in a random order, of which every beginning is stratified."""
    _, first_rows, group_of_row = np.unique(groups, return_index=True, return_inverse=True)
    stratum = strata[first_rows]
    counts = np.bincount(stratum)
    by_stratum = np.lexsort((rng.random(len(stratum)), stratum))
    rank = np.argsort(by_stratum) - (np.cumsum(counts) - counts)[stratum]
    order = np.lexsort((rng.random(len(stratum)), rank / counts[stratum]))
    return np.argsort(order)[group_of_row]
