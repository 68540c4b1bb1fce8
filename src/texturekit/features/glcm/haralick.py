"""Co-occurrence statistics of an image, and IBSI's ways to pool them over a volume."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.errors import InputError, check_choice
from texturekit._core.jit import kernel
from texturekit._core.parallel import using_jobs
from texturekit.features.glcm.cooccurrence import count_pairs
from texturekit.features.glcm.offsets import IN_SLICE, PLANE, VOLUME, Offsets, checked_distances, resolve_offsets
from texturekit.features.glcm.statistics import checked_names, checked_q, matrix_statistics
from texturekit.image.image import Image, as_image
from texturekit.image.levels import Levels, Range, choose_levels

AGGREGATES = ("2d-averaged", "2d-slice-merged", "2.5d-direction-merged", "2.5d-merged", "3d-averaged", "3d-merged")


def haralick(
    image: ArrayLike,
    *,
    features: str | Sequence[str] | None = None,
    levels: int = 64,
    value_range: Range | None = None,
    offsets: ArrayLike | None = None,
    distances: Sequence[int] | None = None,
    symmetric: bool = True,
    mask: ArrayLike | None = None,
    volume: bool = False,
    aggregate: str | None = None,
    q: float = 0.1,
    jobs: int | None = None,
) -> dict[str, np.ndarray]:
    """Statistics of the co-occurrence matrices, as {name: one value for each offset}.

    `features` names them; the default is Haralick's 13, `max_probability`, `cluster_shade`,
    `cluster_prominence` and `tsallis_entropy` (of order `q`). Definitions follow IBSI: levels count from
    1 and logarithms are base 2. An offset with no pairs gives NaN. `aggregate`, one of IBSI's six
    methods such as "3d-merged", pools the directions and leaves one value for each distance. The other
    options are those of `cooccurrence`.

    >>> image = [[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]]
    >>> haralick(image, levels=4)["contrast"].round(3)
    array([0.583, 0.444, 1.   , 1.778])
    """
    names, q = checked_names(features), checked_q(q)
    grey = as_image(image, mask, volume=volume).grey
    scale = choose_levels(grey, levels, value_range)
    with using_jobs(jobs):
        if aggregate is None:
            steps = resolve_offsets(offsets, distances, VOLUME if volume else PLANE)
            values = matrix_statistics(count_pairs(grey, scale, steps, symmetric), names, q)
        elif offsets is not None:
            raise InputError("an aggregate sets its own directions; give distances, not offsets")
        else:
            check_choice("aggregate", aggregate, AGGREGATES)
            each = checked_distances((1,) if distances is None else distances)
            values = np.stack([pooled(grey, scale, aggregate, d, names, q, symmetric) for d in each], axis=1)
    return dict(zip(names, values, strict=True))


def pooled(
    grey: Image, levels: Levels, aggregate: str, distance: int, names: tuple[str, ...], q: float, symmetric: bool
) -> np.ndarray:
    """One value for each name. A flat image counts as a volume of one slice."""

    def measure(part: Image, directions: Offsets) -> np.ndarray:
        steps = directions if distance == 1 else resolve_offsets(None, (distance,), directions)
        counts = count_pairs(part, levels, steps, symmetric)
        if aggregate in ("2d-slice-merged", "2.5d-merged", "3d-merged"):
            counts = counts.sum(axis=0, dtype=np.int64, keepdims=True)
        return matrix_statistics(counts, names, q)

    if grey.pixels.ndim == 2:
        values = measure(grey, PLANE)
    elif aggregate.startswith("2d"):
        values = np.hstack([measure(grey.crop((slice(z, z + 1),)), IN_SLICE) for z in range(grey.shape[0])])
    else:
        values = measure(grey, VOLUME if aggregate.startswith("3d") else IN_SLICE)
    return with_mean_and_range(values)[:, -2]


@kernel
def with_mean_and_range(values: np.ndarray) -> np.ndarray:
    """Append to each row the mean and the range of its values that are not NaN."""
    width = values.shape[1]
    out = np.empty((len(values), width + 2))
    for row in range(len(values)):
        total, count, low, high = 0.0, 0, np.inf, -np.inf
        for column in range(width):
            value = out[row, column] = values[row, column]
            if not np.isnan(value):
                total, count, low, high = total + value, count + 1, min(low, value), max(high, value)
        out[row, width] = total / count
        out[row, width + 1] = high - low if count else np.nan
    return out
