"""Measuring images, as a scikit-learn transformer."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, TransformerMixin

from texturekit._core.docstrings import IMAGES_ONLY
from texturekit._core.errors import InputError
from texturekit._core.parallel import using_jobs
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import measure_samples
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.samples import Samples
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.features.signatures import options_of, takes_options
from texturekit.models.estimator import refuse_lost_masks
from texturekit.models.inputs import READING_OPTIONS


@takes_options(without=("tile",), entries=IMAGES_ONLY + "y : array-like, optional\n    Not used.\n")
class TextureFeatures(TransformerMixin, BaseEstimator):
    """Turn a list of images or paths into a table of features, with a row for each.

    It needs no fitting. Once fitted, it reads every image's channels as it read those of `fit`, or refuses the image.

    Attributes
    ----------
    form_ : Form
        The size, depth and channels of the first image of `fit`. The columns depend on its axes and channels.

    Examples
    --------
    >>> from texturekit.studies.synthetic import examples
    >>> TextureFeatures("haralick").transform(examples(("pores", "weave"), 2)[0]).shape
    (4, 104)
    """

    __metadata_request__fit = {"masks": True}  # noqa: RUF012
    __metadata_request__transform = {"masks": True}  # noqa: RUF012

    _fitted_with_masks = False

    def __init__(self, features: str | Sequence[str] | None = None, *, jobs: int | None = None, **options: Any) -> None:
        self.features = features
        self.jobs = jobs

    def fit(self, X: Any, y: Any = None, masks: Any = None) -> Self:
        """Check the options, and note the axes and channels of the first image.

        Examples
        --------
        >>> two_bands = np.random.default_rng(0).random((2, 16, 16))
        >>> TextureFeatures("haralick", channel_axis=0).fit([two_bands]).form_.channels.numbers
        (1, 2)
        """
        request = self._request()
        self._fitted_with_masks = masks is not None
        self.form_ = self._measure(load_dataset(X, request=request, masks=masks).take([0]), request).forms[0]
        return self

    def fit_transform(self, X: Any, y: Any = None, masks: Any = None) -> np.ndarray:
        """Fit and transform, measuring each image once.

        Returns
        -------
        numpy.ndarray
            A row for each image, and a column for each of `get_feature_names_out`.

        Examples
        --------
        >>> two_bands = np.random.default_rng(0).random((2, 16, 16))
        >>> TextureFeatures("haralick", channel_axis=0).fit_transform([two_bands]).shape
        (1, 208)
        """
        request = self._request()
        self._fitted_with_masks = masks is not None
        samples = self._measure(load_dataset(X, request=request, masks=masks), request)
        self.form_ = samples.forms[0]
        return samples.values

    def transform(self, X: Any, masks: Any = None) -> np.ndarray:
        """Measure images.

        Returns
        -------
        numpy.ndarray
            A row for each image, and a column for each of `get_feature_names_out`.

        Examples
        --------
        >>> stripes = np.tile([0, 0, 255, 255], (16, 4))
        >>> TextureFeatures("haralick").transform([stripes, stripes.T]).shape
        (2, 104)
        """
        request = self._request()
        if hasattr(self, "form_"):
            reading = {name: getattr(request, name) for name in READING_OPTIONS}
            request = Request.for_settings(self._settings(), self.form_.channels, **reading)
        dataset = load_dataset(X, request=request, masks=masks)
        if self._fitted_with_masks:
            refuse_lost_masks(dataset)
        return self._measure(dataset, request).values

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        """Name the columns. Before `fit`, these are the columns of a grey or RGB image, or of the bands given.

        Parameters
        ----------
        input_features : array-like, optional
            Not used.

        Returns
        -------
        numpy.ndarray of str
            A name for each column.

        Examples
        --------
        >>> TextureFeatures("haralick", levels=8).get_feature_names_out()[-1]
        'original_lyapunov_exponent@levels=8'
        """
        return np.array(self._settings().names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = False
        tags.input_tags.three_d_array = True
        tags.input_tags.string = True
        return tags

    def _request(self) -> Request:
        return Request.of(self.features, **options_of(self))

    def _settings(self) -> Settings:
        request = self._request()
        if hasattr(self, "form_"):
            return request.settings_for(self.form_)
        if not all(isinstance(band, int) for band in request.band or ()):
            raise InputError("the columns of bands that are chosen by name depend on the files; call fit first")
        return replace(request.presumed, bands=tuple(map(int, request.band or ())))

    def _measure(self, dataset: Dataset, request: Request) -> Samples:
        with using_jobs(self.jobs):
            return measure_samples(dataset, request, Runner(), thumbnails=False, keep_empty=True)
