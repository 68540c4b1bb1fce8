"""From one source to its rows of features."""

import os
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from texturekit._errors import InputError
from texturekit._parallel import batches, ordered_map
from texturekit.features.regions import checked_labels, region_boxes, region_pictures
from texturekit.features.sets import Settings
from texturekit.image.picture import Picture, as_picture
from texturekit.io.images import failure_reason, read_marks, read_mask, read_scan
from texturekit.io.medical import read_dicom
from texturekit.io.scan import array_band
from texturekit.io.sources import Source


class Measured(NamedTuple):
    """A row of `values` for the image, or one for each of its `regions`."""

    values: np.ndarray
    shape: tuple[int, ...]
    regions: tuple[int, ...] = ()

    def pack(self) -> bytes:
        return orjson.dumps(self[1:]) + b"\n" + self.values.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        head, _, values = packed.partition(b"\n")
        shape, regions = orjson.loads(head)
        return cls(np.frombuffer(values).reshape(len(regions) or 1, -1), tuple(shape), tuple(regions))


Outcome = Measured | str
"""A measurement, or the reason why there is none."""


def measure_sources(settings: Settings, volume: bool, sources: list[Source]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    for source in sources:
        try:
            picture = load_picture(source, settings.band, volume)
        except Exception as error:  # decoders raise all kinds, and one bad file must not end the job
            outcomes.append(failure_reason(error))
            continue
        try:
            outcomes.append(_measure(picture, source.regions, settings))
        except (InputError, MemoryError) as error:
            outcomes.append(failure_reason(error))
    return outcomes


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def load_picture(source: Source, band: int | None = None, volume: bool = False) -> Picture:
    """`volume` says what an array is. A file says so itself."""
    mask = read_mask(os.fspath(source.mask)) if is_path(source.mask) else source.mask
    if source.slices:
        return read_dicom(source.slices, band).picture(mask)
    if is_path(source.image):
        return read_scan(os.fspath(source.image), band).picture(mask)
    pixels = source.image if band is None else array_band(source.image, band, volume)
    return as_picture(pixels, mask, volume=volume)


def _measure(picture: Picture, regions: Any, settings: Settings) -> Measured:
    settings.check(picture)
    if regions is None:
        trimmed = picture.trimmed()
        return Measured(settings.measure(trimmed)[None], trimmed.shape)
    ids = checked_labels(read_marks(os.fspath(regions)) if is_path(regions) else regions, picture.shape)
    boxes = region_boxes(ids)
    parts = ordered_map(partial(_measure_regions, picture, ids, settings), batches(boxes, 256))
    return Measured(np.concatenate(list(parts)), picture.shape, tuple(name for name, _ in boxes))


def _measure_regions(
    picture: Picture, ids: np.ndarray, settings: Settings, boxes: list[tuple[int, tuple[slice, ...]]]
) -> np.ndarray:
    values = np.full((len(boxes), len(settings.columns)), np.nan)
    for row, region in enumerate(region_pictures(picture, ids, boxes)):
        if region is not None:
            values[row] = settings.measure(region)
    return values
