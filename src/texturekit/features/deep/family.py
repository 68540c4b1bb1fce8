"""The `deep` set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from texturekit._core.columns import Column
from texturekit.features.base import Family
from texturekit.features.deep.parts import parts_of
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, checked_source, find_weights
from texturekit.features.options import Option, changed_options, whole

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

_TRAINED_PATCHES = 37**2  # DINOv2 never saw more
_MEANINGS = {"class": "the network's summary of the image", "patches": "the mean over the network's patches"}


@dataclass(frozen=True)
class Deep(Family):
    name = "deep"
    sets = ("deep",)
    least_side = 4
    sees_colour = True

    weights: str = WEIGHTS.field()
    patches: int = Option(
        256,
        int,
        whole(16, _TRAINED_PATCHES),
        "N",
        "The most patches in which the network sees an image. Its time follows them.",
    ).field()

    def tags(self) -> dict[str, Any]:
        """A folder's path gives way to what its weights are."""
        tags = changed_options(self) | {"weights": find_weights(self.weights).tag}
        if tags["weights"] == DEFAULT_WEIGHTS:
            del tags["weights"]
        return tags

    def columns(self) -> list[Column]:
        shape = find_weights(self.weights).shape
        columns = []
        for tokens, layer, prior in parts_of(shape.depth):
            part = f"{tokens}{layer}"
            for unit in range(shape.width):
                meaning = f"unit {unit} of {_MEANINGS[tokens]}, in layer {layer}"
                columns.append(Column(f"deep_{part}_{unit}", part=part, meaning=meaning, prior=prior))
        return columns

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.deep.network import load_network
        from texturekit.features.deep.pooling import measure

        return measure(load_network(self.weights), self.patches, images)

    def prepare(self) -> None:
        from texturekit.features.deep.network import load_network

        load_network(self.weights)

    def fingerprint(self) -> str:
        return find_weights(self.weights).sha256
