"""The `shape` set: IBSI's morphology [1]_ of a volume, and the outline of a flat region.

References
----------
.. [1] A. Zwanenburg et al., "The Image Biomarker Standardization Initiative", Radiology 295(2), 2020.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from texturekit._core.errors import InputError
from texturekit.features.radiomics import Catalogued, Resegmented
from texturekit.features.shape import catalogue

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image


class Geometry(Catalogued):
    """The size and form of a volume's mask."""

    name = "geometry"
    sets = ("geometry", "shape")
    features = catalogue.GEOMETRY
    ibsi_prefix = "morph"
    sees_pixels = False
    has_lengths = True
    needs_mask = True
    takes_flat = False

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        import numpy as np

        from texturekit.features.shape.geometry import geometry_features

        return np.array([geometry_features(image) for image in images])


class Outline(Catalogued):
    """The size and form of a flat mask, or of the largest slice of a volume's."""

    name = "outline"
    sets = ("outline", "shape")
    features = catalogue.OUTLINE
    ibsi_prefix = ""
    sees_pixels = False
    has_lengths = True
    needs_mask = True

    def check_pixels(self, image: Image) -> None:
        if not self.chosen and len(image.shape) == 2:
            raise InputError("IBSI names no features of a flat region's shape; leave out names")

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.shape.outline import outline_features

        return outline_features(images)


class Spatial(Resegmented):
    """How the values are spread over the mask."""

    name = "spatial"
    sets = ("spatial", "shape")
    features = catalogue.SPATIAL
    ibsi_prefix = "morph"
    in_pixel_units = True
    has_lengths = True

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        import numpy as np

        from texturekit.features.shape.spatial import spatial_features

        return np.array([spatial_features(image, self.kept(image)) for image in images])
