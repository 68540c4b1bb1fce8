"""How well scores tell the defective from the good."""

import math

import numpy as np

N_LEVELS = 2**14  # pixels are counted by level, so that memory does not grow with them. Ties then cost under 0.0001


def roc_curve(good: np.ndarray, defective: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """From counts at each level, lowest first: the false-alarm and detection rates, as the threshold falls."""
    false_alarms, detections = (np.r_[0, counts[::-1].cumsum()] / counts.sum() for counts in (good, defective))
    return false_alarms, detections


def area_under_roc(good: np.ndarray, defective: np.ndarray) -> float:
    """The chance that a defective one outscores a good one, with a tie as a half. NaN if either kind is missing."""
    if not good.any() or not defective.any():
        return math.nan
    false_alarms, detections = roc_curve(good, defective)
    return float(np.trapezoid(detections, false_alarms))


def counts_by_rank(good: np.ndarray, defective: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many of each kind have each distinct score, lowest first."""
    scores, ranks = np.unique(np.r_[good, defective], return_inverse=True)
    return np.bincount(ranks[: len(good)], None, len(scores)), np.bincount(ranks[len(good) :], None, len(scores))


def counts_by_level(heat: np.ndarray) -> np.ndarray:
    """Levels are equal steps of heat / (1 + heat), which keeps the order and has no top."""
    return np.bincount((heat / (1 + heat) * (N_LEVELS - 1)).astype(np.intp), minlength=N_LEVELS)
