"""Thumbnails and their matching, with whole matrices and every pair."""

from functools import cache

import numpy as np
from scipy.fft import dctn

SIDE = 32
PICTURE_AREA = 56 * 56
FREQUENCIES = np.r_[2:17:2, 1:16:2]


@cache
def _tents(length, count=SIDE):
    step = length / (count + 1)
    centres = step * np.arange(1, count + 1) - 0.5
    weights = np.maximum(max(step, 1) - abs(np.arange(length) - centres[:, None]), 0)
    return weights / weights.sum(axis=1, keepdims=True)


@cache
def _local_fit(sigma, degree):
    """Row i gives the value at i of a polynomial fitted under a Gaussian window."""
    rows = []
    for centre in range(SIDE):
        offsets = np.arange(SIDE) - centre
        root = np.exp(-0.25 * (offsets / sigma) ** 2)
        rows.append(np.linalg.pinv(np.vander(offsets, degree + 1, increasing=True) * root[:, None])[0] * root)
    return np.array(rows)


def thumbnail(grey):
    """A 16 × 16 square, with the even frequencies first along each axis, of the image's transpose."""
    short = max(int(np.sqrt(PICTURE_AREA * min(grey.shape) / max(grey.shape))), 16)
    height, width = (short, PICTURE_AREA // short)[:: 1 if grey.shape[0] < grey.shape[1] else -1]
    if grey.shape[0] > 2 * height and grey.shape[1] > 2 * width:
        grey = _tents(grey.shape[0], height) @ grey @ _tents(grey.shape[1], width).T
    small = (_tents(grey.shape[0]) @ grey @ _tents(grey.shape[1]).T).T
    detail = small - _local_fit(2, 1) @ small @ _local_fit(2, 1).T
    contrast = _local_fit(1.5, 0) @ abs(detail) @ _local_fit(1.5, 0).T
    spectrum = dctn(detail / (contrast + 0.1 * abs(detail).mean()))[np.ix_(FREQUENCIES, FREQUENCIES)]
    limit = np.inf
    for _ in range(7):
        limit = 1.6 * np.minimum(abs(spectrum), limit).mean()
    softening = np.exp(-0.5 * (np.pi * FREQUENCIES / SIDE) ** 2)
    return 127 * np.outer(softening, softening) * np.clip(spectrum / limit, -1, 1)


def best_earlier_matches(images, least_correlation):
    """Each image is measured anew in all eight orientations."""

    def unit(image):
        square = thumbnail(image)
        return square.ravel() / np.linalg.norm(square)

    turned = np.array([[unit(np.rot90(side, turns)) for side in (i, i.T) for turns in range(4)] for i in images])
    correlations = np.einsum("ad,bod->abo", turned[:, 0], turned).max(axis=2)
    earlier = np.tril(correlations, -1)
    return np.where(earlier.max(axis=1) > least_correlation, earlier.argmax(axis=1), np.arange(len(images)))
