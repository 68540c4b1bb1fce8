"""The `deep` set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from texturekit._core.columns import Column
from texturekit.features.base import Family
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, checked_source, find_weights
from texturekit.features.options import Option

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image

WEIGHTS = Option(
    DEFAULT_WEIGHTS,
    str,
    checked_source,
    "NAME|FOLDER",
    "The network of deep: facebook/dinov2-small or facebook/dinov2-base, or a folder with the files of one.",
)

# Early layers tell fine grain, and late ones tell materials. The last is left out, as its patches add nothing to
# those of the one before, and need not be computed then.
_POOLED_TWELFTHS = (6, 9, 11)


@dataclass(frozen=True)
class Deep(Family):
    name = "deep"
    sets = ("deep",)
    least_side = 4
    sees_colour = True

    weights: str = WEIGHTS.field()

    @property
    def layers(self) -> list[int]:
        """Those whose patch tokens are pooled, counted from 1."""
        depth = find_weights(self.weights).shape.depth
        return sorted({max(depth * twelfths // 12, 1) for twelfths in _POOLED_TWELFTHS})

    def tags(self) -> dict[str, Any]:
        tag = find_weights(self.weights).tag
        return {} if tag == DEFAULT_WEIGHTS else {"weights": tag}

    def columns(self) -> list[Column]:
        meanings = {"class": "the network's summary of the image"}
        meanings |= {f"layer{layer}": f"the mean over patches in the network's layer {layer}" for layer in self.layers}
        return [
            Column(f"deep_{part}_{unit}", part=part, meaning=f"unit {unit} of {meaning}")
            for part, meaning in meanings.items()
            for unit in range(find_weights(self.weights).shape.width)
        ]

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.deep.network import load_network
        from texturekit.features.deep.pooling import measure

        return measure(load_network(self.weights), self.layers, images)

    def prepare(self) -> None:
        from texturekit.features.deep.network import load_network

        load_network(self.weights)

    def fingerprint(self) -> str:
        return find_weights(self.weights).sha256
