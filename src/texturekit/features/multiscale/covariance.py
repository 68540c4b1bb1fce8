"""Describe a stack of response planes by their moments and the logarithm of their covariance.

The matrix logarithm flattens the cone of covariances, so plain distances between columns suit it.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from texturekit._core.jit import kernel, summing_kernel, unsigned
from texturekit.features.multiscale.scalespace import f32

FLOOR = 1e-5  # variances count from here, so that a flat plane gives zeros
_CHUNK = 496  # pixels whose responses stay in the cache; no power of two, or their rows would collide there


def columns(responses: Sequence[str]) -> tuple[str, ...]:
    moments = [f"{name}_{moment}" for name in responses for moment in ("mean", "skew", "kurtosis")]
    pairs = combinations_with_replacement(responses, 2)
    return (*moments, *(f"{a}_variance" if a == b else f"{a}_with_{b}" for a, b in pairs))


def describe(stacks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A row of `columns` for each stack of flat planes, with that stack's row of `weights`."""
    n_stacks, count, _ = stacks.shape
    out = np.zeros((n_stacks, 3 * count + count * (count + 1) // 2))
    padded = -(-count // 4) * 4  # products come in blocks
    covariances = np.zeros((n_stacks, padded, padded))
    _moments(stacks, weights, np.zeros((padded, _CHUNK), f32), covariances, out)
    variances, axes = np.linalg.eigh(covariances[:, :count, :count])
    _finish(covariances, variances, axes, out)
    return out


@summing_kernel
def _moments(
    stacks: np.ndarray, weights: np.ndarray, centred: np.ndarray, covariances: np.ndarray, out: np.ndarray
) -> None:
    """Central moments, and the lower triangle of each covariance."""
    n_stacks, count, size = stacks.shape
    zero = f32(0)
    for k in range(n_stacks):
        for a in range(count):
            mean = 0.0
            for i in range(size):
                mean += stacks[k, a, i] * weights[k, i]
            out[k, 3 * a] = mean
        # Short float32 sums feed float64 totals: the speed of the one, nearly the precision of the other.
        for start in range(0, size, _CHUNK):
            length = _CHUNK if start + _CHUNK < size else size - start
            for a in range(count):
                shift, third, fourth = f32(out[k, 3 * a]), zero, zero
                for i in range(length):
                    value = stacks[k, a, unsigned(start + i)] - shift
                    centred[a, i] = value
                    cube = weights[k, unsigned(start + i)] * value * value * value
                    third += cube
                    fourth += cube * value
                out[k, 3 * a + 1] += third
                out[k, 3 * a + 2] += fourth
            for a in range(0, count, 2):
                for b in range(0, a + 2, 4):
                    s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = zero
                    for i in range(length):
                        weight = weights[k, unsigned(start + i)]
                        s, t = centred[a, i] * weight, centred[a + 1, i] * weight
                        b0, b1, b2, b3 = (
                            centred[b, i],
                            centred[b + 1, i],
                            centred[b + 2, i],
                            centred[b + 3, i],
                        )
                        s0, s1, s2, s3 = s0 + s * b0, s1 + s * b1, s2 + s * b2, s3 + s * b3
                        t0, t1, t2, t3 = t0 + t * b0, t1 + t * b1, t2 + t * b2, t3 + t * b3
                    upper, lower = (s0, s1, s2, s3), (t0, t1, t2, t3)
                    for j in range(4):
                        covariances[k, a, b + j] += upper[j]
                        covariances[k, a + 1, b + j] += lower[j]


@kernel
def _finish(covariances: np.ndarray, variances: np.ndarray, axes: np.ndarray, out: np.ndarray) -> None:
    n_stacks, count = variances.shape
    for k in range(n_stacks):
        for j in range(count):
            variance = covariances[k, j, j] + FLOOR
            out[k, 3 * j + 1] = np.arcsinh(out[k, 3 * j + 1] / (variance * np.sqrt(variance)))
            out[k, 3 * j + 2] = np.log1p(out[k, 3 * j + 2] / (variance * variance))
            logarithm, column = np.log1p(abs(variances[k, j]) / FLOOR), 3 * count
            for a in range(count):
                for b in range(a, count):
                    out[k, column] += axes[k, a, j] * logarithm * axes[k, b, j]
                    column += 1
