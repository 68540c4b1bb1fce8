"""The score that painted training prints: how well it classified painted pixels that were held out."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from texturekit._core.columns import listed
from texturekit.segment.tuning import Tuned


@dataclass(frozen=True)
class PaintedScore:
    """How well painted pixels were classified when their image, stroke or polygon was left out of training.

    It is not the accuracy of the map: strokes keep clear of borders, and they also served to tune the classifier.

    Attributes
    ----------
    accuracy : float or None
        The share of held-out pixels that were right; None if nothing could be held out.
    balanced_accuracy : float or None
        The mean of `recall`.
    recall : dict
        That share for each class that could be scored.
    n_strokes : int
        How many strokes or polygons there are.
    held_out : str
        "image", "stroke" or "polygon".
    optimistic : list
        The classes that were scored on parts of their only stroke. New places will score lower.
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

    @classmethod
    def of(cls, tuned: Tuned, classes: list[Any], n_strokes: int, are_polygons: bool) -> Self:
        """Score the predictions that were made while the classifier was tuned."""
        tested = tuned.tested.astype(np.int64)
        n_tested = np.bincount(tested, minlength=len(classes))
        n_right = np.bincount(tested[tested == tuned.predicted], minlength=len(classes))
        recall = {classes[code]: float(n_right[code] / n_tested[code]) for code in np.flatnonzero(n_tested)}
        return cls(
            accuracy=float(n_right.sum() / n_tested.sum()) if recall else None,
            balanced_accuracy=float(np.mean(list(recall.values()))) if recall else None,
            recall=recall,
            n_strokes=n_strokes,
            held_out="polygon" if are_polygons and tuned.held_out == "stroke" else tuned.held_out,
            optimistic=[classes[code] for code in tuned.optimistic if classes[code] in recall],
            unscored=[name for name in classes if name not in recall],
        )

    def to_json(self) -> dict[str, Any]:
        """Return the score with the classes as text."""
        return vars(self) | {
            "recall": {str(name): share for name, share in self.recall.items()},
            "optimistic": list(map(str, self.optimistic)),
            "unscored": list(map(str, self.unscored)),
        }

    def __str__(self) -> str:
        kind = "polygon" if self.held_out == "polygon" else "stroke"
        if self.accuracy is None or self.balanced_accuracy is None:
            return f"No score: too little is painted to hold any out. Give each class a second {kind}."
        worst = min(self.recall, key=self.recall.__getitem__)
        score = (
            f"Painted pixels, held out by {self.held_out}: {100 * self.accuracy:.1f} % right, "
            f"balanced {100 * self.balanced_accuracy:.1f} %"
        )
        if self.recall[worst] < 1:
            score += f"; the worst class is {worst}, at {100 * self.recall[worst]:.1f} %"
        lines = [f"{score}.", "This is not the accuracy of the map: borders and unpainted places were not tested."]
        if self.optimistic:
            names = listed(list(map(str, self.optimistic)))
            lines.append(f"It is optimistic: with no second {kind} for {names}, parts of one were held out.")
        if self.unscored:
            lines.append(f"Not scored, as too little is painted: {listed(list(map(str, self.unscored)))}.")
        return "\n".join(lines)
