"""Which images are copies of one another, in time that grows as n log n."""

import math

import numpy as np

from texturekit._core.jit import kernel, summing_kernel
from texturekit._core.parallel import serial_libraries
from texturekit.dataset.copies.equal_rows import find_equal_rows
from texturekit.dataset.copies.thumbnails import BLOCK, SHAPE

_LEAST_CORRELATION = 0.77  # unrelated photographs reach about 0.5, and most copies over 0.9
_LEAST_EVIDENCE = 6.0  # in standard deviations of the correlation of unrelated thumbnails
_LEAST_SIGN_LEAD = 64  # agreeing less differing signs, of 256. About one unrelated pair in a thousand gets this far

# Many images that all match are more likely to share a fixture or a pattern than to be copies of one. So the members
# of a set that is larger than the first number must reach the correlation that is the second.
_CROWDS = ((16, 0.9), (32, 0.97), (64, 0.995))

# Images that show one scene, such as a fixture, all match. Only the rest of each can tell them apart.
_SCENE_SHARE = 0.3  # of the thumbnails' energy, in their mean. Unrelated images have about 0.02
_SCENE_SAMPLE = 200
_LEAST_SCENE = 8  # images; one picture has as many mirrorings and turns
_LEAST_OWN_CORRELATION = 0.85  # the rest can be small, and then correlates well by chance

_COMPARE_ALL = 4000  # up to this many images, every pair is quicker than the sorted rounds
_ROUNDS = 32
_WINDOW = 24  # how many of the next images in a round's order each is compared with
_KEY_BITS = 16  # NumPy sorts keys this short by radix
_CELLS = BLOCK * BLOCK


def find_copies(thumbnails: np.ndarray, values: np.ndarray | None = None) -> np.ndarray:
    """Return, for each image, the index of the first of its copies; its own if it has none.

    Images whose features `values` agree to rounding are copies too. Blank images and ramps are never copies.
    Images of one scene, such as parts in a fixture, are compared by what is left of each without the scene.
    """
    blocks = np.ascontiguousarray(thumbnails, np.int8).reshape(-1, *SHAPE)
    first = np.arange(len(blocks))
    has_detail = np.asarray(blocks.any(axis=(1, 2, 3)))
    members = np.flatnonzero(has_detail)
    is_one_scene = _share_one_scene(blocks[members[:: len(members) // _SCENE_SAMPLE + 1]])
    if not is_one_scene:
        first[members] = members[_matching_sets(blocks[members], _LEAST_CORRELATION)]
        # A few images are too few to show a scene by their mean. They show it by all matching one another.
        is_one_scene = len(members) > 2 and len(set(first[members].tolist())) == 1
    if is_one_scene:
        first[members] = members[_matching_in_one_scene(blocks[members])]
    for most, least_correlation in _CROWDS:
        members = np.flatnonzero(np.bincount(first)[first] > most)
        first[members] = members[_matching_sets(blocks[members], least_correlation)]
    if values is not None:
        equal = find_equal_rows(values)
        for image in np.flatnonzero(has_detail & has_detail[equal] & (first[equal] != first)).tolist():
            _join(first, image, int(equal[image]))
    return _roots(first)


def _matching_sets(blocks: np.ndarray, least_correlation: float) -> np.ndarray:
    """For each thumbnail, the first of those that it matches, directly or through others."""
    count = len(blocks)
    first = np.arange(count)
    signs = _sign_words(blocks)
    if count <= _COMPARE_ALL:
        _join_neighbours(blocks, signs, np.arange(count), count, least_correlation, first)
        return _roots(first)
    invariants = _invariants(blocks)
    rng = np.random.default_rng(0)
    with serial_libraries:
        for _ in range(_ROUNDS):
            order = _hashed_order(invariants, rng)
            _join_neighbours(blocks, signs.take(order, axis=0), order, _WINDOW, least_correlation, first)
    return _roots(first)


def _share_one_scene(blocks: np.ndarray) -> bool:
    if len(blocks) <= _LEAST_SCENE:
        return False
    aligned = _aligned(blocks).astype(np.float32)
    share = np.square(aligned.mean(axis=0)).mean() / np.square(aligned).mean()
    return bool(share - 1 / len(blocks) > _SCENE_SHARE)  # each thumbnail is itself a part of the mean


def _matching_in_one_scene(blocks: np.ndarray) -> np.ndarray:
    """As `_matching_sets`, by what is left of each thumbnail without the scene. Equal ones always match."""
    aligned = _aligned(blocks)
    # A difference can be twice the size of a coefficient.
    own = np.rint((aligned - aligned.mean(axis=0, dtype=np.float32)) / 2).astype(np.int8)
    first = _matching_sets(own, _LEAST_OWN_CORRELATION)
    _, firsts, codes = np.unique(own.reshape(len(own), -1), axis=0, return_index=True, return_inverse=True)
    for image, equal in enumerate(firsts[codes].tolist()):
        _join(first, image, equal)
    return _roots(first)


def _aligned(blocks: np.ndarray) -> np.ndarray:
    """Each thumbnail, mirrored and turned to face as the first does."""
    mirrorings = np.array([[1, across, down, across * down] for across in (1, -1) for down in (1, -1)], np.int8)
    reference = blocks[0].astype(np.float32)
    aligned = blocks.copy()
    best = np.full(len(blocks), -np.inf)
    for turned in (blocks, _transposed(blocks)):
        products = np.einsum("nbvu,bvu->nb", turned, reference)
        for signs in mirrorings:
            better = products @ signs > best
            aligned[better] = turned[better] * signs[:, None, None]
            best = np.maximum(best, products @ signs)
    return aligned


def _transposed(blocks: np.ndarray) -> np.ndarray:
    """The thumbnails of the images with their rows and columns swapped."""
    return blocks[:, [0, 2, 1, 3]].swapaxes(2, 3)


def _roots(first: np.ndarray) -> np.ndarray:
    while not np.array_equal(first[first], first):
        first = first[first]
    return first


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


@kernel
def _join_neighbours(
    blocks: np.ndarray, signs: np.ndarray, order: np.ndarray, window: int, least_correlation: float, first: np.ndarray
) -> None:
    """Compare each image with the next few in `order`, and join copies in the union-find forest `first`."""
    for i in range(order.size):
        for j in range(i + 1, min(i + 1 + window, order.size)):
            if max(_sign_lead(signs, i, j, 0), _sign_lead(signs, i, j, 4)) < _LEAST_SIGN_LEAD:
                continue
            are_apart = _root(first, order[i]) != _root(first, order[j])
            if are_apart and _are_copies(blocks[order[i]], blocks[order[j]], least_correlation):
                _join(first, order[i], order[j])


@kernel
def _join(first: np.ndarray, one: int, other: int) -> None:
    roots = _root(first, one), _root(first, other)
    first[max(roots)] = min(roots)


@kernel
def _sign_lead(signs: np.ndarray, i: int, j: int, start: int) -> int:
    """At least the agreeing less the differing signs under the best mirroring, from the words at `start`."""
    lead = _CELLS - 2 * _count_bits(signs[i, 0] ^ signs[j, start])
    for block in range(1, 4):
        lead += abs(_CELLS - 2 * _count_bits(signs[i, block] ^ signs[j, start + block]))
    return lead


@kernel
def _count_bits(word: np.uint64) -> int:
    """Sums of ever wider runs of bits. The compiler knows this form, and uses the processor's own count."""
    word -= (word >> np.uint64(1)) & np.uint64(0x5555555555555555)
    word = (word & np.uint64(0x3333333333333333)) + ((word >> np.uint64(2)) & np.uint64(0x3333333333333333))
    word = (word + (word >> np.uint64(4))) & np.uint64(0x0F0F0F0F0F0F0F0F)
    return int(np.int64((word * np.uint64(0x0101010101010101)) >> np.uint64(56)))


@kernel
def _root(first: np.ndarray, image: int) -> int:
    while first[image] != image:
        first[image] = first[first[image]]
        image = first[image]
    return image


@summing_kernel
def _are_copies(a: np.ndarray, b: np.ndarray, least_correlation: float) -> bool:
    """Whether, in some orientation, both of these are high:

    correlation = Σ ab / √(Σ a² · Σ b²)
    evidence = Σ ab / √(Σ a²b²), which is at most the root of the number of coefficients that are not near 0
    """
    products = np.empty(4)
    for transposed in (False, True):
        squares_a = squares_b = squared_products = 0.0
        for block in range(4):
            partner = 3 - block if transposed and block in (1, 2) else block
            products[block] = 0
            for v in range(BLOCK):
                for u in range(BLOCK):
                    x = float(a[block, v, u])
                    y = float(b[partner, u, v] if transposed else b[partner, v, u])
                    products[block] += x * y
                    squares_a += x * x
                    squares_b += y * y
                    squared_products += (x * y) ** 2
        needed = max(
            least_correlation * math.sqrt(squares_a * squares_b), _LEAST_EVIDENCE * math.sqrt(squared_products)
        )
        for across in (1, -1):
            for down in (1, -1):
                if products[0] + across * products[1] + down * products[2] + across * down * products[3] > needed:
                    return True
    return False
