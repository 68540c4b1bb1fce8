"""The `deep` set: pooled tokens of a pretrained vision transformer, DINOv2 (Oquab et al., 2023)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from texturekit._core.columns import Column
from texturekit.features.base import Family
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, checked_source, find_weights, layer_at
from texturekit.features.options import Option, changed_options, whole

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image

WEIGHTS = Option(
    DEFAULT_WEIGHTS,
    str,
    checked_source,
    "NAME|FOLDER",
    "The network of deep: facebook/dinov2-SIZE or facebook/dinov2-with-registers-SIZE, where SIZE is small, base or "
    "large; or a folder with the files of one.",
)

_TRAINED_PATCHES = 37**2  # DINOv2 never saw more
_MEANINGS = {"class": "the network's summary of the image", "patches": "the mean over the network's patches"}

# The kernel weight of each part, by its kind of token and its layer of twelve. What the network has learnt holds on new
# specimens, where hand-made features often fail. So beside `multiscale`, these have nearly 90 % of all the weight.
_PRIORS = {
    ("class", 12): 6.0,
    ("class", 10): 1.0,  # it still knows the size of things, which the last layer has learnt to ignore
    ("patches", 6): 4.0,
    ("patches", 9): 4.0,
    ("patches", 11): 4.0,  # the last layer's do no better, and so need not be computed
}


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
        """Name the weights by their content, and never by their folder."""
        weights = find_weights(self.weights)
        tags = changed_options(self) | {"weights": weights.tag}
        if weights.scales_each_token:
            tags["rounding"] = "token"
        if tags["weights"] == DEFAULT_WEIGHTS:
            del tags["weights"]
        return tags

    def columns(self) -> list[Column]:
        width = find_weights(self.weights).architecture.width
        columns = []
        for (tokens, layer), prior in self._parts().items():
            part = f"{tokens}{layer}"
            for unit in range(width):
                meaning = f"unit {unit} of {_MEANINGS[tokens]}, in layer {layer}"
                columns.append(Column(f"deep_{part}_{unit}", part=part, meaning=meaning, prior=prior))
        return columns

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        from texturekit.features.deep.backbone import load_backbone
        from texturekit.features.deep.measure import measure

        return measure(load_backbone(self.weights), self.patches, list(self._parts()), images)

    def prepare(self) -> None:
        from texturekit.features.deep.backbone import load_backbone

        load_backbone(self.weights)

    def fingerprint(self) -> str:
        return find_weights(self.weights).fingerprint

    def _parts(self) -> dict[tuple[str, int], float]:
        """Return `_PRIORS`, with each layer at the same share of this network's depth."""
        depth = find_weights(self.weights).architecture.depth
        parts: dict[tuple[str, int], float] = {}
        for (tokens, layer), prior in _PRIORS.items():
            parts.setdefault((tokens, layer_at(layer, depth)), prior)
        return parts
