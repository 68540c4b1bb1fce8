"""The sets of two papers: Blanco Valentín's `haralick`, `spectral` and `gaussian`, and Turkova's `correlative`."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from texturekit._core.columns import Column
from texturekit.features.base import Family
from texturekit.features.options import LEVELS, VALUE_RANGE, Option, Q, whole

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image

MAX_LAG = 64


class _View(Family):
    """Haralick's statistics, the fractal dimension and the Lyapunov exponent of the view that has the family's name."""

    subject: ClassVar[str]
    takes_thin_regions = True
    least_side = 5  # the filters' width

    def columns(self) -> list[Column]:
        from texturekit.features.papers.views import view_columns

        return view_columns(self.name, self.subject)


@dataclass(frozen=True)
class _GreyView(_View):
    levels: int = LEVELS.field()
    value_range: tuple[float, float] | None = VALUE_RANGE.field()
    q: float = Q.field()

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.papers.views import measure_view

        return measure_view(images, self.q, self.levels, self.value_range)


class OriginalView(_GreyView):
    name = "original"
    sets = ("haralick", "spectral")
    subject = "the image"
    least_side = 2


class MeanView(_GreyView):
    name = view = "mean"
    sets = ("spectral",)
    subject = "the image blurred by a 5×5 box"


class GaussianView(_GreyView):
    name = view = "gaussian"
    sets = ("gaussian",)
    subject = "the image blurred by a Gaussian"


@dataclass(frozen=True)
class CannyView(_View):
    name = view = "canny"
    sets = ("spectral",)
    subject = "the image's edges"

    q: float = Q.field()

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.papers.views import measure_view

        return measure_view(images, self.q, levels=2)


@dataclass(frozen=True)
class Correlative(Family):
    name = "correlative"
    sets = ("correlative",)

    max_lag: int = Option(4, int, whole(1, MAX_LAG), "N", "The largest lag of the autocorrelation.").field()

    @property
    def least_side(self) -> int:
        return self.max_lag + 1

    def columns(self) -> list[Column]:
        from texturekit.features.papers.autocorrelation import columns

        return columns(self.max_lag)

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.papers.autocorrelation import measure

        return measure([image.grey for image in images], self.max_lag)
