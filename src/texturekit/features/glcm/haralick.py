"""Co-occurrence statistics of an image or a volume."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from texturekit._core.docstrings import shared_parameters
from texturekit._core.errors import InputError, check_choice
from texturekit._core.jit import kernel
from texturekit._core.parallel import using_jobs
from texturekit.features.glcm.cooccurrence import PAIR_PARAMETERS, default_offsets, load_grey, pair_tables
from texturekit.features.glcm.offsets import AGGREGATES, IN_SLICE, Aggregate, checked_distances, resolve_offsets
from texturekit.features.glcm.statistics import checked_names, checked_q, matrix_statistics
from texturekit.image.image import Image
from texturekit.image.levels import Levels, Range, choose_levels


@shared_parameters(PAIR_PARAMETERS)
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
    """Compute Haralick's statistics [1]_ of an image's grey-level co-occurrence matrices.

    The definitions are those of the Image Biomarker Standardisation Initiative (IBSI) [2]_: levels count from 1,
    and logarithms are base 2.

    Parameters
    ----------
    features : str or list of str, optional
        The statistics' names. The default is Haralick's 13, ``max_probability``, ``cluster_shade``,
        ``cluster_prominence`` and ``tsallis_entropy``.
    aggregate : str, optional
        One of IBSI's six ways to pool the directions and slices, such as ``"3d-merged"``.
    q : float, default 0.1
        The order of Tsallis entropy.

    Returns
    -------
    dict of str to numpy.ndarray
        For each statistic, a value for each offset; with `aggregate`, one for each distance. An offset with no pairs
        gives NaN.

    See Also
    --------
    cooccurrence : The matrices themselves.

    References
    ----------
    .. [1] R. M. Haralick, K. Shanmugam and I. Dinstein, "Textural Features for Image Classification", IEEE
       Transactions on Systems, Man, and Cybernetics 3(6), 1973.
    .. [2] A. Zwanenburg et al., "The Image Biomarker Standardization Initiative", Radiology 295(2), 2020.

    Examples
    --------
    >>> image = [[0, 0, 1, 1], [0, 0, 1, 1], [0, 2, 2, 2], [2, 2, 3, 3]]
    >>> haralick(image, levels=4)["contrast"].round(3)
    array([0.583, 0.444, 1.   , 1.778])
    """
    names = checked_names(features)
    q = checked_q(q)
    grey = load_grey(image, mask, volume)
    scale = choose_levels(grey, levels, value_range)
    with using_jobs(jobs):
        if aggregate is None:
            steps = resolve_offsets(offsets, distances, default_offsets(grey))
            values = matrix_statistics(pair_tables(grey, scale, steps, symmetric), names, q, symmetric, first=1)
        elif offsets is not None:
            raise InputError("an aggregate sets its own directions; give distances, not offsets")
        else:
            check_choice("aggregate", aggregate, AGGREGATES)
            pooled = [
                _pooled(grey, scale, AGGREGATES[aggregate], distance, names, q, symmetric)
                for distance in checked_distances((1,) if distances is None else distances)
            ]
            values = np.stack(pooled, axis=1)
    return dict(zip(names, values, strict=True))


def _pooled(
    grey: Image, levels: Levels, aggregate: Aggregate, distance: int, names: tuple[str, ...], q: float, symmetric: bool
) -> np.ndarray:
    """Return one aggregated value for each name. A flat image counts as a volume of one slice."""
    is_volume = grey.pixels.ndim == 3
    directions = IN_SLICE if is_volume and aggregate.in_plane else default_offsets(grey)
    steps = resolve_offsets(None, (distance,), directions)

    def measure(part: Image) -> np.ndarray:
        counts = pair_tables(part, levels, steps, symmetric)
        if aggregate.merged:
            counts = counts.sum(axis=0, dtype=np.int64, keepdims=True)
        return matrix_statistics(counts, names, q, symmetric, first=1)

    if is_volume and aggregate.by_slice:
        values = np.hstack([measure(grey.crop((slice(z, z + 1),))) for z in range(grey.shape[0])])
    else:
        values = measure(grey)
    return with_mean_and_range(values)[:, -2]


@kernel
def with_mean_and_range(values: np.ndarray) -> np.ndarray:
    """Append to each row the mean and the range of its values that are not NaN."""
    width = values.shape[1]
    out = np.empty((len(values), width + 2))
    for row in range(len(values)):
        total = 0.0
        count = 0
        low = np.inf
        high = -np.inf
        for column in range(width):
            value = values[row, column]
            out[row, column] = value
            if not np.isnan(value):
                total += value
                count += 1
                low = min(low, value)
                high = max(high, value)
        out[row, width] = total / count
        out[row, width + 1] = high - low if count else np.nan
    return out
