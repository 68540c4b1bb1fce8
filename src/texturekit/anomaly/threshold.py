"""The threshold of a defect detector, and the scores of held-out good images that set it."""

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, NamedTuple, Self

import numpy as np

from texturekit.anomaly.energies import CELL
from texturekit.anomaly.feature_maps import valid_cells
from texturekit.anomaly.scanning import AnomalyMap, Scanner, open_for_scanning, read_tiles
from texturekit.dataset.running.work import ArrayWork
from texturekit.image.grid import Box
from texturekit.image.image import Image
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.learn.base import Arrays, array

if TYPE_CHECKING:
    from texturekit.anomaly.good_images import GoodImages
    from texturekit.dataset.running.runner import Runner

log = logging.getLogger("texturekit")

_HELD_OUT_IMAGES = 1000  # or more, where that many would give under `_ALARMS` false alarms to place the threshold by
_ALARMS = 20
_BLOCK = 8  # cells a side of the blocks whose peaks show the tail
_MOST_BLOCKS = 256  # of one image

# A narrow image lacks the coarse levels, and its cells are means of few pixels. So it scores high though it is good.
# These kinds of strip have thresholds of their own: an axis, and the least width that has 2, 3 or 4 cells along it.
_STRIPS = tuple((axis, width) for axis in (0, 1) for width in (2 * CELL, 2 * CELL + 1, 3 * CELL + 1))
_WHOLE = 0  # the kind of any other image. The strips are numbered from 1
_N_KINDS = 1 + len(_STRIPS)
# A strip that is longer than those of training also has coarse cells of a new kind, far from its ends. Its threshold
# grows as that of a square of its length would.
_AREA_POWERS = np.array([1] + [2] * len(_STRIPS))
_STRIP_IMAGES = 32  # each gives a strip of every kind

_TAIL_SHARE = 0.1  # the tail is fitted to this share of the blocks, the highest
_LEAST_TAIL_BLOCKS = 5
_USUAL_TAIL = 0.18  # for fewer than that. Estimates on real surfaces lie from 0.13 to 0.24
_TAIL = (0.1, 0.5)  # bounds on an estimate
_GROWTH_DOUBT = 0.05  # how far the growth with area may lie from the tail, before the images' sizes say more
_RATE_SPAN = 2.0  # a quantile is smoothed over the rates from this many times lower to as many times higher
_N_RATES = 15
_ROOM = 1.001  # so that an image equal to the good ones is not rejected by rounding
_LEAST_PEAK = 1.0  # the score of an ordinary patch
_RARE_PEAK = 2.0  # and of a rare good one
_LOWEST_THRESHOLD = 1e-6  # scores are divided by it


@dataclass(frozen=True, eq=False)
class Threshold(Arrays):
    """The score above which an image is defective, for a given rate of false alarms.

    An image's peak is the highest of its places, so a larger image has a higher peak though it is as good. By a power
    law (Fréchet's), the threshold for k times the area is k ** growth times as high.

    `peaks` and `areas` have a value for whole images, and then for each kind of narrow strip. A peak holds for the
    smallest held-out image of its kind, of that area in pixels, and for any that is smaller. It is 0 for a kind of
    strip that was not measured.
    """

    peaks: np.ndarray = array("kinds", low=0)
    areas: np.ndarray = array("kinds", low=1)
    growth: np.ndarray = array(low=0)

    def for_image(self, shape: tuple[int, ...], area: float) -> float:
        """Return the threshold for an anomaly map of `shape` cells, of an image with `area` valid pixels."""
        applies = [True] + [shape[axis] == math.ceil(width / CELL) for axis, width in _STRIPS]
        limits = self.peaks * np.maximum(area / self.areas, 1) ** (self.growth * _AREA_POWERS)
        return max(float(limits[applies].max()), _LOWEST_THRESHOLD)

    def times(self, factor: float) -> Self:
        """Return a threshold that is `factor` times as high, for images of every size."""
        return replace(self, peaks=self.peaks * factor)

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, np.ndarray], **lengths: int) -> Self:
        return super().from_arrays(arrays, kinds=_N_KINDS)


@dataclass(frozen=True, eq=False)
class HeldOutScores(Arrays):
    """The peaks of good images and strips, each from a scanner that had not learnt it. They give any threshold."""

    peaks: np.ndarray = array("images", low=0)
    areas: np.ndarray = array("images", low=1)
    kinds: np.ndarray = array("images", dtype=np.int64, low=0)
    n_independent: np.ndarray = array(dtype=np.int64, low=1)  # of the whole images. Copies count once
    tail: np.ndarray = array(low=0)  # a peak that is k times as rare is k ** tail times as high

    def threshold(self, false_alarms: float) -> Threshold:
        """Return the threshold that this share of new good images will pass."""
        if self.n_independent < images_needed(false_alarms):
            _warn_of_extrapolation(int(self.n_independent), false_alarms)
        return self._threshold(false_alarms)

    def factor_of(self, threshold: Threshold, false_alarms: float) -> float:
        """Return how many times as high `threshold` is as the one that these scores give for the rate."""
        return float(threshold.peaks[_WHOLE] / self._threshold(false_alarms).peaks[_WHOLE])

    def _threshold(self, false_alarms: float) -> Threshold:
        growth = self._growth()
        peaks = np.zeros(_N_KINDS)
        areas = np.ones(_N_KINDS)
        for kind in range(_N_KINDS):
            own = self.kinds == kind
            if own.any():
                areas[kind] = self.areas[own].min()
                lifts = (self.areas[own] / areas[kind]) ** (growth * _AREA_POWERS[kind])
                peaks[kind] = self._rare_peak(self.peaks[own] / lifts, false_alarms)
        return Threshold(peaks, areas, np.array(growth))

    def _growth(self) -> float:
        """Return the power of the area by which peaks grow: a ridge regression's slope, drawn towards the tail.

        Chance alone gives the tail. Where the images' sizes differ, they can show that large parts are also less even.
        """
        whole = self.kinds == _WHOLE
        sizes = np.log(self.areas[whole])
        sizes -= sizes.mean()
        heights = np.log(np.maximum(self.peaks[whole], _LEAST_PEAK))
        ridge = max(heights.var() / _GROWTH_DOUBT**2, 1)
        slope = (sizes @ heights + ridge * self.tail) / (sizes @ sizes + ridge)
        return float(np.clip(slope, self.tail, _TAIL[1]))

    def _rare_peak(self, peaks: np.ndarray, false_alarms: float) -> float:
        """Return the peak that this share of new images will pass, from the peaks of images of one size."""
        count = min(int(self.n_independent), len(peaks))
        if count == 1:  # the parts of one image overlap in their coarse features, and so look too much alike
            peaks = np.maximum(peaks, _RARE_PEAK)
        peaks = np.maximum(peaks, _LEAST_PEAK)
        # A new good image passes the k-th highest of n others with the probability k / (n + 1).
        rank = false_alarms * (count + 1)
        if count >= images_needed(false_alarms):
            # One quantile hangs on two images. The mean of those around it, up to the median, is steadier.
            span = min(rank, _RATE_SPAN, 0.5 / false_alarms)
            rates = np.geomspace(false_alarms / span, false_alarms * span, _N_RATES)
            peak = np.exp(np.log(np.quantile(peaks, 1 - rates, method="weibull")).mean())
        else:
            peak = peaks.max() * rank**-self.tail
        return float(peak) * _ROOM


def _warn_of_extrapolation(count: int, false_alarms: float) -> None:
    log.warning(
        "it takes %s independent good images to measure %g %% of false alarms, and there %s; the threshold is "
        "extrapolated, so check it on more",
        f"{images_needed(false_alarms):,}",
        100 * false_alarms,
        "is 1" if count == 1 else f"are {count:,}",
    )


def images_needed(false_alarms: float) -> int:
    """Return the fewest independent images that show a rate without extrapolation."""
    return math.ceil(round(1 / false_alarms, 6)) - 1


def tail_exponent(block_peaks: np.ndarray) -> float:
    """Return Hill's estimate of the tail: the mean of log(x / u) over the values x above a high one, u.

    One standard error is added, since too low an estimate costs more false alarms than too high a one saves.

    References
    ----------
    Hill, "A simple general approach to inference about the tail of a distribution", Annals of Statistics 3, 1975.
    """
    ordered = np.sort(np.maximum(block_peaks, _LEAST_PEAK))[::-1]
    count = int(_TAIL_SHARE * len(ordered))
    if count < _LEAST_TAIL_BLOCKS:
        return _USUAL_TAIL
    estimate = np.log(ordered[:count] / ordered[count]).mean()
    return float(np.clip(estimate * (1 + 1 / math.sqrt(count)), *_TAIL))


class _Task(NamedTuple):
    """Which part of a good image to score, and by which fold's scanner. Without a seed, no strips are cut."""

    fold: int
    tiles: list[int]
    quarter: np.ndarray | None
    strip_seed: int | None


@dataclass(frozen=True)
class _HeldOutScoring(ArrayWork):
    """Scan a good image, and strips of it, with the scanner that has not learnt its fold."""

    scanners: Sequence[Scanner]

    @property
    def activity(self) -> str:
        return "Setting the threshold"

    def compute(self, source: Source, argument: _Task) -> dict[str, np.ndarray]:
        scanner = self.scanners[argument.fold]
        raster = open_for_scanning(source, self.request)
        whole = scanner.scan(raster, argument.tiles)
        if argument.quarter is not None:
            area = round(whole.area * np.count_nonzero(argument.quarter) / np.count_nonzero(whole.valid))
            whole = AnomalyMap(whole.cells, argument.quarter, area)
        maps = {_WHOLE: whole}
        if argument.strip_seed is not None:
            for kind, strip in _strips(raster, argument.tiles, np.random.default_rng(argument.strip_seed)):
                maps[kind] = scanner.scan(_InMemory(strip))
        return {
            "peaks": np.array([anomalies.peak for anomalies in maps.values()]),
            "areas": np.array([anomalies.area for anomalies in maps.values()], float),
            "kinds": np.array(list(maps)),
            "blocks": _block_peaks(whole),
        }

    def fingerprint(self) -> str:
        return super().fingerprint() + "".join(scanner.fingerprint() for scanner in self.scanners)


def score_held_out(good: "GoodImages", scanners: list[Scanner], false_alarms: float, runner: "Runner") -> HeldOutScores:
    """Score each good image with the scanner of its fold. A low rate of false alarms takes more of the images."""
    images = good.images[: max(_HELD_OUT_IMAGES, round(_ALARMS / false_alarms))]
    sources = [image.source for image in images]
    tasks = [
        _Task(image.fold, image.summary.tiles, image.quarter, number if number < _STRIP_IMAGES else None)
        for number, image in enumerate(images)
    ]
    results = [result for _, result in runner.run(_HeldOutScoring(good.request, scanners), sources, tasks)]
    joined = {name: np.concatenate([each[name] for each in results]) for name in results[0]}
    tail = tail_exponent(joined.pop("blocks"))
    return HeldOutScores(**joined, n_independent=np.array(min(good.n_independent, len(images))), tail=np.array(tail))


def _strips(raster: Raster, tiles: list[int], rng: np.random.Generator) -> Iterator[tuple[int, Image]]:
    """Yield each kind of strip that has fewer cells across than the image, cut through a random valid cell."""
    tile = next(read_tiles(raster, [int(rng.choice(tiles))]))
    core = tile.image.crop(tile.place.inner)
    cell = rng.choice(np.argwhere(tile.valid_core))
    for kind, (axis, width) in enumerate(_STRIPS, 1):
        spare_cells = math.ceil(core.shape[axis] / CELL) - math.ceil(width / CELL)
        if spare_cells > 0:
            start = min(int(cell[axis]), spare_cells - 1) * CELL
            box = [slice(None), slice(None)]
            box[axis] = slice(start, start + width)
            strip = core.crop(tuple(box))
            if valid_cells(strip.shape, strip.valid).any():
                yield kind, strip


class _InMemory(Raster):
    """An image that has been read, with as much of a raster as scanning needs."""

    def __init__(self, image: Image) -> None:
        self.image = image
        self.shape = image.shape

    def read(self, box: Box = (), level: int = 0) -> Image:
        return self.image.crop((*box, slice(None), slice(None))[:2])


def _block_peaks(anomalies: AnomalyMap) -> np.ndarray:
    """Return the peaks of some equal blocks of an anomaly map."""
    peaks = np.where(anomalies.valid, anomalies.cells, 0)
    for axis in (0, 1):
        peaks = np.maximum.reduceat(peaks, np.arange(0, peaks.shape[axis], _BLOCK), axis)
    peaks = peaks[peaks > 0]
    return peaks[:: 1 + len(peaks) // _MOST_BLOCKS].copy()
