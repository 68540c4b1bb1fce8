"""Propose a class for each unlabelled image, and choose the order in which to label them (active learning)."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from texturekit._core.parallel import serial_libraries
from texturekit.clustering.structure import Space
from texturekit.dataset.samples import Samples
from texturekit.learn.pipeline import Learner

_MOST_CANDIDATES = 2000  # the most doubtful images; their matrix of similarities takes 16 MB
_MOST_SPREAD = 300  # more than a user labels before running again; the rest follow by doubt alone
_MOST_LABELLED = 3000  # a sample of this many shows well enough what the labels cover


class Proposals(NamedTuple):
    """For each row, its likeliest class and the probability of that, or "" and NaN; and how much it is in doubt."""

    classes: list[str]
    certainty: np.ndarray
    doubt: np.ndarray  # 1 minus the margin between the two likeliest classes


def propose(samples: Samples, labels: list[str], wanted: np.ndarray, seed: int) -> Proposals:
    """Fit the default classifier to the labelled rows, and classify the `wanted` ones. That takes two classes."""
    if not wanted.any() or len(set(labels) - {""}) < 2:
        return Proposals([""] * len(samples), np.full(len(samples), np.nan), np.ones(len(samples)))
    target = np.array(labels)
    training, classes = replace(samples, target=target).take(target != "").training(seed)
    probabilities = Learner().fit(training).probabilities(samples.values)
    second, best = np.sort(probabilities, axis=1)[:, -2:].T
    likeliest = classes[probabilities.argmax(axis=1)]
    return Proposals(np.where(wanted, likeliest, "").tolist(), np.where(wanted, best, np.nan), 1 - (best - second))


def labelling_order(
    X: np.ndarray, space: Space, doubt: np.ndarray, labelled: np.ndarray, rows: np.ndarray, seed: int
) -> np.ndarray:
    """Order `rows` so that each comes where its label would settle the most doubt, by uncertainty herding.

    Doubt alone would fill a batch with images of one border between classes, and with odd ones that teach little.
    Where all doubts are equal, this gives a typical image of each cluster in turn.

    References
    ----------
    Bae, Oliveira and Sutherland (2025), Uncertainty herding: one active learning method for all label budgets. ICLR.
    """
    rng = np.random.default_rng(seed)
    shuffled = rng.permutation(rows)
    by_doubt = shuffled[np.argsort(-doubt[shuffled], kind="stable")]
    candidates = by_doubt[:_MOST_CANDIDATES]
    with serial_libraries:
        directions = space.polar(X[candidates])[0]
        known = space.polar(X[rng.permutation(labelled)[:_MOST_LABELLED]])[0]
        covered = (directions @ known.T).max(axis=1, initial=0)
        chosen = greedy_cover(directions @ directions.T, doubt[candidates], covered, min(_MOST_SPREAD, len(rows)))
    return np.concatenate([by_doubt[chosen], np.delete(by_doubt, chosen)])


def greedy_cover(similarity: np.ndarray, weights: np.ndarray, covered: np.ndarray, count: int) -> np.ndarray:
    """Return `count` rows, each the one that most raises the weighted sum of `covered` (greedy facility location).

    A row is covered as far as it is similar to its nearest chosen row. `similarity` is symmetric.
    """
    weights = weights.astype(similarity.dtype)
    gains = (weights @ np.maximum(similarity - covered[:, None], 0)).astype(float)
    chosen = np.empty(count, int)
    for step in range(count):
        best = chosen[step] = gains.argmax()
        # Only the rows that are now better covered change the gains.
        changed = np.flatnonzero(similarity[best] > covered)
        before = covered[changed, None]
        covered = np.maximum(covered, similarity[best])
        gains -= weights[changed] @ (similarity[changed].clip(before, covered[changed, None]) - before)
        gains[best] = -np.inf
    return chosen
