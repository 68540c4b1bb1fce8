"""The vote of classified windows, written plainly."""

import numpy as np
from scipy.ndimage import map_coordinates


def cell_looks(image, cell):
    """Each cell's mean, and the mean absolute difference of its neighbouring pixels. NaN pixels do not count."""
    looks = np.full((-(-image.shape[0] // cell), -(-image.shape[1] // cell), 2), np.nan)
    for row, column in np.ndindex(looks.shape[:2]):
        pixels = image[row * cell : (row + 1) * cell, column * cell : (column + 1) * cell]
        steps = np.abs(np.concatenate([np.diff(pixels, axis=axis).ravel() for axis in (0, 1)]))
        if not np.isnan(pixels).all():
            looks[row, column] = np.nanmean(pixels), np.nansum(steps) / max(np.isfinite(steps).sum(), 1)
    return looks


def vote_shares(image, window, corners, probabilities):
    """(row, column, class)."""
    cell = max(window // 4, 2)
    looks = cell_looks(image, cell)
    votes = np.zeros((*looks.shape[:2], probabilities.shape[1]))
    middles = np.moveaxis(np.indices(looks.shape[:2]) + 0.5, 0, -1) * cell
    for corner, chances in zip(corners, probabilities, strict=True):
        own = looks[tuple(slice(start // cell, -(-(start + window) // cell)) for start in corner)].reshape(-1, 2)
        mean = np.nanmean(own, axis=0)
        spread = np.hypot(np.nanstd(own, axis=0), 0.05 * mean[1])
        likeness = np.prod((1 + ((looks - mean) / spread) ** 2 / 4) ** -4 / spread, axis=2)
        nearness = np.prod(np.maximum(1 - abs(middles - corner - window / 2) / (0.875 * window), 0), axis=2)
        votes += np.nan_to_num(likeness * nearness)[..., None] * chances / (1.001 - chances.max())
    votes /= np.maximum(votes.sum(axis=2, keepdims=True), 1e-300)
    places = (np.indices(image.shape) + 0.5) / cell - 0.5
    shares = np.dstack([map_coordinates(plane, places, order=1, mode="nearest") for plane in np.moveaxis(votes, 2, 0)])
    return shares / np.maximum(shares.sum(axis=2, keepdims=True), 1e-300)
