"""The `multiscale` set, which is the default, and the `lbp` set, which is one part of it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from texturekit._core.columns import Column
from texturekit.features.base import Family

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image


class Multiscale(Family):
    name = "multiscale"
    sets = ("multiscale",)
    any_size = True
    least_side = 8

    def columns(self) -> list[Column]:
        from texturekit.features.multiscale.measure import MEANINGS

        return [
            Column(name, part=name.split("_")[1], colour="colour" in name, meaning=meaning)
            for name, meaning in MEANINGS.items()
        ]

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.multiscale.measure import measure

        return measure(images)

    def relation_columns(self, bands: tuple[int, ...]) -> list[Column]:
        from texturekit.features.multiscale.relations import columns

        return columns(bands)

    def measure_relations(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.multiscale.relations import measure

        return measure(images)


class BinaryPatterns(Family):
    name = "lbp"
    sets = ("lbp",)
    any_size = True
    least_side = 8

    def columns(self) -> list[Column]:
        from texturekit.features.multiscale.lbp import COLUMNS

        return [Column(name, meaning=meaning) for name, meaning in COLUMNS.items()]

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.multiscale.lbp import measure

        return measure(images)
