"""How a detector turns an image into views. Training fixes it, and the model file keeps it."""

from dataclasses import dataclass

import numpy as np

from texturekit.anomaly.cells import Cells, regridded
from texturekit.anomaly.energies import CELL
from texturekit.anomaly.surface import MOST_CHANNELS, Surface, as_surface
from texturekit.anomaly.tokens import token_view
from texturekit.anomaly.views import local_views
from texturekit.features.deep.network import load_network
from texturekit.features.deep.weights import find_weights
from texturekit.image.channels import Channels
from texturekit.image.image import Image

LEAST_SIDE = 2 * CELL


@dataclass(frozen=True)
class Describer:
    """`weights` names the network, if there is one, and its tokens are `token_side` pixels wide."""

    channels: Channels
    stretch: float = 1.0
    weights: str | None = None
    token_side: float = 0.0

    @property
    def n_planes(self) -> int:
        return 3 if self.channels.kind == "rgb" else min(len(self.channels.numbers) or 1, MOST_CHANNELS)

    def surface(self, image: Image) -> Surface:
        """A detector that learnt from grey images sees a colour one in grey."""
        return as_surface(image.grey if self.channels.kind == "grey" else image, self.stretch, self.n_planes)

    def views(self, surface: Surface) -> dict[str, Cells]:
        """With a network there is also the view `tokens`, and `detail` gains those of the later layer."""
        views = local_views(surface)
        if self.weights is None:
            return views
        tokens = token_view(surface, load_network(self.weights), self.token_side, self.channels.kind == "rgb")
        detail = views["detail"]
        later = np.split(tokens.values, 2, axis=-1)[1]
        values = np.concatenate([detail.values, regridded(later, tokens.size, detail.valid.shape, CELL)], axis=-1)
        return {**views, "detail": detail._replace(values=values), "tokens": tokens}

    def widths(self) -> dict[str, int]:
        """The number of features in each view. The network is not loaded."""
        planes = np.ones((self.n_planes, LEAST_SIDE, LEAST_SIDE), np.float32)
        blank = Surface(planes, np.zeros(self.n_planes, np.float32), None)
        widths = {name: view.rows.shape[1] for name, view in local_views(blank).items()}
        if self.weights is None:
            return widths
        token = find_weights(self.weights).shape.width
        return {**widths, "detail": widths["detail"] + token, "tokens": 2 * token}
