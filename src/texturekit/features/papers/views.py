"""Blanco Valentín et al.'s 104 features of one filtered view."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.columns import Column
from texturekit._core.parallel import ordered_map
from texturekit.features.glcm.cooccurrence import count_pairs
from texturekit.features.glcm.haralick import with_mean_and_range
from texturekit.features.glcm.offsets import ANGLES, PLANE
from texturekit.features.glcm.statistics import HARALICK_NAMES, from_sums, matrix_sums
from texturekit.features.papers.fractal import fractal_dimension
from texturekit.features.papers.lyapunov import lyapunov_exponent
from texturekit.image.image import THREAD_PIXELS, Image
from texturekit.image.levels import Range, choose_levels
from texturekit.image.views import VIEWS

_DIRECTIONS = {
    **{str(angle): f"at {angle}°" for angle in ANGLES},
    "mean": "averaged over the directions",
    "range": "as its spread over the directions",
}


def view_columns(view: str, subject: str) -> list[Column]:
    statistics = [
        Column(f"{view}_{name}_{direction}", meaning=f"co-occurrence {name.replace('_', ' ')} of {subject}, {words}")
        for name in HARALICK_NAMES
        for direction, words in _DIRECTIONS.items()
    ]
    return [
        *statistics,
        Column(f"{view}_fractal_dimension", meaning=f"how fully the bright parts of {subject} fill it"),
        Column(f"{view}_lyapunov_exponent", meaning=f"how unpredictable the next pixel of {subject} is"),
    ]


def measure_view(
    view: str, images: Sequence[Image], q: float, levels: int, value_range: Range | None = None
) -> np.ndarray:
    """A row of `view_columns` for each image."""
    steps: tuple[Callable[[Image], Any], ...] = (
        lyapunov_exponent,
        partial(cooccurrence_sums, q=q, levels=levels, value_range=value_range),
        fractal_dimension,
    )

    def measure(image: Image) -> list[Any]:
        grey = VIEWS[view](image.grey)
        if grey.pixels.size < THREAD_PIXELS:
            return [step(grey) for step in steps]
        return list(ordered_map(lambda step: step(grey), steps))

    exponents, sums, dimensions = zip(*map(measure, images), strict=True)
    return view_rows(sums, dimensions, exponents, q)


def cooccurrence_sums(grey: Image, q: float, levels: int, value_range: Range | None) -> np.ndarray:
    """The paper's matrices are not symmetric."""
    counts = count_pairs(grey, choose_levels(grey, levels, value_range), PLANE, symmetric=False)
    return matrix_sums(counts, q)


def view_rows(
    sums: Sequence[np.ndarray], dimensions: Sequence[float], exponents: Sequence[float], q: float
) -> np.ndarray:
    """The formulas run once over all the images' sums, which spares small images the cost of a call each."""
    statistics = from_sums(np.hstack(sums), HARALICK_NAMES, q)
    by_direction = with_mean_and_range(statistics.reshape(-1, len(PLANE)))
    by_statistic = by_direction.reshape(len(HARALICK_NAMES), len(sums), -1)
    return np.hstack([*by_statistic, np.transpose([dimensions, exponents])])
