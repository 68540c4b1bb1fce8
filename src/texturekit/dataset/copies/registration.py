"""Lay one image's picture over another's, and measure how well the two agree.

Phase correlation proposes a shift, and SIFT keypoints propose a similarity: a shift, a turn and a zoom, with or without
mirroring. The pixels then decide, by a correlation in which every place and every frequency counts about equally. So a
shared frame, label, stripe or weave is not enough.

References
----------
C. D. Kuglin and D. C. Hines, "The phase correlation image alignment method", IEEE Conference on Cybernetics and
Society, 1975.
D. G. Lowe, "Distinctive image features from scale-invariant keypoints", IJCV 60(2), 2004.
"""

import math
from collections.abc import Iterator
from functools import cached_property, lru_cache, partial
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from texturekit.dataset.copies.thumbnails import PICTURE_AREA, image_shape_of, picture_of

# Lengths are in pixels of the pictures.
_SHADING_SIGMA = 3.0
_CONTRAST_SIGMA = 2.5
_LEAST_CONTRAST = 0.2  # of the picture's mean contrast. Evening out would otherwise blow up blank places
_SOFTENING_SIGMA = 1.0  # the finest detail is what noise, resizing and compression change most, so it counts least
_TAPER_SIGMA = 2.0  # a sharp border of the overlap would be an edge that both pictures share

_LEAST_SHIFT = 0.1  # that can be measured
_LEAST_IMAGE_SHIFT = 0.7  # in the image's own pixels. Resizing can shift a copy by half a pixel
_PADDING = 0.6  # of a side. Shifts up to that do not wrap round
_LEAST_PEAK = 6.0  # of the phase correlation, in its standard deviations

_KEYPOINTS = 100
_KEYPOINT_BLUR = 0.8  # a fine grain has no blobs of its own until it is blurred
_KEYPOINT_SIGMA = 1.2  # less than SIFT's usual 1.6, which finds more points in so small a picture
_MATCHES = 24  # the best matches, each of which proposes a transform
_LEAST_INLIERS = 3
_TOLERANCE = 1.0  # of an inlier's place, plus a share of its distance from the match that proposed the transform
_TOLERANCE_SHARE = 0.15
_MOST_ZOOM = 2.5
_LEAST_OVERLAP = 0.15  # of the picture's area

_LEAST_EVIDENCE = 6.0  # in standard deviations of the agreement of unrelated pictures
_PLACE_SIGMA = 3.0
_PLACE_CORRELATION = 0.4  # of the whole overlap's. Below it, the pictures show different things in that place
_ABOVE_NOISE = 3.0  # times the median residual
_MOST_DIFFERENT = 0.07  # of the overlap. With more, they are different parts in one fixture

# A weave matches any other piece of that weave. So two pictures must match better than each matches itself elsewhere.
_LEAST_LAG = 5
_BORDER = 4  # the blurs bend a pattern there
_LEAD_SHARE = 0.5  # of what the repetition lacks of 1
_LEAD_RANGE = (0.015, 0.03)  # the repetition is only known to about the first
_IDENTICAL = 0.9998  # a correlation that needs no lead

# SIFT's descriptor is 4 × 4 histograms of 8 directions. Mirroring reverses the rows, and negates the directions.
_MIRRORED = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


class Keypoints(NamedTuple):
    """`places` are x + iy. `frames` are complex too: a point's size, and its direction as the angle."""

    places: np.ndarray
    frames: np.ndarray
    descriptors: np.ndarray

    def mirrored(self) -> "Keypoints":
        """Return the keypoints of the picture with y negated."""
        return Keypoints(self.places.conj(), self.frames.conj(), self.descriptors[:, _MIRRORED])


class View:
    """An image's picture, without shading and with even contrast."""

    def __init__(self, thumbnail: np.ndarray) -> None:
        picture = picture_of(thumbnail)
        detail = picture - _blurred(picture, _SHADING_SIGMA)
        contrast = _blurred(np.abs(detail), _CONTRAST_SIGMA)
        contrast /= contrast.mean() + 1e-6
        self.detail = detail / (np.abs(detail).mean() * (contrast + _LEAST_CONTRAST) + 1e-6)
        self.energy = contrast**2
        self.image_area = float(math.prod(image_shape_of(thumbnail)))

    @cached_property
    def keypoints(self) -> Keypoints:
        grey = cv2.normalize(_blurred(self.detail, _KEYPOINT_BLUR), np.empty(0), 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
        sift = cv2.SIFT.create(_KEYPOINTS, contrastThreshold=0.01, sigma=_KEYPOINT_SIGMA, enable_precise_upscale=True)
        points, descriptors = sift.detectAndCompute(grey, None)
        places = np.array([complex(*point.pt) for point in points])
        frames = np.array([point.size for point in points]) * np.exp(1j * np.radians([point.angle for point in points]))
        return Keypoints(places, frames, np.asarray(descriptors if points else np.empty((0, 128)), np.uint8))

    @cached_property
    def repetition(self) -> float:
        """The highest correlation of the picture with itself, shifted by up to half its size."""
        inner = self.detail[_BORDER:-_BORDER, _BORDER:-_BORDER]
        height, width = inner.shape
        padded = (2 * height, 2 * width)
        sums = np.fft.irfft2(np.abs(np.fft.rfft2(inner, padded)) ** 2)
        down, across = np.ogrid[: height // 2 + 1, -(width // 2) : width // 2 + 1]
        means = sums[down, across] / ((height - down) * (width - np.abs(across)))
        return float(means[np.hypot(down, across) >= _LEAST_LAG].max() / (np.mean(inner**2) + 1e-9))


class Overlay:
    """Two pictures, after an affine `matrix` has moved the second onto the first.

    `agreement` is the correlation of their overlap, up to 1. `evidence` is that in standard deviations of chance.
    """

    def __init__(self, fixed: View, moving: View, matrix: np.ndarray) -> None:
        zoom_area = abs(np.linalg.det(matrix[:, :2]))
        if zoom_area > 1:  # compare at the coarser scale, where both have all the detail
            fixed, moving = moving, fixed
            matrix = cv2.invertAffineTransform(matrix)
            zoom_area = 1 / zoom_area
        self._fixed = fixed
        self._moving = moving
        self._move = partial(cv2.warpAffine, M=matrix, dsize=fixed.detail.shape[::-1])
        self._moved = self._move(moving.detail, flags=cv2.INTER_CUBIC)
        self._inside = self._move(np.ones_like(moving.detail))
        tapered = cv2.GaussianBlur(self._inside, (0, 0), _TAPER_SIGMA, borderType=cv2.BORDER_CONSTANT)
        self._window = self._inside * np.maximum(2 * tapered - 1, 0)

        # The length in the picture of a pixel of the coarser image. Nothing finer than that can be compared.
        self.image_pixel = math.sqrt(PICTURE_AREA / min(fixed.image_area, moving.image_area / zoom_area))
        softening = round(_SOFTENING_SIGMA * max(self.image_pixel, 1), 1)
        self.agreement, self.evidence = _spectral_correlation(fixed.detail, self._moved, self._window, softening)

    def is_convincing(self) -> bool:
        """Return whether the agreement is more than chance, a repeating pattern or a shared fixture would give."""
        if self.evidence < _LEAST_EVIDENCE or self._inside.mean() < _LEAST_OVERLAP:
            return False
        return self._beats_repetition() and self._agrees_everywhere()

    def is_displaced(self) -> bool:
        """Return whether a small shift is left, as between the frames of a panning camera."""
        a = _blurred(self._fixed.detail, _SOFTENING_SIGMA)
        b = _blurred(self._moved, _SOFTENING_SIGMA)
        # One step of Lucas and Kanade's method: difference = gradient · shift.
        gradients = np.reshape(np.gradient((a + b) / 2), (2, -1))
        shift = np.linalg.lstsq(gradients.T, (a - b).ravel())[0]
        return bool(np.hypot(*shift) > max(_LEAST_SHIFT, _LEAST_IMAGE_SHIFT * self.image_pixel))

    def _beats_repetition(self) -> bool:
        a = self._fixed.detail * self._window
        b = self._moved * self._window
        correlation = np.vdot(a, b) / (np.linalg.norm(a) * np.linalg.norm(b))
        if correlation >= _IDENTICAL:
            return True
        repetition = min(self._fixed.repetition, self._moving.repetition)
        lead = np.clip(_LEAD_SHARE * (1 - repetition), *_LEAD_RANGE)
        return bool(correlation >= repetition + lead)

    def _agrees_everywhere(self) -> bool:
        energy = np.minimum(self._fixed.energy, self._move(self._moving.energy))
        correlations = _local_correlation(self._fixed.detail * self._inside, self._moved)
        # Noise leaves a like residual everywhere, even where it is all the detail.
        residuals = (1 - correlations) * energy
        is_above_noise = residuals > _ABOVE_NOISE * np.median(residuals[self._inside > 0])
        is_different = is_above_noise & (correlations < _PLACE_CORRELATION * self.agreement)
        weights = self._inside * np.minimum(energy, 1)  # blank places say little
        return bool(weights[is_different].sum() <= _MOST_DIFFERENT * weights.sum())


def as_wholes(one: View, other: View) -> Overlay:
    """Lay one whole picture over the other, in the best of the eight orientations."""
    return Overlay(one, other, _best_orientation(other, one))


def registered(one: View, other: View) -> Iterator[Overlay]:
    """Yield the likely ways in which a part of one picture lies over the other, the quickest to find first."""
    for propose in (_shift, _similarity):
        matrix = propose(other, one)
        if matrix is not None:
            yield Overlay(one, other, matrix)


def _best_orientation(other: View, one: View) -> np.ndarray:
    """Return the affine matrix that mirrors, turns and stretches `other` to be most like `one`."""
    height, width = one.detail.shape
    candidates = []
    for transposed in (False, True):
        detail = other.detail.T if transposed else other.detail
        stretched = cv2.resize(detail, (width, height))
        for down, across in product((1, -1), repeat=2):
            # The matrix stretches each axis about the picture's centre.
            linear = np.diag([across * width / detail.shape[1], down * height / detail.shape[0]])
            likeness = np.vdot(stretched[::down, ::across], one.detail)
            candidates.append((likeness, linear[:, ::-1] if transposed else linear))
    linear = max(candidates, key=lambda candidate: candidate[0])[1]
    shift = _centre(one) - linear @ _centre(other)
    return np.column_stack([linear, shift])


def _centre(view: View) -> np.ndarray:
    return (np.array(view.detail.shape[::-1]) - 1) / 2


def _shift(source: View, target: View) -> np.ndarray | None:
    """Return the affine matrix of the shift at the peak of the phase correlation, or None if there is no peak."""
    sides = np.maximum(source.detail.shape, target.detail.shape)
    height, width = (cv2.getOptimalDFTSize(int(side * (1 + _PADDING))) for side in sides)
    cross = np.fft.rfft2(target.detail, (height, width)) * np.fft.rfft2(source.detail, (height, width)).conj()
    weights = _softening((height, width), _SOFTENING_SIGMA)
    surface = np.fft.irfft2(cross * (weights / (np.abs(cross) + 1e-9)), (height, width))
    if surface.max() <= _LEAST_PEAK * surface.std():
        return None
    y, x = divmod(int(surface.argmax()), width)
    across = (x + width // 2) % width - width // 2 + _vertex(surface[y].take([x - 1, x, x + 1], mode="wrap"))
    down = (y + height // 2) % height - height // 2 + _vertex(surface[:, x].take([y - 1, y, y + 1], mode="wrap"))
    return np.array([[1, 0, across], [0, 1, down]], float)


def _vertex(values: np.ndarray) -> float:
    """Return how far the top of the parabola through three values lies from the middle one, which is the largest."""
    before, peak, after = values.tolist()
    return float((after - before) / (2 * (2 * peak - before - after) + 1e-12))


def _similarity(source_view: View, target_view: View) -> np.ndarray | None:
    """Return the affine matrix that takes the most keypoints to their matches, or None if too few agree."""
    source = source_view.keypoints
    target = target_view.keypoints
    if min(len(source.places), len(target.places)) < _LEAST_INLIERS:
        return None
    straight = _inliers(source, target)
    mirrored = _inliers(source.mirrored(), target)
    starts, ends = max(straight, mirrored, key=lambda places: len(places[0]))
    if len(set(starts.tolist())) < _LEAST_INLIERS:  # SIFT gives one place several directions
        return None
    # Least squares for: end = factor × start + shift.
    centred = starts - starts.mean()
    factor = np.vdot(centred, ends) / np.vdot(centred, centred)
    shift = ends.mean() - factor * starts.mean()
    if not 1 / _MOST_ZOOM < abs(factor) < _MOST_ZOOM:
        return None
    down = 1j * factor if starts is straight[0] else -1j * factor
    columns = np.array([factor, down, shift])
    return np.array([columns.real, columns.imag])


def _inliers(source: Keypoints, target: Keypoints) -> tuple[np.ndarray, np.ndarray]:
    """Return the places, in each picture, of the largest set of matches that agree with one of them."""
    # SIFT's descriptors all have one length, so the largest product marks the nearest.
    likeness = source.descriptors.astype(np.float32) @ target.descriptors.astype(np.float32).T
    best = np.argsort(-likeness.max(axis=1), kind="stable")[:_MATCHES]
    partners = likeness[best].argmax(axis=1)
    starts = source.places[best]
    ends = target.places[partners]
    factors = target.frames[partners] / source.frames[best]
    steps = ends - ends[:, None]
    errors = np.abs(factors[:, None] * (starts - starts[:, None]) - steps)
    agree = errors < _TOLERANCE + _TOLERANCE_SHARE * np.abs(steps)
    chosen = agree[agree.sum(axis=1).argmax()]
    starts = starts[chosen]
    ends = ends[chosen]
    # A wrong match can be far off and still agree, so drop the worst until the rest fit closely.
    while len(starts) >= _LEAST_INLIERS:
        centred = starts - starts.mean()
        factor = np.vdot(centred, ends) / (np.vdot(centred, centred) + 1e-9)
        errors = np.abs(factor * centred - (ends - ends.mean()))
        if errors.max() < _TOLERANCE:
            break
        kept = np.arange(len(starts)) != errors.argmax()
        starts = starts[kept]
        ends = ends[kept]
    return starts, ends


def _spectral_correlation(one: np.ndarray, other: np.ndarray, window: np.ndarray, sigma: float) -> tuple[float, float]:
    """Return the correlation of two spectra that are clipped at their median, and the evidence for it."""
    weights = _softening(one.shape, sigma)
    spectra = np.fft.rfft2(np.stack([one, other]) * window)
    sizes = np.abs(spectra)
    limits = np.median(sizes[:, weights > 0.5], axis=1)
    a, b = spectra * (weights / np.maximum(sizes, limits[:, None, None] + 1e-9))
    total = np.vdot(b, a).real
    correlation = total / (np.linalg.norm(a) * np.linalg.norm(b) + 1e-9)
    # A narrow window makes neighbouring frequencies alike, so that fewer of them count.
    evidence = total * np.sqrt(2 * window.mean()) / (np.linalg.norm(a * b) + 1e-9)
    return float(correlation), float(evidence)


def _local_correlation(one: np.ndarray, other: np.ndarray) -> np.ndarray:
    a = _blurred(one, _SOFTENING_SIGMA)
    b = _blurred(other, _SOFTENING_SIGMA)
    return np.asarray(2 * _blurred(a * b, _PLACE_SIGMA) / (_blurred(a * a + b * b, _PLACE_SIGMA) + 1e-6))


@lru_cache(64)
def _softening(shape: tuple[int, int], sigma: float) -> np.ndarray:
    """Return what a Gaussian blur multiplies each frequency of a real Fourier transform by."""
    frequencies = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1]))
    return np.exp(-2 * (np.pi * sigma * frequencies) ** 2).astype(np.float32)


def _blurred(picture: np.ndarray, sigma: float) -> np.ndarray:
    return cv2.GaussianBlur(picture, (0, 0), sigma)
