"""A scikit-learn outlier detector over images."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, OutlierMixin
from sklearn.utils.validation import check_is_fitted

from texturekit._core.docstrings import IMAGES_ONLY
from texturekit._core.errors import InputError
from texturekit._core.parallel import using_jobs
from texturekit.anomaly.model import (
    FALSE_ALARMS,
    THRESHOLD,
    UNHEEDED,
    DefectModel,
    DefectOptions,
    Scoring,
    checked_false_alarms,
    reading_request,
)
from texturekit.anomaly.outlines import Defect, find_defects
from texturekit.anomaly.scanning import AnomalyMap, open_for_scanning
from texturekit.anomaly.training import train_defects
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import Runner
from texturekit.features.signatures import options_of, takes_options
from texturekit.io.atomic import PathLike
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.models.file import SaveMixin, save_model


@dataclass(frozen=True, eq=False)
class Inspection:
    """What `DefectDetector.inspect` finds in one image.

    Attributes
    ----------
    defective : bool
        The verdict.
    score : float
        The heat of the hottest place. Above 1 is defective, unless the detector's `offset_` was changed.
    heatmap : numpy.ndarray
        The heat of each pixel, as `DefectDetector.heatmap` gives it.
    defects : list of Defect
        From the highest score. A defective image has at least one, and a good image has none.
    """

    defective: bool
    score: float
    heatmap: np.ndarray = field(repr=False)
    defects: list[Defect]


@takes_options(without=UNHEEDED, entries=IMAGES_ONLY)
class DefectDetector(SaveMixin, OutlierMixin, BaseEstimator):
    """Learn from good images, and any defective ones, to find the images and the places that are flawed.

    It follows scikit-learn's protocol for outliers: `predict` gives 1 for a good image and -1 for a defective one.

    Parameters
    ----------
    features : str, optional
        ``"deep"`` adds a pretrained network to the default filters.
    false_alarms : float, default 0.05
        The share of good images that may be called defective. Held-out good images set the threshold for it.
        A change to a fitted detector takes effect at once, with no training.

    Attributes
    ----------
    offset_ : float
        What `decision_function` subtracts from `score_samples`. It is -1, as scores are in units of the threshold.
        Set it to -1.5 to flag only scores above 1.5. It must be below 0.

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
    __metadata_request__fit = {"masks": True, "groups": True, "defect_masks": True}  # noqa: RUF012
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
        model = self._model()
        sources = load_dataset(X, request=reading_request(**self._reading(masks)), masks=masks).sources
        request = model.request_for(sources, **self._reading(masks))
        with using_jobs(self.jobs):
            results = Runner().run(Scoring(request, model), sources)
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
        threshold = self._threshold()
        return self.score_samples(X, masks) + threshold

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

    def fit_predict(
        self, X: Any, y: Any = None, groups: Any = None, masks: Any = None, defect_masks: Any = None
    ) -> np.ndarray:
        """Fit, and judge the same images. What was learnt as good is seldom flagged, so this finds only gross strays.

        Parameters
        ----------
        y : array-like, optional
            As in `fit`.
        defect_masks : list of arrays or paths, or path, optional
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
        return self.fit(X, y, groups, masks, defect_masks).predict(X, masks)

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
        with using_jobs(self.jobs):
            raster, anomalies = self._scan(image, mask)
            return anomalies.pixels(raster)

    def inspect(self, image: Any, mask: Any = None) -> Inspection:
        """Judge one image, and outline its defects. Several threads may call this at once.

        Parameters
        ----------
        image : array or path
            One image.

        Returns
        -------
        Inspection
            Its `defective`, `score`, `heatmap` and `defects`. Each defect has a `box`, `polygon`, `area` and `score`.

        Examples
        --------
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> detector = DefectDetector().fit([surface])
        >>> surface[40:48, 16:24] = 30
        >>> result = detector.inspect(surface)
        >>> result.defective, result.defects[0].box
        (True, (16, 40, 8, 8))
        """
        with using_jobs(self.jobs):
            raster, anomalies = self._scan(image, mask)
            defects = find_defects(anomalies, raster, self._threshold())
            return Inspection(bool(defects), anomalies.peak, anomalies.pixels(raster), defects)

    def save(self, path: PathLike) -> None:
        """Write the model, with its present threshold, to a file that `load_model` and the ``predict`` command read.

        A changed `offset_` becomes the file's threshold. The loaded detector has the same `offset_` and the same
        scores. The ``predict`` command gives the same verdicts, with scores in units of that threshold.

        Parameters
        ----------
        path : path
            The file, such as ``"parts.tkm"``. It is replaced only once the new one is whole.

        Examples
        --------
        >>> import tempfile
        >>> surface = np.random.default_rng(0).normal(100, 5, (64, 64))
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     DefectDetector().fit([surface]).save(f"{folder}/parts.tkm")
        """
        threshold = self._threshold()
        save_model(replace(self._model().with_threshold(threshold), offset=-threshold), path)

    @classmethod
    def _from_model(cls, model: DefectModel) -> Self:
        """A fitted estimator of a saved model, whose parameters would train the same model again."""
        network: dict[str, Any] = {} if model.weights is None else {"features": "deep", "weights": model.weights}
        return cls(false_alarms=model.false_alarms, seed=model.seed, **network, **model.reading)._adopt(model)

    def _adopt(self, model: Any) -> Self:
        """Take a model. A saved offset leaves its threshold, and is `offset_` again."""
        self.model_ = replace(model.with_threshold(-1 / model.offset), offset=-THRESHOLD)
        self.offset_ = model.offset
        return self

    def _model(self) -> DefectModel:
        """Return the fitted model, with the threshold for the present `false_alarms`."""
        check_is_fitted(self)
        model = self.model_
        if checked_false_alarms(self.false_alarms) != model.false_alarms:
            model = self.model_ = model.with_false_alarms(self.false_alarms)
        return model

    def _threshold(self) -> float:
        """Return the score above which an image is defective, by the present `offset_`."""
        check_is_fitted(self)
        if not -np.inf < self.offset_ < 0:
            raise InputError(f"offset_ is minus the threshold, so it must be a number below 0, not {self.offset_}")
        return -float(self.offset_)

    def _reading(self, masks: Any) -> dict[str, Any]:
        options = options_of(self)
        return {"mask_value": None if masks is None else options["mask_value"], "channel_axis": options["channel_axis"]}

    def _scan(self, image: Any, mask: Any) -> tuple[Raster, AnomalyMap]:
        """Open one image, and return its anomaly map. An array needs nothing inferred, so it takes a short way."""
        model = self._model()
        reading = self._reading(mask)
        if isinstance(image, np.ndarray):
            source = Source(image, mask=mask)
        else:
            masks = None if mask is None else [mask]
            [source] = load_dataset([image], request=reading_request(**reading), masks=masks).sources
        raster = open_for_scanning(source, model.request_for([source], **reading))
        return raster, model.anomaly_map(raster)
