"""What an evaluation found."""

from dataclasses import asdict, dataclass
from typing import Any, Self

import numpy as np


class Record:
    """Fields can also be read by key, under the names that `--json` prints."""

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)


@dataclass(frozen=True)
class Summary(Record):
    """`mean` pools every prediction. The others are over the splits."""

    mean: float
    std: float
    min: float
    max: float

    @classmethod
    def of(cls, mean: float, by_split: np.ndarray) -> Self:
        low, high = float(by_split.min()), float(by_split.max())
        return cls(float(mean), float(by_split.std(ddof=1)) if len(by_split) > 1 else 0.0, low, high)


@dataclass(frozen=True, repr=False, eq=False)
class Evaluation(Record):
    """`confusion[i, j]` counts rows of class i called class j, over all splits. `accuracies` and
    `balanced_accuracies` have a value for each split, and `tests` a count for each row. `mistakes[row, j]`
    counts how often a row was wrongly called class j.
    """

    classes: list[Any]
    confusion: np.ndarray
    accuracies: np.ndarray
    balanced_accuracies: np.ndarray
    mistakes: np.ndarray
    tests: np.ndarray
    n_features: int
    protocol: str

    @property
    def n_images(self) -> int:
        return len(self.tests)

    @property
    def errors(self) -> np.ndarray:
        return self.mistakes.sum(axis=1)

    @property
    def has_spread(self) -> bool:
        """Splits of one row each score 0 or 1, which says nothing more than the mean."""
        return 1 < len(self.accuracies) < self.confusion.sum()

    @property
    def accuracy(self) -> Summary:
        return Summary.of(self.confusion.trace() / self.confusion.sum(), self.accuracies)

    @property
    def balanced_accuracy(self) -> Summary:
        """The mean of the classes' recalls."""
        return Summary.of(np.nanmean(self.recall), self.balanced_accuracies)

    @property
    def recall(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.confusion.diagonal() / self.confusion.sum(axis=1)

    @property
    def precision(self) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self.confusion.diagonal() / self.confusion.sum(axis=0)

    @property
    def pair_shares(self) -> np.ndarray:
        """Each pair of classes' share of all errors, either way round, above the diagonal."""
        pairs = np.triu(self.confusion + self.confusion.T, 1)
        return pairs / max(pairs.sum(), 1)

    def confused_pairs(self, most: int = 5) -> list[tuple[Any, Any, float]]:
        shares = self.pair_shares
        rows, columns = np.unravel_index(np.argsort(-shares, axis=None, kind="stable")[:most], shares.shape)
        pairs = zip(rows, columns, strict=True)
        return [(self.classes[i], self.classes[j], float(shares[i, j])) for i, j in pairs if shares[i, j]]

    def to_dict(self) -> dict[str, Any]:
        return {
            "accuracy": asdict(self.accuracy),
            "balanced_accuracy": asdict(self.balanced_accuracy),
            "n_images": self.n_images,
            "n_features": self.n_features,
            "n_splits": len(self.accuracies),
            "protocol": self.protocol,
            "classes": self.classes,
            "recall": self.recall.tolist(),
            "confusion": self.confusion.tolist(),
        }

    def __repr__(self) -> str:
        return (
            f"<Evaluation: accuracy {self.accuracy.mean:.2%}, balanced {self.balanced_accuracy.mean:.2%}; "
            f"{self.n_images} rows, {len(self.classes)} classes, {self.protocol}>"
        )
