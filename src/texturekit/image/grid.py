"""Where an image's pixels lie, and how to lay one grid's pixels on another.

Pixels are laid by nearest neighbour, which keeps a label image's numbers whole. A mapping is the 4×4 matrix that takes
a target pixel's (slice, row, column, 1) to the same place in the source.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from typing import Any, Literal, Protocol

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.limits import PIXELS

_FLOAT32_NOISE = 3e-7  # a few roundings, as a share of the value
_MICROMETRES = {"µm": 1.0, "mm": 1e3, "m": 1e6}  # inches and centimetres are mostly a photograph's dpi

Box = tuple[slice, ...]
"""A block of an image: one slice, with its start and stop, for each spatial axis."""

# In pixels. Headers keep float32 positions, so grids that are meant to be aligned are out by about this much.
_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Grid:
    """The size of an image's pixels, and their place in the world.

    `spacing` is the size of a pixel along each of the array's spatial axes, or None where it is not known.
    `unit` is that of a micrograph's spacing, such as "µm". It is empty where the file gives none, or `space` says it.

    `affine` is the 4×4 matrix that takes (slice, row, column, 1) to the (x, y, z, 1) of that pixel's centre. A flat
    image is slice 0. `space` says what x, y and z are: coordinates on a "map", whose system `crs` gives as WKT if it
    is known, or DICOM's millimetres to the "patient"'s left, back and head.

    `control_points` and `rpcs` place a scene that has not been warped to a map yet. They are only passed on to outputs.

    `frame_of_reference` is DICOM's identifier of the patient's coordinates. It is empty where the file gives none.
    `dicom_uids` identify a DICOM image's series and slices, by which a structure set names what it was drawn on.

    `itk_affine` is where programs built on ITK may put the image, if that differs from `affine`. ITK often prefers a
    NIfTI file's qform to its sform, and it ignores a NRRD file's units. `registered` says that `affine` is a NIfTI
    sform in other coordinates than the scanner's, which ITK never writes.

    `value_unit` is the unit of the values on the grid, for PET and doses, where it differs from file to file.
    """

    spacing: tuple[float, ...] | None = None
    affine: tuple[tuple[float, ...], ...] | None = None
    space: Literal["map", "patient"] | None = None
    crs: str = ""
    control_points: tuple[Any, ...] = ()
    rpcs: Any = None
    frame_of_reference: str = ""
    itk_affine: tuple[tuple[float, ...], ...] | None = None
    registered: bool = False
    value_unit: str = ""
    unit: str = ""
    dicom_uids: frozenset[str] = frozenset()

    @property
    def is_on_earth(self) -> bool:
        """Whether it is georeferenced, in any of GDAL's ways."""
        return self.space == "map" or bool(self.control_points or self.rpcs)

    @property
    def micrometres(self) -> float:
        """The side of a micrograph's or a slide's pixel, in µm. It is 0 for any other image."""
        if self.spacing is None or self.unit not in _MICROMETRES:
            return 0.0
        return math.sqrt(self.spacing[-2] * self.spacing[-1]) * _MICROMETRES[self.unit]

    @property
    def length_unit(self) -> str:
        """The unit of lengths on this grid: "pixels" without a spacing, and empty if the spacing's is not known."""
        if self.spacing is None:
            return PIXELS
        return "mm" if self.space == "patient" else self.unit

    @cached_property
    def unplaced(self) -> "Grid":
        """The grid of a part cut from the image: the same pixel size, and no claim about where it lies."""
        return Grid(self.spacing, value_unit=self.value_unit, unit=self.unit)


UNKNOWN_GRID = Grid()


class Gridded(Protocol):
    """What a mask is laid on: an image in memory, or a raster on disk."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def grid(self) -> Grid: ...


def whole_box(shape: tuple[int, ...]) -> Box:
    return tuple(slice(0, length) for length in shape)


def clipped_box(box: Box, shape: tuple[int, ...]) -> Box:
    """Return the part of a box that lies in an image, with a start and a stop for every axis."""
    padded = box if len(box) == len(shape) else (*box, *whole_box(shape)[len(box) :])
    return tuple([slice(*span.indices(length)[:2]) for span, length in zip(padded, shape, strict=True)])


def nested_box(outer: Box, inner: Box) -> Box:
    """Return the place in the image of a box that is counted from the start of `outer`."""
    pairs = zip(outer, inner, strict=True)
    return tuple(slice(around.start + span.start, around.start + span.stop) for around, span in pairs)


def overlap(first: Box, second: Box) -> Box | None:
    """Return the part that two boxes share; None if there is none."""
    common = tuple(slice(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(first, second, strict=True))
    return common if min(box_shape(common)) > 0 else None


def widened_box(box: Box, shape: tuple[int, ...], margins: int | Sequence[int]) -> Box:
    """Return a box with a margin on every side, as far as the image reaches. Each axis may have its own margin."""
    each = [margins] * len(box) if isinstance(margins, int) else margins
    return tuple(
        slice(max(span.start - margin, 0), min(span.stop + margin, length))
        for span, margin, length in zip(box, each, shape, strict=True)
    )


def box_around(boxes: Sequence[Box]) -> Box:
    """Return the smallest box that holds some boxes."""
    if len(boxes) == 1:
        return boxes[0]
    axes = zip(*boxes, strict=True)
    return tuple(slice(min(span.start for span in along), max(span.stop for span in along)) for along in axes)


def box_within(outer: Box, box: Box) -> Box:
    """Return a box of the image, counted from the start of `outer`. This undoes `nested_box`."""
    pairs = zip(outer, box, strict=True)
    return tuple(slice(span.start - around.start, span.stop - around.start) for around, span in pairs)


def box_shape(box: Box) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in box)


def rounded_spacing(sizes: Iterable[float]) -> tuple[float, ...]:
    """Return pixel sizes without the noise of a float32 header, so that one scan has one spacing in every format.

    >>> rounded_spacing([0.97699999809265, 3.0000002, 500 / 512])
    (0.977, 3.0, 0.9765625)
    """
    rounded = []
    for size in sizes:
        short = float(f"{size:.5g}")
        rounded.append(short if math.isclose(short, size, rel_tol=_FLOAT32_NOISE) else float(f"{size:.7g}"))
    return tuple(rounded)


def patient_grid(affine: np.ndarray, axes: int) -> Grid:
    """Return the grid of a medical image with 2 or 3 `axes`. Its spacing is the length of one step along each."""
    spacing = rounded_spacing(np.linalg.norm(affine[:3, :3], axis=0))[-axes:]
    return Grid(spacing, tuple(map(tuple, affine.tolist())), "patient")


def has_own_place(grid: Grid) -> bool:
    """Return whether a grid has a place. The identity, which programs write when they know none, is no place.

    NIfTI's x and y run opposite to DICOM's, so each has an identity of its own.
    """
    if grid.affine is None:
        return False
    if grid.space == "map":
        return True  # GDAL's reader has already set its identity aside
    xyz_columns = np.array(grid.affine)[:, [2, 1, 0, 3]]
    return not any(np.allclose(xyz_columns, np.diag([sign, sign, 1, 1])) for sign in (1, -1))


def world_to_pixels(grid: Grid) -> np.ndarray:
    try:
        return np.linalg.inv(np.array(grid.affine))
    except np.linalg.LinAlgError:
        raise InputError("its header gives pixels a size of 0, so it cannot be placed") from None


def pixel_mapping(target: Grid, source: Grid) -> np.ndarray:
    """Return the mapping from the target's pixels to the source's.

    Where a file has two places, use the one that the other file was made from, as the fit of their pixels shows.
    """
    mapping = world_to_pixels(source) @ np.array(target.affine)
    if (target.itk_affine is None) == (source.itk_affine is None):
        return mapping
    as_itk = [replace(grid, affine=grid.itk_affine or grid.affine) for grid in (target, source)]
    itk_mapping = world_to_pixels(as_itk[1]) @ np.array(as_itk[0].affine)
    fit, itk_fit = _fit(mapping), _fit(itk_mapping)
    if fit == itk_fit:  # if both fit, the two places are a whole number of pixels apart
        twice_placed, other = (target, source) if target.itk_affine else (source, target)
        return itk_mapping if fit and twice_placed.registered and not other.registered else mapping
    return itk_mapping if itk_fit > fit else mapping


def _fit(mapping: np.ndarray) -> int:
    """Return 2 if a mapping changes nothing, 1 if it only crops, flips or turns, and otherwise 0."""
    whole = np.rint(mapping)
    if not np.allclose(mapping, whole, rtol=0, atol=_TOLERANCE) or (np.abs(whole[:3, :3]).sum(axis=0) != 1).any():
        return 0
    return 2 if np.array_equal(whole, np.eye(4)) else 1


def part_mapping(box: Box, scale: Sequence[float]) -> np.ndarray:
    """Return the mapping from a box of a level, whose pixels are `scale` times as large, to the full image."""
    steps = np.array([1, *scale][-3:])
    mapping = np.diag([*steps, 1.0])
    mapping[:3, 3] = (_start(box) + 0.5) * steps - 0.5  # an index stands for the centre of its pixel
    return mapping


def part_grid(grid: Grid, box: Box, scale: Sequence[float]) -> Grid:
    """Return the grid of a box of a level. Control points and RPCs describe only the full image, and are left out."""
    spacing = grid.spacing and tuple(size * factor for size, factor in zip(grid.spacing, scale, strict=True))
    part = grid.unplaced if spacing == grid.spacing else replace(grid.unplaced, spacing=spacing)
    if grid.affine is None:
        return part
    affine = np.array(grid.affine) @ part_mapping(box, scale)
    rows = tuple(map(tuple, affine.tolist()))
    return replace(part, affine=rows, space=grid.space, crs=grid.crs, frame_of_reference=grid.frame_of_reference)


def transformed(points: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Return rows of three coordinates after a 4×4 affine matrix."""
    return points @ matrix[:3, :3].T + matrix[:3, 3]


def covering_box(points: np.ndarray, shape: tuple[int, ...]) -> Box | None:
    """Return the pixels of an image that lie about some (slice, row, column) points; None if the points all miss it."""
    lengths = (1, *shape)[-3:]
    box = []
    for low, high, length in zip(points.min(axis=0).tolist(), points.max(axis=0).tolist(), lengths, strict=True):
        start = max(math.floor(low + 0.5 - _TOLERANCE), 0)
        stop = min(math.floor(high + 0.5 + 3 * _TOLERANCE) + 1, length)  # a little past what `_nearest` gives
        if start >= stop:
            return None
        box.append(slice(start, stop))
    return tuple(box[-len(shape) :])


def source_box(mapping: np.ndarray, box: Box, source_shape: tuple[int, ...]) -> Box | None:
    """Return the part of the source that lies under a box of the target."""
    ends = [(span.start, span.stop - 1) for span in (slice(0, 1), *box)[-3:]]
    corners = np.array(list(product(*ends)))
    return covering_box(transformed(corners, mapping), source_shape)


def take_mapped(
    read: Callable[[Box], np.ndarray], source_shape: tuple[int, ...], mapping: np.ndarray, box: Box
) -> np.ndarray:
    """Return the source's value under each pixel in the target's `box`. Only the part under that box is read."""
    under = source_box(mapping, box, source_shape)
    if under is None:
        return np.zeros(box_shape(box), bool)
    return take_nearest(read(under), under, mapping, box)


def take_nearest(values: np.ndarray, values_box: Box, mapping: np.ndarray, box: Box) -> np.ndarray:
    """Return the source's value under each pixel in the target's `box`, or 0.

    `values` are those in the source's `values_box`.

    source index = round(steps @ (slice, row, column) + origin)
    """
    volume = values.reshape(-1, *values.shape[-2:])
    shape = (1, *box_shape(box))[-3:]
    steps = mapping[:3, :3]
    origin = steps @ _start(box) + mapping[:3, 3] - _start(values_box)
    depends = np.abs(steps) * np.maximum(np.subtract(shape, 1), 1) > _TOLERANCE
    if (depends.sum(axis=0) == 1).all() and (depends.sum(axis=1) == 1).all():
        taken = _take_aligned(volume, steps, origin, shape, source_axes=depends.argmax(axis=0))
    else:
        taken = _take_oblique(volume, steps, origin, shape)
    return taken.reshape(box_shape(box))


def _take_aligned(
    volume: np.ndarray, steps: np.ndarray, origin: np.ndarray, shape: tuple[int, ...], source_axes: np.ndarray
) -> np.ndarray:
    """Take the values where each target axis runs along one source axis. The axes are looked up one at a time."""
    taken = volume.transpose(source_axes)
    covered = []
    for axis, source_axis in enumerate(source_axes):
        indices = _nearest(steps[source_axis, axis] * np.arange(shape[axis]) + origin[source_axis])
        within = np.flatnonzero((indices >= 0) & (indices < taken.shape[axis]))
        if not within.size:
            return np.zeros(shape, volume.dtype)
        covered.append(slice(within[0], within[-1] + 1))
        taken = taken[(slice(None),) * axis + (_as_slice_if_regular(indices[within]),)]
    result = np.zeros(shape, volume.dtype)
    result[tuple(covered)] = taken
    return result


def _as_slice_if_regular(indices: np.ndarray) -> slice | np.ndarray:
    """Return a slice for a crop or a flip, which then needs no copy."""
    first, last = int(indices[0]), int(indices[-1])
    step = 1 if last >= first else -1
    if not np.array_equal(indices, np.arange(first, last + step, step)):
        return indices
    return slice(first, None if last + step < 0 else last + step, step)


def _take_oblique(volume: np.ndarray, steps: np.ndarray, origin: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    result = np.zeros(shape, volume.dtype)
    rows, columns = np.ogrid[: shape[1], : shape[2]]
    for number, plane in enumerate(result):
        within = np.ones(plane.shape, bool)
        indices = []
        for step, start, length in zip(steps, origin, volume.shape, strict=True):
            index = _nearest(step[0] * number + step[1] * rows + step[2] * columns + start)
            within &= (index >= 0) & (index < length)
            indices.append(index)
        plane[within] = volume[tuple(index[within] for index in indices)]
    return result


def _start(box: Box) -> np.ndarray:
    return np.array([0, *(span.start for span in box)][-3:])


def _nearest(positions: np.ndarray) -> np.ndarray:
    """Round to the nearest pixel.

    A place midway between two pixels always takes the later one, whatever rounding did to it.
    """
    return np.floor(positions + (0.5 + _TOLERANCE)).astype(np.int64)
