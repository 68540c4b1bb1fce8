"""Which images are copies of one another, and which are related because they overlap."""

from collections import Counter
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.dataset.copies.equal_rows import find_equal_rows
from texturekit.dataset.copies.likely_pairs import likely_pairs, whitened
from texturekit.dataset.copies.registration import View, as_wholes, overlap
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
_FIRST_TRIES = 24
_IMAGES_A_TRY = 25  # one more try for every so many images
_TRIES_A_LINK = 30  # each link that is found earns so many more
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
    has_detail = signatures.any(axis=(1, 2, 3))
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
            linker.join_look_alikes(look_alikes)
            # Without features, the sizes of the signature's coefficients describe the texture.
            rows = values if values.shape[1] else np.abs(signatures.reshape(len(values), -1), dtype=np.float32)
            linker.join_overlaps(whitened(rows if has_detail.all() else rows[images]))
    return Relations(copy_of, linker.firsts())


class _Linker:
    """Sets of images that grow as pairs are confirmed (a union-find forest). `images` are those with detail."""

    def __init__(self, thumbnails: np.ndarray, images: np.ndarray) -> None:
        self._images = images
        self._parents = list(range(len(thumbnails)))
        self._view = lru_cache(_KEPT_VIEWS)(lambda image: View(thumbnails[image]))
        self._tries = _FIRST_TRIES + len(images) // _IMAGES_A_TRY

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
            if not overlay.shows_one_thing(self._least_agreement):
                continue
            closely = min(1 - _COPY_LOSS * overlay.image_pixel**2, _CLOSEST_AGREEMENT)
            if overlay.agreement >= closely and not overlay.is_displaced():
                self.join(*pair)
            else:
                look_alikes.append(pair)
        return look_alikes

    def join_look_alikes(self, pairs: list[list[int]]) -> None:
        for pair in pairs:
            self.join(*pair)
        self._tries += _TRIES_A_LINK * len(pairs)

    def join_overlaps(self, points: np.ndarray) -> None:
        """Register each image with its nearest in other sets, in rounds, as in Borůvka's spanning tree algorithm."""
        tried: set[tuple[int, int]] = set()
        rng = np.random.default_rng(0)
        for _ in range(_ROUNDS):
            pairs = self._images[likely_pairs(points, self.firsts()[self._images], rng)]
            if not self._register(pairs, tried) or not self._tries:
                return

    def _register(self, pairs: np.ndarray, tried: set[tuple[int, int]]) -> bool:
        """Join the pairs that overlap, for as long as there are tries left. Return whether any did."""
        failures: Counter[frozenset[int]] = Counter()
        any_joined = False
        for one, other in map(np.ndarray.tolist, pairs):
            sets = frozenset((self.first(one), self.first(other)))
            if len(sets) == 1 or (one, other) in tried or failures[sets] >= _TRIES_BETWEEN_SETS:
                continue
            if overlap(self._view(one), self._view(other), self._least_agreement):
                self.join(one, other)
                self._tries += _TRIES_A_LINK
                any_joined = True
                continue
            tried.add((one, other))
            failures[sets] += 1
            self._tries -= 1
            if not self._tries:
                break
        return any_joined

    @cached_property
    def _least_agreement(self) -> float:
        count = len(self._images)
        if count < 3:
            return _LEAST_AGREEMENT
        rng = np.random.default_rng(0)
        pairs = [self._images[rng.choice(count, 2, replace=False)].tolist() for _ in range(_USUAL_PAIRS)]
        agreements = [as_wholes(*map(self._view, pair)).agreement for pair in pairs]
        return float(np.interp(np.quantile(agreements, _USUAL_QUANTILE), *zip(*_NEEDED_BY_USUAL.items(), strict=True)))
