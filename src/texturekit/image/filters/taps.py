"""The taps of the separable filters: mean, Laplacian of Gaussian, Laws and wavelets.

Whole-number taps stay whole, and the response is divided once at the end. An image of whole numbers then has an exact
response, which rounding cannot push over the edge of a bin.
"""

import math
from functools import lru_cache, reduce
from itertools import combinations, permutations, product

import numpy as np

from texturekit.image.filters.separable import Separable, separable
from texturekit.image.filters.spec import LAWS_KERNELS, LaplacianOfGaussian, Laws, Wavelet

Kernel = list[np.ndarray]
"""A separable kernel: its taps along each array axis."""

_CACHED = 256  # kernels; making one takes longer than filtering a small lesion with it


@lru_cache(_CACHED)
def mean_kernels(size: int, n_axes: int) -> Separable:
    return separable([[np.ones(size)] * n_axes], size**n_axes)


@lru_cache(_CACHED)
def log_kernels(log: LaplacianOfGaussian, sides: tuple[float, ...]) -> Separable:
    """Return the Laplacian of a Gaussian, as the sum of its second derivatives along each axis.

    Derivatives are taken per voxel, as IBSI does. If the voxel is no cube, all are taken per its shortest side.
    """
    smooth = []
    curved = []
    for side, radius in zip(sides, log.radii(len(sides), sides), strict=True):
        squares = (np.arange(-radius, radius + 1) * side / log.sigma) ** 2
        gaussian = np.exp(-squares / 2)
        gaussian /= gaussian.sum()
        smooth.append(gaussian)
        curved.append(gaussian * (squares - 1) * (min(sides) / log.sigma) ** 2)
    return separable([[*smooth[:axis], curved[axis], *smooth[axis + 1 :]] for axis in range(len(sides))])


@lru_cache(_CACHED)
def laws_kernels(laws: Laws) -> Separable:
    """Return Laws' kernel, or all its rotations if it is invariant. Each axis has unit length.

    References
    ----------
    K. I. Laws (1980). Rapid texture identification. Proceedings of SPIE 238, 376–381.
    """
    kernel = [np.array(LAWS_KERNELS[name], float) for name in reversed(laws.names)]
    divisor = math.sqrt(math.prod(taps @ taps for taps in kernel))
    if not laws.invariant:
        return separable([kernel], divisor)
    # Each of Laws' kernels is even or odd, so many rotations are equal, or differ only in their sign.
    distinct = {_dense(one): one for one in _rotations(kernel)}
    if _dense(_negated(kernel)) not in distinct:
        return separable(list(distinct.values()), divisor, "max")
    one_of_each_pair = [one for dense, one in distinct.items() if dense > _dense(_negated(one))]
    return separable(one_of_each_pair, divisor, "max size")


@lru_cache(_CACHED)
def wavelet_kernels(wavelet: Wavelet) -> Separable:
    """Return one band of the undecimated wavelet transform, or the mean of its rotations if it is invariant."""
    assert wavelet.band is not None
    band = wavelet.band[::-1]
    taps = {letter: _wavelet_taps(wavelet.name, wavelet.level, letter) for letter in "LH"}
    sizes = np.unique(np.abs(taps["L"][taps["L"] != 0]))
    divisor = 1.0
    if len(sizes) == 1:  # Haar's taps are whole numbers, but for a factor of √2 at each level
        taps = {letter: values / sizes[0] for letter, values in taps.items()}
        divisor = 2 ** (wavelet.level * len(band) / 2)
    kernels = [[taps[letter] for letter in band]]
    if wavelet.invariant and sorted(band) == ["H", "L"]:
        kernels = _rotations(kernels[0])
    elif wavelet.invariant:
        # With two axes alike, the rotations reverse the axes in every possible way. Their mean is then the same as
        # that of the taps and their reverse along each axis, which leaves at most 3 kernels of the 24.
        even = {letter: (values + values[::-1]) / 2 for letter, values in taps.items()}
        kernels = [[even[letter] for letter in order] for order in sorted(set(permutations(band)))]
    return separable(kernels, len(kernels) * divisor)


def _wavelet_taps(name: str, level: int, letter: str) -> np.ndarray:
    """Return the taps of all the levels in one, by the à trous algorithm: each level spreads its taps twice as far."""
    import pywt

    wavelet = pywt.Wavelet(name)
    taps = np.ones(1)
    for done in range(level):
        is_high = letter == "H" and done == level - 1
        spread = np.zeros(wavelet.dec_len * 2**done + 1)  # IBSI centres an even kernel by adding a zero at its end
        spread[: -1 : 2**done] = wavelet.dec_hi if is_high else wavelet.dec_lo
        taps = np.convolve(taps, spread)
    return taps


def _rotations(kernel: Kernel) -> list[Kernel]:
    """Return a kernel's rotations by right angles: 4 in a plane, and 24 in a volume."""
    rotated = []
    for order in permutations(range(len(kernel))):
        swaps = sum(first > second for first, second in combinations(order, 2))
        for steps in product((1, -1), repeat=len(kernel)):
            if math.prod(steps) == (-1) ** swaps:  # the others are mirror images
                rotated.append([kernel[axis][::step] for axis, step in zip(order, steps, strict=True)])
    return rotated


def _negated(kernel: Kernel) -> Kernel:
    return [-kernel[0], *kernel[1:]]


def _dense(kernel: Kernel) -> tuple[tuple[int, ...], tuple[float, ...]]:
    """Return the shape and the weights of the whole kernel, by which equal kernels can be told."""
    return tuple(map(len, kernel)), tuple(reduce(np.multiply.outer, kernel).ravel().tolist())
