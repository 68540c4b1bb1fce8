"""Co-occurrence and its statistics, straight from the definitions."""

from fractions import Fraction

import numpy as np

PLANE = [(0, 1), (-1, 1), (-1, 0), (-1, -1)]


def quantise(image, levels, valid=None, value_range=None):
    """In exact arithmetic. Invalid pixels get -1."""
    valid = np.isfinite(image) & (True if valid is None else valid)
    out = np.full(image.shape, -1)
    if valid.any():
        low, high = (Fraction(float(v)) for v in value_range or (image[valid].min(), image[valid].max()))
        values, inverse = np.unique(image[valid], return_inverse=True)
        bins = [levels * (Fraction(float(v)) - low) // (high - low) if high > low else 0 for v in values]
        out[valid] = np.clip(bins, 0, levels - 1)[inverse]
    return out


def count(quantised, levels, offset, symmetric=True):
    places = np.argwhere(quantised >= 0)
    others = places + offset
    inside = ((others >= 0) & (others < quantised.shape)).all(axis=1)
    first, second = quantised[tuple(places[inside].T)], quantised[tuple(others[inside].T)]
    matrix = np.zeros((levels, levels), int)
    np.add.at(matrix, (first[second >= 0], second[second >= 0]), 1)
    return matrix + matrix.T if symmetric else matrix


def entropy(p):
    return -np.sum(p[p > 0] * np.log2(p[p > 0]))


def statistics(matrix, q=0.1):
    if not matrix.any():
        return dict.fromkeys(statistics(np.ones((2, 2))), np.nan)
    p, n = matrix / matrix.sum(), len(matrix)
    i, j = np.indices(p.shape) + 1
    d, px, py = np.abs(i - j), p.sum(axis=1), p.sum(axis=0)
    mx, my, md = (p * i).sum(), (p * j).sum(), (p * d).sum()
    vx, vy = (p * (i - mx) ** 2).sum(), (p * (j - my) ** 2).sum()
    varies = min(np.count_nonzero(px), np.count_nonzero(py)) > 1
    independent = np.outer(px, py)
    hxy1 = -np.sum(p[p > 0] * np.log2(independent[p > 0]))
    seen = p[px > 0][:, py > 0]
    haralick_q = (seen / px[px > 0, None]) @ (seen / py[py > 0]).T
    return {
        "angular_second_moment": (p**2).sum(),
        "contrast": (p * d**2).sum(),
        "correlation": (p * (i - mx) * (j - my)).sum() / np.sqrt(vx * vy) if varies else 1,
        "variance": vx,
        "inverse_difference_moment": (p / (1 + d**2)).sum(),
        "sum_average": mx + my,
        "sum_variance": (p * (i + j - mx - my) ** 2).sum(),
        "sum_entropy": entropy(np.bincount((i + j).ravel(), p.ravel())),
        "entropy": entropy(p),
        "difference_variance": (p * (d - md) ** 2).sum(),
        "difference_entropy": entropy(np.bincount(d.ravel(), p.ravel())),
        "information_correlation_1": (entropy(p) - hxy1) / max(entropy(px), entropy(py)) if varies else 0,
        "information_correlation_2": np.sqrt(max(1 - np.exp(-2 * (entropy(independent) - entropy(p))), 0)),
        "max_probability": p.max(),
        "cluster_shade": (p * (i + j - mx - my) ** 3).sum(),
        "cluster_prominence": (p * (i + j - mx - my) ** 4).sum(),
        "tsallis_entropy": (1 - np.sum(p[p > 0] ** q)) / (q - 1),
        "joint_average": mx,
        "difference_average": md,
        "dissimilarity": md,
        "inverse_difference": (p / (1 + d)).sum(),
        "normalised_inverse_difference": (p / (1 + d / n)).sum(),
        "normalised_inverse_difference_moment": (p / (1 + d**2 / n**2)).sum(),
        "inverse_variance": (p[d > 0] / d[d > 0] ** 2).sum(),
        "autocorrelation": (p * i * j).sum(),
        "cluster_tendency": (p * (i + j - mx - my) ** 2).sum(),
        "maximal_correlation_coefficient": np.sqrt(abs(np.sort(np.linalg.eigvals(haralick_q).real)[-2]))
        if varies
        else 1,
    }


NAMES = list(statistics(np.ones((2, 2))))
