"""Cut a slide or a huge scene into the same pieces as `Cutter` does, but read only the boxes that are measured."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import groupby

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map, spans
from texturekit.dataset.running.pieces import (
    BATCH_PIECES,
    BATCH_PIXELS,
    LEAST_TILE_SHARE,
    WHOLE,
    Batch,
    Origin,
    Piece,
    tile_name,
    tiles_of,
)
from texturekit.features.settings import Settings
from texturekit.image.channels import GREY
from texturekit.image.grid import Box, box_around, box_shape, box_within, clipped_box, nested_box, part_grid, whole_box
from texturekit.image.image import Image, Surroundings
from texturekit.image.normalising import Standard
from texturekit.image.planes import AveragedPlane, Bounded, Inside, Plane, ResampledPlane, trimmed_box
from texturekit.image.resampling import NO_SPACING
from texturekit.image.tiling import full_cores, tiles
from texturekit.io.images.failures import MAX_PIXELS
from texturekit.io.labels.regions import Regions
from texturekit.io.rasters import Raster

_PIXELS_A_READ = 2**19  # opening a file for one more box costs about as much as decoding this many pixels
_MOST_SHARED = 2**24  # pixels that are read at once for several pieces
_EXCERPT = 2048  # the side of what is shown of an area that is too large to show


@dataclass(frozen=True)
class BoxCutter:
    """One flat image on disk, with everything that says how to cut it.

    `mask` marks pixels of the pyramid's `level`, and `regions` mark those of the full resolution. At most
    `most_tiles` tiles are taken from the image, or from each region. `steps` are those of `slides.Scaling`.
    """

    raster: Raster
    level: int
    settings: Settings
    mask: Inside = None
    regions: Regions | None = None
    tile: int | None = None
    skips_glass: bool = False
    most_tiles: int | None = None
    steps: tuple[float, ...] | None = None

    @cached_property
    def header(self) -> Image:
        """An image with the size, type, channels and grid of this one, whose pixels mean nothing."""
        return self.raster.placeholder()

    @property
    def is_large(self) -> bool:
        """Whether `excerpt` gives less than the whole."""
        return math.prod(self._plane.shape) > _MOST_SHARED

    def check_pixels(self) -> None:
        """Do nothing, as the check needs every pixel. A piece with nothing to measure gets missing values."""

    def overview(self) -> Image:
        return self.raster.overview()

    def whole(self) -> Image:
        """Return the pixels inside the mask, resampled if the settings ask for it."""
        box = trimmed_box(partial(self._plane.marks, inside=self.mask), whole_box(self._plane.shape))
        image = None if box is None else self._read(box, self.mask)
        if image is None:
            raise InputError("no pixel counts: all are masked, transparent, nodata or NaN")
        return image

    def excerpt(self, position: int | None = None) -> Image | None:
        """Return a part that is small enough to show, from the middle of what is measured, or of one region."""
        _, box, inside = (WHOLE, whole_box(self._plane.shape), self.mask) if position is None else self._area(position)
        if math.prod(box_shape(box)) > _MOST_SHARED:
            boxes = self._marked_tiles(box, inside, _EXCERPT, exact=False)
            box = boxes[len(boxes) // 2] if boxes else (slice(0, 0), slice(0, 0))
        return self._part(box, inside)

    def region(self, position: int) -> Image | None:
        return self.excerpt(position)

    def tile_at(self, corner: tuple[int, ...]) -> Image | None:
        """Return the tile of the whole image that starts at this pixel."""
        assert self.tile
        frame = self._frame()
        own = clipped_box(tuple(slice(start, start + self.tile) for start in corner), box_shape(frame))
        return self._part(nested_box(frame, own), self.mask)

    def batches(self) -> Iterator[Batch]:
        """Yield, for each batch, about how many pieces it holds and a call that reads and cuts them."""
        if self.regions is None:
            yield from self._tile_batches(WHOLE, self._frame(), self.mask)
            return
        areas = np.diff(self.regions.boxes).prod(axis=(1, 2))
        for is_large, run in groupby(range(len(areas)), lambda position: bool(areas[position] > BATCH_PIXELS)):
            positions = list(run)
            if is_large and self.tile:
                for position in positions:
                    yield from self._large_region(position)
                continue
            for span in spans(len(positions), min(BATCH_PIXELS // int(areas[positions].max()), BATCH_PIECES)):
                n_tiles = int(areas[positions[span]].sum()) // self.tile**2 if self.tile else 0
                yield max(span.stop - span.start, n_tiles), partial(self._regions, positions[span])

    @cached_property
    def _plane(self) -> Plane:
        shape = self.raster.levels[self.level] if self.level else self.raster.shape
        stored = Plane(partial(self.raster.read, level=self.level), shape)
        channels = self.raster.channels
        if self.settings.normalise:
            read = stored.read_stored
            standard = Standard.of(read, shape)
            stored = Plane(lambda box: standard.applied(read(box)), shape)
            channels = GREY if channels.kind == "rgb" else channels
        if self.settings.spacing is None or self.steps == (1, 1):
            return stored
        old = part_grid(self.raster.grid, whole_box(shape), np.divide(self.raster.shape, shape).tolist()).spacing
        if old is None:
            raise InputError(NO_SPACING)
        if self.steps:
            return AveragedPlane(stored, channels, old, self.steps)
        cubic = self.settings.interpolation == "cubic"
        return ResampledPlane(stored, channels, old, self.settings.spacing, cubic)

    def _frame(self) -> Box:
        """Return the box from whose first pixel the whole image's tiles start. Resampling trims an image."""
        box = whole_box(self._plane.shape)
        if self.settings.spacing is None:
            return box
        return trimmed_box(partial(self._plane.valid, inside=self.mask), box) or box

    def _read(self, box: Box, inside: Inside, plane: Plane | None = None) -> Image | None:
        check_whole_size(box_shape(box))
        image = None if 0 in box_shape(box) else (plane or self._plane).read(box, inside)
        if image and self.settings.looks_around:
            image.surroundings = self._surroundings._replace(box=box)
        return image

    @cached_property
    def _surroundings(self) -> Surroundings:
        return Surroundings(self._unmasked, self._plane.shape, whole_box(self._plane.shape))

    def _unmasked(self, box: Box) -> Image:
        """Return a box of the plane, whatever the mask."""
        shape = box_shape(box)
        if math.prod(shape) > MAX_PIXELS:
            raise InputError(
                f"a filter needs {'×'.join(map(str, shape))} of its pixels at once, past the limit of {MAX_PIXELS:,}; "
                "choose a filter with a shorter reach, or give a larger --spacing"
            )
        image = self._plane.read(box, None)
        if image is None:  # it is all nodata
            blank = self.header.crop((slice(0, 1), slice(0, 1)))
            return Image(np.zeros(shape + blank.pixels.shape[2:], np.uint8), np.zeros(shape, bool), blank.channels)
        return image

    def _part(self, box: Box, inside: Inside, plane: Plane | None = None) -> Image | None:
        image = self._read(box, inside, plane)
        return image and image.part(whole_box(image.shape))

    def _area(self, position: int) -> tuple[Origin, Box, Inside]:
        """Return a region's origin, its box in the plane, and which stored pixels are in both it and the mask."""
        assert self.regions is not None
        number = int(self.regions.numbers[position])
        origin = Origin(number, self.regions.names.get(number, ""), self.regions.classes.get(number, ""))
        in_region = self.raster.mask_at(self.level, partial(self.regions.marks, position))
        mask = self.mask
        inside = in_region if mask is None else lambda box: in_region(box) & mask(box)
        box = self.raster.box_at(self.level, self.regions.box(position))
        return origin, self._plane.box_over(box), Bounded(inside, box)

    def _regions(self, positions: list[int]) -> list[Piece]:
        areas = list(map(self._area, positions))
        plane = self._plane
        shared = _shared_box([box for _, box, _ in areas]) if self.settings.spacing is None else None
        if shared:
            window = plane.read_stored(shared)
            plane = replace(plane, read_stored=lambda box: window.crop(box_within(shared, box)))
        pieces: list[Piece] = []
        for origin, box, inside in areas:
            part = self._part(box, inside, plane)
            pieces += tiles_of(part, origin, self.tile) if part and self.tile else [(origin, part)]
        return pieces

    def _large_region(self, position: int) -> Iterator[Batch]:
        origin, box, inside = self._area(position)
        frame = trimmed_box(partial(self._plane.valid, inside=inside), box)
        if frame is None:
            yield 1, lambda: [(origin, None)]
        else:
            yield from self._tile_batches(origin, frame, inside)

    def _tile_batches(self, origin: Origin, frame: Box, inside: Inside) -> Iterator[Batch]:
        """Yield the batches of an area's tiles, which `pieces.tile_boxes` would choose."""
        assert self.tile
        boxes = self._marked_tiles(frame, inside, self.tile, exact=False)
        least = LEAST_TILE_SHARE * math.prod(min(length, self.tile) for length in box_shape(frame))
        if not any(np.count_nonzero(self._plane.valid(box, inside)) >= least for box in boxes):
            boxes = self._marked_tiles(frame, inside, self.tile, exact=True)
            least = 1
        if not boxes:  # the only valid pixels are past the last whole tile
            rest = trimmed_box(partial(self._plane.valid, inside=inside), frame)
            if rest is None:
                raise InputError("no pixel counts: all are masked, transparent, nodata or NaN")
            yield 1, lambda: [(origin._replace(tile=tile_name(whole_box(box_shape(frame)))), self._part(rest, inside))]
            return
        if self.most_tiles and len(boxes) > self.most_tiles:
            origin = origin._replace(sampled=True)
            chosen = np.random.default_rng(0).choice(len(boxes), self.most_tiles, replace=False)
            boxes = [boxes[index] for index in np.sort(chosen)]
        for batch in _neighbours(boxes):
            yield len(batch), partial(self._tiles, origin, frame, inside, batch, least)

    def _marked_tiles(self, frame: Box, inside: Inside, side: int, exact: bool) -> list[Box]:
        """Return the tiles that are at least half inside, or else the fullest. Only `exact` looks for nodata."""
        shape = box_shape(frame)
        boxes = [nested_box(frame, tile.core) for tile in tiles(shape, [full_cores(length, side) for length in shape])]
        if inside is None and not exact:
            return boxes
        marked = self._plane.valid if exact else self._plane.marks

        def count(batch: list[Box]) -> list[int]:
            around = box_around(batch)
            marks = marked(around, inside)
            return [int(np.count_nonzero(marks[box_within(around, box)])) for box in batch]

        counts = np.concatenate(list(ordered_map(count, _neighbours(boxes))))
        enough = max(min(LEAST_TILE_SHARE * math.prod(box_shape(boxes[0])), counts.max()), 1)
        return [boxes[index] for index in np.flatnonzero(counts >= enough)]

    def _tiles(self, origin: Origin, frame: Box, inside: Inside, boxes: list[Box], least: float) -> list[Piece]:
        shared = _shared_box(boxes)
        window = shared and self._read(shared, inside)
        pieces: list[Piece] = []
        for box in boxes:
            part = window.part(box_within(shared, box)) if shared and window else self._part(box, inside)
            if part and (math.prod(part.shape) if part.valid is None else np.count_nonzero(part.valid)) >= least:
                pieces.append((origin._replace(tile=tile_name(box_within(frame, box))), part))
        return pieces


def check_whole_size(shape: tuple[int, ...]) -> None:
    """Refuse an area that is too large to measure in one piece."""
    if math.prod(shape) > MAX_PIXELS:
        raise InputError(
            f"it has {'×'.join(map(str, shape))} pixels to measure, past the limit of {MAX_PIXELS:,} decoded at once; "
            "measure it in parts with --tile 256, --regions or a smaller --mask, or give a larger --spacing"
        )


def _shared_box(boxes: list[Box]) -> Box | None:
    """Return the box around some boxes, if reading it is quicker than reading each."""
    around = box_around(boxes)
    apart = sum(math.prod(box_shape(box)) + _PIXELS_A_READ for box in boxes)
    return around if math.prod(box_shape(around)) <= min(apart, _MOST_SHARED) else None


def _neighbours(boxes: list[Box]) -> Iterator[list[Box]]:
    """Group tiles that are in reading order, so that the box around each group is small."""
    batch: list[Box] = []
    left = right = 0
    for box in boxes:
        rows, columns = box
        left, right = min(left, columns.start), max(right, columns.stop)
        if batch and (rows.stop - batch[0][0].start) * (right - left) > BATCH_PIXELS:
            yield batch
            batch = []
        if not batch:
            left, right = columns.start, columns.stop
        batch.append(box)
    if batch:
        yield batch
