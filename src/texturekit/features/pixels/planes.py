"""From an image's channels, or a volume's slices, to the standardised planes whose feature maps are computed."""

from collections.abc import Iterator, Sequence
from math import ceil, prod
from typing import NamedTuple, Self

import cv2
import numpy as np

from texturekit._core.errors import InputError
from texturekit.image.grid import Grid
from texturekit.image.image import Image, fill_holes
from texturekit.image.tiling import tiles
from texturekit.io.rasters import Raster

f32 = np.float32

MOST_PLANES = 16  # further principal components of many bands hold little but noise
_SAMPLE_PIXELS = 2**14
_READ_WHOLE = 2**23  # pixels; a larger image is sampled in patches
_PATCH_SIDE = 256
_PATCHES = 128
_WEAKEST = 1e-4  # of the first component's variance; a weaker component is not scaled up any further
_OUTLIERS = 0.001  # this share at each end is clipped, so that a few hot pixels do not set the scale
_FARTHEST = 100  # standard deviations; a farther value would outweigh all the others in training
_FILL_VALUE = 1e30  # no instrument measures so much

_DEPTH_SIGMAS = (1.0, 2.5)  # across the slices, in widths of a pixel
_LEAST_DEPTH_SIGMA = 0.6  # in slices; a narrower filter would not reach the next one
_MOST_DEPTH_SIGMA = 4.0
_TRUNCATE = 2.5  # sigmas
N_DEPTH_PLANES = 3 * len(_DEPTH_SIGMAS)


class Tones(NamedTuple):
    """The mean and the standard deviation of each channel."""

    mean: np.ndarray
    deviation: np.ndarray

    @classmethod
    def of(cls, sample: np.ndarray) -> Self:
        """Measure rows of pixels. A flat channel gets a deviation of 1."""
        low, high = np.quantile(sample, (_OUTLIERS, 1 - _OUTLIERS), axis=0)
        clipped = sample.clip(low, high)
        deviation = (clipped - clipped[0]).std(axis=0)
        deviation = np.where(deviation > 0, deviation, (sample - sample[0]).std(axis=0))  # specks on a flat ground
        return cls(clipped.mean(axis=0), np.where(deviation > 0, deviation, 1))

    def apply(self, values: np.ndarray) -> np.ndarray:
        return (values - self.mean) / self.deviation


def channel_values(image: Image, n_channels: int) -> np.ndarray:
    """Return the pixels with a last axis of `n_channels`. RGB is made grey, and grey RGB, as that number asks."""
    if n_channels == 1:
        return image.grey.numbers[..., None]
    if image.channels.kind == "grey":
        return np.broadcast_to(image.numbers[..., None], (*image.shape, n_channels))
    return image.numbers


def sample_pixels(raster: Raster, n_channels: int) -> np.ndarray:
    """Return rows of valid pixels from all over an image, as float64. The same image always gives the same rows."""
    rng = np.random.default_rng(0)
    is_small = prod(raster.shape) <= _READ_WHOLE
    cores = raster.shape if is_small else [1, _PATCH_SIDE, _PATCH_SIDE][-len(raster.shape) :]
    patches = tiles(raster.shape, cores)
    wanted = min(len(patches), _PATCHES)
    found: dict[int, np.ndarray] = {}
    for position in rng.permutation(len(patches)).tolist():
        image = raster.read(patches[position].box)
        values = channel_values(image, n_channels).reshape(-1, n_channels)
        if image.valid is not None:
            values = values[image.valid.ravel()]
        if len(values):
            step = len(values) * wanted // _SAMPLE_PIXELS | 1
            found[position] = values[::step].astype(np.float64)  # an odd step does not keep time with a weave
        if len(found) == wanted:
            break
    if not found:
        raise InputError("no pixel is valid: all are masked, transparent, nodata or NaN")
    sample = np.concatenate(list(found.values()))
    farthest = sample.flat[np.abs(sample).argmax()]
    if abs(farthest) > _FILL_VALUE:
        raise InputError(
            f"{raster.name or 'the image'} holds {farthest:g}, which looks like a mark for no data; "
            "declare it as the file's nodata, set it to NaN, or mask it"
        )
    return sample


def principal_mixing(standardised: np.ndarray) -> np.ndarray:
    """Return the matrix, shaped (plane, channel), that turns rows of pixels into principal components of variance 1."""
    n_channels = standardised.shape[1]
    variances, axes = np.linalg.eigh(standardised.T @ standardised / len(standardised))
    if n_channels == 1 or variances[-1] <= 0:
        return np.eye(n_channels)[:MOST_PLANES]
    axes = axes * np.where(axes.sum(axis=0) < 0, -1, 1)  # so that the first plane is bright where the image is
    return (axes / np.sqrt(variances.clip(_WEAKEST * variances[-1]))).T[::-1][:MOST_PLANES]


def mixed_planes(values: np.ndarray, valid: np.ndarray | None, tones: Tones, mixing: np.ndarray) -> np.ndarray:
    """Standardise and mix a flat image's channels, and fill its holes. The result is shaped (plane, row, column)."""
    standard = np.empty((values.shape[-1], *values.shape[:-1]), f32)
    with np.errstate(invalid="ignore", over="ignore"):  # invalid pixels hold anything
        for channel, plane in enumerate(standard):
            exact = np.promote_types(values.dtype, f32).type
            centred = values[..., channel] - exact(tones.mean[channel])
            np.multiply(centred, exact(1 / tones.deviation[channel]), out=plane, casting="unsafe")
    standard.clip(-_FARTHEST, _FARTHEST, out=standard)
    if valid is not None:
        standard[:, ~valid] = 0
    planes = standard
    if len(standard) > 1:
        planes = (mixing.astype(f32) @ standard.reshape(len(standard), -1)).reshape(-1, *standard.shape[1:])
    if valid is not None and valid.any():
        interleaved = np.ascontiguousarray(np.moveaxis(planes, 0, -1))
        fill_holes(interleaved, valid)
        planes = np.ascontiguousarray(np.moveaxis(interleaved, -1, 0))
    return planes


def depth_sigmas(grid: Grid) -> tuple[float, ...]:
    """Return the widths, in slices, of the filters across a volume's slices. Thick slices get narrow filters."""
    spacing = grid.spacing or (1.0, 1.0, 1.0)
    slices_a_pixel = min(spacing[1:]) / spacing[0]
    return tuple(np.clip(np.multiply(_DEPTH_SIGMAS, slices_a_pixel), _LEAST_DEPTH_SIGMA, _MOST_DEPTH_SIGMA).tolist())


def depth_reach(sigmas: Sequence[float]) -> int:
    """Return how many slices away a value can change `depth_planes`."""
    return ceil(_TRUNCATE * max(sigmas)) + ceil(max(sigmas))


def depth_planes(slices: Sequence[np.ndarray | None], position: int, sigmas: Sequence[float]) -> Iterator[np.ndarray]:
    """Yield what its neighbours tell of one slice: a Gaussian's value, slope and curvature across the slices.

    The slope has no sign. The slice itself stands in for a neighbour that is None.
    """
    own = slices[position]
    assert own is not None
    for sigma in sigmas:
        # A mirrored end has no slope, which no painted slice would have taught. So the filter stays a little inside.
        inset = min(ceil(sigma), (len(slices) - 1) // 2)
        centre = min(max(position, inset), len(slices) - 1 - inset)
        steps = np.arange(-ceil(_TRUNCATE * sigma), ceil(_TRUNCATE * sigma) + 1)
        numbers = [cv2.borderInterpolate(centre + step, len(slices), cv2.BORDER_REFLECT) for step in steps.tolist()]
        stack = np.stack([own if each is None else each for each in map(slices.__getitem__, numbers)])
        distance = steps / sigma
        bell = np.exp(-(distance**2) / 2)
        bell /= bell.sum()
        filters = np.array([bell, bell * distance, bell * (distance**2 - bell @ distance**2)], f32)
        smooth, slope, curvature = (filters @ stack.reshape(len(stack), -1)).reshape(-1, *own.shape)
        yield from (smooth, np.abs(slope), curvature)
