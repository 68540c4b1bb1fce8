"""From what a Python caller passes as images, masks and regions to sources."""

import os
from collections.abc import Iterable
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.features.request import Request
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source, Sources

_COLOUR_AXIS = (3, 4)  # RGB and RGBA


def as_sources(
    images: Any, request: Request, masks: Any = None, regions: Any = None, expand: bool = False
) -> list[Source]:
    """`images` is one file, folder or manifest, or a list of arrays or paths. `masks` and `regions` match it.

    Each entry of a list is one image, and so a folder there is a volume's slices, unless `expand`.
    """
    if is_path(images):
        return list(find_sources([images], request, masks, regions))
    items = _as_list(images, request)
    if not items:
        raise InputError("there are no images: the list is empty")
    if expand and all(map(is_path, items)) and all(item is None or is_path(item) for item in (masks, regions)):
        return list(find_sources(items, request, masks, regions))
    own_masks = _one_each("masks", _cells(images, "mask") if masks is None else masks, items, request)
    own_regions = _one_each("regions", _cells(images, "regions") if regions is None else regions, items, request)
    values = _cells(images, "mask_value") or [None] * len(items)
    return [
        Source(image, mask=mask, regions=labels, mask_value=value)
        for image, mask, labels, value in zip(items, own_masks, own_regions, values, strict=True)
    ]


def _cells(images: Any, column: str) -> list[Any] | None:
    """A DataFrame with a `path` column is a manifest, and can name masks and regions as a file does."""
    if not {"path", column} <= set(getattr(images, "columns", ())):
        return None
    return [None if missing else cell for cell, missing in zip(images[column], images[column].isna(), strict=True)]


def find_sources(
    inputs: Iterable[Any], request: Request, masks: Any = None, regions: Any = None, group_by: str | None = None
) -> Sources:
    """The images of some files, folders and manifests."""
    if not all(item is None or is_path(item) for item in (masks, regions)):
        raise InputError("when images is one path, masks and regions must be paths too; or pass lists")
    return Sources(list(inputs), masks, regions, request.volume, group_by, request.mask_value)


def _one_each(what: str, given: Any, images: list[Any], request: Request) -> list[Any]:
    if given is None:
        return [None] * len(images)
    if is_path(given):
        if os.path.isdir(given) and all(map(is_path, images)):
            paired = find_sources(images, request, **{what: given})
            if len(paired) == len(images):
                return [source.mask if what == "masks" else source.regions for source in paired]
        return [given] * len(images)
    one = isinstance(given, np.ndarray) and _is_one_image(given, 2 + request.volume)
    items = [given] if one or not isinstance(given, Iterable) else list(given)
    if len(items) != len(images):
        raise InputError(f"there are {len(images)} images but {len(items)} {what}; give one for each")
    return items


def _as_list(images: Any, request: Request) -> list[Any]:
    """A list, a column of paths, a stack of arrays, or one image."""
    if hasattr(images, "columns"):
        images = images["path"] if "path" in images.columns else images.to_numpy()
    if hasattr(images, "getbands"):  # a Pillow image
        return [images]
    if not isinstance(images, Iterable):
        raise InputError(f"images must be a list of arrays or paths, not {type(images).__name__}")
    if not isinstance(images, np.ndarray):
        return list(images)
    if images.dtype.kind in "OU":
        return list(images[:, 0] if images.shape[1:] == (1,) else images)
    axes = 2 + request.volume
    if request.channel_axis is not None:
        return [images] if images.ndim <= axes + 1 else list(images)
    if _is_one_image(images, axes):
        return [images]
    if images.ndim == axes + 1 and len(images) in _COLOUR_AXIS:
        raise InputError(
            f"an array of shape {images.shape} could be {len(images)} grey images, or one image with its channels "
            "first; pass list(array) for the first reading, or channel_axis=0 for the second"
        )
    return list(images)


def _is_one_image(array: np.ndarray, axes: int) -> bool:
    has_colour = array.ndim == axes + 1 and array.shape[-1] in _COLOUR_AXIS
    return array.dtype.kind not in "OU" and (array.ndim == axes or has_colour)
