"""Naive versions of the sums behind `spatial`, `peaks` and `ivh`, as IBSI's manual words them."""

import numpy as np
from scipy.spatial.distance import cdist


def autocorrelation(values, mask, spacing):
    """Moran's I and Geary's C."""
    places = np.argwhere(mask) * spacing
    distances = cdist(places, places)
    np.fill_diagonal(distances, np.inf)
    weights = 1 / distances
    centred = values[mask] - values[mask].mean()
    scale = weights.sum() * (centred**2).sum()
    moran = len(centred) * (weights * np.outer(centred, centred)).sum() / scale
    return moran, (len(centred) - 1) / 2 * (weights * np.subtract.outer(centred, centred) ** 2).sum() / scale


def peaks(values, mask, spacing):
    has_data = np.isfinite(values)
    centres = mask & has_data
    near = cdist(np.argwhere(centres) * spacing, np.argwhere(has_data) * spacing) <= (3000 / (4 * np.pi)) ** (1 / 3)
    means = near @ values[has_data] / near.sum(axis=1)
    return means[values[centres] == values[centres].max()].max(), means.max()


def ivh(values, levels):
    """V10, V90, I10 and I90 of discretised values, with a histogram at each of `levels`."""
    volumes = np.array([np.mean(values >= level) for level in levels])
    fractions = (levels - levels[0]) / (levels[-1] - levels[0])
    at_intensity = [volumes[fractions >= share].max() for share in (0.1, 0.9)]
    return at_intensity + [levels[volumes <= share].min(initial=levels[-1]) for share in (0.1, 0.9)]
