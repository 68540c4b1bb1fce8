"""The feature families, and the named sets of them."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.parallel import ordered_map
from texturekit.features.glcm.cooccurrence import count_pairs
from texturekit.features.glcm.haralick import pooled, with_mean_and_range
from texturekit.features.glcm.offsets import ANGLES, PLANE
from texturekit.features.glcm.statistics import ALL_NAMES, HARALICK_NAMES, from_sums, matrix_sums
from texturekit.features.multiscale import lbp
from texturekit.features.multiscale import measure as multiscale
from texturekit.features.papers import autocorrelation
from texturekit.features.papers.fractal import fractal_dimension
from texturekit.features.papers.lyapunov import lyapunov_exponent
from texturekit.image.image import THREAD_PIXELS, Image
from texturekit.image.levels import choose_levels
from texturekit.image.views import VIEWS

if TYPE_CHECKING:
    from texturekit.features.settings import Settings


@dataclass(frozen=True)
class Family:
    """Columns that are computed together, a row to a picture. `options` are the settings that change them."""

    columns: Callable[["Settings"], Iterable[str]]
    measure: Callable[[Sequence[Image], "Settings"], np.ndarray]
    least_side: Callable[["Settings"], int]
    options: tuple[str, ...] = ()
    takes_thin_regions: bool = False
    takes_volumes: bool = False


def _view_columns(view: str, settings: "Settings") -> list[str]:
    directions = (*ANGLES, "mean", "range")
    statistics = [f"{view}_{name}_{direction}" for name in HARALICK_NAMES for direction in directions]
    return [*statistics, f"{view}_fractal_dimension", f"{view}_lyapunov_exponent"]


def _measure_view(view: str, pictures: Sequence[Image], settings: "Settings") -> np.ndarray:
    def matrices(grey: Image) -> np.ndarray:
        levels = choose_levels(grey, settings.levels, settings.value_range)
        return matrix_sums(count_pairs(grey, levels, PLANE, symmetric=False), settings.q)

    def parts(picture: Image) -> tuple[Any, ...]:
        grey = VIEWS[view](picture.grey)
        if grey.pixels.size < THREAD_PIXELS:
            return lyapunov_exponent(grey), matrices(grey), fractal_dimension(grey)
        return tuple(ordered_map(lambda part: part(grey), (lyapunov_exponent, matrices, fractal_dimension)))

    exponents, sums, dimensions = zip(*map(parts, pictures), strict=True)
    values = from_sums(np.hstack(sums), HARALICK_NAMES, settings.q)
    by_direction = with_mean_and_range(values.reshape(-1, len(PLANE))).reshape(len(values), len(pictures), -1)
    return np.hstack([*by_direction, np.transpose([dimensions, exponents])])


def _view_family(view: str, least_side: int) -> Family:
    options = ("q",) if view == "canny" else ("levels", "value_range", "q")
    return Family(partial(_view_columns, view), partial(_measure_view, view), lambda _: least_side, options, True)


def _glcm_columns(settings: "Settings") -> list[str]:
    return [f"glcm_{name}_d{distance}_mean" for distance in settings.distances for name in ALL_NAMES]


def _measure_glcm(pictures: Sequence[Image], settings: "Settings") -> np.ndarray:
    def row(grey: Image) -> np.ndarray:
        levels = choose_levels(grey, settings.levels, settings.value_range)
        each = [pooled(grey, levels, settings.aggregate, d, ALL_NAMES, settings.q, True) for d in settings.distances]
        return np.concatenate(each)

    return np.array([row(picture.grey) for picture in pictures])


FAMILIES = {
    "multiscale": Family(lambda _: multiscale.COLUMNS, lambda pictures, _: multiscale.measure(pictures), lambda _: 8),
    "lbp": Family(lambda _: lbp.COLUMNS, lambda pictures, _: lbp.measure(pictures), lambda _: 8),
    "original": _view_family("original", 2),
    "canny": _view_family("canny", 5),
    "mean": _view_family("mean", 5),
    "gaussian": _view_family("gaussian", 5),
    "correlative": Family(
        lambda s: autocorrelation.columns(s.max_lag),
        lambda pictures, s: autocorrelation.measure([picture.grey for picture in pictures], s.max_lag),
        lambda s: s.max_lag + 1,
        ("max_lag",),
    ),
    "glcm": Family(
        _glcm_columns,
        _measure_glcm,
        lambda _: 2,
        ("levels", "value_range", "q", "distances", "aggregate"),
        takes_thin_regions=True,
        takes_volumes=True,
    ),
}

SETS = {
    "multiscale": ("multiscale",),
    "haralick": ("original",),
    "spectral": ("original", "canny", "mean"),
    "gaussian": ("gaussian",),
    "correlative": ("correlative",),
    "glcm": ("glcm",),
    "lbp": ("lbp",),
}
