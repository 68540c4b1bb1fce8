"""An image on a grid of another spacing, as the Image Biomarker Standardisation Initiative (IBSI) defines it.

An axis of n points gets ceil(n · old / new), and the two grids share their centre. So the result is the same
whichever way round a file stores an axis. The grid is that of the whole image, but only the points about the mask
are computed.

Slides are shrunk by area averaging instead, as the levels of their pyramids are. See `averaged_pixels`.

References
----------
A. Zwanenburg et al. (2020). The Image Biomarker Standardization Initiative: standardized quantitative radiomics for
high-throughput image-based phenotyping. Radiology 295(2), 328–338.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.jit import kernel
from texturekit._core.parallel import ordered_map, spans
from texturekit.image.grid import Box, Grid, box_shape, clipped_box, nested_box, whole_box, widened_box
from texturekit.image.image import Image, Surroundings, bounding_box

MAX_VOXELS = 200_000_000  # about 585³, which the radiomics families measure in 4 GB
NO_SPACING = "spacing needs the size of this image's pixels, which is not known; give it as voxel_size"
_SLAB_VOXELS = 2**20  # bounds the float64 scratch of each thread
SPLINE_MARGIN = 16  # a pixel's pull on a cubic spline falls by 2 - √3 a step, so to under 1e-9 here
HOLE_REACH = 5  # an invalid pixel is filled from valid ones this near
_SPACING_ERROR = 5e-6  # files hold a spacing to about six digits, which must not add a point to an axis
_SAME_PLACE = 1e-6  # of a pixel: far more than rounding, so that ties fall the same way in either direction
SIZE_TOLERANCE = 1.03  # scanners' pixels are a little off their nominal size, such as 0.504 µm for 0.5


class _Taps(NamedTuple):
    """Along one axis, new point k is Σₜ weights[k, t] · old[indices[k, t]]."""

    indices: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class ResampledAxis:
    """One axis of the whole image. A `step` is the new spacing, in old pixels."""

    length: int
    step: float

    @property
    def new_length(self) -> int:
        return math.ceil(self.length / self.step * (1 - _SPACING_ERROR))

    @property
    def first_position(self) -> float:
        return (self.length - 1 - (self.new_length - 1) * self.step) / 2

    def points_near(self, pixels: slice) -> range:
        """Return the new points that a mask within these old pixels can cover: those at most half a pixel off."""
        first = math.ceil((pixels.start - 0.5 - _SAME_PLACE - self.first_position) / self.step)
        last = math.floor((pixels.stop - 0.5 + _SAME_PLACE - self.first_position) / self.step)
        return range(max(first, 0), min(last + 1, self.new_length))

    def positions(self, points: range) -> np.ndarray:
        """Return where new points lie, in old pixels."""
        return self.first_position + self.step * np.arange(points.start, points.stop)


class AveragedAxis(ResampledAxis):
    """An axis whose new pixels start at the image's edge, so that a whole step takes whole old pixels."""

    @property
    def new_length(self) -> int:
        return max(round(self.length / self.step), 1)

    @property
    def first_position(self) -> float:
        return (self.step - 1) / 2


def averaging_steps(steps: Sequence[float]) -> tuple[float, ...] | None:
    """Return the steps by which to shrink an image; None if it has to be enlarged.

    A step that is nearly whole becomes whole. Otherwise the new pixels would drift slowly across the old ones, and
    the same texture would be sharp in one tile and blurred in another.
    """
    wholes = [max(round(step), 1) for step in steps]
    near = [n if max(n / step, step / n) <= SIZE_TOLERANCE else step for n, step in zip(wholes, steps, strict=True)]
    return tuple(near) if min(near) >= 1 else None


def averaged(image: Image, steps: Sequence[float]) -> Image | None:
    """Return a flat image shrunk by area averaging, and trimmed; None if no new pixel is valid."""
    assert image.grid.spacing is not None
    axes = list(map(AveragedAxis, image.shape, steps))
    positions = [axis.positions(range(axis.new_length)) for axis in axes]
    valid = None if image.valid is None else averaged_mask(image.valid, positions, steps)
    grid = Grid(tuple(np.multiply(image.grid.spacing, steps).tolist()))
    return Image(averaged_pixels(image, positions, steps), valid, image.channels, image.precision, grid).part(())


def averaged_mask(marks: np.ndarray, positions: list[np.ndarray], steps: Sequence[float]) -> np.ndarray:
    """Mark the new pixels that are at least half marked."""
    valid = np.empty([len(each) for each in positions], bool)
    _interpolate(marks, list(map(_area_taps, positions, steps, marks.shape)), False, valid)
    return valid


def averaged_pixels(image: Image, positions: list[np.ndarray], steps: Sequence[float]) -> np.ndarray:
    """Return the mean of the valid pixels under each new one, weighed by the area that they share with it."""
    taps = list(map(_area_taps, positions, steps, image.shape))
    shape = [len(each) for each in positions]
    out = np.empty([*shape, *image.pixels.shape[2:]], image.pixels.dtype)
    whole = out.dtype.kind != "f"
    if image.valid is None:
        for channel in np.ndindex(out.shape[2:]):
            _interpolate(image.pixels[(..., *channel)], taps, whole, out[(..., *channel)])
        return out
    shares, sums = np.empty((2, *shape))
    _interpolate(image.valid, taps, False, shares)
    for channel in np.ndindex(out.shape[2:]):
        _interpolate(np.where(image.valid, image.pixels[(..., *channel)], 0), taps, False, sums)
        means = sums / np.maximum(shares, _SAME_PLACE)
        out[(..., *channel)] = np.rint(means.round(6)) if whole else means
    return out


def resample(
    image: Image, inside: np.ndarray | None, box: Box | None, spacing: tuple[float, ...], interpolation: str
) -> Image | None:
    """Return the masked part of a whole image, on the new grid and trimmed; None if the mask covers no new point.

    `inside` marks the mask within `box`. None stands for every pixel, and for the whole image. `spacing` is one number
    for all axes, or x and y, or x, y and z.
    """
    old_spacing = image.grid.spacing
    if old_spacing is None:
        raise InputError(NO_SPACING)
    new_spacing = resampled_spacing(old_spacing, spacing)
    axes = [
        ResampledAxis(length, new / old) for length, new, old in zip(image.shape, new_spacing, old_spacing, strict=True)
    ]
    if min(axis.step for axis in axes) < 1 / MAX_VOXELS:
        raise InputError(f"this spacing makes more than {MAX_VOXELS:,} voxels of each one; give a larger spacing")
    marks, box = _tight_mask(image, inside, box)
    if marks is None:
        return None
    points = [axis.points_near(pixels) for axis, pixels in zip(axes, box, strict=True)]
    _check_size([each.stop - each.start for each in points])
    if not all(points):
        return None
    positions = [axis.positions(each) for axis, each in zip(axes, points, strict=True)]
    valid = resampled_mask(marks, box, image.shape, positions)
    if not valid.any():
        return None
    pixels = resampled_pixels(image, box, positions, cubic=interpolation == "cubic")
    part = Image(pixels, valid, image.channels, image.precision, Grid(spacing=new_spacing))
    if image.surroundings:
        whole = _Resampled(image.surroundings.read, tuple(axes), new_spacing, interpolation == "cubic")
        place = tuple(slice(each.start, each.stop) for each in points)
        part.surroundings = Surroundings(whole, tuple(axis.new_length for axis in axes), place)
    return part.trimmed()


@dataclass(frozen=True)
class _Resampled:
    """Returns any box of a whole image on the new grid, without a mask."""

    read_stored: Callable[[Box], Image]
    axes: tuple[ResampledAxis, ...]
    spacing: tuple[float, ...]
    cubic: bool

    def __call__(self, box: Box) -> Image:
        _check_size(list(box_shape(box)))
        positions = [axis.positions(range(span.start, span.stop)) for axis, span in zip(self.axes, box, strict=True)]
        between = tuple(slice(math.floor(each[0]), math.floor(each[-1]) + 1) for each in positions)
        margin = (SPLINE_MARGIN if self.cubic else 1) + HOLE_REACH
        under = widened_box(between, tuple(axis.length for axis in self.axes), margin)
        image = self.read_stored(under)
        positions = [each - span.start for each, span in zip(positions, under, strict=True)]
        all_of_it = whole_box(image.shape)
        valid = None if image.valid is None else resampled_mask(image.valid, all_of_it, image.shape, positions)
        if valid is not None and not valid.any():
            pixels = np.zeros(valid.shape + image.pixels.shape[valid.ndim :], image.pixels.dtype)
        else:
            pixels = resampled_pixels(image, all_of_it, positions, self.cubic)
        return Image(pixels, valid, image.channels, image.precision, Grid(self.spacing))


def resampled_spacing(old: tuple[float, ...], spacing: tuple[float, ...]) -> tuple[float, ...]:
    """Return the new spacing in the order of the array's axes, which is z, y, x. A flat image has no z to change."""
    if len(spacing) == 1:
        return spacing * len(old)
    given = spacing[: len(old)][::-1]
    return old[: len(old) - len(given)] + given


def _tight_mask(image: Image, inside: np.ndarray | None, box: Box | None) -> tuple[np.ndarray | None, Box]:
    """Return the valid pixels within their bounding box, and that box."""
    box = clipped_box(box or (), image.shape)
    marks = np.ones(box_shape(box), bool) if inside is None else inside
    if image.valid is not None:
        marks = marks & image.valid[box]
    tight = bounding_box(marks)
    if tight is None:
        return None, box
    return marks[tight], nested_box(box, tight)


def _check_size(shape: list[int]) -> None:
    voxels = math.prod(shape)
    if voxels > MAX_VOXELS:
        size = "×".join(map(str, shape))
        raise InputError(
            f"this spacing makes {voxels:,} voxels ({size}), and the limit is {MAX_VOXELS:,}; give a larger spacing"
        )


def resampled_mask(marks: np.ndarray, box: Box, shape: tuple[int, ...], positions: list[np.ndarray]) -> np.ndarray:
    """Interpolate the mask linearly, and cut it at 0.5."""
    around = widened_box(box, shape, 1)
    padding = [(part.start - wide.start, wide.stop - part.stop) for part, wide in zip(box, around, strict=True)]
    taps = [
        _linear_taps(each - wide.start, wide.stop - wide.start) for each, wide in zip(positions, around, strict=True)
    ]
    valid = np.empty([len(each) for each in positions], bool)
    _interpolate(np.pad(marks, padding), taps, False, valid)
    return valid


def resampled_pixels(image: Image, box: Box, positions: list[np.ndarray], cubic: bool) -> np.ndarray:
    around = widened_box(box, image.shape, SPLINE_MARGIN if cubic else 1)
    positions = [each - wide.start for each, wide in zip(positions, around, strict=True)]
    known = None if image.valid is None else image.valid[around]
    # A spline overshoots, so it may leave the range of an unsigned type. Colours have to stay in it.
    overshoots = cubic and image.pixels.dtype.kind == "u" and not image.colour
    shape = [len(each) for each in positions]
    source = image.pixels[around]
    out = np.empty([*shape, *source.shape[len(shape) :]], np.float32 if overshoots else source.dtype)
    for channel in np.ndindex(source.shape[len(shape) :]):
        values = source[(..., *channel)]
        whole = _is_whole(values if known is None else values[known])
        if known is not None and not known.all():
            values = _with_holes_filled(values, known)
        if cubic:
            values, taps = _spline(values, positions)
        else:
            taps = [_linear_taps(each, length) for each, length in zip(positions, values.shape, strict=True)]
        _interpolate(values, taps, whole, out[(..., *channel)])
    return out


def _is_whole(values: np.ndarray) -> bool:
    """Return whether the values are whole numbers.

    The type does not tell: a scan's whole numbers are as often stored in a float type.
    """
    return values.dtype.kind != "f" or bool((values == np.rint(values)).all())


def _with_holes_filled(values: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Give each invalid pixel the mean of the valid ones near it, so that it cannot leak into its neighbours."""
    from scipy.ndimage import gaussian_filter

    filled = np.where(known, values, 0).astype(float)
    weight = gaussian_filter(known.astype(float), 1)
    nearby = np.full(values.shape, filled.sum() / np.count_nonzero(known))
    np.divide(gaussian_filter(filled, 1), weight, out=nearby, where=weight > 0)
    return np.where(known, filled, nearby)


def _linear_taps(positions: np.ndarray, length: int) -> _Taps:
    """Return the taps of linear interpolation. Beyond the last pixel's centre, the image keeps that pixel's value."""
    before = np.floor(positions)
    fraction = positions - before
    indices = before.astype(np.int64)[:, None] + [0, 1]
    return _Taps(indices.clip(0, length - 1), np.stack([1 - fraction, fraction], axis=1))


def _area_taps(positions: np.ndarray, step: float, length: int) -> _Taps:
    """Return the taps of a mean over `step` pixels about each position, as far as the image reaches."""
    starts = positions[:, None] - step / 2
    indices = np.floor(starts + 0.5).astype(np.int64) + np.arange(math.ceil(step) + 1)
    shared = (np.minimum(indices + 0.5, starts + step) - np.maximum(indices - 0.5, starts)).clip(0)
    shared[(indices < 0) | (indices >= length)] = 0
    return _Taps(indices.clip(0, length - 1), shared / shared.sum(axis=1, keepdims=True))


def _spline(values: np.ndarray, positions: list[np.ndarray]) -> tuple[np.ndarray, list[_Taps]]:
    """Return the coefficients of the cubic B-spline through the values, and the taps that read it at the positions."""
    from scipy.ndimage import spline_filter1d

    coefficients = values
    taps = []
    for axis, each in enumerate(positions):
        # Where the values end with the image, its edge is continued.
        before = max(SPLINE_MARGIN - math.ceil(each[0]), 0)
        after = max(math.floor(each[-1]) + SPLINE_MARGIN + 1 - values.shape[axis], 0)
        padded = np.take(coefficients, np.arange(-before, values.shape[axis] + after), axis, mode="clip")
        indices, weights = _cubic_taps(each + before)
        needed = np.arange(indices.min(), indices.max() + 1)
        coefficients = np.take(spline_filter1d(padded, 3, axis), needed, axis)
        taps.append(_Taps(indices - needed[0], weights))
    return coefficients, taps


def _cubic_taps(positions: np.ndarray) -> _Taps:
    """Return the taps of the cubic B-spline.

    A coefficient at distance d weighs 2/3 - d² + d³/2 below 1, and (2 - d)³ / 6 up to 2.
    """
    indices = np.floor(positions).astype(np.int64)[:, None] + [-1, 0, 1, 2]
    d = np.abs(positions[:, None] - indices)
    return _Taps(indices, np.where(d < 1, 2 / 3 - d**2 + d**3 / 2, (2 - d) ** 3 / 6))


def _interpolate(values: np.ndarray, taps: list[_Taps], whole: bool, out: np.ndarray) -> None:
    """Fill `out`, a slab at a time. A flat image is a volume whose slices are single rows."""
    if values.ndim == 2:
        one_row = _Taps(np.zeros((1, 1), np.int64), np.ones((1, 1)))
        _interpolate(values[:, None], [taps[0], one_row, taps[1]], whole, out[:, None])
        return
    old_voxels_a_slice = values.size // len(out)
    slabs = spans(len(out), _SLAB_VOXELS // max(out[0].size, old_voxels_a_slice))
    fill = partial(_fill_slab, values, taps, whole, out)
    list(map(fill, slabs) if len(slabs) == 1 else ordered_map(fill, slabs))


def _fill_slab(values: np.ndarray, taps: list[_Taps], whole: bool, out: np.ndarray, slab: slice) -> None:
    indices = taps[0].indices[slab]
    first = indices.min()
    source = np.array(values[first : indices.max() + 1], float, order="C")
    sums = np.empty(out[slab].shape)
    _weigh(source, _Taps(indices - first, taps[0].weights[slab]), taps[1], taps[2], sums)
    if out.dtype == bool:
        out[slab] = sums >= 0.5 - _SAME_PLACE
        return
    if whole:
        # A sum that lies halfway must not be tipped by the order in which it was added up.
        sums = np.rint(sums.round(6))
    if out.dtype.kind == "u":
        sums = sums.clip(0, np.iinfo(out.dtype).max)
    out[slab] = sums


@kernel
def _weigh(values: np.ndarray, along_z: _Taps, along_y: _Taps, along_x: _Taps, out: np.ndarray) -> None:
    """Set out[z, y, x] = Σ weight_z · weight_y · weight_x · value, over the taps of one axis after another."""
    plane = np.empty(values.shape[1:])
    row = np.empty(values.shape[2])
    slices = values.reshape(len(values), -1)
    for z in range(out.shape[0]):
        _mix_rows(slices, along_z, z, plane.reshape(-1))
        for y in range(out.shape[1]):
            _mix_rows(plane, along_y, y, row)
            for x in range(out.shape[2]):
                total = 0.0
                for tap in range(along_x.indices.shape[1]):
                    total += along_x.weights[x, tap] * row[along_x.indices[x, tap]]
                out[z, y, x] = total


@kernel
def _mix_rows(rows: np.ndarray, taps: _Taps, point: int, out: np.ndarray) -> None:
    for i in range(out.size):
        out[i] = 0.0
    for tap in range(taps.indices.shape[1]):
        weight = taps.weights[point, tap]
        row = rows[taps.indices[point, tap]]
        for i in range(out.size):
            out[i] += weight * row[i]
