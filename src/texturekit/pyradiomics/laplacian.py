"""ITK's Laplacian of Gaussian, which is Deriche's recursive filter [1]_, computed for many lines at once.

At a distance of n voxels, the Gaussian or its derivative is Re(Σ weight · poleⁿ), over two complex poles. So a sweep
along a line in each direction gives it, whatever the sigma.

References
----------
.. [1] R. Deriche, "Recursively Implementing the Gaussian and its Derivatives", INRIA report 1893, 1993.
.. [2] G. Farnebäck and C.-F. Westin, "Improving Deriche-style Recursive Gaussian Filters", Journal of Mathematical
   Imaging and Vision 26(3), 2006.
"""

import math

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, unsigned
from texturekit.image.grid import Box, box_shape, box_within, widened_box
from texturekit.pyradiomics.scans import Scan

# The fit of [2], for a sigma of 1.
_EXPONENTS = np.array([-1.3932 + 0.6681j, -1.3732 + 2.0787j])
_GAUSSIAN = np.array([1.3530 - 1.8151j, -0.3531 - 0.0902j])
_SECOND_DERIVATIVE = np.array([-1.3563 - 5.2318j, 0.3446 + 2.2355j])

_LEAST_LENGTH = 4  # of an axis, or else pyradiomics skips the filter
_REACH = 30  # sigmas, over which the weights fall below float64's rounding
_LINES = 64  # that are swept together, in vectors


def laplacian_of_gaussian(scan: Scan, box: Box, sigma: float) -> np.ndarray | None:
    """Return the response in a box, times sigma squared; None if the image is too small for it.

    ITK rounds to float32 after each axis. That moves a few voxels to another bin, so the same is done here.
    """
    if (scan.size < np.maximum(np.ceil(sigma / scan.spacing) + 1, _LEAST_LENGTH)).any():
        return None
    around = widened_box(box, scan.voxels.shape, math.ceil(_REACH * sigma / scan.spacing.min()))
    wanted = box_within(around, box)
    voxels = np.array(scan.voxels[around], np.result_type(scan.voxels, np.float32), order="C")
    spacing = scan.spacing[::-1]
    x_first = list(reversed(range(voxels.ndim)))
    total = np.zeros(box_shape(box), np.float32)
    for derived in x_first:
        poles, weights = _terms(sigma / spacing[derived], derivative=True)
        term = _along(voxels, derived, wanted[derived], poles, weights * sigma**2)
        for axis in x_first:
            if axis != derived:
                term = _along(term, axis, wanted[axis], *_terms(sigma / spacing[axis], derivative=False))
        _add_scaled(term.reshape(-1), 1 / spacing[derived] ** 2, total.reshape(-1))
    return total


def _terms(sigma: float, derivative: bool) -> tuple[np.ndarray, np.ndarray]:
    """Return the poles and weights of a Gaussian that sums to 1, or of a second derivative that is exact for x²."""
    poles = np.exp(_EXPONENTS / sigma)
    sums = (1 + poles) / (1 - poles)
    gaussian = _GAUSSIAN / (_GAUSSIAN @ sums).real
    if not derivative:
        return poles, gaussian
    weights = _SECOND_DERIVATIVE - (_SECOND_DERIVATIVE @ sums).real * gaussian
    return poles, weights / (weights @ (sums * poles / (1 - poles) ** 2)).real


def _along(voxels: np.ndarray, axis: int, span: slice, poles: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Filter along an axis, and keep a span of it."""
    out = np.empty((*voxels.shape[:axis], span.stop - span.start, *voxels.shape[axis + 1 :]), np.float32)
    if axis == voxels.ndim - 1:
        _filter_rows(voxels.reshape(-1, voxels.shape[-1]), poles, weights, span.start, out.reshape(-1, out.shape[-1]))
    else:
        blocks = math.prod(voxels.shape[:axis])
        columns = voxels.reshape(blocks, voxels.shape[axis], -1)
        _filter_columns(columns, poles, weights, span.start, out.reshape(blocks, out.shape[axis], -1))
    return out


@kernel
def _filter_rows(rows: np.ndarray, poles: np.ndarray, weights: np.ndarray, first: int, out: np.ndarray) -> None:
    lines = np.zeros((rows.shape[1], _LINES))
    sums = np.empty((out.shape[1], _LINES))
    state = np.zeros((3, _LINES))
    for start in range(0, len(rows), _LINES):
        count = min(_LINES, len(rows) - start)
        for i in range(count):
            for n in range(rows.shape[1]):
                lines[n, i] = rows[unsigned(start + i), n]
        _sweep_both_ways(lines, poles, weights, first, state, sums)
        for i in range(count):
            for n in range(out.shape[1]):
                out[unsigned(start + i), n] = sums[n, i]


@kernel
def _filter_columns(blocks: np.ndarray, poles: np.ndarray, weights: np.ndarray, first: int, out: np.ndarray) -> None:
    lines = np.zeros((blocks.shape[1], _LINES))
    sums = np.empty((out.shape[1], _LINES))
    state = np.zeros((3, _LINES))
    for block in range(len(blocks)):
        for start in range(0, blocks.shape[2], _LINES):
            count = min(_LINES, blocks.shape[2] - start)
            for n in range(blocks.shape[1]):
                for i in range(count):
                    lines[n, i] = blocks[block, n, unsigned(start + i)]
            _sweep_both_ways(lines, poles, weights, first, state, sums)
            for n in range(out.shape[1]):
                for i in range(count):
                    out[block, n, unsigned(start + i)] = sums[n, i]


@inner_kernel
def _sweep_both_ways(
    lines: np.ndarray, poles: np.ndarray, weights: np.ndarray, first: int, state: np.ndarray, sums: np.ndarray
) -> None:
    """Fill `sums` with the response of each column of `lines`, from row `first` on. Their end values repeat for ever.

    A pole and its conjugate make a real recursion, y[n] = x[n] + 2 Re(pole) y[n - 1] - |pole|² y[n - 2]. `state`
    holds the last two y, and has a third row for the sums that are not wanted.
    """
    own_weight = (weights[0] + weights[1]).real  # both sweeps count the voxel itself
    for n in range(len(sums)):
        for i in range(sums.shape[1]):
            sums[n, i] = -own_weight * lines[unsigned(first + n), i]
    for k in range(poles.size):
        a1, a2 = 2 * poles[k].real, -(abs(poles[k]) ** 2)
        c0, c1 = weights[k].real, -(weights[k] * poles[k].conjugate()).real
        for start, stop, step in ((0, first + len(sums), 1), (len(lines) - 1, first - 1, -1)):
            for i in range(lines.shape[1]):
                state[0, i] = state[1, i] = lines[start, i] / (1 - a1 - a2)
            for n in range(start, stop, step):
                line = lines[n]
                last = state[n & 1]
                before = state[1 - (n & 1)]
                total = sums[n - first] if first <= n < first + len(sums) else state[2]
                for i in range(line.size):
                    y = line[i] + a1 * last[i] + a2 * before[i]
                    total[i] += c0 * y + c1 * last[i]
                    before[i] = y


@kernel
def _add_scaled(term: np.ndarray, factor: float, total: np.ndarray) -> None:
    for i in range(total.size):
        total[i] += factor * term[i]
