"""Describe a stack of response planes by their moments and the logarithm of their covariance.

The matrix logarithm flattens the cone of covariances, so plain distances between columns suit it.
"""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from texturekit._jit import kernel, summing_kernel

_CHUNK = 1024  # pixels whose responses stay in the cache


def columns(responses: Sequence[str]) -> tuple[str, ...]:
    moments = [f"{name}_{moment}" for name in responses for moment in ("mean", "skew", "kurtosis")]
    pairs = combinations_with_replacement(responses, 2)
    return (*moments, *(f"{a}_variance" if a == b else f"{a}_with_{b}" for a, b in pairs))


def describe(responses: np.ndarray, weights: np.ndarray, floor: float) -> np.ndarray:
    """The values of `columns`. `floor` is added to every variance, so that flat planes stay finite."""
    count = len(responses)
    out = np.zeros(3 * count + count * (count + 1) // 2)
    covariance = np.zeros((count + 3, count + 3))  # the products come in blocks of four
    _moments(responses, weights, floor, np.zeros((count + 3, _CHUNK), np.float32), covariance, out)
    variances, axes = np.linalg.eigh(covariance[:count, :count])
    _logarithm(variances, axes, floor, out)
    return out


@summing_kernel
def _moments(
    responses: np.ndarray,
    weights: np.ndarray,
    floor: float,
    centred: np.ndarray,
    covariance: np.ndarray,
    out: np.ndarray,
) -> None:
    count, size = responses.shape
    zero = np.float32(0)
    for a in range(count):
        mean = 0.0
        for i in range(size):
            mean += responses[a, i] * weights[i]
        out[3 * a] = mean
    # Short float32 sums feed float64 totals: the speed of the one, nearly the precision of the other.
    for start in range(0, size, _CHUNK):
        length = _CHUNK if start + _CHUNK < size else size - start
        for a in range(count):
            shift, third, fourth = np.float32(out[3 * a]), zero, zero
            for i in range(length):
                value = responses[a, np.uintp(start + i)] - shift
                weighted = value * weights[np.uintp(start + i)]
                centred[a, i] = value
                third += weighted * value * value
                fourth += weighted * value * value * value
            out[3 * a + 1] += third
            out[3 * a + 2] += fourth
        for a in range(0, count, 2):
            for b in range(0, a + 2, 4):
                s0 = s1 = s2 = s3 = t0 = t1 = t2 = t3 = zero
                for i in range(length):
                    weight = weights[np.uintp(start + i)]
                    s, t = centred[a, i] * weight, centred[a + 1, i] * weight
                    b0, b1, b2, b3 = centred[b, i], centred[b + 1, i], centred[b + 2, i], centred[b + 3, i]
                    s0, s1, s2, s3 = s0 + s * b0, s1 + s * b1, s2 + s * b2, s3 + s * b3
                    t0, t1, t2, t3 = t0 + t * b0, t1 + t * b1, t2 + t * b2, t3 + t * b3
                for j, (upper, lower) in enumerate(((s0, t0), (s1, t1), (s2, t2), (s3, t3))):
                    covariance[a, b + j] += upper
                    covariance[a + 1, b + j] += lower
    for a in range(count):
        variance = covariance[a, a] + floor
        out[3 * a + 1] = np.arcsinh(out[3 * a + 1] / (variance * np.sqrt(variance)))
        out[3 * a + 2] = np.log1p(out[3 * a + 2] / (variance * variance))


@kernel
def _logarithm(variances: np.ndarray, axes: np.ndarray, floor: float, out: np.ndarray) -> None:
    count = len(variances)
    for k in range(count):
        logarithm, column = np.log(abs(variances[k]) + floor), 3 * count
        for a in range(count):
            for b in range(a, count):
                out[column] += axes[a, k] * logarithm * axes[b, k]
                column += 1
