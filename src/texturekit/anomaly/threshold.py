"""The heat above which an image is defective, for a given rate of false alarms.

An image's peak is the hottest of its places, so a larger image has a higher peak though it is as good. The model is a
power law (Fréchet's): a heat that is k times as rare is k ** tail times as high. It serves twice: to give images
of every size the same rate, and for a rate lower than the training images are enough to show.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from texturekit.learn.base import Arrays, array

_TAIL_SHARE = 0.1  # the tail is fitted to this share of the blocks, the hottest
_LEAST_TAIL_BLOCKS = 5
_USUAL_TAIL = 0.18  # for fewer than that. Estimates on real surfaces lie from 0.13 to 0.24
_TAIL = (0.1, 0.5)  # bounds on an estimate
_ROOM = 1.001  # so that an image equal to the good ones is not rejected by rounding
_LEAST_PEAK = 1.0  # the heat of an ordinary patch
_RARE_PEAK = 2.0  # and of a rare good one


@dataclass(frozen=True, eq=False)
class Threshold(Arrays):
    """`peak` holds for the smallest training image, of `area` pixels, and for any that is smaller."""

    peak: np.ndarray = array(low=_LEAST_PEAK)
    area: np.ndarray = array(low=1)
    tail: np.ndarray = array(low=0)

    @classmethod
    def fit(
        cls, peaks: np.ndarray, areas: np.ndarray, n_units: int, block_peaks: np.ndarray, false_alarms: float
    ) -> Self:
        """From held-out good images, of which `n_units` are independent, and the peaks of equal blocks of them."""
        growth = cls(np.ones(()), np.array(areas.min(), float), np.array(tail_exponent(block_peaks)))
        peaks = peaks / np.array([growth.for_area(area) for area in areas])
        if n_units == 1:  # the parts of one image overlap in their coarse features, and so look too much alike
            peaks = np.maximum(peaks, _RARE_PEAK)
        # A new good image passes the k-th highest of n others with the probability k / (n + 1).
        if n_units >= units_needed(false_alarms):
            peak = np.quantile(peaks, 1 - false_alarms, method="weibull")
        else:
            peak = peaks.max() * (false_alarms * (n_units + 1)) ** -growth.tail
        return replace(growth, peak=np.array(max(peak, _LEAST_PEAK) * _ROOM))

    def for_area(self, area: float) -> float:
        return float(self.peak * max(area / self.area, 1) ** self.tail)


def units_needed(false_alarms: float) -> int:
    """The fewest independent images that show a rate without extrapolation."""
    return math.ceil(round(1 / false_alarms, 6)) - 1


def tail_exponent(block_peaks: np.ndarray) -> float:
    """Hill's estimate: the mean of log(x / u) over the values x above a high one, u.

    One standard error is added, since too low an estimate costs more false alarms than too high a one saves.
    """
    ordered = np.sort(np.maximum(block_peaks, _LEAST_PEAK))[::-1]
    count = int(_TAIL_SHARE * len(ordered))
    if count < _LEAST_TAIL_BLOCKS:
        return _USUAL_TAIL
    estimate = np.log(ordered[:count] / ordered[count]).mean()
    return float(np.clip(estimate * (1 + 1 / math.sqrt(count)), *_TAIL))
