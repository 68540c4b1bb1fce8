"""The work of measuring a source, and of making the thumbnail that finds its copies."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map
from texturekit.dataset.running.large import BoxCutter, check_whole_size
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
from texturekit.image.grid import Gridded, whole_box
from texturekit.image.image import Form, Image, Surroundings, bounding_box
from texturekit.image.normalising import Standard
from texturekit.io.labels.masks import load_mask, mask_reader
from texturekit.io.labels.regions import Regions, load_regions
from texturekit.io.rasters import Raster, check_fourth_band, load_image
from texturekit.io.slides import GLASS_NOTICE, choose_scaling, hides_glass, tissue_cells, tissue_in
from texturekit.io.sources import Source

_WAITING_PIXELS = 2**18  # small images are measured together, up to about this many pixels
_MOST_VALUES = 2**22  # 32 MB; an image with more is streamed
_MOST_HELD = 2**24  # pixels. Of a larger image on disk, only the boxes that are measured are read
_LEAST_SCAN = 2**17  # voxels; a smaller volume is converted whole sooner than a box of it is read
MOST_LEARNT_TILES = 1000  # of a large image. More add little to its mean, and a hundred slides still fit in memory

_CUBIC_NOTICE = "cubic interpolation is not used: a pyramid level that fits is taken as it is, and a slide is averaged"
_PARTS_NOTICE = "its regions are a mask with one value, so each connected part is a region; --mask measures them as one"
_SAMPLED_NOTICE = "of a large image, {:,} tiles are taken at random, to bound the memory; extract and predict take all"


class Measured(NamedTuple):
    """Rows of one image, with an origin for each. `form` is the image's, and `thumbnail` finds its copies.

    `notices` has a place for each kind of notice, which is empty if it does not apply.
    """

    values: np.ndarray
    origins: Sequence[Origin]
    form: Form
    thumbnail: np.ndarray | None = None
    notices: tuple[str, ...] = ()


class TooManyRows(NamedTuple):
    """The source's rows must be streamed, by `stream_source`."""

    form: Form


Outcome = Measured | Failure | TooManyRows


@dataclass(frozen=True)
class Measuring(ImageWork[Measured | TooManyRows]):
    """Measure the features of each piece of a source.

    With `zooms`, the rows are those of zoomed copies: one for each factor, for each piece in turn. `most_tiles` bounds
    the tiles of an image that is too large to hold.
    """

    zooms: tuple[float, ...] = ()
    thumbnails: bool = False
    most_tiles: int | None = None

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
                cutter = open_source(source, self.request, most_tiles=self.most_tiles)
                if cutter.regions is None and cutter.tile is None:
                    waiting[position] = _whole(cutter)
                    pixels += cutter.header.pixels.size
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
        return repr((self.request.fingerprint(), self.zooms, self.request.tile and self.most_tiles))

    def pack(self, value: Measured | TooManyRows) -> bytes | None:
        if isinstance(value, TooManyRows):
            return None
        arrays = {"values": value.values} | ({} if value.thumbnail is None else {"thumbnail": value.thumbnail})
        return pack_arrays(arrays, [list(value.form), list(map(tuple, value.origins)), value.notices])

    def unpack(self, packed: bytes) -> Measured | None:
        arrays, (form, places, notices) = unpack_arrays(packed)
        if self.thumbnails and "thumbnail" not in arrays:
            return None
        origins = [Origin(*place) for place in places]
        return Measured(arrays["values"], origins, unpack_form(form), arrays.get("thumbnail"), tuple(notices))


class Signing(ImageWork[np.ndarray]):
    """Make the thumbnail that `Measuring` makes, whether or not the features can measure the image."""

    @property
    def activity(self) -> str:
        return "Looking for copies"

    def compute(self, source: Source, argument: None) -> np.ndarray:
        cutter = open_source(source, self.request, checked=False)
        is_whole = cutter.regions is None and cutter.tile is None
        return _thumbnail(cutter.whole().trimmed() if is_whole else cutter.overview())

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
    cutter = open_source(source, work.request, most_tiles=work.most_tiles)
    return _measure_batches(cutter, [cut for _, cut in cutter.batches()], work)


def mask_value_of(source: Source, request: Request) -> int | str | None:
    """Return the value of the source's mask that marks its valid pixels, or None if every value but 0 does."""
    if source.mask is None and request.mask_value is not None:
        raise JobError("mask_value picks a value of the mask, and there is no mask; give one with --mask")
    return request.mask_value if source.mask_value in (None, "") else source.mask_value


def open_source(
    source: Source, request: Request, checked: bool = True, most_tiles: int | None = None
) -> Cutter | BoxCutter:
    """Open a source's image, mask and regions. If `checked`, refuse an image that the features cannot measure.

    An image is read whole, unless it is large and on disk, or a level of its pyramid serves, or it is averaged.
    """
    if source.fault:
        raise InputError(source.fault)
    item = source.item
    if not request.follows_a_model:
        check_fourth_band(item, request.reading)
    raster = None if type(item) is np.ndarray else Raster(item, request.reading)
    takes_all = source.mask is not None or source.regions is not None
    skips_glass = raster is not None and not takes_all and hides_glass(item, raster)
    if raster is not None and len(raster.shape) == 2:
        spacing = request.flat.spacing if isinstance(request.flat, Settings) else None
        level, steps = choose_scaling(item, raster, spacing)
        if level or steps or (raster.on_disk and math.prod(raster.shape) > _MOST_HELD):
            cutter = BoxCutter(
                raster, level, request.presumed, None, None, request.tile, skips_glass, most_tiles, steps
            )
            return _with_marks(cutter, source, request, checked)
    if checked and _needs_only_its_box(source, request, raster):
        return _box_of_mask(raster or Raster(item, request.reading), source, request)
    image = load_image(item, request.reading) if raster is None else raster.whole()
    settings = _settings(image, request, checked)
    value = mask_value_of(source, request)
    mask = None if source.mask is None else load_mask(source.mask, image, value)
    if skips_glass:
        mask = tissue_in(tissue_cells(source.image), image.shape, whole_box(image.shape))
    if checked and mask is None and source.regions is None and image.valid is None:
        settings.check_unmasked()
    regions = _regions(source, image, request)
    as_read = image if settings.normalise else None
    if settings.normalise:
        image = Standard.of(image.crop, image.shape).applied(image)
    if settings.looks_around:
        image = image.remembered()
    return Cutter(image, settings, mask, regions, request.tile, skips_glass, as_read)


def _needs_only_its_box(source: Source, request: Request, raster: Raster | None) -> bool:
    """Return whether to read only the box of one masked region: to filter it, or since it lies in a large volume.

    Resampling and normalising need the rest of the image. `raster` is None for a plain array.
    """
    settings = request.presumed
    is_one_region = source.mask is not None and source.regions is None and request.tile is None
    if not is_one_region or settings.spacing is not None or settings.normalise:
        return False
    if raster is None:
        is_scan = request.volume and source.item.ndim == 3 and source.item.size > _LEAST_SCAN
    else:
        is_scan = len(raster.shape) == 3 and raster.channels.kind != "rgb" and math.prod(raster.shape) > _LEAST_SCAN
    return is_scan or bool(settings.filters)


def _box_of_mask(raster: Raster, source: Source, request: Request) -> Cutter:
    """Read the box about the mask, and leave each filter to read its margin. A lesion is a tiny part of a scan."""
    mask = load_mask(source.mask, raster, mask_value_of(source, request))
    box = bounding_box(mask) or whole_box(raster.shape)
    image = raster.read(box)
    header = raster.placeholder(image)
    settings = _settings(header, request, checked=True)
    image.surroundings = Surroundings(raster.read, raster.shape, box)
    return Cutter(image, settings, mask[box], as_read=header)


def _with_marks(cutter: BoxCutter, source: Source, request: Request, checked: bool) -> BoxCutter:
    """Give a large image its settings, mask and regions, none of which is read whole."""
    raster = cutter.raster
    settings = _settings(cutter.header, request, checked)
    value = mask_value_of(source, request)
    if checked and source.mask is None and source.regions is None and not cutter.skips_glass:
        settings.check_unmasked()
    mask = None
    if source.mask is not None:
        mask = raster.mask_at(cutter.level, mask_reader(source.mask, raster, value))
    elif checked and source.regions is None and request.tile is None and settings.spacing is None:
        check_whole_size(raster.shape)  # before the search for tissue, which can take a while
    if cutter.skips_glass:
        mask = partial(tissue_in, tissue_cells(source.image), raster.levels[cutter.level])
    return replace(cutter, settings=settings, mask=mask, regions=_regions(source, raster, request))


def _settings(image: Image, request: Request, checked: bool) -> Settings:
    if not checked:
        return request.presumed
    settings = request.settings_for(image.form)
    settings.check(image)
    if settings.filters:
        try:
            settings.check_filters(image)
        except InputError as error:
            if request.like is not None:  # a model's filters suited its training images, so this one is at fault
                raise
            raise JobError(str(error)) from None
    return settings


def _regions(source: Source, image: Gridded, request: Request) -> Regions | None:
    if source.regions is None:
        return None
    return load_regions(source.regions, image, split_mask=not request.rules.stored_values)


def _notices(cutter: Cutter | BoxCutter) -> tuple[str, ...]:
    is_split = cutter.regions is not None and cutter.regions.are_parts
    left_out = "" if cutter.regions is None else cutter.regions.left_out
    skips_cubic = isinstance(cutter, BoxCutter) and bool(cutter.steps) and cutter.settings.interpolation == "cubic"
    return (
        cutter.settings.notice(cutter.header),
        GLASS_NOTICE * cutter.skips_glass,
        _PARTS_NOTICE * is_split,
        left_out,
        _CUBIC_NOTICE * skips_cubic,
    )


class _Whole(NamedTuple):
    image: Image
    form: Form
    settings: Settings
    notices: tuple[str, ...]


def _whole(cutter: Cutter | BoxCutter) -> _Whole:
    image = cutter.whole().trimmed()
    cutter.settings.check_pixels(image)
    return _Whole(image, cutter.header.form, cutter.settings, _notices(cutter))


def _measure_whole(images: list[_Whole], work: Measuring) -> list[Outcome]:
    """Together if they can be, and singly where they differ in kind or one of them fails."""
    settings = images[0].settings
    if all(each.settings is settings for each in images):
        try:
            values = _measure([each.image for each in images], settings, work.zooms)
            count = len(work.zooms) or 1
            return [
                Measured(
                    rows, (Origin(size=_size(each.image)),) * count, each.form, work.thumbnail(each.image), each.notices
                )
                for rows, each in zip(values.reshape(len(images), count, -1), images, strict=True)
            ]
        except Exception as error:
            if len(images) == 1:
                return [failure(error)]
    return [outcome for each in images for outcome in _measure_whole([each], work)]


def _measure_in_pieces(cutter: Cutter | BoxCutter, work: Measuring) -> Measured | TooManyRows:
    cutter.check_pixels()
    counts, cuts = zip(*cutter.batches(), strict=True)
    if sum(counts) * (len(work.zooms) or 1) * len(cutter.settings.columns) > _MOST_VALUES:
        return TooManyRows(cutter.header.form)
    parts = list(_measure_batches(cutter, cuts, work))
    origins = [origin for part in parts for origin in part.origins]
    return parts[0]._replace(values=np.concatenate([part.values for part in parts]), origins=origins)


def _measure_batches(
    cutter: Cutter | BoxCutter, cuts: Sequence[Callable[[], list[Piece]]], work: Measuring
) -> Iterator[Measured]:
    small = _thumbnail(cutter.overview()) if work.thumbnails else None
    form = cutter.header.form
    notices = _notices(cutter)

    def measure(cut: Callable[[], list[Piece]]) -> Measured | None:
        pieces = cut()
        if not pieces:  # its tiles proved to be nodata
            return None
        origins = [place._replace(size=_size(image)) for place, image in pieces]
        repeated = [origin for origin in origins for _ in work.zooms] if work.zooms else origins
        values = _measure([image for _, image in pieces], cutter.settings, work.zooms)
        sampled = _SAMPLED_NOTICE.format(work.most_tiles) if origins[0].sampled and not work.zooms else ""
        return Measured(values, repeated, form, small, (*notices, sampled))

    return filter(None, ordered_map(measure, cuts))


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
