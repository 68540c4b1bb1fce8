"""Subset search as a scikit-learn selector."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted, validate_data

from texturekit._core.parallel import using_jobs
from texturekit.learn.rows import as_training
from texturekit.learn.selection.selector import Selector


class SubsetSelector(SelectorMixin, BaseEstimator):
    """Keeps the best subset of `size` columns that `select` finds. The runners-up are in `selection_`."""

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
        self.size, self.search, self.classifier, self.top = size, search, classifier, top
        self.samples, self.seed, self.jobs = samples, seed, jobs

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        values = validate_data(self, X, ensure_all_finite=False)
        data, _ = as_training(X if hasattr(X, "columns") else values, y, groups, self.seed, twins=False)
        with using_jobs(self.jobs):
            self.selection_ = Selector(self.size, self.search, self.classifier, self.top, 0, self.samples).run(data)
        columns = list(map(str, X.columns)) if hasattr(X, "columns") else list(data.names or ())
        self.support_ = np.isin(columns, self.selection_.subsets[0].features)
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan, tags.target_tags.required = True, True
        return tags
