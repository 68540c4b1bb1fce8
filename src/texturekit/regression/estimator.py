"""A scikit-learn regressor over images."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils.validation import check_is_fitted

from texturekit._core.parallel import using_jobs
from texturekit.features.signatures import takes_options
from texturekit.learn.regression import Estimates
from texturekit.models.estimator import TextureEstimator
from texturekit.regression.model import NumberModel


@takes_options()
class TextureRegressor(RegressorMixin, TextureEstimator):
    """Measure images and predict a number, such as a grain size, with a 90 % interval.

    It is kernel ridge regression that tunes itself, the target's scale included. It also takes a table of features.

    Attributes
    ----------
    n_features_in_ : int
        The number of columns, if it was fitted on a table.
    feature_names_in_ : numpy.ndarray
        Their names, if they had any.

    Examples
    --------
    >>> periods = np.arange(6.0, 18.0, 0.5)
    >>> waves = [np.sin(2 * np.pi * np.indices((64, 64)).sum(axis=0) / period) for period in [*periods, 10.2]]
    >>> model = TextureRegressor().fit(waves[:-1], periods)
    >>> model.predict(waves[-1:]).round().tolist()
    [10.0]
    """

    model_: NumberModel

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        *,
        columns: Sequence[str] | None = None,
        covariates: Sequence[str] | None = None,
        seed: int = 0,
        jobs: int | None = None,
        **options: Any,
    ) -> None:
        self.features = features
        self.columns = columns
        self.covariates = covariates
        self.seed = seed
        self.jobs = jobs

    def fit(self, X: Any, y: Any, groups: Any = None, masks: Any = None, *, regions: Any = None) -> Self:
        """Learn the numbers.

        Parameters
        ----------
        y : array-like
            A finite number for each image or row.
        groups : array-like, optional
            Images with one value are held out together, in tuning and for the interval. So are copies, unasked.
        regions : list of arrays or paths, or path, optional
            Label images or polygons. Each region is learnt on its own, with its image's number.

        Examples
        --------
        >>> table = np.linspace(0, 1, 30)[:, None]
        >>> TextureRegressor().fit(table, 10 * table[:, 0]).n_features_in_
        1
        """
        with using_jobs(self.jobs):
            samples = self._samples(X, y, "numbers", masks, regions=regions, groups=groups)
            return self._adopt(NumberModel.fit(samples, self.seed))

    def predict(
        self, X: Any, masks: Any = None, executor: Executor | None = None, *, regions: Any = None
    ) -> np.ndarray:
        """Predict each image's number.

        Returns
        -------
        numpy.ndarray
            A number for each. A region that is too small to measure has NaN.

        Examples
        --------
        >>> table = np.linspace(0, 1, 30)[:, None]
        >>> TextureRegressor().fit(table, 10 * table[:, 0]).predict([[0.5]]).round(1).tolist()
        [5.0]
        """
        return self._estimates(X, masks, regions, executor).prediction

    def predict_interval(
        self, X: Any, masks: Any = None, executor: Executor | None = None, *, regions: Any = None
    ) -> np.ndarray:
        """Give each image the interval that holds the true number nine times in ten.

        That holds for images like those of training. The width comes from the residuals of held-out training images.

        Returns
        -------
        numpy.ndarray
            A row for each, of the low end and the high end.

        Examples
        --------
        >>> table = np.linspace(0, 1, 30)[:, None]
        >>> noisy = 10 * table[:, 0] + np.tile([-1, 1], 15)
        >>> [[low, high]] = TextureRegressor().fit(table, noisy).predict_interval([[0.5]])
        >>> bool(3 < low < 4.1), bool(5.9 < high < 7)
        (True, True)
        """
        estimates = self._estimates(X, masks, regions, executor)
        return np.column_stack([estimates.low, estimates.high])

    def score(self, X: Any, y: Any, sample_weight: Any = None, masks: Any = None) -> float:
        """Give R², the share of the target's variance that the predictions explain.

        Parameters
        ----------
        y : array-like
            Their true numbers.

        Returns
        -------
        float
            1 for exact predictions, and 0 for always naming the mean.

        Examples
        --------
        >>> table = np.linspace(0, 1, 31)[:, None]
        >>> model = TextureRegressor().fit(table[::2], table[::2, 0])
        >>> round(model.score(table[1::2], table[1::2, 0]), 2)
        1.0
        """
        return float(r2_score(y, self.predict(X, masks), sample_weight=sample_weight))

    def _estimates(self, X: Any, masks: Any, regions: Any, executor: Executor | None) -> Estimates:
        check_is_fitted(self)
        return self.model_.estimates(self._scores(self.model_.scores, X, masks, regions, executor))
