"""All the feature maps of one tile of an image or a volume."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from texturekit.features.deep.backbone import load_backbone
from texturekit.features.deep.measure import black_and_white
from texturekit.features.deep.tokens import TOKEN_LEVEL, TOKEN_REACH, TOKEN_STEP, token_maps
from texturekit.features.pixels.planes import (
    N_DEPTH_PLANES,
    Tones,
    channel_values,
    depth_planes,
    depth_reach,
    depth_sigmas,
    mixed_planes,
    sample_pixels,
)
from texturekit.features.pixels.pyramid import Kind, Maps, pyramid_maps, reach
from texturekit.image.grid import Box
from texturekit.image.image import Image
from texturekit.image.tiling import Tile, even_cores, tiles
from texturekit.io.rasters import Raster

# Callers may smooth what they make of the maps over 48 pixels more, on a grid of 16 pixels.
_LEAST_MARGIN = 96
_LEAST_STEP = 16
_LIGHT = Tones(np.array(-2.5), np.array(5.0))  # shows components of bands to the network from 0 to 1


class Scene(NamedTuple):
    """What every tile must know of its whole image, so that all tiles agree."""

    tones: Tones
    exposure: tuple[float, float]  # the values that the network sees as black and white
    depth_sigmas: tuple[float, ...] | None  # None for a flat image

    @classmethod
    def of(cls, raster: Raster, sample: np.ndarray) -> Self:
        sigmas = depth_sigmas(raster.grid) if len(raster.shape) == 3 else None
        return cls(Tones.of(sample), black_and_white(Image(sample)), sigmas)


@dataclass(frozen=True, eq=False)
class MapMaker:
    """How an image's pixels become feature maps.

    Attributes
    ----------
    mixing : turns standardised channels into planes, shaped (plane, channel).
    n_textured : how many of the planes, from the first, get every map.
    is_volume : whether a slice's neighbours add maps.
    tones : what standardises every image; None if each is standardised by its own.
    weights : the backbone's name or folder; None for no tokens.
    token_axes : what the tokens are projected on; None keeps them whole.
    """

    mixing: np.ndarray
    n_textured: int
    is_volume: bool
    tones: Tones | None
    weights: str | None = None
    token_axes: np.ndarray | None = None

    def scene(self, raster: Raster) -> Scene:
        return Scene.of(raster, sample_pixels(raster, self.mixing.shape[1]))

    def kinds(self, levels: range) -> list[tuple[Kind, int]]:
        """Return the kind and the level of each map, in the order of `values_at`."""
        n_minor = len(self.mixing) - self.n_textured + N_DEPTH_PLANES * self.is_volume
        kinds = list(_pyramid_kinds(self.n_textured, n_minor, levels))
        if self.token_axes is not None and TOKEN_LEVEL in levels:
            kinds += [("token", TOKEN_LEVEL)] * (len(self.token_axes) * self.token_axes.shape[2])
        return sorted(kinds, key=lambda kind: kind[1])

    def cores(self, shape: tuple[int, ...], side: int, slices: int = 1) -> list[Box]:
        """Cut an image into boxes of about `side` pixels, and of so many slices if it is a volume."""
        if self.weights is not None:  # so that few of the network's windows serve two boxes
            side = max(round(side / TOKEN_STEP), 1) * TOKEN_STEP
        sides = [
            slices,
            *(even_cores(length, side, _LEAST_STEP) if self.weights is None else side for length in shape[-2:]),
        ]
        return [tile.core for tile in tiles(shape, sides[-len(shape) :])]

    def tile(self, core: Box, shape: tuple[int, ...], scene: Scene, levels: range) -> Tile:
        """Return a box with a margin so wide that its maps are those of the whole image."""
        margin = max(reach(levels[-1]), _LEAST_MARGIN, TOKEN_REACH * self._has_tokens(levels))
        step = max(2 ** levels[-1], _LEAST_STEP)
        (flat,) = tiles(shape[-2:], [[span] for span in core[-2:]], margin, align=step)
        if scene.depth_sigmas is None:
            return flat
        (slab,) = tiles(shape[:1], [core[:1]], depth_reach(scene.depth_sigmas))
        return Tile(slab.box + flat.box, core)

    def maps(self, image: Image, tile: Tile, scene: Scene, levels: range) -> Iterator[Maps]:
        """Yield the maps over a tile's box: once for a flat image, and for each slice in the core of a volume."""
        values = channel_values(image, self.mixing.shape[1])
        tones = self.tones or scene.tones
        if scene.depth_sigmas is None:
            planes = list(mixed_planes(values, image.valid, tones, self.mixing))
            yield self._flat_maps(planes, values, image.valid, tile, scene, levels)
            return
        valid = [None] * len(values) if image.valid is None else list(image.valid)
        slices = [mixed_planes(*each, tones, self.mixing) for each in zip(values, valid, strict=True)]
        has_data = [each is None or each.any() for each in valid]
        for position in range(len(slices))[tile.inner[0]]:
            firsts = [each[0] if has_data[number] or number == position else None for number, each in enumerate(slices)]
            planes = [*slices[position], *depth_planes(firsts, position, scene.depth_sigmas)]
            yield self._flat_maps(planes, values[position], valid[position], tile, scene, levels)

    def _flat_maps(
        self,
        planes: list[np.ndarray],
        values: np.ndarray,
        valid: np.ndarray | None,
        tile: Tile,
        scene: Scene,
        levels: range,
    ) -> Maps:
        found: dict[int, list[np.ndarray]] = {level: [] for level in levels}
        for each in pyramid_maps(planes[: self.n_textured], planes[self.n_textured :], levels):
            found[each.level].append(each.values)
        if self._has_tokens(levels):
            assert self.weights
            light = self._light(values, valid, scene)
            backbone = load_backbone(self.weights)
            found[TOKEN_LEVEL] += list(token_maps(backbone, light, tile.box[-2:], tile.core[-2:], self.token_axes))
        return {level: np.stack(maps) for level, maps in found.items()}

    def _light(self, values: np.ndarray, valid: np.ndarray | None, scene: Scene) -> np.ndarray:
        """Return what the network sees: a grey or RGB image as it is, and of other bands their first components."""
        n_channels = values.shape[-1]
        if self.n_textured > 1:
            planes = _LIGHT.apply(mixed_planes(values, valid, scene.tones, self.mixing[np.arange(3) % self.n_textured]))
        else:
            black, white = (np.full(n_channels, value) for value in scene.exposure)
            planes = mixed_planes(values, valid, Tones(black, white - black), np.eye(n_channels))
        return np.ascontiguousarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1), np.float32).clip(
            0, 1
        )

    def _has_tokens(self, levels: range) -> bool:
        return self.weights is not None and TOKEN_LEVEL in levels


@lru_cache(maxsize=64)
def _pyramid_kinds(n_textured: int, n_minor: int, levels: range) -> tuple[tuple[Kind, int], ...]:
    blank = np.zeros((1, 1), np.float32)
    return tuple((each.kind, each.level) for each in pyramid_maps([blank] * n_textured, [blank] * n_minor, levels))
