"""The results of cross-validation: `Scores` for classes, and `HeldOut` for numbers."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np

MOST_LISTED_CLASSES = 20  # with more, each class's probability is not kept


class Record:
    """A result whose fields can also be read by key, under the names that `--json` prints."""

    def __getitem__(self, key: str) -> Any:
        return getattr(self, key)


@dataclass(frozen=True)
class Summary(Record):
    """A score over several splits. `mean` pools every prediction, and the others compare the splits."""

    mean: float
    std: float
    min: float
    max: float

    @classmethod
    def of(cls, mean: float, by_split: np.ndarray) -> Self:
        deviation = float(by_split.std(ddof=1)) if len(by_split) > 1 else 0.0
        return cls(float(mean), deviation, float(by_split.min()), float(by_split.max()))


class Answers(NamedTuple):
    """An entry for each item: an image or a region. One that is tested several times has its mean probabilities."""

    row: np.ndarray  # its first row of features
    label: np.ndarray  # class codes
    prediction: np.ndarray
    rival: np.ndarray  # the likeliest class other than its label
    probability: np.ndarray  # of the prediction
    label_probability: np.ndarray
    tests: np.ndarray  # how often it was held out; where never, its prediction means nothing
    errors: np.ndarray
    probabilities: np.ndarray  # a column for each class; none if there are over `MOST_LISTED_CLASSES`

    def most_suspect_first(self) -> np.ndarray:
        """Order the tested items by the probability of their label, and then by how sure the other answer is."""
        order = np.lexsort((-self.probability, self.label_probability))
        return order[self.tests[order] > 0]

    def surest_mistakes(self) -> np.ndarray:
        wrong = np.flatnonzero((self.prediction != self.label) & (self.tests > 0))
        return wrong[np.lexsort((self.label_probability[wrong], -self.probability[wrong]))]


@dataclass(frozen=True, repr=False, eq=False)
class Scores(Record):
    """How well a classifier does on held-out items. An image counts once, however many tiles it has."""

    classes: list[Any]
    confusion: np.ndarray  # [i, j] counts items of class i called class j, over all splits
    accuracies: np.ndarray  # for each split
    balanced_accuracies: np.ndarray
    answers: Answers
    baseline: float  # the accuracy of always naming the largest class
    n_features: int
    protocol: str

    @property
    def n_images(self) -> int:
        return len(self.tests)

    @property
    def n_splits(self) -> int:
        return len(self.accuracies)

    @property
    def tests(self) -> np.ndarray:
        return self.answers.tests

    @property
    def errors(self) -> np.ndarray:
        return self.answers.errors

    @property
    def has_spread(self) -> bool:
        """Whether a spread over the splits means anything. It does not if each split tests one item."""
        return bool(1 < self.n_splits < self.confusion.sum())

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
        """List the pairs of classes that are most often taken for each other.

        Parameters
        ----------
        most : int, default 5
            How many pairs to give.

        Returns
        -------
        list of tuple
            Two labels and their share of all errors, either way round. The largest comes first.

        Examples
        --------
        >>> import texturekit as tk
        >>> tk.evaluate([[0.1], [0.2], [0.4], [0.8], [0.9]], list("aabbb"), classifier="nearest").confused_pairs()
        [('a', 'b', 1.0)]
        """
        shares = self.pair_shares
        firsts, seconds = np.nonzero(shares)
        largest = np.argsort(-shares[firsts, seconds], kind="stable")[:most]
        pairs = zip(firsts[largest], seconds[largest], strict=True)
        return [(self.classes[first], self.classes[second], float(shares[first, second])) for first, second in pairs]


@dataclass(frozen=True, eq=False)
class HeldOut:
    """A predicted number for each test of an image. `baseline` is the median target of that split's training rows."""

    row: np.ndarray
    truth: np.ndarray
    prediction: np.ndarray
    low: np.ndarray
    high: np.ndarray
    baseline: np.ndarray

    @property
    def errors(self) -> np.ndarray:
        return self.prediction - self.truth

    @property
    def covered(self) -> np.ndarray:
        return (self.low <= self.truth) & (self.truth <= self.high)

    def by_image(self) -> "HeldOut":
        """Return the mean answer for each image, as random splits test an image several times."""
        rows, firsts, codes, counts = np.unique_all(self.row)
        answers = (self.prediction, self.low, self.high, self.baseline)
        return HeldOut(rows, self.truth[firsts], *(np.bincount(codes, values) / counts for values in answers))
