"""Pooling planes of filter responses into a few numbers: moments, a covariance descriptor, and quantile means.

The descriptor is the matrix logarithm [1]_ of the responses' covariance [2]_. The logarithm flattens the cone of
covariances, so that Euclidean distances between rows suit it.

References
----------
.. [1] V. Arsigny et al., "Log-Euclidean Metrics for Fast and Simple Calculus on Diffusion Tensors", Magnetic Resonance
   in Medicine 56(2), 2006.
.. [2] O. Tuzel, F. Porikli and P. Meer, "Region Covariance: A Fast Descriptor for Detection and Classification", 2006.
"""

from collections.abc import Mapping
from itertools import combinations_with_replacement, pairwise
from math import ceil, copysign, sqrt

import numpy as np

from texturekit._core.jit import lean_kernel, lean_summing_kernel, unsigned
from texturekit.features.multiscale.scalespace import f32

_FLOOR = 1e-5  # variances count from here, so that a flat plane gives zeros
_CHUNK = 496  # pixels whose responses stay in the cache; no power of two, or their rows would collide there
_MOMENTS = {"mean": "the mean of {}", "skew": "how lopsided {} is", "kurtosis": "how often {} is extreme"}

_LARGEST_OWN_EIGH = 48  # LAPACK is quicker from about 60 rows on
_EPSILON = 2.0**-52
_MOST_STEPS = 50  # for one eigenvalue. Two or three suffice; the limit only stops a matrix of NaN

PERCENTILES = (0, 4, 20, 80, 96, 100)  # the body of the values, its shoulders and its tails
RANGES = {f"{low}to{high}": f"between its percentiles {low} and {high}" for low, high in pairwise(PERCENTILES)}
_BINS = 2048  # a bin keeps its pixels' own mean, so only the two bins at a range's ends are approximate


def covariance_columns(responses: Mapping[str, str]) -> dict[str, str]:
    """Return the names and meanings of the descriptor's columns, from those of the responses."""
    moments = {
        f"{name}_{moment}": phrase.format(meaning)
        for name, meaning in responses.items()
        for moment, phrase in _MOMENTS.items()
    }
    return moments | pair_columns(responses)


def pair_columns(responses: Mapping[str, str]) -> dict[str, str]:
    """Return the columns that hold the logarithm of the covariance: its upper triangle, row by row."""
    pairs = {}
    for first, second in combinations_with_replacement(responses, 2):
        if first == second:
            pairs[f"{first}_variance"] = f"how much {responses[first]} varies"
        else:
            pairs[f"{first}_with_{second}"] = f"how {responses[first]} goes with {responses[second]}"
    return pairs


def pair_positions(pairs: np.ndarray, n_planes: int) -> np.ndarray:
    """Return the descriptor's column for each pair of planes, given with the lower first."""
    rows, columns = pairs.T
    before_row = rows * n_planes - rows * (rows - 1) // 2
    return len(_MOMENTS) * n_planes + before_row + columns - rows


def covariance_descriptor(stacks: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return a row of `covariance_columns` for each stack of flat planes, weighted by its row of `weights`."""
    n_stacks, n_planes, _ = stacks.shape
    out = np.zeros((n_stacks, 3 * n_planes + n_planes * (n_planes + 1) // 2))
    padded = 4 * ceil(n_planes / 4)  # products come in blocks of 2×4
    covariances = np.zeros((n_stacks, padded, padded))
    _moments(stacks, weights, np.zeros((padded, _CHUNK), f32), covariances, out)
    eigenvalues, eigenvectors = eigh(covariances, n_planes)
    _finish(covariances, eigenvalues, eigenvectors, np.empty(n_planes), out)
    return out


@lean_summing_kernel
def _moments(
    stacks: np.ndarray, weights: np.ndarray, centred: np.ndarray, covariances: np.ndarray, out: np.ndarray
) -> None:
    """Put each plane's mean, Σ w (v − mean)³ and Σ w (v − mean)⁴ in `out`, and fill the lower covariances.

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


@lean_summing_kernel
def _finish(
    covariances: np.ndarray, eigenvalues: np.ndarray, eigenvectors: np.ndarray, logarithms: np.ndarray, out: np.ndarray
) -> None:
    """skew = arsinh(m₃ / σ³), kurtosis = log(1 + m₄ / σ⁴), and log(I + C / _FLOOR) = V log(1 + λ / _FLOOR) Vᵀ"""
    n_stacks, n_planes = eigenvalues.shape
    for stack in range(n_stacks):
        for plane in range(n_planes):
            variance = covariances[stack, plane, plane] + _FLOOR
            out[stack, 3 * plane + 1] = np.arcsinh(out[stack, 3 * plane + 1] / (variance * np.sqrt(variance)))
            out[stack, 3 * plane + 2] = np.log1p(out[stack, 3 * plane + 2] / (variance * variance))
            logarithms[plane] = np.log1p(abs(eigenvalues[stack, plane]) / _FLOOR)
        position = 3 * n_planes
        for row in range(n_planes):
            for column in range(row, n_planes):
                total = 0.0
                for j in range(n_planes):
                    total += eigenvectors[stack, row, j] * logarithms[j] * eigenvectors[stack, unsigned(column), j]
                out[stack, position] = total
                position += 1


def eigh(matrices: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """Return `np.linalg.eigh` of the lower triangles of `matrices[:, :size, :size]`, with eigenvalues in any order.

    Householder reflections make each matrix tridiagonal, and shifted QR steps finish it. With LAPACK in its place,
    an image of 32×32 pixels takes about a sixth longer to measure.
    """
    if size > _LARGEST_OWN_EIGH:
        return np.linalg.eigh(matrices[:, :size, :size])
    eigenvalues = np.empty((len(matrices), size))
    eigenvectors = np.empty((len(matrices), size, size))
    _diagonalise(
        matrices, np.empty((size, size)), np.empty((size, size)), np.empty((3, size)), eigenvalues, eigenvectors
    )
    return eigenvalues, eigenvectors


@lean_kernel
def _diagonalise(
    matrices: np.ndarray,
    matrix: np.ndarray,
    basis: np.ndarray,
    work: np.ndarray,
    eigenvalues: np.ndarray,
    eigenvectors: np.ndarray,
) -> None:
    """A = basisᵀ diag(λ) basis. Rows are quicker to rotate than columns, so the basis is transposed at the end."""
    size = len(matrix)
    for k in range(len(matrices)):
        for i in range(size):
            for j in range(i + 1):
                matrix[i, j] = matrix[j, i] = matrices[k, i, j]
                basis[i, j] = basis[j, i] = i == j
        negligible = 0.0  # an entry this small is rounding error, and chasing it could underflow
        for i in range(size):
            if _EPSILON * matrix[i, i] > negligible:
                negligible = _EPSILON * matrix[i, i]
        _reflect_to_tridiagonal(matrix, basis, work, negligible)
        for i in range(size):
            eigenvalues[k, i] = matrix[i, i]
            work[0, i] = matrix[i, i - 1] if i else 0.0
        _rotate_to_diagonal(eigenvalues[k], work[0], basis, negligible)
        for i in range(size):
            for j in range(size):
                eigenvectors[k, i, j] = basis[j, i]


@lean_summing_kernel
def _reflect_to_tridiagonal(matrix: np.ndarray, basis: np.ndarray, work: np.ndarray, negligible: float) -> None:
    """From the last row up, H = I − v vᵀ zeroes a row left of its subdiagonal: A ← H A H, and basis ← H basis.

    H A H = A − v wᵀ − w vᵀ, where p = A v and w = p − (vᵀ p / 2) v.
    """
    size = len(matrix)
    v, w, mix = 0, 1, 2  # rows of `work`
    for row in range(size - 1, 1, -1):
        rest = 0.0
        for j in range(row - 1):
            rest += matrix[row, j] * matrix[row, j]
        if rest <= negligible * negligible:
            continue
        last = matrix[row, row - 1]
        length = copysign(sqrt(rest + last * last), last)  # with this sign, nothing cancels
        scale = 1 / sqrt(length * (length + last))  # makes vᵀ v = 2
        for j in range(row):
            work[v, j] = matrix[row, j] * scale
        work[v, row - 1] += length * scale
        matrix[row, row - 1] = -length

        overlap = 0.0
        for i in range(row):
            total = 0.0
            for j in range(row):
                total += matrix[i, j] * work[v, j]
            work[w, i] = total
            overlap += total * work[v, i]
        for i in range(row):
            work[w, i] -= overlap / 2 * work[v, i]
        for i in range(row):
            v_i, w_i = work[v, i], work[w, i]
            for j in range(row):
                matrix[i, j] -= v_i * work[w, j] + w_i * work[v, j]

        for j in range(size):
            work[mix, j] = 0
        for i in range(row):
            v_i = work[v, i]
            for j in range(size):
                work[mix, j] += v_i * basis[i, j]
        for i in range(row):
            v_i = work[v, i]
            for j in range(size):
                basis[i, j] -= v_i * work[mix, j]


@lean_summing_kernel
def _rotate_to_diagonal(diagonal: np.ndarray, beside: np.ndarray, basis: np.ndarray, negligible: float) -> None:
    """`beside[i]` joins rows i − 1 and i. Implicit QR steps with Wilkinson's shift drive it to 0, last row first."""
    size = len(diagonal)
    for last in range(size - 1, 0, -1):
        for _ in range(_MOST_STEPS):
            first = last
            while first and abs(beside[first]) > negligible:
                first -= 1
            if first == last:
                break
            half_gap = (diagonal[last - 1] - diagonal[last]) / 2
            square = beside[last] * beside[last]
            shift = diagonal[last] - square / (half_gap + copysign(sqrt(half_gap * half_gap + square), half_gap))
            # Each rotation removes the `bulge` that the one before left outside the three diagonals.
            pivot = diagonal[first] - shift
            bulge = beside[first + 1]
            for index in range(first, last):
                upper, lower = unsigned(index), unsigned(index + 1)
                length = sqrt(pivot * pivot + bulge * bulge)
                cos, sin = pivot / length, bulge / length
                if index > first:
                    beside[upper] = length
                turn = (diagonal[lower] - diagonal[upper]) * sin + 2 * cos * beside[lower]
                diagonal[upper] += sin * turn
                diagonal[lower] -= sin * turn
                pivot = cos * turn - beside[lower]
                beside[lower] = pivot
                if index + 1 < last:
                    bulge = sin * beside[unsigned(index + 2)]
                    beside[unsigned(index + 2)] *= cos
                for j in range(size):
                    a, b = basis[upper, j], basis[lower, j]
                    basis[upper, j] = cos * a + sin * b
                    basis[lower, j] = cos * b - sin * a


def quantile_means(stacks: np.ndarray, n_planes: int, weights: np.ndarray, limit: float) -> np.ndarray:
    """Return the mean in each of `RANGES`, for each stack's first `n_planes`, whose values lie within ±`limit`.

    Unlike a quantile, the mean between two percentiles never jumps.
    """
    out = np.zeros((len(stacks), n_planes, len(RANGES)))
    _quantile_means(stacks, weights, f32(_BINS / (2 * limit)), np.zeros((_BINS + 1, 2)), out)
    return out


@lean_kernel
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
