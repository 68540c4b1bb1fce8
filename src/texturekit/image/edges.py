"""Canny's edges. OpenCV's version cannot take its thresholds from the gradient, and its branches mispredict."""

import numpy as np

from texturekit._core.jit import kernel, unsigned

_HIGH_QUANTILE = 0.7  # of the gradient's size. This and the next are MATLAB's defaults
_LOW_SHARE = 0.4  # of the high threshold
_NOISE = 1.0  # the squared gradient that rounding can leave in a flat area of 16-bit levels
_TAN_22 = np.float32(np.tan(np.pi / 8))  # parts the straight directions from the diagonal ones
_WEAK = 1
_EDGE = 2


def trace_edges(padded: np.ndarray, valid: np.ndarray | None) -> np.ndarray:
    """Edges of a smoothed float32 image that has a border of one pixel. Only valid pixels set the thresholds."""
    strength = np.zeros(padded.shape, np.float32)
    direction = np.empty(padded.shape, np.uint8)
    _gradients(padded, strength, direction)
    if valid is not None:
        strength[1:-1, 1:-1] *= valid
    counted = (len(padded) - 2) * (padded.shape[1] - 2) if valid is None else int(np.count_nonzero(valid))
    # The zeros of the border and of the holes rank first.
    near, rank = _near_rank(
        strength.reshape(-1).view(np.uint32), strength.size - counted + int(_HIGH_QUANTILE * (counted - 1))
    )
    near.partition(rank)
    high = max(float(near.view(np.float32)[rank]), _NOISE)
    marks = np.zeros(padded.shape, np.uint8)
    _mark_ridges(strength, direction, np.float32(max(_LOW_SHARE**2 * high, _NOISE)), np.float32(high), marks)
    _link(marks)
    return marks[1:-1, 1:-1] == _EDGE


@kernel
def _gradients(padded: np.ndarray, strength: np.ndarray, direction: np.ndarray) -> None:
    """Sobel's squared size, and its direction: across, down, falling or rising."""
    for y in range(len(padded) - 2):
        above = padded[y]
        level = padded[y + 1]
        below = padded[y + 2]
        for x in range(padded.shape[1] - 2):
            falling = below[x + 2] - above[x]
            rising = above[x + 2] - below[x]
            vertical = below[x + 1] - above[x + 1]
            horizontal = level[x + 2] - level[x]
            dy = falling - rising + vertical + vertical
            dx = falling + rising + horizontal + horizontal
            strength[y + 1, x + 1] = dy * dy + dx * dx
            way = np.uint8(2) if dx * dy > 0 else np.uint8(3)
            way = np.uint8(1) if abs(dx) < _TAN_22 * abs(dy) else way
            direction[y + 1, x + 1] = np.uint8(0) if abs(dy) < _TAN_22 * abs(dx) else way


@kernel
def _near_rank(bits: np.ndarray, rank: int) -> tuple[np.ndarray, int]:
    """The few floats whose leading bits are those of the one at `rank`, and its rank among them."""
    counts = np.zeros(1 << 13, np.uint32)
    leading = 0
    for value in bits:
        counts[unsigned(value >> 19)] += 1
    while rank >= counts[leading]:
        rank = rank - int(counts[leading])
        leading += 1
    near = np.empty(counts[leading] + 1, np.uint32)
    found = 0
    for value in bits:
        near[unsigned(found)] = value
        found += value >> 19 == leading
    return near[:found], rank


@kernel
def _mark_ridges(
    strength: np.ndarray, direction: np.ndarray, low: np.float32, high: np.float32, marks: np.ndarray
) -> None:
    """Non-maximum suppression: mark the pixels that are stronger than both neighbours along their gradient."""
    for y in range(len(marks) - 2):
        above = strength[y]
        level = strength[y + 1]
        below = strength[y + 2]
        for x in range(marks.shape[1] - 2):
            own = level[x + 1]
            way = direction[y + 1, x + 1]
            peak = (way == 0) & (own > level[x]) & (own >= level[x + 2])
            peak |= (way == 1) & (own > above[x + 1]) & (own >= below[x + 1])
            peak |= (way == 2) & (own > above[x]) & (own > below[x + 2])
            peak |= (way == 3) & (own > above[x + 2]) & (own > below[x])
            marks[y + 1, x + 1] = np.uint8(peak & (own > low)) + np.uint8(peak & (own > high))


@kernel
def _link(marks: np.ndarray) -> None:
    """Promote the weak pixels that a chain of weak pixels joins to an edge."""
    width = marks.shape[1]
    flat = marks.reshape(-1)
    touching = np.empty(width - 2, np.uint8)
    stack = np.empty(flat.size + 1, np.uint32)
    top = 0
    for y in range(len(marks) - 2):
        above = marks[y]
        level = marks[y + 1]
        below = marks[y + 2]
        for x in range(width - 2):
            around = above[x] | above[x + 1] | above[x + 2] | level[x] | level[x + 2]
            touching[x] = level[x + 1] & (around | below[x] | below[x + 1] | below[x + 2]) >> 1
        for x in range(width - 2):
            if touching[x]:
                level[x + 1] = _EDGE
                stack[unsigned(top)] = (y + 1) * width + x + 1
                top += 1
    while top:
        top -= 1
        here = np.int64(stack[unsigned(top)])
        for step in (-width - 1, -width, -width + 1, -1, 1, width - 1, width, width + 1):
            weak = flat[unsigned(here + step)] == _WEAK
            flat[unsigned(here + step)] += weak
            stack[unsigned(top)] = here + step
            top += weak
