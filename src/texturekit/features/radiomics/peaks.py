"""IBSI's local intensity features: the mean value in a ball, from running sums along each row."""

from functools import lru_cache

import numpy as np

from texturekit._core.jit import inner_kernel, kernel, unsigned
from texturekit.image.image import Image

_CHUNK = 2048  # places whose sums stay in the first-level cache


def intensity_peaks(grey: Image, kept: Image, radius: float) -> tuple[float, float]:
    """Return the local and the global peak. Balls are centred on the kept pixels, and take in any pixel with data."""
    centres = np.ones(kept.shape, bool) if kept.valid is None else kept.valid
    spacing = grey.grid.spacing or (1.0,) * centres.ndim
    wide, box = grey.around([int(radius / side) for side in spacing])
    reach = [min(int(radius / side), length - 1) for side, length in zip(spacing, wide.shape, strict=True)]
    reach_z, reach_y, reach_x = (0, *reach)[-3:]
    rows = _ball_rows((1.0, *spacing)[-3:], (reach_z, reach_y, reach_x), radius)
    depth, height, width = shape = (1, *wide.shape)[-3:]
    has_data = np.ones(shape, bool) if wide.valid is None else wide.valid.reshape(shape)
    sums = np.zeros((depth, height + 2 * reach_y, width + 2 * reach_x + 1))
    counts = np.zeros(sums.shape, np.int32)
    _running_sums(wide.numbers.reshape(shape), has_data, reach_y, reach_x, sums, counts)
    z, y, x = [0, *(span.start for span in box)][-3:]
    centres = centres.reshape((1, *kept.shape)[-3:])
    return _peaks(sums, counts, rows, (z, y + reach_y, x + reach_x), centres, kept.numbers.reshape(centres.shape))


@lru_cache(maxsize=16)
def _ball_rows(spacing: tuple[float, ...], reach: tuple[int, ...], radius: float) -> np.ndarray:
    """Return each row of the ball: its steps in z and y from the centre, and how far it reaches along x."""
    z, y = np.mgrid[-reach[0] : reach[0] + 1, -reach[1] : reach[1] + 1].reshape(2, -1)
    left = radius**2 - (z * spacing[0]) ** 2 - (y * spacing[1]) ** 2
    inside = left >= 0
    half_widths = np.minimum(np.sqrt(left[inside]) / spacing[2], reach[2])
    return np.column_stack([z[inside], y[inside], half_widths.astype(np.int64)])


@kernel
def _running_sums(
    values: np.ndarray, has_data: np.ndarray, top: int, left: int, sums: np.ndarray, counts: np.ndarray
) -> None:
    """Put at (`top` + y, `left` + x) the sum and the number of the row's values before x. The margins start as 0."""
    depth, height, width = values.shape
    for z in range(depth):
        for y in range(height):
            total = 0.0
            count = 0
            for x in range(sums.shape[2] - left - 1):
                if x < width and has_data[z, y, x]:
                    total += values[z, y, x]
                    count += 1
                sums[z, unsigned(top + y), unsigned(left + x + 1)] = total
                counts[z, unsigned(top + y), unsigned(left + x + 1)] = count


@kernel
def _peaks(
    sums: np.ndarray,
    counts: np.ndarray,
    rows: np.ndarray,
    corner: tuple[int, int, int],
    centres: np.ndarray,
    values: np.ndarray,
) -> tuple[float, float]:
    """Return the greatest mean about the brightest centres, and about any; NaN if there is no centre.

    The first of `centres` lies at `corner` in the sums. Several rows are taken as one, so that vectors are full.
    """
    depth, height, width = centres.shape
    pitch = sums.shape[2]
    together = max(_CHUNK // pitch, 1)
    total = np.empty(together * pitch)
    count = np.empty(together * pitch, np.int32)
    brightest = local = greatest = -np.inf
    for z in range(depth):
        for top in range(0, height, together):
            first, last = _occupied_rows(centres[z], top, min(top + together, height))
            if first > last:
                continue
            length = (last - first) * pitch + width
            start = ((corner[0] + z) * sums.shape[1] + corner[1] + first) * pitch + corner[2]
            _add_balls(sums, rows, corner[0] + z, start, total[:length])
            _add_balls(counts, rows, corner[0] + z, start, count[:length])
            for y in range(first, last + 1):
                for x in range(width):
                    if centres[z, y, x]:
                        place = unsigned((y - first) * pitch + x)
                        mean = total[place] / count[place]
                        greatest = max(greatest, mean)
                        if values[z, y, x] >= brightest:
                            local = max(local, mean) if values[z, y, x] == brightest else mean
                            brightest = values[z, y, x]
    return (local, greatest) if brightest > -np.inf else (np.nan, np.nan)


@inner_kernel
def _occupied_rows(centres: np.ndarray, start: int, stop: int) -> tuple[int, int]:
    """Return the first and the last of these rows that have a centre. If none has, the first is the greater."""
    first, last = stop, start - 1
    for y in range(start, stop):
        for x in range(centres.shape[1]):
            if centres[y, x]:
                first, last = min(first, y), y
                break
    return first, last


@kernel
def _add_balls(running: np.ndarray, rows: np.ndarray, z: int, start: int, out: np.ndarray) -> None:
    """Fill `out` with the sums in the balls about the places from `start` on, which are in slice z."""
    depth, height, pitch = running.shape
    flat = running.reshape(-1)
    for i in range(out.size):
        out[i] = 0
    for k in range(len(rows)):
        if 0 <= z + rows[k, 0] < depth:
            middle = start + (rows[k, 0] * height + rows[k, 1]) * pitch
            before, after = unsigned(middle - rows[k, 2]), unsigned(middle + rows[k, 2] + 1)
            for place in range(unsigned(out.size)):
                out[place] += flat[after + place] - flat[before + place]
