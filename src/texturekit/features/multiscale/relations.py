"""How the bands of an image relate: their levels, their ratios from pixel to pixel, and how they vary together.

Each band is paired with the next three, counting on from the last to the first. So up to seven bands are all paired,
and hundreds get 20 columns each. A gain on all bands changes nothing.
"""

from collections.abc import Sequence
from functools import lru_cache
from math import isqrt, sqrt
from typing import NamedTuple

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.jit import kernel, summing_kernel
from texturekit.features.multiscale.pooling import (
    RANGES,
    covariance_descriptor,
    pair_positions,
    quantile_means,
)
from texturekit.features.multiscale.scalespace import DERIVATIVE_STEPS, TINY, blurred, differentiated, f32
from texturekit.features.multiscale.tiling import TILE_SIDE, Stack, Workspace, mean_over_tiles
from texturekit.image.image import Image

_PARTNERS = 3
_TILE_VALUES = 2**18  # with many bands, tiles shrink to keep the working planes near 25 MB
_LEAST_TILE_SIDE = 64  # but no further, or they would be mostly border
_LEAST_LEVEL = 1e-6  # of the strongest band, so that a band of zeros has a logarithm
_DARK = f32(1e-3)  # of a pair's levels; the ratio of a darker pixel is noise, and fades to 0
_LEAST_SLOPE = 1e-3  # so that a constant ratio has a logarithm
_COUPLED = {"value": "values", "detail": "fine detail"}


class _Pairs(NamedTuple):
    """Rows of two positions on the axis of bands, the lower first."""

    neighbours: np.ndarray  # each band and the next
    partners: np.ndarray  # each band and the next three
    coupled: np.ndarray  # those, and each band with itself


@lru_cache(maxsize=16)
def _pairs(n_bands: int) -> _Pairs:
    def apart(gaps: range) -> np.ndarray:
        pairs = [sorted((band, (band + gap) % n_bands)) for gap in gaps if gap < n_bands for band in range(n_bands)]
        return np.unique(pairs, axis=0)

    return _Pairs(apart(range(1, 2)), apart(range(1, _PARTNERS + 1)), apart(range(_PARTNERS + 1)))


def columns(bands: Sequence[int]) -> list[Column]:
    """Return the columns of `measure`, for bands with these numbers."""
    neighbours, partners, coupled = (np.take(bands, pairs).tolist() for pairs in _pairs(len(bands)))
    meanings = {f"ms_level_b{band}": f"how bright band {band} is beside all bands" for band in bands}
    for a, b in partners:
        meanings[f"ms_level_b{a}_over_b{b}"] = f"how bright band {a} is beside band {b}"
    for a, b in neighbours:
        ratio = f"the normalised difference of bands {a} and {b}"
        for name, where in RANGES.items():
            meanings[f"ms_ratio_b{a}_b{b}_{name}"] = f"the mean of {ratio} {where}"
        for step in DERIVATIVE_STEPS:
            meanings[f"ms_ratio_b{a}_b{b}_slope{step}"] = f"edge strength at {step} px in {ratio}"
    for kind, what in _COUPLED.items():
        for a, b in coupled:
            if a == b:
                meanings[f"ms_coupling_{kind}_b{a}_variance"] = f"how much band {a} varies by itself in its {what}"
            else:
                meanings[f"ms_coupling_{kind}_b{a}_with_b{b}"] = f"how band {a} goes with band {b} in its {what}"
    return [Column(name, part=name.split("_")[1], meaning=meaning) for name, meaning in meanings.items()]


def measure(images: Sequence[Image]) -> np.ndarray:
    """Return a row of `columns` for each image. They all have the same bands, on their last axis."""
    n_bands = images[0].pixels.shape[-1]
    side = min(max(isqrt(_TILE_VALUES // n_bands), _LEAST_TILE_SIDE), TILE_SIDE)
    return mean_over_tiles(images, _measure_stack, _count_columns(n_bands), side)


@lru_cache(maxsize=16)
def _count_columns(n_bands: int) -> int:
    return len(columns(range(n_bands)))


def _measure_stack(stack: Stack, workspace: Workspace) -> np.ndarray:
    n_tiles, height, width, n_bands = stack.pixels.shape
    planes = workspace.array(n_tiles, n_bands, height, width)
    levels = np.empty((n_tiles, n_bands))
    _normalise(stack.pixels.reshape(n_tiles, -1, n_bands), stack.weights, planes.reshape(n_tiles, n_bands, -1), levels)
    levels /= levels.max(axis=1, keepdims=True)
    levels += _LEAST_LEVEL
    pairs = _pairs(n_bands)
    parts = (
        _level_values(levels, pairs.partners),
        _ratio_values(planes, levels, stack.weights, pairs.neighbours, workspace),
        _coupling_values(planes, stack.weights, pairs.coupled, workspace),
    )
    return np.hstack(parts)


def _level_values(levels: np.ndarray, pairs: np.ndarray) -> np.ndarray:
    """Return the logarithm of each band's level over the geometric mean of all, and over each partner's level."""
    logarithms = np.log(levels)
    over_all = logarithms - logarithms.mean(axis=1, keepdims=True)
    over_partner = logarithms[:, pairs[:, 0]] - logarithms[:, pairs[:, 1]]
    return np.hstack((over_all, over_partner))


def _ratio_values(
    planes: np.ndarray, levels: np.ndarray, weights: np.ndarray, pairs: np.ndarray, workspace: Workspace
) -> np.ndarray:
    """Return the quantile means of each pair's normalised difference, and the logarithm of its mean slopes."""
    n_tiles, n_bands, height, width = planes.shape
    ratios = workspace.array(n_tiles, len(pairs), height * width)
    _normalised_differences(planes.reshape(n_tiles, n_bands, -1), levels, pairs, ratios)
    quantiles = quantile_means(ratios, len(pairs), weights, limit=1)

    n_scales = len(DERIVATIVE_STEPS)
    derivatives = differentiated(blurred(ratios.reshape(-1, height, width), n_scales, workspace), workspace)
    slopes = np.empty((n_tiles, len(pairs) * n_scales))
    _mean_slopes(derivatives.reshape(*slopes.shape, *derivatives.shape[2:]), weights, slopes)
    log_slopes = np.log(slopes + _LEAST_SLOPE).reshape(n_tiles, len(pairs), n_scales)
    return np.concatenate((quantiles, log_slopes), axis=2).reshape(n_tiles, -1)


def _coupling_values(planes: np.ndarray, weights: np.ndarray, pairs: np.ndarray, workspace: Workspace) -> np.ndarray:
    """Return the pairs' entries in the log covariance of all bands, and in that of their Laplacians."""
    n_tiles, n_bands, height, width = planes.shape
    values = planes.reshape(n_tiles, n_bands, -1)
    derivatives = differentiated(blurred(planes.reshape(-1, height, width), 1, workspace), workspace)
    detail = workspace.array(*values.shape)
    detail[:] = derivatives[:, 0, 2].reshape(values.shape)
    positions = pair_positions(pairs, n_bands)
    return np.hstack([covariance_descriptor(stack, weights)[:, positions] for stack in (values, detail)])


@kernel
def _normalise(pixels: np.ndarray, weights: np.ndarray, planes: np.ndarray, levels: np.ndarray) -> None:
    """Divide each band by its level √(Σ w v²), so that bands in different units weigh the same."""
    n_tiles, size, n_bands = pixels.shape
    for tile in range(n_tiles):
        for band in range(n_bands):
            peak = TINY
            for i in range(size):
                if abs(pixels[tile, i, band]) > peak:
                    peak = abs(pixels[tile, i, band])
            gain = 1 / peak  # so that squares cannot overflow
            mean_square = 1e-24  # a band of zeros must not give 0 / 0
            for i in range(size):
                value = pixels[tile, i, band] * gain
                planes[tile, band, i] = value
                mean_square += weights[tile, i] * value * value
            inverse = f32(1 / sqrt(mean_square))
            for i in range(size):
                planes[tile, band, i] *= inverse
            levels[tile, band] = sqrt(mean_square) * peak


@kernel
def _normalised_differences(planes: np.ndarray, levels: np.ndarray, pairs: np.ndarray, out: np.ndarray) -> None:
    """(a − b) / (|a| + |b|), which lies within ±1 whatever the signs, and which shading leaves alone."""
    for tile in range(len(planes)):
        for pair in range(len(pairs)):
            first, second = pairs[pair, 0], pairs[pair, 1]
            both_levels = levels[tile, first] + levels[tile, second]
            first_share = f32(levels[tile, first] / both_levels)
            second_share = f32(levels[tile, second] / both_levels)
            for i in range(planes.shape[2]):
                a = first_share * planes[tile, first, i]
                b = second_share * planes[tile, second, i]
                out[tile, pair, i] = (a - b) / (abs(a) + abs(b) + _DARK)


@summing_kernel
def _mean_slopes(derivatives: np.ndarray, weights: np.ndarray, out: np.ndarray) -> None:
    """Σ w √|∇L|. The root tames the long tail, as it does for local shape."""
    for tile in range(len(out)):
        for plane in range(out.shape[1]):
            total = f32(0)
            for i in range(weights.shape[1]):
                dx = derivatives[tile, plane, 0, i]
                dy = derivatives[tile, plane, 1, i]
                total += weights[tile, i] * sqrt(sqrt(dx * dx + dy * dy))
            out[tile, plane] = total
