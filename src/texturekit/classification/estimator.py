"""A scikit-learn classifier over images."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.validation import check_is_fitted

from texturekit._core.parallel import using_jobs
from texturekit.classification.model import ClassModel
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import Runner
from texturekit.features.signatures import options_of, takes_options
from texturekit.io.sources import MaskValue
from texturekit.learn.pipeline import Learner
from texturekit.models.estimator import TextureEstimator, masked_where_unmeasured, stacked_scores
from texturekit.segment.model import PixelModel
from texturekit.segment.segmentation import segment_image


@takes_options()
class TextureClassifier(ClassifierMixin, TextureEstimator):
    """Measure images and name their classes. It also takes a table of features.

    Parameters
    ----------
    classifier : str or scikit-learn classifier, default "kernel"
        One of "kernel", "bayes", "nearest" and "mlp". A model with any other classifier can be pickled, not saved.

    Attributes
    ----------
    classes_ : numpy.ndarray
        The labels, in the order of the columns of `predict_proba`.
    n_features_in_ : int
        The number of columns, if it was fitted on a table.
    feature_names_in_ : numpy.ndarray
        Their names, if they had any.
    painted_score_ : PaintedScore
        After `fit_painted`, the score on painted pixels that were held out. It is not the accuracy of the map.

    Examples
    --------
    >>> from texturekit.studies.synthetic import examples
    >>> images, labels = examples(("pores", "weave"), 10)
    >>> model = TextureClassifier().fit(images[1:], labels[1:])
    >>> model.predict(images[:1]).tolist()
    ['pores']
    """

    __metadata_request__predict_proba = {"masks": True}  # noqa: RUF012

    model_: ClassModel | PixelModel

    def __init__(
        self,
        features: str | Sequence[str] | None = None,
        classifier: Any = "kernel",
        *,
        pca: int | str | None = None,
        columns: Sequence[str] | None = None,
        covariates: Sequence[str] | None = None,
        class_column: str | None = None,
        zoom: bool = True,
        seed: int = 0,
        jobs: int | None = None,
        **options: Any,
    ) -> None:
        self.features = features
        self.classifier = classifier
        self.pca = pca
        self.columns = columns
        self.covariates = covariates
        self.class_column = class_column
        self.zoom = zoom
        self.seed = seed
        self.jobs = jobs

    def fit(self, X: Any, y: Any = None, groups: Any = None, masks: Any = None, *, regions: Any = None) -> Self:
        """Learn the classes.

        Parameters
        ----------
        regions : list of arrays or paths, or path, optional
            Label images or polygons. Each region is learnt on its own, with its image's label or its polygon's class.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> TextureClassifier().fit(*examples(("pores", "weave"), 10)).classes_.tolist()
        ['pores', 'weave']
        """
        learner = Learner(self.classifier, self.pca)
        with using_jobs(self.jobs):
            zoom = self.zoom and learner.learns_zooms
            samples = self._samples(
                X, y, "classes", masks, regions=regions, groups=groups, class_column=self.class_column, zoom=zoom
            )
            return self._adopt(ClassModel.fit(samples, learner, self.seed))

    def fit_painted(self, image: Any, painted: Any, window: int | None = None, *, mask: Any = None) -> Self:
        """Learn to classify each pixel from a few marked places of each class, and set `painted_score_`.

        Of `features`, only ``"deep"`` adds anything. `predict` then names the class that covers most of an image, and
        `predict_proba` gives the classes' shares.

        Parameters
        ----------
        image : array or path, or a list of them
            An image or a volume; or several, as a list, a folder or a manifest.
        painted : array or path, or a list of them
            For each image, a label image that is 0 where nothing is marked, or polygons with a column of class names.
            A folder's files are paired with the images by name. Of a manifest, name the column that lists them.
        window : int, optional
            The widest neighbourhood that a pixel's features see, in pixels. By default it is chosen.
        mask : array or path, or a list of them, optional
            Only pixels inside it count. A folder's files are paired with the images by name.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> scene = np.hstack(examples(("pores", "weave"), 1)[0])
        >>> strokes = np.zeros(scene.shape, int)
        >>> strokes[:, 10] = 1
        >>> strokes[:, -10] = 2
        >>> TextureClassifier().fit_painted(scene, strokes, window=16).classes_.tolist()
        [1, 2]
        """
        from texturekit.segment.painted import PaintedOptions, fit_strokes, load_painting, refuse_options

        self._forget_training()
        refuse_options(classifier=None if self.classifier == "kernel" else self.classifier, pca=self.pca)
        refuse_options(columns=self.columns, covariates=self.covariates, class_column=self.class_column)
        options = PaintedOptions.of(self.features, window, self.seed, **options_of(self))
        with using_jobs(self.jobs):
            painting = load_painting(image, painted, options, mask, training=True)
            model, self.painted_score_ = fit_strokes(painting.strokes, painting.options)
        return self._adopt(model)

    def predict(
        self, X: Any, masks: Any = None, executor: Executor | None = None, *, regions: Any = None
    ) -> np.ndarray:
        """Name the class of each image.

        Returns
        -------
        numpy.ndarray
            One of `classes_` for each. Regions that are too small to measure are masked.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> images, labels = examples(("pores", "weave"), 10)
        >>> scene = np.hstack([images[-1], images[0]])
        >>> halves = np.hstack([np.full(images[0].shape, 1), np.full(images[0].shape, 2)])
        >>> TextureClassifier().fit(images, labels).predict([scene], regions=[halves]).tolist()
        ['weave', 'pores']
        """
        check_is_fitted(self)
        if isinstance(self.model_, PixelModel):
            votes = self.predict_proba(X, masks, executor, regions=regions)
        else:
            votes = self._scores(self.model_.votes, X, masks, regions, executor)
        return masked_where_unmeasured(self.classes_[votes.argmax(axis=1)], votes)

    def predict_proba(
        self, X: Any, masks: Any = None, executor: Executor | None = None, *, regions: Any = None
    ) -> np.ndarray:
        """Give the probability of each class. Those of an image's tiles are averaged.

        Returns
        -------
        numpy.ndarray
            A row for each, and a column for each of `classes_`. A region that is too small to measure has NaN.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> images, labels = examples(("pores", "weave"), 10)
        >>> TextureClassifier().fit(images[1:], labels[1:]).predict_proba(images[:1]).round().tolist()
        [[1.0, 0.0]]
        """
        check_is_fitted(self)
        if isinstance(self.model_, PixelModel):
            return self._pixel_shares(self.model_, X, masks, regions, executor)[:, :-1]
        return self._scores(self.model_.probabilities, X, masks, regions, executor)

    def score(self, X: Any, y: Any, sample_weight: Any = None, masks: Any = None) -> float:
        """Give the share of images whose class is named rightly.

        Parameters
        ----------
        y : array-like
            Their true labels.

        Returns
        -------
        float
            The accuracy.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> images, labels = examples(("pores", "weave"), 10)
        >>> TextureClassifier().fit(images[::2], labels[::2]).score(images[1::2], labels[1::2])
        1.0
        """
        return float(accuracy_score(y, self.predict(X, masks), sample_weight=sample_weight))

    def segment(
        self,
        image: Any,
        window: int | None = None,
        stride: int | None = None,
        *,
        mask: Any = None,
        mask_value: MaskValue = None,
        executor: Executor | None = None,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Classify each place of a large image. After `fit_painted`, each pixel is classified, in volumes too.

        Parameters
        ----------
        image : array or path
            The scene.
        window : int, optional
            The side of the windows, in pixels. By default, that of the training images. Not after `fit_painted`.
        stride : int, optional
            The step between windows. By default, they are placed where they are needed. Not after `fit_painted`.
        mask_value : int or str, or a sequence of them, optional
            The values or named structures of the mask that count.

        Returns
        -------
        codes : numpy.ndarray
            Each pixel's index into `classes_`, or -1 where it does not count.
        confidence : numpy.ndarray
            That class's probability, or its share of the windows' votes. The pair also has an attribute `unfamiliar`,
            which marks the pixels that resemble nothing in training.

        Examples
        --------
        >>> from texturekit.studies.synthetic import examples
        >>> images, labels = examples(("pores", "weave"), 10)
        >>> codes, confidence = TextureClassifier().fit(images, labels).segment(np.hstack([images[0], images[-1]]))
        >>> codes[0, [0, -1]].tolist()
        [0, 1]
        """
        check_is_fitted(self)
        with using_jobs(self.jobs):
            return segment_image(self.model_, image, window, stride, mask, mask_value, executor)

    def _pixel_shares(
        self, model: PixelModel, X: Any, masks: Any, regions: Any, executor: Executor | None
    ) -> np.ndarray:
        """Return a row for each image or region: each class's share, and then the share that is unfamiliar."""
        from texturekit.segment.predicting import score_pixels

        options = self._reading_options()
        dataset = load_dataset(X, request=model.request(**options), masks=masks, regions=regions)
        with using_jobs(self.jobs):
            return stacked_scores(score_pixels(model, dataset, Runner(executor), **options))

    def _unfamiliar_shares(self, X: Any, masks: Any, regions: Any, executor: Executor | None) -> np.ndarray:
        if isinstance(self.model_, PixelModel):
            return self._pixel_shares(self.model_, X, masks, regions, executor)[:, -1:]
        return super()._unfamiliar_shares(X, masks, regions, executor)

    @classmethod
    def _from_model(cls, model: ClassModel | PixelModel) -> Self:
        if isinstance(model, ClassModel):
            return super()._from_model(model).set_params(classifier=model.learner.classifier, pca=model.learner.pca)
        weights = model.classifier.weights
        network: dict[str, Any] = {"features": "deep", "weights": weights} if weights else {}
        return cls(**network, **model.options, band=model.channels.numbers or None)._adopt(model)

    def _adopt(self, model: ClassModel | PixelModel) -> Self:
        self.classes_ = np.array(model.classes)
        return super()._adopt(model)
