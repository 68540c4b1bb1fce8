"""Pyradiomics' steps before any filter: normalise, resample or crop, check the mask, and re-segment."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, widened_box
from texturekit.image.image import bounding_box
from texturekit.pyradiomics.parameters import Setting
from texturekit.pyradiomics.scans import Scan, simple_itk
from texturekit.pyradiomics.splines import multiply_along, spline_matrix, used_columns

_OUTSIDE_TOLERANCE = 1e-3  # voxels by which a mask may reach past its image
_MOST_VOXELS = 2**30  # after resampling
_SPLINE_LENGTHS = range(4, 2049)  # of an axis, for `spline_matrix`; a longer one takes it too long to solve
_SPLINE_NOISE = 1e-9  # how far the order of the sums moves an interpolated value


class UnfitRegion(InputError):
    """The region is one that pyradiomics refuses to measure."""


class Prepared(NamedTuple):
    """An image that is ready for its filters. In `box`, `inside` marks what is measured, and `outline` the shape."""

    scan: Scan
    box: Box
    inside: np.ndarray
    outline: np.ndarray


def normalised(scan: Scan, setting: Setting) -> Scan:
    """Return the z-scores of the whole image, clipped and scaled, if the setting asks for them."""
    if not setting.normalize:
        return scan
    scores = scan.voxels.astype(np.float64)
    deviation = scores.std(ddof=1)
    if not deviation > 0:
        raise InputError("all its voxels are equal, so it cannot be normalised")
    scores -= scores.mean()
    scores *= 1 / deviation
    if setting.removeOutliers is not None:
        scores.clip(-setting.removeOutliers, setting.removeOutliers, out=scores)
    scores *= setting.normalizeScale
    return scan.holding(scores)


def prepare(scan: Scan, mask: Scan, setting: Setting) -> Prepared:
    """Bring a normalised image and its mask to one grid, and find the voxels to measure."""
    if setting.interpolator is not None and setting.resampledPixelSpacing is not None:
        scan, inside = _resampled(scan, mask, setting)
    else:
        inside = matched(mask, scan, setting)
        if setting.preCrop:
            scan, inside = _cropped(scan, inside, setting.padDistance)
    box = _checked_box(inside, setting)
    outline = inside
    if setting.resegmentRange is not None:
        inside = _resegmented(scan.voxels, inside, setting.resegmentRange, setting.resegmentMode)
        box = _checked_box(inside, setting)
    # Pyradiomics cuts the outline to the re-segmented box, even where it takes the shape from before.
    outline = inside if setting.resegmentShape else outline
    return Prepared(scan, box, np.ascontiguousarray(inside[box]), np.ascontiguousarray(outline[box]))


def _box(inside: np.ndarray) -> Box:
    box = bounding_box(inside)
    if box is None:
        raise UnfitRegion("no voxel of the mask is left to measure, after any resampling and re-segmentation")
    return box


def _checked_box(inside: np.ndarray, setting: Setting) -> Box:
    box = _box(inside)
    dimensions = sum(span.stop - span.start > 1 for span in box)
    if dimensions < setting.minimumROIDimensions:
        raise UnfitRegion(
            f"the mask spans {dimensions} of the axes, and minimumROIDimensions is {setting.minimumROIDimensions}"
        )
    count = np.count_nonzero(inside[box])
    if count <= setting.minimumROISize:
        raise UnfitRegion(f"the mask has {count} voxels, and needs more than minimumROISize, {setting.minimumROISize}")
    return box


def _cropped(scan: Scan, inside: np.ndarray, margin: int) -> tuple[Scan, np.ndarray]:
    box = widened_box(_box(inside), inside.shape, margin)
    return scan.cropped(box), inside[box]


def matched(mask: Scan, scan: Scan, setting: Setting) -> np.ndarray:
    """Return the mask on the image's grid, where it must lie already unless `correctMask` is set."""
    tolerance = setting.geometryTolerance
    if (
        mask.voxels.shape == scan.voxels.shape
        and np.abs([mask.origin - scan.origin, mask.spacing - scan.spacing]).max() <= tolerance * scan.spacing[0]
        and np.abs(mask.direction - scan.direction).max() <= tolerance
    ):
        return mask.voxels
    if not setting.correctMask:
        raise InputError("its mask lies on another grid; set correctMask, or a larger geometryTolerance")
    _edges_within(mask, scan)
    return _mask_on(mask, scan)


def _edges_within(mask: Scan, scan: Scan) -> np.ndarray:
    """Return the low and the high edge of what the mask marks, as its (x, y, z) indices. They must lie in the image."""
    edges = np.array([(span.start, span.stop) for span in _box(mask.voxels)[::-1]]).T - 0.5
    in_scan = np.array([scan.index_at(mask.point_at(edge)) for edge in edges]) + 0.5
    if (in_scan < -_OUTSIDE_TOLERANCE).any() or (in_scan > scan.size + _OUTSIDE_TOLERANCE).any():
        raise InputError("its mask reaches outside the image")
    return edges


def _resampled(scan: Scan, mask: Scan, setting: Setting) -> tuple[Scan, np.ndarray]:
    """Resample the mask's box and `padDistance` around it, on a grid that shares its first corner with the mask's."""
    wanted = np.array(setting.resampledPixelSpacing, float)
    if len(wanted) != mask.voxels.ndim:
        raise InputError(f"it has {mask.voxels.ndim} axes, and resampledPixelSpacing has {len(wanted)} sizes")
    low, high = _edges_within(mask, scan)
    spacing = np.where((wanted == 0) | (high - low == 1), mask.spacing, wanted)  # one slice stays one slice
    if np.allclose(scan.spacing, spacing):
        return _cropped(scan, _mask_on(mask, scan), setting.padDistance)
    ratio = mask.spacing / spacing
    first = np.maximum(np.floor(low * ratio - setting.padDistance), 0)
    last = np.minimum(np.ceil(high * ratio + setting.padDistance), np.ceil(mask.size * ratio) - 1)
    size = last - first + 1
    if size.prod() > _MOST_VOXELS:
        raise InputError(f"resampledPixelSpacing makes {size.prod():.3g} voxels, and the limit is {_MOST_VOXELS:,}")
    origin = mask.point_at(0.5 * (spacing - mask.spacing) / mask.spacing + first / ratio)
    grid = Scan(np.broadcast_to(False, size.astype(int)[::-1].tolist()), spacing, origin, mask.direction)
    voxels = _by_spline_matrices(scan, grid) if setting.interpolator == "sitkBSpline" else None
    if voxels is None:
        voxels = _interpolated(scan, grid, str(setting.interpolator))
    return replace(grid, voxels=voxels), _mask_on(mask, grid)


def _mask_on(mask: Scan, grid: Scan) -> np.ndarray:
    return _interpolated(mask, grid, "sitkNearestNeighbor").view(bool)


def _interpolated(scan: Scan, grid: Scan, interpolator: str) -> np.ndarray:
    """Return SimpleITK's values on another grid. They keep their type, so whole numbers lose their fraction."""
    sitk = simple_itk()
    resampler = sitk.ResampleImageFilter()
    resampler.SetSize(grid.size.tolist())
    resampler.SetOutputSpacing(grid.spacing.tolist())
    resampler.SetOutputOrigin(grid.origin.tolist())
    resampler.SetOutputDirection(grid.direction.ravel().tolist())
    resampler.SetInterpolator(getattr(sitk, interpolator))
    return scan.filtered(resampler)


def _by_spline_matrices(scan: Scan, grid: Scan) -> np.ndarray | None:
    """Return what `_interpolated` gives with a B-spline, but sooner; or None if the two might differ.

    They might where a value is a whole number but for rounding, which then decides its bin or its whole part.
    """
    if not np.array_equal(scan.direction, grid.direction) or any(each not in _SPLINE_LENGTHS for each in scan.size):
        return None
    matrices = []
    beyond = []
    axes = zip(scan.size, scan.index_at(grid.origin), grid.spacing / scan.spacing, grid.size, strict=True)
    for length, start, step, count in reversed(list(axes)):
        positions = start + step * np.arange(count)
        from_ends = np.minimum(positions + 0.5, length - 0.5 - positions)
        if (np.abs(from_ends) < _SPLINE_NOISE).any():
            return None
        matrices.append(spline_matrix(length, positions))
        beyond.append(from_ends < 0)
    used = tuple(map(used_columns, matrices))
    values = scan.voxels[used].astype(np.float64)
    for axis in reversed(range(values.ndim)):
        values = multiply_along(matrices[axis][:, used[axis]], values, axis)
    if any((np.abs(plane - np.rint(plane)) < _SPLINE_NOISE).any() for plane in values):
        return None
    for axis, outside in enumerate(beyond):
        values.swapaxes(0, axis)[outside] = 0
    if scan.voxels.dtype.kind != "f":
        limits = np.iinfo(scan.voxels.dtype)
        values.clip(limits.min, limits.max, out=values)
    return values.astype(scan.voxels.dtype, copy=False)


def _resegmented(voxels: np.ndarray, inside: np.ndarray, limits: tuple[float, ...], mode: str) -> np.ndarray:
    """Keep the voxels between two limits, or above one."""
    values = voxels[inside]
    bounds = sorted(map(float, limits))
    if mode == "relative":
        bounds = [float(values.max()) * bound for bound in bounds]
    elif mode == "sigma":
        bounds = [float(values.mean()) + float(values.std()) * bound for bound in bounds]
    low, high = (*bounds, math.inf)[:2]
    kept = np.zeros(inside.shape, bool)
    kept[inside] = (values >= low) & (values <= high)
    return kept
