"""The mean of a plane between two of its percentiles: a quantile that never jumps."""

from itertools import pairwise

import numpy as np

from texturekit._core.jit import kernel
from texturekit.features.multiscale.scalespace import f32

PERCENTILES = (0, 4, 20, 80, 96, 100)  # the body of the values, its shoulders and its tails
RANGES = {f"{low}to{high}": f"between its percentiles {low} and {high}" for low, high in pairwise(PERCENTILES)}
_BINS = 2048  # a bin keeps its pixels' own mean, so only the two bins at a range's ends are approximate


def quantile_means(stacks: np.ndarray, n_planes: int, weights: np.ndarray, limit: float) -> np.ndarray:
    """A mean for each of `RANGES`, for the first flat planes of each stack. Their values lie within ±`limit`."""
    out = np.zeros((len(stacks), n_planes, len(RANGES)))
    _quantile_means(stacks, weights, f32(_BINS / (2 * limit)), np.zeros((_BINS + 1, 2)), out)
    return out


@kernel
def _quantile_means(
    stacks: np.ndarray, weights: np.ndarray, scale: np.float32, bins: np.ndarray, out: np.ndarray
) -> None:
    """∫ Q(p) dp / (high − low), from low to high, where the quantile function Q comes from a histogram.

    Each bin holds its pixels' weight and their weighted sum.
    """
    n_stacks, n_planes, n_ranges = out.shape
    for job in range(n_stacks * n_planes):
        stack, plane = divmod(job, n_planes)
        for i in range(weights.shape[1]):
            value = stacks[stack, plane, i]
            slot = np.uint32(value * scale + f32(_BINS / 2 + 0.5))
            slot = slot if slot < _BINS else np.uint32(_BINS)  # no value may write out of bounds
            bins[slot, 0] += weights[stack, i]
            bins[slot, 1] += weights[stack, i] * value
        below = 0.0
        for j in range(_BINS + 1):
            if bins[j, 0] > 0:
                above = below + bins[j, 0]
                mean = bins[j, 1] / bins[j, 0]
                for r in range(n_ranges):
                    low, high = PERCENTILES[r] / 100, PERCENTILES[r + 1] / 100
                    overlap = (high if high < above else above) - (low if low > below else below)
                    if overlap > 0:
                        out[stack, plane, r] += overlap / (high - low) * mean
                below = above
                bins[j, 0] = bins[j, 1] = 0
