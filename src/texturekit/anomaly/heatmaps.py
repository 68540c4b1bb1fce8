"""Heat maps as image files."""

import os
from collections import Counter
from collections.abc import Sequence

import numpy as np

from texturekit.anomaly.heat import Heat
from texturekit.io.atomic import SOFTWARE, PathLike, replacing
from texturekit.io.images.files import GDAL_ENDINGS, TIFF_ENDINGS
from texturekit.io.rasters import Raster
from texturekit.io.sources import file_stem
from texturekit.io.writing import tiff_writer


def heatmap_names(images: Sequence[str]) -> list[str]:
    """Each image's path below the folder that holds them all, as a PNG; or as a TIFF, for a format of large scenes.

    No two names are alike, even to a file system that ignores case.

    >>> heatmap_names(["a.png", "a.jpg", "b.jpg", "c.tiff", "b.jpg"])
    ['a.png.png', 'a.jpg.png', 'b.png', 'c.tif', 'b_2.png']
    """
    paths = [os.path.splitdrive(os.path.abspath(image))[1] for image in images]
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    whole = [os.path.relpath(path, top) for path in paths]
    stems = {name: os.path.join(os.path.dirname(name), file_stem(name)) for name in whole}
    sharing = Counter(stem.casefold() for stem in stems.values())
    names = []
    taken = set()
    for name in whole:
        stem = stems[name] if sharing[stems[name].casefold()] == 1 else name
        ending = ".tif" if name.lower().endswith(TIFF_ENDINGS + GDAL_ENDINGS) else ".png"
        candidate = stem + ending
        number = 1
        while candidate.casefold() in taken:  # a manifest can list one image with several masks
            number += 1
            candidate = f"{stem}_{number}{ending}"
        taken.add(candidate.casefold())
        names.append(candidate)
    return names


def as_bytes(heat: np.ndarray) -> np.ndarray:
    """1 + 254 h² / (1 + h²), rounded. So 128 is the threshold, and 0 is left for a pixel that does not count."""
    squares = np.square(heat)
    levels = 1.5 + 254 * squares / (1 + squares)
    return np.fmax(levels, 0).astype(np.uint8)


def write_heatmap(path: PathLike, heat: Heat, raster: Raster) -> None:
    """An 8-bit grey image of the raster's size. A TIFF is written in strips, and lies where the raster does."""
    if os.fspath(path).endswith(".tif"):
        with tiff_writer(path, raster, ["heat"], np.uint8) as write:
            for first_row, strip in heat.strips(raster):
                write(first_row, as_bytes(strip)[None])
        return
    from PIL import Image, PngImagePlugin

    pixels = np.concatenate([as_bytes(strip) for _, strip in heat.strips(raster)])
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Software", SOFTWARE)
    with replacing(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG", pnginfo=tags, compress_level=1)
