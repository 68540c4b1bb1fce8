"""Propose a class for each unlabelled image, and choose the order in which to label them (active learning)."""

from dataclasses import replace

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.clustering.structure import Structure
from texturekit.dataset.samples import Samples
from texturekit.learn.pipeline import Learner


def propose(samples: Samples, labels: list[str], seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Fit the default classifier to the labelled rows. Return its classes, and their probabilities for every row."""
    known = np.array(labels) != ""
    training, classes = replace(samples, target=np.array(labels)).take(known).training(seed)
    return classes, Learner().fit(training).probabilities(samples.values)


def review_order(found: Structure, certainty: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `rows`, least certain first."""
    with serial_libraries:
        return rows[np.argsort(certainty[rows], kind="stable")]
