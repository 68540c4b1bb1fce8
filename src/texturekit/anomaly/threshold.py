"""The threshold of a defect detector, and the scores of held-out good images that set it."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

from texturekit.anomaly.scanning import AnomalyMap, Scanner, open_for_scanning
from texturekit.dataset.running.work import ArrayWork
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

_TAIL_SHARE = 0.1  # the tail is fitted to this share of the blocks, the highest
_LEAST_TAIL_BLOCKS = 5
_USUAL_TAIL = 0.18  # for fewer than that. Estimates on real surfaces lie from 0.13 to 0.24
_TAIL = (0.1, 0.5)  # bounds on an estimate
_ROOM = 1.001  # so that an image equal to the good ones is not rejected by rounding
_LEAST_PEAK = 1.0  # the score of an ordinary patch
_RARE_PEAK = 2.0  # and of a rare good one
_LOWEST_THRESHOLD = 1e-6  # scores are divided by it


@dataclass(frozen=True, eq=False)
class Threshold(Arrays):
    """The score above which an image is defective, for a given rate of false alarms.

    An image's peak is the highest of its places, so a larger image has a higher peak though it is as good. The model
    is a power law (Fréchet's): a score that is k times as rare is k ** tail times as high. It gives images of every
    size the same rate, and reaches rates that are too low for the training images to show.

    `peak` holds for the smallest training image, of `area` pixels, and for any that is smaller.
    """

    peak: np.ndarray = array(low=_LOWEST_THRESHOLD)
    area: np.ndarray = array(low=1)
    tail: np.ndarray = array(low=0)

    def for_area(self, area: float) -> float:
        return float(self.peak * max(area / self.area, 1) ** self.tail)

    def times(self, factor: float) -> Self:
        """Return a threshold that is `factor` times as high, for images of every size."""
        return replace(self, peak=np.array(max(self.peak * factor, _LOWEST_THRESHOLD)))


@dataclass(frozen=True, eq=False)
class HeldOutScores(Arrays):
    """The peak and the area of good images, each from a scanner that had not learnt it. They give any threshold."""

    peaks: np.ndarray = array("images", low=0)
    areas: np.ndarray = array("images", low=1)
    n_independent: np.ndarray = array(dtype=np.int64, low=1)  # copies count once
    tail: np.ndarray = array(low=0)

    def threshold(self, false_alarms: float) -> Threshold:
        """Return the threshold that this share of new good images will pass."""
        count = int(self.n_independent)
        growth = Threshold(np.ones(()), np.array(self.areas.min(), float), self.tail)
        peaks = self.peaks / np.array([growth.for_area(area) for area in self.areas])
        if count == 1:  # the parts of one image overlap in their coarse features, and so look too much alike
            peaks = np.maximum(peaks, _RARE_PEAK)
        # A new good image passes the k-th highest of n others with the probability k / (n + 1).
        if count >= images_needed(false_alarms):
            peak = np.quantile(peaks, 1 - false_alarms, method="weibull")
        else:
            _warn_of_extrapolation(count, false_alarms)
            peak = peaks.max() * (false_alarms * (count + 1)) ** -self.tail
        return growth.times(max(peak, _LEAST_PEAK) * _ROOM)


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


@dataclass(frozen=True)
class _HeldOutScoring(ArrayWork):
    """Scan a good image with the scanner that has not learnt its fold."""

    scanners: Sequence[Scanner]

    @property
    def activity(self) -> str:
        return "Setting the threshold"

    def compute(self, source: Source, argument: tuple[int, list[int], np.ndarray | None]) -> dict[str, np.ndarray]:
        fold, tiles, quarter = argument
        anomalies = self.scanners[fold].scan(open_for_scanning(source, self.request), tiles)
        if quarter is not None:
            area = round(anomalies.area * np.count_nonzero(quarter) / np.count_nonzero(anomalies.valid))
            anomalies = AnomalyMap(anomalies.cells, quarter, area)
        return {
            "peak": np.array([anomalies.peak]),
            "area": np.array([anomalies.area]),
            "blocks": _block_peaks(anomalies),
        }

    def fingerprint(self) -> str:
        return super().fingerprint() + "".join(scanner.fingerprint() for scanner in self.scanners)


def score_held_out(good: "GoodImages", scanners: list[Scanner], false_alarms: float, runner: "Runner") -> HeldOutScores:
    """Score each good image with the scanner of its fold. A low rate of false alarms takes more of the images."""
    images = good.images[: max(_HELD_OUT_IMAGES, round(_ALARMS / false_alarms))]
    sources = [image.source for image in images]
    arguments = [(image.fold, image.summary.tiles, image.quarter) for image in images]
    results = [result for _, result in runner.run(_HeldOutScoring(good.request, scanners), sources, arguments)]
    peaks, areas, blocks = (np.concatenate([each[name] for each in results]) for name in ("peak", "area", "blocks"))
    n_independent = min(good.n_independent, len(images))
    return HeldOutScores(peaks, areas.astype(float), np.array(n_independent), np.array(tail_exponent(blocks)))


def _block_peaks(anomalies: AnomalyMap) -> np.ndarray:
    """Return the peaks of some equal blocks of an anomaly map."""
    peaks = np.where(anomalies.valid, anomalies.cells, 0)
    for axis in (0, 1):
        peaks = np.maximum.reduceat(peaks, np.arange(0, peaks.shape[axis], _BLOCK), axis)
    peaks = peaks[peaks > 0]
    return peaks[:: 1 + len(peaks) // _MOST_BLOCKS].copy()
