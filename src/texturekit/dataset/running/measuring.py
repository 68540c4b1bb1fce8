"""The work of measuring a source, and of making the thumbnail that finds its copies."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map
from texturekit.dataset.running.pieces import Cutter, Origin, Piece
from texturekit.dataset.running.work import (
    Failure,
    ImageWork,
    Item,
    failure,
    pack_arrays,
    unpack_arrays,
    unpack_form,
)
from texturekit.dataset.zoom import zoomed
from texturekit.features.request import JobError, Request
from texturekit.features.settings import Settings
from texturekit.image.image import Form, Image
from texturekit.io.labels.masks import load_mask
from texturekit.io.labels.regions import load_regions
from texturekit.io.rasters import load_image
from texturekit.io.sources import Source

_WAITING_PIXELS = 2**18  # small images are measured together, up to about this many pixels
_MOST_VALUES = 2**22  # 32 MB; an image with more is streamed


class Measured(NamedTuple):
    """Rows of one image, with an origin for each. `form` is the image's, and `thumbnail` finds its copies."""

    values: np.ndarray
    origins: Sequence[Origin]
    form: Form
    thumbnail: np.ndarray | None = None
    notice: str = ""


class TooManyRows(NamedTuple):
    """The source's rows must be streamed, by `stream_source`."""

    form: Form


Outcome = Measured | Failure | TooManyRows


@dataclass(frozen=True)
class Measuring(ImageWork[Measured | TooManyRows]):
    """Measure the features of each piece of a source.

    With `zooms`, the rows are those of zoomed copies: one for each factor, for each piece in turn.
    """

    zooms: tuple[float, ...] = ()
    thumbnails: bool = False

    @property
    def activity(self) -> str:
        return "Measuring zoomed copies" if self.zooms else "Measuring"

    def thumbnail(self, image: Image) -> np.ndarray | None:
        return _thumbnail(image) if self.thumbnails else None

    def compute_batch(self, items: list[Item]) -> list[Outcome]:
        outcomes: dict[int, Outcome] = {}
        waiting: dict[int, _Whole] = {}
        pixels = 0
        for position, (source, _) in enumerate(items):
            try:
                cutter = open_source(source, self.request)
                if cutter.regions is None and cutter.tile is None:
                    waiting[position] = _whole(cutter)
                    pixels += cutter.image.pixels.size
                else:
                    outcomes[position] = _measure_in_pieces(cutter, self)
            except Exception as error:
                outcomes[position] = failure(error)
            if waiting and (pixels >= _WAITING_PIXELS or position == len(items) - 1):
                outcomes.update(zip(waiting, _measure_whole(list(waiting.values()), self), strict=True))
                waiting = {}
                pixels = 0
        return [outcomes[position] for position in range(len(items))]

    def fingerprint(self) -> str:
        return repr((self.request.fingerprint(), self.zooms))

    def pack(self, value: Measured | TooManyRows) -> bytes | None:
        if isinstance(value, TooManyRows):
            return None
        arrays = {"values": value.values} | ({} if value.thumbnail is None else {"thumbnail": value.thumbnail})
        return pack_arrays(arrays, [list(value.form), list(map(tuple, value.origins)), value.notice])

    def unpack(self, packed: bytes) -> Measured | None:
        arrays, (form, places, notice) = unpack_arrays(packed)
        if self.thumbnails and "thumbnail" not in arrays:
            return None
        origins = [Origin(*place) for place in places]
        return Measured(arrays["values"], origins, unpack_form(form), arrays.get("thumbnail"), notice)


class Signing(ImageWork[np.ndarray]):
    """Make the thumbnail that `Measuring` makes, whether or not the features can measure the image."""

    @property
    def activity(self) -> str:
        return "Looking for copies"

    def compute(self, source: Source, argument: None) -> np.ndarray:
        cutter = open_source(source, self.request, checked=False)
        is_whole = cutter.regions is None and cutter.tile is None
        return _thumbnail(cutter.whole().trimmed() if is_whole else cutter.image)

    def fingerprint(self) -> str:
        return repr(self.request)

    def pack(self, value: np.ndarray) -> bytes:
        return value.tobytes()

    def unpack(self, packed: bytes) -> np.ndarray:
        return np.frombuffer(packed, np.int8)


def _thumbnail(image: Image) -> np.ndarray:
    """Its kernels load only for a job that looks for copies, which `predict` does not."""
    from texturekit.dataset.copies.thumbnails import thumbnail

    return thumbnail(image)


def stream_source(work: Measuring, source: Source) -> Iterator[Measured]:
    """The rows of an image's regions or tiles, a few at a time."""
    cutter = open_source(source, work.request)
    return _measure_batches(cutter, [cut for _, cut in cutter.batches()], work)


def mask_value_of(source: Source, request: Request) -> int | str | None:
    """Return the value of the source's mask that marks its valid pixels, or None if every value but 0 does."""
    if source.mask is None and request.mask_value is not None:
        raise JobError("mask_value picks a value of the mask, and there is no mask; give one with --mask")
    return request.mask_value if source.mask_value in (None, "") else source.mask_value


def open_source(source: Source, request: Request, checked: bool = True) -> Cutter:
    """Read a source's image, mask and regions. If `checked`, refuse an image that the features cannot measure."""
    if source.fault:
        raise InputError(source.fault)
    image = load_image(source.item, request.reading)
    settings = request.settings_for(image.form) if checked else request.presumed
    if checked:
        settings.check(image)
    value = mask_value_of(source, request)
    mask = None if source.mask is None else load_mask(source.mask, image, value)
    regions = None if source.regions is None else load_regions(source.regions, image)
    return Cutter(image, settings, mask, regions, request.tile)


class _Whole(NamedTuple):
    image: Image
    form: Form
    settings: Settings
    notice: str


def _whole(cutter: Cutter) -> _Whole:
    image = cutter.whole().trimmed()
    cutter.settings.check_pixels(image)
    return _Whole(image, cutter.image.form, cutter.settings, cutter.settings.notice(cutter.image))


def _measure_whole(images: list[_Whole], work: Measuring) -> list[Outcome]:
    """Together if they can be, and singly where they differ in kind or one of them fails."""
    settings = images[0].settings
    if all(each.settings is settings for each in images):
        try:
            values = _measure([each.image for each in images], settings, work.zooms)
            count = len(work.zooms) or 1
            return [
                Measured(
                    rows, (Origin(size=_size(each.image)),) * count, each.form, work.thumbnail(each.image), each.notice
                )
                for rows, each in zip(values.reshape(len(images), count, -1), images, strict=True)
            ]
        except Exception as error:
            if len(images) == 1:
                return [failure(error)]
    return [outcome for each in images for outcome in _measure_whole([each], work)]


def _measure_in_pieces(cutter: Cutter, work: Measuring) -> Measured | TooManyRows:
    cutter.settings.check_pixels(cutter.image if cutter.mask is None else cutter.image.within(cutter.mask))
    counts, cuts = zip(*cutter.batches(), strict=True)
    if sum(counts) * (len(work.zooms) or 1) * len(cutter.settings.columns) > _MOST_VALUES:
        return TooManyRows(cutter.image.form)
    parts = list(_measure_batches(cutter, cuts, work))
    origins = [origin for part in parts for origin in part.origins]
    return parts[0]._replace(values=np.concatenate([part.values for part in parts]), origins=origins)


def _measure_batches(cutter: Cutter, cuts: Sequence[Callable[[], list[Piece]]], work: Measuring) -> Iterator[Measured]:
    small = work.thumbnail(cutter.image)
    notice = cutter.settings.notice(cutter.image)

    def measure(cut: Callable[[], list[Piece]]) -> Measured:
        places, images = zip(*cut(), strict=True)
        origins = [place._replace(size=_size(image)) for place, image in zip(places, images, strict=True)]
        repeated = [origin for origin in origins for _ in work.zooms] if work.zooms else origins
        return Measured(_measure(images, cutter.settings, work.zooms), repeated, cutter.image.form, small, notice)

    return ordered_map(measure, cuts)


def _size(image: Image | None) -> float:
    """Return the area or volume of the valid pixels: in the file's unit, or else in pixels."""
    if image is None:
        return 0.0
    count = math.prod(image.shape) if image.valid is None else np.count_nonzero(image.valid)
    return float(count * math.prod(image.grid.spacing or ()))


def _measure(images: Sequence[Image | None], settings: Settings, zooms: tuple[float, ...]) -> np.ndarray:
    if not zooms:
        return settings.measure(images)
    # A factor at a time, so that copies of one size are measured in stacks.
    by_factor = [settings.measure([image and zoomed(image, factor) for image in images]) for factor in zooms]
    return np.stack(by_factor, axis=1).reshape(len(images) * len(zooms), -1)
