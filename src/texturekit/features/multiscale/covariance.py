"""Describe a stack of response planes by their moments and the logarithm of their covariance.

The matrix logarithm flattens the cone of covariances, so plain distances between columns suit it.
"""

from collections.abc import Mapping
from itertools import combinations_with_replacement
from math import ceil

import numpy as np

from texturekit._core.jit import summing_kernel, unsigned
from texturekit.features.multiscale.eigen import eigh
from texturekit.features.multiscale.scalespace import f32

FLOOR = 1e-5  # variances count from here, so that a flat plane gives zeros
_CHUNK = 496  # pixels whose responses stay in the cache; no power of two, or their rows would collide there
_MOMENTS = {"mean": "the mean of {}", "skew": "how lopsided {} is", "kurtosis": "how often {} is extreme"}


def columns(responses: Mapping[str, str]) -> dict[str, str]:
    """The names and meanings of `describe`'s columns, from those of the responses."""
    moments = {
        f"{name}_{moment}": phrase.format(meaning)
        for name, meaning in responses.items()
        for moment, phrase in _MOMENTS.items()
    }
    return moments | pair_columns(responses)


def pair_columns(responses: Mapping[str, str]) -> dict[str, str]:
    """Those of the columns that hold the logarithm of the covariance: its upper triangle, row by row."""
    pairs = {}
    for first, second in combinations_with_replacement(responses, 2):
        if first == second:
            pairs[f"{first}_variance"] = f"how much {responses[first]} varies"
        else:
            pairs[f"{first}_with_{second}"] = f"how {responses[first]} goes with {responses[second]}"
    return pairs


def pair_positions(pairs: np.ndarray, n_planes: int) -> np.ndarray:
    """Where `describe` puts each pair of planes, given with the lower first."""
    rows, columns = pairs.T
    before_row = rows * n_planes - rows * (rows - 1) // 2
    return len(_MOMENTS) * n_planes + before_row + columns - rows


def describe(stacks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A row of `columns` for each stack of flat planes, with that stack's row of `weights`."""
    n_stacks, n_planes, _ = stacks.shape
    out = np.zeros((n_stacks, 3 * n_planes + n_planes * (n_planes + 1) // 2))
    padded = 4 * ceil(n_planes / 4)  # products come in blocks of 2×4
    covariances = np.zeros((n_stacks, padded, padded))
    _moments(stacks, weights, np.zeros((padded, _CHUNK), f32), covariances, out)
    eigenvalues, eigenvectors = eigh(covariances, n_planes)
    _finish(covariances, eigenvalues, eigenvectors, np.empty(n_planes), out)
    return out


@summing_kernel
def _moments(
    stacks: np.ndarray, weights: np.ndarray, centred: np.ndarray, covariances: np.ndarray, out: np.ndarray
) -> None:
    """Each plane's mean, Σ w (v − mean)³ and Σ w (v − mean)⁴ into `out`; the lower triangle of their covariance.

    Short float32 sums feed float64 totals: the speed of the one, nearly the precision of the other.
    """
    n_stacks, n_planes, size = stacks.shape
    zero = f32(0)
    for stack in range(n_stacks):
        for plane in range(n_planes):
            mean = 0.0
            for i in range(size):
                mean += stacks[stack, plane, i] * weights[stack, i]
            out[stack, 3 * plane] = mean
        for start in range(0, size, _CHUNK):
            length = _CHUNK if start + _CHUNK < size else size - start
            for plane in range(n_planes):
                shift = f32(out[stack, 3 * plane])
                third = fourth = zero
                for i in range(length):
                    value = stacks[stack, plane, unsigned(start + i)] - shift
                    centred[plane, i] = value
                    cube = weights[stack, unsigned(start + i)] * value * value * value
                    third += cube
                    fourth += cube * value
                out[stack, 3 * plane + 1] += third
                out[stack, 3 * plane + 2] += fourth
            # Two rows by four columns at a time: eight sums stay in registers, and share seven loads.
            for row in range(0, n_planes, 2):
                for column in range(0, row + 2, 4):
                    upper0 = upper1 = upper2 = upper3 = zero
                    lower0 = lower1 = lower2 = lower3 = zero
                    for i in range(length):
                        weight = weights[stack, unsigned(start + i)]
                        upper = centred[row, i] * weight
                        lower = centred[row + 1, i] * weight
                        upper0 += upper * centred[column, i]
                        upper1 += upper * centred[column + 1, i]
                        upper2 += upper * centred[column + 2, i]
                        upper3 += upper * centred[column + 3, i]
                        lower0 += lower * centred[column, i]
                        lower1 += lower * centred[column + 1, i]
                        lower2 += lower * centred[column + 2, i]
                        lower3 += lower * centred[column + 3, i]
                    uppers = (upper0, upper1, upper2, upper3)
                    lowers = (lower0, lower1, lower2, lower3)
                    for j in range(4):
                        covariances[stack, row, column + j] += uppers[j]
                        covariances[stack, row + 1, column + j] += lowers[j]


@summing_kernel
def _finish(
    covariances: np.ndarray, eigenvalues: np.ndarray, eigenvectors: np.ndarray, logarithms: np.ndarray, out: np.ndarray
) -> None:
    """skew = arsinh(m₃ / σ³), kurtosis = log(1 + m₄ / σ⁴), and log(I + C / FLOOR) = V log(1 + λ / FLOOR) Vᵀ"""
    n_stacks, n_planes = eigenvalues.shape
    for stack in range(n_stacks):
        for plane in range(n_planes):
            variance = covariances[stack, plane, plane] + FLOOR
            out[stack, 3 * plane + 1] = np.arcsinh(out[stack, 3 * plane + 1] / (variance * np.sqrt(variance)))
            out[stack, 3 * plane + 2] = np.log1p(out[stack, 3 * plane + 2] / (variance * variance))
            logarithms[plane] = np.log1p(abs(eigenvalues[stack, plane]) / FLOOR)
        position = 3 * n_planes
        for row in range(n_planes):
            for column in range(row, n_planes):
                total = 0.0
                for j in range(n_planes):
                    total += eigenvectors[stack, row, j] * logarithms[j] * eigenvectors[stack, unsigned(column), j]
                out[stack, position] = total
                position += 1
