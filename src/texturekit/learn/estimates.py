"""The main scores of classes and of numbers, each with its interval, under the keys of the JSON."""

import numpy as np

from texturekit.learn import intervals
from texturekit.learn.intervals import Estimate, overlap_factor
from texturekit.learn.scores import HeldOut, Scores

Estimates = dict[str, Estimate]

# The factor on the variance of a cross-validated error. Unlike `overlap_factor`, it does not fall with skill: a fit's
# own noise shrinks in step with the error. In simulation, errors needed from 1.2 to 2.
_ERROR_FACTOR = 1.7


def class_estimates(scores: Scores, group_of_row: np.ndarray, positive: int | None = None) -> Estimates:
    """Return both accuracies; and, given the code of the `positive` class of two, AUC, sensitivity and specificity."""
    answers = scores.answers
    tested = answers.tests > 0
    groups = group_of_row[answers.row[tested]]
    labels = answers.label[tested]
    tests = answers.tests[tested]
    hits = tests - answers.errors[tested]
    balanced = intervals.mean_recall(hits, tests, labels, groups)
    chance = 1 / len(scores.classes)
    factor = overlap_factor((balanced.value - chance) / (1 - chance), scores.n_splits)
    found = {"accuracy": intervals.ratio(hits, tests, groups), "balanced_accuracy": balanced}
    if positive is not None:
        is_positive = labels == positive
        found["auc"] = intervals.area_under_curve(answers.probabilities[tested, positive], is_positive, groups)
        found["sensitivity"] = intervals.ratio(hits * is_positive, tests * is_positive, groups)
        found["specificity"] = intervals.ratio(hits * ~is_positive, tests * ~is_positive, groups)
    return {key: jackknife.share(factor) for key, jackknife in found.items()}


def number_estimates(tests: HeldOut, group_of_row: np.ndarray, n_splits: int) -> Estimates:
    """Return the mean absolute error, the root of the mean squared error, and R²."""
    groups = group_of_row[tests.row]
    errors = tests.errors
    ones = np.ones(len(errors))
    unexplained = intervals.unexplained_share(errors, tests.truth, groups)
    factor = _ERROR_FACTOR if n_splits > 1 else 1.0
    share = unexplained.positive(max(factor, overlap_factor(1 - unexplained.value, n_splits)))
    squared = intervals.ratio(errors**2, ones, groups).positive(factor)
    return {
        "mae": intervals.ratio(np.abs(errors), ones, groups).positive(factor),
        "rmse": Estimate(*(bound**0.5 for bound in squared)),
        "r2": Estimate(1 - share.value, 1 - share.high, 1 - share.low),
    }
