"""Find the pairs of images whose signatures match, in time that grows as n log n."""

import math

import numpy as np

from texturekit._core.jit import inlined_kernel, lean_kernel, lean_summing_kernel, signed
from texturekit._core.parallel import serial_libraries
from texturekit.dataset.copies.thumbnails import BLOCK

_LEAST_CORRELATION = 0.77  # unrelated photographs reach about 0.5, and most copies over 0.9
_LEAST_EVIDENCE = 6.0  # in standard deviations of the correlation of unrelated thumbnails
_LEAST_SIGN_LEAD = 64  # agreeing less differing signs, of 256. About one unrelated pair in a thousand gets this far

_COMPARE_ALL = 4000  # up to this many images, every pair is quicker than the sorted rounds
_ROUNDS = 32
_WINDOW = 24  # how many of the next images in a round's order each is compared with
_KEY_BITS = 16  # NumPy sorts keys this short by radix
_CELLS = BLOCK * BLOCK


def best_earlier_matches(signatures: np.ndarray) -> np.ndarray:
    """Return, for each signature, the earlier one that it matches best in any orientation; itself if none matches."""
    count = len(signatures)
    partners = np.arange(count)
    correlations = np.full(count, _LEAST_CORRELATION)
    signs = _sign_words(signatures)
    if count <= _COMPARE_ALL:
        _compare_neighbours(signatures, signs, np.arange(count), count, partners, correlations)
        return partners
    invariants = _invariants(signatures)
    rng = np.random.default_rng(0)
    with serial_libraries:
        for _ in range(_ROUNDS):
            order = _hashed_order(invariants, rng)
            _compare_neighbours(signatures, signs.take(order, axis=0), order, _WINDOW, partners, correlations)
    return partners


def _transposed(blocks: np.ndarray) -> np.ndarray:
    """The thumbnails of the images with their rows and columns swapped."""
    return blocks[:, [0, 2, 1, 3]].swapaxes(2, 3)


def _sign_words(blocks: np.ndarray) -> np.ndarray:
    """A word of sign bits for each block, and then for each block of the transposed image."""
    positive = blocks > 0
    words = [np.packbits(bits.reshape(len(blocks), 4 * _CELLS), axis=1) for bits in (positive, _transposed(positive))]
    return np.hstack(words).view(np.uint64)


def _invariants(blocks: np.ndarray) -> np.ndarray:
    """What no mirroring or turn changes: the even-even block plus its transpose."""
    even = blocks[:, 0].astype(np.float32)
    shared = (even + even.swapaxes(1, 2))[:, *np.triu_indices(BLOCK)]
    return shared - shared.mean(axis=0)


def _hashed_order(invariants: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Sort by the sides of random planes (SimHash). Copies fall on the same side of most, so often end up close."""
    planes = rng.standard_normal((invariants.shape[1], _KEY_BITS), np.float32)
    keys = np.packbits(invariants @ planes > 0).view(np.uint16)
    return np.argsort(keys, kind="stable")


@lean_kernel
def _compare_neighbours(
    blocks: np.ndarray,
    signs: np.ndarray,
    order: np.ndarray,
    window: int,
    partners: np.ndarray,
    correlations: np.ndarray,
) -> None:
    """Compare each image with the next few in `order`, and keep each one's best earlier partner and correlation."""
    for i in range(order.size):
        for j in range(i + 1, i + 1 + window if i + window < order.size else order.size):
            upright = _sign_lead(signs, i, j, signed(0))
            transposed = _sign_lead(signs, i, j, signed(4))
            if upright < _LEAST_SIGN_LEAD and transposed < _LEAST_SIGN_LEAD:
                continue
            earlier, later = (order[i], order[j]) if order[i] < order[j] else (order[j], order[i])
            correlation = _correlation(blocks[earlier], blocks[later])
            if correlation > correlations[later]:
                correlations[later] = correlation
                partners[later] = earlier


@inlined_kernel
def _sign_lead(signs: np.ndarray, i: int, j: int, start: int) -> int:
    """At least the agreeing less the differing signs under the best mirroring, from the words at `start`."""
    lead = _CELLS - 2 * _count_bits(signs[i, 0] ^ signs[j, start])
    for block in range(1, 4):
        lead += abs(_CELLS - 2 * _count_bits(signs[i, block] ^ signs[j, start + block]))
    return lead


@inlined_kernel
def _count_bits(word: np.uint64) -> int:
    """Sums of ever wider runs of bits. The compiler knows this form, and uses the processor's own count."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return signed((word * np.uint64(0x0101010101010101)) >> np.uint64(56))


@lean_summing_kernel
def _correlation(a: np.ndarray, b: np.ndarray) -> float:
    """Return the highest correlation among the orientations that have enough evidence, or 0 if none has.

    correlation = Σ ab / √(Σ a² · Σ b²)
    evidence = Σ ab / √(Σ a²b²), which is at most the root of the number of coefficients that are not near 0
    """
    best = 0.0
    for transposed in range(2):
        squares_a = squares_b = squared_products = 0.0
        even_even = even_odd = odd_even = odd_odd = 0.0  # each block's Σ ab
        for block in range(len(a)):
            partner = 3 - block if transposed and 0 < block < 3 else block
            products = 0.0
            for v in range(BLOCK):
                for u in range(BLOCK):
                    x = np.float64(a[block, v, u])
                    y = np.float64(b[partner, u, v] if transposed else b[partner, v, u])
                    products += x * y
                    squares_a += x * x
                    squares_b += y * y
                    squared_products += x * y * x * y
            even_even, even_odd, odd_even, odd_odd = even_odd, odd_even, odd_odd, products
        # Mirroring negates the blocks that are odd along its axis. This is the best of the four sums.
        upright = even_even + odd_even + abs(even_odd + odd_odd)
        upside_down = even_even - odd_even + abs(even_odd - odd_odd)
        total = upright if upright > upside_down else upside_down
        if total > _LEAST_EVIDENCE * math.sqrt(squared_products):
            correlation = total / math.sqrt(squares_a * squares_b)
            best = correlation if correlation > best else best
    return best
