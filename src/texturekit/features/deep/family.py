"""The `deep` set."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from texturekit._core.columns import Column
from texturekit.features.base import Family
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

# Early layers tell fine grain, and late ones tell materials. The last is left out, as its patches add nothing to
# those of the one before, and need not be computed then.
_POOLED_TWELFTHS = (6, 9, 11)

# What the network has learnt holds on new specimens, where hand-made features often fail. Beside `multiscale`, these
# give the class token and the patches about 45 % of the trust each, until held-out rows show better.
_CLASS_PRIOR = 9.0
_PATCH_PRIOR = 3.0


@dataclass(frozen=True)
class Deep(Family):
    name = "deep"
    sets = ("deep",)
    least_side = 4
    sees_colour = True

    weights: str = WEIGHTS.field()
    patches: int = Option(
        256, int, whole(16, 1369), "N", "The most patches in which the network sees an image. Its time follows them."
    ).field()

    @property
    def layers(self) -> list[int]:
        """Those whose patch tokens are pooled, counted from 1."""
        depth = find_weights(self.weights).shape.depth
        return sorted({max(depth * twelfths // 12, 1) for twelfths in _POOLED_TWELFTHS})

    def tags(self) -> dict[str, Any]:
        """A folder's path gives way to what its weights are."""
        tags = changed_options(self) | {"weights": find_weights(self.weights).tag}
        if tags["weights"] == DEFAULT_WEIGHTS:
            del tags["weights"]
        return tags

    def columns(self) -> list[Column]:
        parts = [("class", _CLASS_PRIOR, "the network's summary of the image")]
        for layer in self.layers:
            parts.append((f"layer{layer}", _PATCH_PRIOR, f"the mean over patches in the network's layer {layer}"))
        return [
            Column(f"deep_{part}_{unit}", part=part, meaning=f"unit {unit} of {meaning}", prior=prior)
            for part, prior, meaning in parts
            for unit in range(find_weights(self.weights).shape.width)
        ]

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.deep.network import load_network
        from texturekit.features.deep.pooling import measure

        return measure(load_network(self.weights), self.layers, self.patches, images)

    def prepare(self) -> None:
        from texturekit.features.deep.network import load_network

        load_network(self.weights)

    def fingerprint(self) -> str:
        return find_weights(self.weights).sha256
