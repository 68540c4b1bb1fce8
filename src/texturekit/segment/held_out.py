"""The score of painted training, on strokes that were held out.

Windows overlap, so a random split would test on what it had trained on. Here no tested window shares a pixel with a
training window of its class.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.parallel import ordered_map
from texturekit.learn.pipeline import Learner
from texturekit.segment.painted import PaintedSamples

_FOLDS = 5  # at most; each costs a fit
_PARTS = 3  # of a lone stroke; with more, each would lie next to its training windows
_TRAINING_WINDOWS = 80  # of a class in a fold: windows overlap, so more score the same, and each fold costs a fit


@dataclass(frozen=True)
class PaintedScore:
    """How well windows were classified when their stroke, or polygon, was left out of training.

    Attributes
    ----------
    accuracy : float or None
        The share of held-out windows that were right; None if nothing could be held out.
    balanced_accuracy : float or None
        The mean of `recall`.
    recall : dict
        That share for each class that could be scored.
    n_strokes : int
        How many strokes or polygons there are.
    held_out : str
        "stroke" or "polygon".
    optimistic : list
        The classes that were scored on parts of one stroke, or of strokes that overlap. New places will score lower.
    unscored : list
        The classes whose paint is too small to hold any of it out.
    """

    accuracy: float | None
    balanced_accuracy: float | None
    recall: dict[Any, float]
    n_strokes: int
    held_out: str
    optimistic: list[Any]
    unscored: list[Any]

    def to_json(self) -> dict[str, Any]:
        """Return the score with the classes as text."""
        return vars(self) | {
            "recall": {str(name): share for name, share in self.recall.items()},
            "optimistic": list(map(str, self.optimistic)),
            "unscored": list(map(str, self.unscored)),
        }

    def __str__(self) -> str:
        kind = self.held_out
        if self.accuracy is None or self.balanced_accuracy is None:
            return f"No score: too little is painted to hold any out. Give each class a second {kind}, a window away."
        worst = min(self.recall, key=self.recall.__getitem__)
        lines = [
            f"Held out by {kind} ({self.n_strokes} in all): accuracy {100 * self.accuracy:.1f} %, "
            f"balanced {100 * self.balanced_accuracy:.1f} %"
            + (f"; the worst class is {worst}, at {100 * self.recall[worst]:.1f} %" if self.recall[worst] < 1 else "")
        ]
        if self.optimistic:
            names = listed(list(map(str, self.optimistic)))
            lines.append(f"That is optimistic: with no second {kind} for {names}, parts of one were held out.")
        if self.unscored:
            lines.append(f"Not scored, as too little is painted: {listed(list(map(str, self.unscored)))}.")
        return "\n".join(lines)


class _Split(NamedTuple):
    """Rows of one class."""

    train: np.ndarray
    test: np.ndarray


def score_strokes(samples: PaintedSamples, learner: Learner, seed: int = 0) -> PaintedScore:
    """Cross-validate by stroke. Each fold holds out some strokes of every class that has any left to test."""
    training, classes = samples.training(seed)
    rng = np.random.default_rng(seed)
    names = classes.tolist()
    members = [rng.permutation(np.flatnonzero(training.y == code)) for code in range(len(names))]
    splits = []
    optimistic = []
    for name, rows in zip(names, members, strict=True):
        own = _splits(samples, rows, _stroke_folds(samples.strokes[rows], rng))
        if not own:
            own = _splits(samples, rows, _parts_along(samples.corners[rows]))
            if own:
                optimistic.append(name)
        splits.append(own)

    def run_fold(fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the rows that it tests, and their predicted classes."""
        each = [_Split(train=rows, test=rows[:0]) for rows in members]  # for a class with nothing left to test
        for code, own in enumerate(splits):
            if fold < len(own):
                each[code] = own[fold]
        train = np.concatenate([split.train[:_TRAINING_WINDOWS] for split in each])
        test = np.concatenate([split.test for split in each])
        try:
            pipeline = learner.fit(training.take(train))
        except ValueError:  # the fold has too few windows for this learner. Any other fault shows in the full fit
            return test[:0], test[:0]
        return test, pipeline.predict(training.X[test])

    n_tested = np.zeros(len(names))
    n_right = np.zeros(len(names))
    for test, predicted in ordered_map(run_fold, range(max(map(len, splits)))):
        n_tested += np.bincount(training.y[test], minlength=len(names))
        n_right += np.bincount(training.y[test], predicted == training.y[test], minlength=len(names))
    recall = {names[code]: float(n_right[code] / n_tested[code]) for code in np.flatnonzero(n_tested)}
    return PaintedScore(
        accuracy=float(n_right.sum() / n_tested.sum()) if recall else None,
        balanced_accuracy=float(np.mean(list(recall.values()))) if recall else None,
        recall=recall,
        n_strokes=len(np.unique(samples.strokes)),
        held_out=samples.stroke_kind,
        optimistic=optimistic,
        unscored=[name for name in names if name not in recall],
    )


def _stroke_folds(strokes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a fold for each window of one class. Its strokes are dealt to the folds in turn."""
    codes = np.unique(strokes, return_inverse=True)[1]
    return rng.permutation(codes.max() + 1)[codes] % _FOLDS


def _parts_along(corners: np.ndarray) -> np.ndarray:
    """Return a fold for each window: equal runs along the direction in which they spread most."""
    centred = corners - corners.mean(axis=0)
    direction = np.linalg.eigh(centred.T @ centred)[1][:, -1]
    ranks = np.argsort(np.argsort(centred @ direction))
    return ranks * _PARTS // len(ranks)


def _splits(samples: PaintedSamples, rows: np.ndarray, folds: np.ndarray) -> list[_Split]:
    """Return a split for each fold that leaves training windows clear of its own."""
    corners = samples.corners[rows]
    overlap = (np.abs(corners[:, None] - corners) < samples.window).all(axis=2)
    splits = []
    for fold in np.unique(folds):
        tested = folds == fold
        clear = ~overlap[tested].any(axis=0)
        if clear.any():
            splits.append(_Split(rows[clear], rows[tested]))
    return splits
