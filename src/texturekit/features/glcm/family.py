"""The `glcm` set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from texturekit._core.columns import Column
from texturekit.features.base import Family
from texturekit.features.options import LEVELS, VALUE_RANGE, Option, Q, one_of, several, whole

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image

AGGREGATES = ("2d-averaged", "2d-slice-merged", "2.5d-direction-merged", "2.5d-merged", "3d-averaged", "3d-merged")
DISTANCES = Option(
    (1,), int, several(whole(1), distinct=True), "1,2,...", "The distances between a pair's pixels.", True
)
AGGREGATE = Option("3d-averaged", str, one_of(*AGGREGATES), "METHOD", "How to pool a volume's directions and slices.")


@dataclass(frozen=True)
class Glcm(Family):
    name = "glcm"
    sets = ("glcm",)
    takes_volumes = True
    takes_thin_regions = True

    levels: int = LEVELS.field()
    value_range: tuple[float, float] | None = VALUE_RANGE.field()
    q: float = Q.field()
    distances: tuple[int, ...] = DISTANCES.field()
    aggregate: str = AGGREGATE.field()

    def columns(self) -> list[Column]:
        from texturekit.features.glcm.statistics import ALL_NAMES

        return [Column(f"glcm_{name}_d{distance}_mean") for distance in self.distances for name in ALL_NAMES]

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        import numpy as np

        from texturekit.features.glcm.haralick import pooled
        from texturekit.features.glcm.statistics import ALL_NAMES
        from texturekit.image.levels import choose_levels

        def row(grey: Image) -> np.ndarray:
            levels = choose_levels(grey, self.levels, self.value_range)
            return np.concatenate(
                [pooled(grey, levels, self.aggregate, d, ALL_NAMES, self.q, True) for d in self.distances]
            )

        return np.array([row(image.grey) for image in images])
