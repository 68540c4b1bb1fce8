"""The correlative features [1]_: the autocorrelation at short lags, and two surfaces fitted to it.

References
----------
.. [1] M. A. Turkova and A. V. Gaidel, "Correlative features for the classification of textural images".
"""

from collections.abc import Sequence
from functools import lru_cache
from itertools import product

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.jit import summing_kernel
from texturekit._core.parallel import ordered_map, spans
from texturekit.image.image import Image
from texturekit.image.levels import value_span
from texturekit.image.views import valid_mean

_FLOOR = 0.01  # the fits take logarithms, and correlations can be negative
_EXTREME = 1e100  # squares of values beyond this, or below its inverse, could leave float64's range
_SAMPLED_ROWS = 4  # enough to tell the size of an image's values, which spares most images a pass
_STRIP_PIXELS = 2**20  # that a thread sums at a time


def columns(max_lag: int) -> list[Column]:
    meanings = {
        f"rho_{x}_{y}": f"how alike pixels are that lie {x} down and {y} across from each other"
        for x, y in product(range(max_lag + 1), repeat=2)
        if x or y
    }
    meanings |= {
        "rho_minus1_1": "how alike pixels are that lie 1 up and 1 across from each other",
        "fit_a1": "how slowly likeness fades down the image",
        "fit_a2": "how slowly likeness fades across the image",
        "fit_a3": "the likeness of near pixels, by a Gaussian fit",
        "fit_b1": "how slowly likeness fades with distance",
        "fit_b2": "the likeness of near pixels, by an exponential fit",
    }
    return [Column(name, meaning=meaning) for name, meaning in meanings.items()]


def measure(greys: Sequence[Image], max_lag: int) -> np.ndarray:
    rho = np.array([autocorrelation(grey, max_lag) for grey in greys])
    return np.hstack([rho[:, 1:], fit_surfaces(rho[:, :-1], max_lag)])


def autocorrelation(grey: Image, max_lag: int) -> np.ndarray:
    """Return ρ(x, y) for x rows down and y columns across, x changing slowest, and then ρ(−1, 1)."""
    if grey.pixels.dtype == np.float64:
        grey = _moderated(grey)
    mean = valid_mean(grey)
    products = _lag_sums(grey.numbers, grey.valid, mean, max_lag)
    if grey.valid is None:
        pairs = _pair_counts(grey.shape, max_lag)
    else:
        pairs = _lag_sums(grey.valid.view(np.uint8), None, 0.0, max_lag)
        pairs[pairs == 0] = np.nan
    means = products / pairs
    constant = means[0] <= np.square(1e-12 * mean)  # all that is left is the mean's rounding
    return pairs / pairs if constant else means / means[0]


def _moderated(grey: Image) -> Image:
    """Rescale values whose squares would overflow or vanish. That changes no correlation."""
    step = max(len(grey.pixels) // _SAMPLED_ROWS, 1)
    sample = grey.pixels[::step] if grey.valid is None else grey.pixels[::step][grey.valid[::step]]
    if sample.size and 1 / _EXTREME < np.abs(sample).max() < _EXTREME:
        return grey
    largest = max(map(abs, value_span(grey)))
    return Image(grey.pixels / largest, grey.valid) if 0 < largest < np.inf else grey


def fit_surfaces(rho: np.ndarray, max_lag: int) -> np.ndarray:
    """Fit a1, a2, a3, b1, b2 in ln ρ = a1·x² + a2·y² + a3 and ln ρ = b1·√(x² + y²) + b2, by least squares."""
    # Not a matrix product, whose rounding would depend on how many rows come at once.
    return (np.log(np.maximum(rho, _FLOOR))[..., None, :] * _fitter(max_lag)).sum(axis=-1)


def surface_terms(x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the terms that the a and the b coefficients multiply, on a last axis."""
    one = np.ones(x.shape)
    return np.stack([x**2, y**2, one], axis=-1), np.stack([np.hypot(x, y), one], axis=-1)


@lru_cache
def _pair_counts(shape: tuple[int, ...], max_lag: int) -> np.ndarray:
    x, y = np.append(_lags(max_lag), [[1], [1]], axis=1)
    return (shape[0] - x) * (shape[1] - y)


def _lags(max_lag: int) -> np.ndarray:
    return np.indices((max_lag + 1, max_lag + 1)).reshape(2, -1)


@lru_cache
def _fitter(max_lag: int) -> np.ndarray:
    return np.vstack([np.linalg.pinv(terms) for terms in surface_terms(*_lags(max_lag))])


def _lag_sums(pixels: np.ndarray, valid: np.ndarray | None, mean: float, max_lag: int) -> np.ndarray:
    def strip_sums(strip: slice) -> np.ndarray:
        return _strip_products(pixels, valid, mean, max_lag, strip.start, strip.stop)

    strips = spans(len(pixels), max(_STRIP_PIXELS // pixels.shape[1], 8 * max_lag))
    return strip_sums(strips[0]) if len(strips) == 1 else np.sum(list(ordered_map(strip_sums, strips)), axis=0)


@summing_kernel
def _strip_products(
    pixels: np.ndarray, valid: np.ndarray | None, mean: float, max_lag: int, first: int, last: int
) -> np.ndarray:
    """Σ v(row − x, column) · v(row, column + y) for each lag, where v is a pixel less the mean.

    An invalid pixel is 0. The sums are over the rows from `first` to `last`. Only the latest rows are
    kept, so that they stay in cache.
    """
    side = max_lag + 1
    width = pixels.shape[1]
    recent = np.zeros((side, (width + side + 7) // 8 * 8))  # aligned rows
    sums = np.zeros(side * side + 1)
    for row in range(max(first - max_lag, 0), last):
        lower = recent[row % side]
        for i in range(width):
            lower[i] = pixels[row, i] - mean
            if valid is not None:
                lower[i] = lower[i] if valid[row, i] else 0.0
        if row < first:
            continue
        for x in range(0, side, 5):  # five rows above share each load of the shifted one
            u0 = recent[(row - x) % side]
            u1 = recent[(row - x - 1) % side]
            u2 = recent[(row - x - 2) % side]
            u3 = recent[(row - x - 3) % side]
            u4 = recent[(row - x - 4) % side]
            for y in range(side):
                shifted = lower[y:]
                s0 = s1 = s2 = s3 = s4 = 0.0
                for i in range(width):
                    value = shifted[i]
                    s0 += u0[i] * value
                    s1 += u1[i] * value
                    s2 += u2[i] * value
                    s3 += u3[i] * value
                    s4 += u4[i] * value
                five = (s0, s1, s2, s3, s4)
                for k in range(min(5, side - x)):
                    sums[(x + k) * side + y] += five[k]
        if row:
            upper = recent[(row - 1) % side]
            rising = 0.0
            for i in range(width):
                rising += lower[i] * upper[i + 1]
            sums[-1] += rising
    return sums
