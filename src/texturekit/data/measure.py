"""From one source to its rows of features."""

import os
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
import orjson

from texturekit._core.parallel import ordered_map, spans
from texturekit.features.settings import Settings
from texturekit.image.image import Form, Image, as_image
from texturekit.image.regions import checked_labels, region_boxes, region_picture
from texturekit.io.images.medical import read_dicom
from texturekit.io.images.reading import failure_reason, read_marks, read_mask, read_scan
from texturekit.io.images.scan import array_band
from texturekit.io.sources import Source

_GROUP_PIXELS = 2**18


class Measured(NamedTuple):
    """A row of `values` for the image, or one for each of its `regions`."""

    values: np.ndarray
    form: Form
    regions: tuple[int, ...] = ()

    def pack(self) -> bytes:
        return orjson.dumps([self.form.shape, self.form.depth, self.regions]) + b"\n" + self.values.tobytes()

    @classmethod
    def unpack(cls, packed: bytes) -> Self:
        head, _, values = packed.partition(b"\n")
        shape, depth, regions = orjson.loads(head)
        return cls(np.frombuffer(values).reshape(len(regions) or 1, -1), Form(tuple(shape), depth), tuple(regions))


Outcome = Measured | str
"""A measurement, or the reason why there is none."""


def measure_sources(settings: Settings, volume: bool, sources: list[Source]) -> list[Outcome]:
    """Small pictures wait, and are measured together."""
    outcomes: dict[int, Outcome] = {}
    waiting: dict[int, Image] = {}
    pixels, mask_reader = 0, lru_cache(maxsize=1)(read_mask)  # one mask often serves every image
    for position, source in enumerate(sources):
        try:
            picture = load_picture(source, next(iter(settings.bands), None), volume, mask_reader)
            settings.check(picture)
            if source.regions is None:
                waiting[position] = picture.trimmed()
                pixels += picture.pixels.size
            else:
                outcomes[position] = _measure_regions(picture, source.regions, settings)
        except Exception as error:  # decoders raise all kinds, and one bad file must not end the job
            outcomes[position] = failure_reason(error)
        if waiting and (pixels >= _GROUP_PIXELS or position == len(sources) - 1):
            outcomes.update(zip(waiting, _measure_whole(list(waiting.values()), settings), strict=True))
            waiting, pixels = {}, 0
    return [outcomes[position] for position in range(len(sources))]


def is_path(item: Any) -> bool:
    return isinstance(item, str | os.PathLike)


def load_picture(
    source: Source, band: int | None = None, volume: bool = False, mask_reader: Callable[[str], np.ndarray] = read_mask
) -> Image:
    """`volume` says what an array is. A file says so itself."""
    mask = mask_reader(os.fspath(source.mask)) if is_path(source.mask) else source.mask
    if source.slices:
        return read_dicom(source.slices, band).picture(mask)
    if is_path(source.image):
        return read_scan(os.fspath(source.image), band).picture(mask)
    pixels = source.image if band is None else array_band(source.image, band, volume)
    return as_image(pixels, mask, volume=volume)


def _measure_whole(pictures: list[Image], settings: Settings) -> list[Outcome]:
    try:
        rows = settings.measure(pictures)
    except MemoryError as error:
        return [failure_reason(error)] * len(pictures)
    return [Measured(row[None], picture.form) for row, picture in zip(rows, pictures, strict=True)]


def _measure_regions(picture: Image, regions: Any, settings: Settings) -> Measured:
    ids = checked_labels(read_marks(os.fspath(regions)) if is_path(regions) else regions, picture.shape)
    names, boxes = region_boxes(ids)

    def measure(group: slice) -> np.ndarray:
        members = zip(names[group].tolist(), boxes[group].tolist(), strict=True)
        return settings.measure([region_picture(picture, ids, *region) for region in members])

    largest = int(np.diff(boxes).prod(axis=1).max())
    groups = spans(len(names), min(1 + 16 * _GROUP_PIXELS // largest, 128))
    return Measured(np.concatenate(list(ordered_map(measure, groups))), picture.form, tuple(names.tolist()))
