"""The first paper's grey views as its authors probably computed them: with three of MATLAB's defaults.

These families are not registered. Only `reproduce spectral --like-matlab` measures them.
"""

import math
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from texturekit.features.papers import MeanView, OriginalView
from texturekit.features.papers.views import cooccurrence_sums, lyapunov_exponent, view_rows
from texturekit.image.image import Image

_SATURATED = 0.01  # at each end, as `imadjust` has it
_WHITE = 255
_BOX = 5


class MatlabOriginal(OriginalView):
    def tags(self) -> dict[str, Any]:
        return {**super().tags(), "like": "matlab"}

    def filtered(self, grey: np.ndarray) -> np.ndarray:
        return stretched(grey)

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        views = [Image(self.filtered(_filled(image.grey))) for image in images]
        sums = [cooccurrence_sums(view, self.q, self.levels, (0, _WHITE)) for view in views]
        dimensions = [padded_box_dimension(view.pixels != 0) for view in views]
        return view_rows(sums, dimensions, list(map(lyapunov_exponent, views)), self.q)


class MatlabMean(MatlabOriginal):
    name = MeanView.name
    subject = MeanView.subject

    def filtered(self, grey: np.ndarray) -> np.ndarray:
        return full_box_mean(stretched(grey))


def _filled(grey: Image) -> np.ndarray:
    """Make invalid pixels black, since MATLAB has no masks."""
    return grey.numbers if grey.valid is None else np.where(grey.valid, grey.numbers, 0)


def stretched(grey: np.ndarray) -> np.ndarray:
    """Stretch to whole numbers from 0 to 255, with a hundredth of the pixels saturated at each end."""
    ranks = [math.floor(_SATURATED * grey.size), math.ceil((1 - _SATURATED) * grey.size) - 1]
    low, high = np.partition(grey.ravel(), ranks)[ranks].astype(float)
    return _rounded(np.clip((grey - low) / ((high - low) or 1), 0, 1) * _WHITE)


def full_box_mean(grey: np.ndarray) -> np.ndarray:
    """Blur as `conv2` does by default: zeros lie outside the image, and the result is four pixels larger."""
    padded = np.pad(grey, _BOX // 2)
    return _rounded(cv2.boxFilter(padded, cv2.CV_64F, (_BOX, _BOX), borderType=cv2.BORDER_CONSTANT))


def _rounded(values: np.ndarray) -> np.ndarray:
    return np.floor(values + 0.5).astype(np.uint8)


def padded_box_dimension(marked: np.ndarray) -> float:
    """Count boxes on a canvas padded to a power of two, with sides from one pixel to the whole canvas."""
    if not marked.any():
        return 0.0
    side = 1 << (max(marked.shape) - 1).bit_length()
    boxes = np.pad(marked, [(0, side - length) for length in marked.shape])
    counts = [np.count_nonzero(boxes)]
    while len(boxes) > 1:
        boxes = boxes[::2] | boxes[1::2]
        boxes = boxes[:, ::2] | boxes[:, 1::2]
        counts.append(np.count_nonzero(boxes))
    return float(-np.polyfit(np.arange(len(counts)), np.log2(counts), 1)[0])
