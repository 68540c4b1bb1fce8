"""How a detector turns an image into views. Training fixes it, and the model file keeps it."""

from dataclasses import dataclass

from texturekit.features.defects.cells import Cells
from texturekit.features.defects.surface import Surface, as_surface
from texturekit.features.defects.views import local_views
from texturekit.image.image import Image

LEAST_SIDE = 16  # two cells


@dataclass(frozen=True)
class Describer:
    n_channels: int
    stretch: float

    def surface(self, image: Image) -> Surface:
        """A detector that learnt from grey images sees a colour one in grey."""
        return as_surface(image.grey if self.n_channels == 1 else image, self.stretch, self.n_channels)

    def views(self, surface: Surface) -> dict[str, Cells]:
        return local_views(surface)
