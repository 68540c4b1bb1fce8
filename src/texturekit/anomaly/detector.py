"""A scikit-learn outlier detector over images."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from texturekit._core.docstrings import IMAGES_ONLY
from texturekit._core.parallel import using_jobs
from texturekit.anomaly.model import (
    FALSE_ALARMS,
    THRESHOLD,
    UNHEEDED,
    DefectModel,
    DefectOptions,
    Scoring,
    reading_request,
)
from texturekit.anomaly.scanning import open_for_scanning
from texturekit.anomaly.training import train_defects
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import Request
from texturekit.features.signatures import options_of, takes_options
from texturekit.io.sources import Source
from texturekit.models.file import SaveMixin


@takes_options(without=UNHEEDED, entries=IMAGES_ONLY)
class DefectDetector(SaveMixin, OutlierMixin, BaseEstimator):
    """Learn from good images alone, and find the images, and the places, that are unlike them.

    It follows scikit-learn's protocol for outliers: `predict` gives 1 for a good image and -1 for a defective one.

    Parameters
    ----------
    features : str, optional
        ``"deep"`` adds a pretrained network to the default filters.
    false_alarms : float, default 0.05
        The share of good images that may be called defective. Held-out good images set the threshold for it.

    Attributes
    ----------
    offset_ : float
        What `decision_function` subtracts from `score_samples`. It is -1, as scores are in units of the threshold.

    Examples
    --------
    >>> from texturekit.studies.synthetic import good_part, paste_flaw
    >>> rng = np.random.default_rng(0)
    >>> parts = [good_part(rng, (64, 64)) for _ in range(22)]
    >>> cracked, _ = paste_flaw(parts.pop(), "crack", rng)
    >>> DefectDetector().fit(parts).predict([parts[0], cracked]).tolist()
    [1, -1]
    """

    # Where metadata is routed, a mask that reached `fit` but not `predict` would give a wrong answer and no error.
    __metadata_request__fit = {"masks": True, "groups": True}  # noqa: RUF012
    __metadata_request__predict = {"masks": True}  # noqa: RUF012
    __metadata_request__decision_function = {"masks": True}  # noqa: RUF012

    model_: DefectModel
    offset_: float

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        *,
        false_alarms: float | str = FALSE_ALARMS,
        seed: int = 0,
        jobs: int | None = None,
        **options: Any,
    ) -> None:
        self.features = features
        self.false_alarms = false_alarms
        self.seed = seed
        self.jobs = jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None, masks: Any = None, defect_masks: Any = None) -> Self:
        """Learn what good images are like, and set the threshold.

        Parameters
        ----------
        X : list of arrays or paths, or path
            Images of any sizes, or a folder or manifest of them. Of MVTec AD's layout, ``train`` is used.
        y : array-like, optional
            1 for a good image and -1 for a defective one, or text such as ``"good"``. Both kinds are learnt.
        groups : array-like, optional
            Images with one value are held out together when the threshold is set. So are copies, unasked.
        defect_masks : list of arrays or paths, or path, optional
            Where the defects are: a mask or None for each image, or a folder of masks named like the images.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> DefectDetector().fit([surface]).offset_
        -1.0
        """
        options = DefectOptions.of(self.features, self.false_alarms, self.seed, **options_of(self))
        given = {"masks": masks, "groups": groups, "defect_masks": defect_masks}
        data = load_dataset(X, y, task="defects", request=options.request, training=True, **given)
        with using_jobs(self.jobs):
            return self._adopt(train_defects(data, options, Runner()).model)

    def score_samples(self, X: Any, masks: Any = None) -> np.ndarray:
        """Score each image. As in scikit-learn, a lower score is more abnormal.

        Returns
        -------
        numpy.ndarray
            Minus the ``score`` of the ``predict`` command, which is the heat of the image's hottest place.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> good, blank = DefectDetector().fit([surface]).score_samples([surface, np.zeros((64, 64))])
        >>> bool(blank < -1 < good)
        True
        """
        request, sources = self._sources(X, masks)
        with using_jobs(self.jobs):
            results = Runner().run(Scoring(request, self.model_), sources)
            return -np.array([result["score"] for _, result in results])

    def decision_function(self, X: Any, masks: Any = None) -> np.ndarray:
        """Give each image's margin, which is below 0 for a defective one.

        Returns
        -------
        numpy.ndarray
            `score_samples` less `offset_`.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> bool(DefectDetector().fit([surface]).decision_function([surface]) > 0)
        True
        """
        return self.score_samples(X, masks) - self.offset_

    def predict(self, X: Any, masks: Any = None) -> np.ndarray:
        """Judge each image.

        Returns
        -------
        numpy.ndarray
            1 for a good image, and -1 for a defective one.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> DefectDetector().fit([surface]).predict([surface, np.zeros((64, 64))]).tolist()
        [1, -1]
        """
        return np.where(self.decision_function(X, masks) < 0, -1, 1)

    def fit_predict(self, X: Any, y: Any = None, groups: Any = None, masks: Any = None) -> np.ndarray:
        """Fit, and judge the same images. What was learnt as good is seldom flagged, so this finds only gross strays.

        Parameters
        ----------
        y : array-like, optional
            As in `fit`.

        Returns
        -------
        numpy.ndarray
            1 for a good image, and -1 for a defective one.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> DefectDetector().fit_predict([surface]).tolist()
        [1]
        """
        return self.fit(X, y, groups, masks).predict(X, masks)

    def heatmap(self, image: Any, mask: Any = None) -> np.ndarray:
        """Return the anomaly map, which shows where an image is unlike the good ones.

        Parameters
        ----------
        image : array or path
            One image.

        Returns
        -------
        numpy.ndarray
            Float32, of the image's height and width. Above 1 a place is defective. An invalid pixel is NaN.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> detector = DefectDetector().fit([surface])
        >>> surface[40:48, 16:24] = 30
        >>> heat = detector.heatmap(surface)
        >>> heat.shape, bool(heat[40:48, 16:24].max() == heat.max() > 1)
        ((64, 64), True)
        """
        request, [source] = self._sources([image], None if mask is None else [mask])
        with using_jobs(self.jobs):
            raster = open_for_scanning(source, request)
            return self.model_.anomaly_map(raster).pixels(raster)

    @classmethod
    def _from_model(cls, model: DefectModel) -> Self:
        """A fitted estimator of a saved model, whose parameters would train the same model again."""
        network: dict[str, Any] = {} if model.weights is None else {"features": "deep", "weights": model.weights}
        return cls(false_alarms=model.false_alarms, seed=model.seed, **network, **model.reading)._adopt(model)

    def _adopt(self, model: Any) -> Self:
        self.model_ = model
        self.offset_ = -THRESHOLD
        return self

    def _sources(self, X: Any, masks: Any) -> tuple[Request, list[Source]]:
        check_is_fitted(self)
        options = options_of(self)
        reading = {
            "mask_value": None if masks is None else options["mask_value"],
            "channel_axis": options["channel_axis"],
        }
        sources = load_dataset(X, request=reading_request(**reading), masks=masks).sources
        return self.model_.request_for(sources, **reading), sources
