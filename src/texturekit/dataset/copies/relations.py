"""Which images are copies of one another, and which are related because they overlap."""

import math
from collections import Counter
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.dataset.copies.equal_rows import find_equal_rows
from texturekit.dataset.copies.likely_pairs import likely_pairs, whitened
from texturekit.dataset.copies.registration import Overlay, View, as_wholes, registered
from texturekit.dataset.copies.search import best_earlier_matches
from texturekit.dataset.copies.thumbnails import signatures_of

_LEAST_AGREEMENT = 0.5  # unrelated photographs rarely reach 0.4, and most overlaps are over 0.9

# Compression and noise average out as an image is shrunk, so copies of a large image must agree more closely.
_COPY_LOSS = 0.5  # of the agreement, for an image as small as its picture. It falls with the image's area
_CLOSEST_AGREEMENT = 0.99  # enough for a copy, however large

# If most images agree somewhat, they share a fixture. A pair must then do far better than is usual.
_USUAL_PAIRS = 16
_USUAL_QUANTILE = 0.25  # well under a half, which is the share of pairs that agree among two videos
_NEEDED_BY_USUAL = {0.1: _LEAST_AGREEMENT, 0.3: 0.86, 0.995: 0.999}  # interpolated

# Registering is slow, so the search goes on only while it pays.
_FIRST_TRIES = 4  # and the root of the number of images
_TRIES_A_LINK = 20  # each link that is found earns so many more
_TRIES_BETWEEN_SETS = 4
_ROUNDS = 8  # a round at least halves the number of pieces that a video is in
_KEPT_VIEWS = 4096  # about 150 MB


class Relations(NamedTuple):
    """For each image, the first of its copies, and the first of all that it is linked to, copies included."""

    copy_of: np.ndarray
    related: np.ndarray


def find_relations(values: np.ndarray, thumbnails: np.ndarray | None, overlaps: bool = True) -> Relations:
    """Find the copies among some images, and with `overlaps` also those that show a part of one another.

    `values` are each image's mean features, and may have no columns. Without `thumbnails`, only equal rows show.
    Blank images and ramps are never joined.
    """
    equal = find_equal_rows(values)
    if thumbnails is None:
        return Relations(equal, equal)
    signatures = signatures_of(thumbnails)
    has_detail = np.asarray(signatures.any(axis=(1, 2, 3)))
    images = np.flatnonzero(has_detail)
    partners = images[best_earlier_matches(signatures[images])]
    matches = np.column_stack([partners, images])[partners != images].tolist()

    with serial_libraries:
        linker = _Linker(thumbnails, images)
        for image in images[has_detail[equal[images]] & (equal[images] != images)].tolist():
            linker.join(image, int(equal[image]))
        look_alikes = linker.join_copies(matches)
        copy_of = linker.firsts()
        if overlaps and len(images) > 1:
            # Without features, the sizes of the signature's coefficients describe the texture.
            rows = values if values.shape[1] else np.abs(signatures.reshape(len(values), -1), dtype=np.float32)
            linker.join_overlaps(whitened(rows if has_detail.all() else rows[images]), look_alikes)
    return Relations(copy_of, linker.firsts())


class _Linker:
    """Sets of images that grow as pairs are confirmed (a union-find forest). `images` are those with detail."""

    def __init__(self, thumbnails: np.ndarray, images: np.ndarray) -> None:
        self._images = images
        self._parents = list(range(len(thumbnails)))
        self._view = lru_cache(_KEPT_VIEWS)(lambda image: View(thumbnails[image]))
        self._tried: set[tuple[int, int]] = set()

    def first(self, image: int) -> int:
        while self._parents[image] != image:
            self._parents[image] = self._parents[self._parents[image]]
            image = self._parents[image]
        return image

    def firsts(self) -> np.ndarray:
        return np.array([self.first(image) for image in range(len(self._parents))], int)

    def join(self, one: int, other: int) -> None:
        low, high = sorted((self.first(one), self.first(other)))
        self._parents[high] = low

    def join_copies(self, pairs: list[list[int]]) -> list[list[int]]:
        """Join the pairs that are copies, and return those that agree as wholes but less closely."""
        look_alikes = []
        for pair in pairs:
            if self.first(pair[0]) == self.first(pair[1]):
                continue
            overlay = as_wholes(*map(self._view, pair))
            if not self._is_match(overlay):
                continue
            closely = min(1 - _COPY_LOSS * overlay.image_pixel**2, _CLOSEST_AGREEMENT)
            if overlay.agreement >= closely and not overlay.is_displaced():
                self.join(*pair)
            else:
                look_alikes.append(pair)
        return look_alikes

    def join_overlaps(self, points: np.ndarray, look_alikes: list[list[int]]) -> None:
        """Register each image with its nearest in other sets, in rounds, as in Borůvka's spanning tree algorithm."""
        for pair in look_alikes:
            self.join(*pair)
        rng = np.random.default_rng(0)
        n_links = len(look_alikes)
        for number in range(_ROUNDS):
            sets = self.firsts()[self._images]
            pairs = likely_pairs(points, sets, rng)
            if number:  # two lone images have had their turn
                pairs = pairs[(np.bincount(sets)[sets[pairs]] > 1).any(axis=1)]
            tries = _FIRST_TRIES + math.isqrt(len(points)) + _TRIES_A_LINK * n_links
            n_links = self._register(self._images[pairs], tries)
            if not n_links:
                return

    def _register(self, pairs: np.ndarray, tries: int) -> int:
        """Join the pairs that overlap, until the failures have used up the tries. Return how many were joined."""
        failures: Counter[frozenset[int]] = Counter()
        n_links = 0
        for one, other in map(np.ndarray.tolist, pairs):
            sets = frozenset((self.first(one), self.first(other)))
            if len(sets) == 1 or (one, other) in self._tried or failures[sets] >= _TRIES_BETWEEN_SETS:
                continue
            self._tried.add((one, other))
            if any(map(self._is_match, registered(self._view(one), self._view(other)))):
                self.join(one, other)
                n_links += 1
                tries += _TRIES_A_LINK
            else:
                failures[sets] += 1
                tries -= 1
                if not tries:
                    break
        return n_links

    def _is_match(self, overlay: Overlay) -> bool:
        # The first test spares most data the work of finding what is usual.
        agrees = overlay.agreement >= _LEAST_AGREEMENT and overlay.agreement >= self._needed_agreement
        return agrees and overlay.is_convincing()

    @cached_property
    def _needed_agreement(self) -> float:
        """The least agreement of a match, from that of random pairs."""
        count = len(self._images)
        if count < 3:
            return _LEAST_AGREEMENT
        rng = np.random.default_rng(0)
        pairs = [self._images[rng.choice(count, 2, replace=False)].tolist() for _ in range(_USUAL_PAIRS)]
        agreements = [as_wholes(*map(self._view, pair)).agreement for pair in pairs]
        usual = np.quantile(agreements, _USUAL_QUANTILE)
        return float(np.interp(usual, list(_NEEDED_BY_USUAL), list(_NEEDED_BY_USUAL.values())))
