"""Subset search as a scikit-learn selector."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from texturekit._core.columns import find_columns
from texturekit._core.docstrings import shared_parameters
from texturekit._core.parallel import using_jobs
from texturekit.dataset.loading import load_samples
from texturekit.models.estimator import array_names, unmasked
from texturekit.selection.selector import SEARCH_PARAMETERS, Selector


@shared_parameters(SEARCH_PARAMETERS)
class SubsetSelector(SelectorMixin, BaseEstimator):
    """Keep the few columns that classify best, as `select` finds them.

    Parameters
    ----------
    size : int, default 3
        The number of columns to keep.

    Attributes
    ----------
    selection_ : Ranking
        Its `subsets` are the best and the runners-up, each with `features` and `accuracy`.
    support_ : numpy.ndarray of bool
        True for each column that is kept.
    n_features_in_ : int
        The number of columns.
    feature_names_in_ : numpy.ndarray
        Their names, if they had any.

    Examples
    --------
    >>> table = [[0.5, 0.1], [0.1, 0.2], [0.4, 0.8], [0.2, 0.9]]
    >>> SubsetSelector(1).fit_transform(table, list("aabb")).tolist()
    [[0.1], [0.2], [0.8], [0.9]]
    """

    __metadata_request__fit = {"groups": True}  # noqa: RUF012

    def __init__(
        self,
        size: int = 3,
        *,
        search: str = "exhaustive",
        classifier: str = "nearest",
        top: int = 10,
        samples: int = 10_000,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.size = size
        self.search = search
        self.classifier = classifier
        self.top = top
        self.samples = samples
        self.seed = seed
        self.jobs = jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Search for the best subset.

        Parameters
        ----------
        X : DataFrame or array
            A table of features.
        y : array-like
            A label for each row.

        Examples
        --------
        >>> SubsetSelector(1).fit([[0.5, 0.1], [0.1, 0.2], [0.4, 0.8], [0.2, 0.9]], list("aabb")).support_.tolist()
        [False, True]
        """
        selector = Selector(self.size, self.search, self.classifier, self.top, outer_folds=0, samples=self.samples)
        values, y = validate_data(self, unmasked(X), y, ensure_all_finite=False)
        has_names = hasattr(self, "feature_names_in_")
        with using_jobs(self.jobs):
            training, _ = load_samples(X if has_names else values, y, groups=groups, training=True).training(self.seed)
            self.selection_ = selector.run(training)
        names = list(self.feature_names_in_ if has_names else array_names(values.shape[1]))
        self.support_ = np.zeros(len(names), bool)
        self.support_[find_columns(self.selection_.subsets[0].features, names)] = True
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags
