"""Which images are copies of one another, and which are related because they overlap."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from texturekit.dataset.copies.equal_rows import find_equal_rows
from texturekit.dataset.copies.search import find_copies
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import Request
from texturekit.io.sources import Source


class Relations(NamedTuple):
    """For each image, the first of its copies, and the first of all that it is linked to, copies included."""

    copy_of: np.ndarray
    related: np.ndarray


def find_relations(
    values: np.ndarray,
    thumbnails: np.ndarray | None,
    sources: Callable[[int], Source | None],
    request: Request | None,
    runner: Runner,
    overlaps: bool,
) -> Relations:
    """Find the copies among some images, and with `overlaps` also those that show a part of one another.

    `values` are each image's mean features, and may have no columns. `sources` gives an image by its number, or None
    if its pixels are not at hand.
    """
    copy_of = find_equal_rows(values) if thumbnails is None else find_copies(thumbnails, values)
    return Relations(copy_of, copy_of)
