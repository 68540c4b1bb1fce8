"""What the classifier and the regressor share: taking images or tables, as scikit-learn's contract asks."""

import logging
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from texturekit._core.columns import find_columns
from texturekit._core.errors import InputError
from texturekit._core.parallel import using_jobs
from texturekit.dataset.feature_tables import asked_names
from texturekit.dataset.loading import request_for
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.samples import Samples
from texturekit.dataset.sources import as_sources
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import Settings
from texturekit.features.signatures import options_of
from texturekit.io.sources import Source
from texturekit.learn.base import as_values
from texturekit.learn.pipeline import Learner
from texturekit.models.applying import MOST_TILES, Score, refused_rows, score_images
from texturekit.models.file import SaveMixin
from texturekit.models.inputs import READING_OPTIONS
from texturekit.models.tables import (
    array_names,
    has_names,
    is_array_table,
    is_named_table,
    named_values,
    unless_routed,
    unmasked,
)
from texturekit.models.training import training_samples

log = logging.getLogger("texturekit")


class TextureEstimator(SaveMixin, BaseEstimator):
    """A thin shell over a plain model, which it keeps in `model_`."""

    # Where metadata is routed, a mask that reached `fit` but not `score` would give a wrong score and no error.
    __metadata_request__fit = {"masks": True, "groups": True}  # noqa: RUF012
    __metadata_request__predict = {"masks": True}  # noqa: RUF012
    __metadata_request__score = {"masks": True}  # noqa: RUF012

    features: str | Sequence[str] | None
    columns: Sequence[str] | None
    seed: int
    jobs: int | None
    model_: Any
    _learnt_with_masks = False

    def unfamiliar(
        self, X: Any, masks: Any = None, executor: Executor | None = None, *, regions: Any = None
    ) -> np.ndarray:
        """Flag the images that resemble nothing in training.

        Parameters
        ----------
        X : list of arrays or paths, or table
            Images, or their features.
        masks : list of arrays or paths, or path, optional
            Only pixels inside an image's mask count.
        executor : concurrent.futures.Executor, optional
            Measure on its workers.
        regions : list of arrays or paths, or path, optional
            Label images or polygons. Each region gets an answer, in the order of the rows of `extract`.

        Returns
        -------
        numpy.ndarray of bool
            True where the prediction should not be trusted. An image in tiles is flagged if most of them are.

        Examples
        --------
        >>> import texturekit as tk
        >>> from texturekit.studies.synthetic import examples
        >>> model = tk.TextureClassifier().fit(*examples(("pores", "weave"), 10))
        >>> model.unfamiliar([np.zeros((64, 64))]).tolist()
        [True]
        """
        check_is_fitted(self)
        shares = self._scores(lambda values: self.model_.unfamiliar(values)[:, None], X, masks, regions, executor)
        return masked_where_unmeasured(shares[:, 0] > MOST_TILES, shares)

    @classmethod
    def _from_model(cls, model: Any) -> Self:
        """A fitted estimator of a saved model, whose parameters would train the same model again."""
        inputs = model.inputs
        parameters = {**inputs.options, "columns": list(inputs.names)}
        if inputs.settings:
            parameters |= _parameters_for(inputs.settings, inputs.names)
        estimator = cls(**parameters)
        if inputs.shape is None:
            estimator.n_features_in_ = len(inputs.names)
            if inputs.names != array_names(len(inputs.names)):
                estimator.feature_names_in_ = np.array(inputs.names, object)
        return estimator._adopt(model)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _adopt(self, model: Any) -> Self:
        self.model_ = model
        return self

    def _forget_training(self) -> None:
        for name in [name for name in vars(self) if name.endswith("_") or name == "_learnt_with_masks"]:
            delattr(self, name)

    def _samples(self, X: Any, y: Any, groups: Any, masks: Any, regions: Any, learner: Learner | None) -> Samples:
        """The training rows. Also notes the columns of a table, as scikit-learn expects."""
        self._forget_training()
        is_array = is_array_table(X)
        is_named = is_named_table(X)
        if is_array:
            X, y = validate_data(self, unmasked(X), y, ensure_all_finite=False)
        if is_array or is_named:
            masks = unless_routed(masks, X)
        loading = {"features": self.features, "columns": self.columns, **options_of(self)}
        request = request_for(self.features, None if self.columns is None else list(self.columns), options_of(self))
        if is_named and "path" not in X.columns and not asked_names(list(map(str, X.columns)), request):
            loading = {"columns": self.columns}  # there are no images to measure, so the table is taken as it is
        samples = training_samples(X, y, learner, groups=groups, masks=masks, regions=regions, **loading)
        if is_array:
            return _with_known_columns(samples, request)
        if masks is None and regions is None and is_named:
            self.n_features_in_ = X.shape[1]
            self.feature_names_in_ = np.array(list(map(str, X.columns)), object)
        elif masks is not None:
            self._learnt_with_masks = True
        return samples

    def _scores(self, score: Score, X: Any, masks: Any, regions: Any, executor: Executor | None) -> np.ndarray:
        """A row for each image, region or row of a table. A region that is too small to measure has NaN."""
        with using_jobs(self.jobs):
            values = self._table_values(X, masks, regions)
            if values is not None:
                for row, reason in refused_rows(self.model_.inputs, values).items():
                    raise InputError(f"row {X.index[row] if hasattr(X, 'columns') else row}: {reason}")
                return score(values)
            return self._image_scores(score, X, masks, regions, executor)

    def _image_scores(self, score: Score, X: Any, masks: Any, regions: Any, executor: Executor | None) -> np.ndarray:
        inputs = self.model_.inputs
        # The tile's size belongs to the training. The other options may be set anew, to suit other files.
        options = checked_options({name: getattr(self, name) for name in READING_OPTIONS if name != "tile"})
        sources = as_sources(X, inputs.request(**options), masks, regions)
        if self._learnt_with_masks and not any(map(_is_masked, sources)):
            log.warning(
                "the model learnt from masked images, and these have no masks; in cross-validation, "
                "pass masks on with sklearn.set_config(enable_metadata_routing=True)"
            )
        rows = [scored.scores for scored in score_images(inputs, score, sources, Runner(executor), **options)]
        measured = next((row for row in rows if row is not None), None)
        if measured is None:
            raise InputError("every region is too small to measure")
        return np.array([np.full(len(measured), np.nan) if row is None else row for row in rows])

    def _table_values(self, X: Any, masks: Any, regions: Any) -> np.ndarray | None:
        """The model's columns if `X` is a table of features, and None if it is images."""
        names = self.model_.inputs.names
        needs_pixels = regions is not None or unless_routed(masks, X) is not None
        is_named = has_names(X) and self._holds_features(X, needs_pixels)
        if not is_named and not (is_array_table(X) and self._takes_as_table(X)):
            return None
        if needs_pixels:
            raise InputError("masks and regions need images, and this is a table of features")
        learnt_by_position = hasattr(self, "n_features_in_") and not hasattr(self, "feature_names_in_")
        if is_named and not learnt_by_position:
            return named_values(X, names)
        values = as_values(validate_data(self, unmasked(X), reset=False, ensure_all_finite=False))
        given = tuple(getattr(self, "feature_names_in_", array_names(values.shape[1])))
        return values if given == names else values.take(find_columns(names, given), axis=1)

    def _holds_features(self, frame: Any, needs_pixels: bool) -> bool:
        """As in the command, a table that lacks the model's columns can still name images to measure."""
        inputs = self.model_.inputs
        has_columns = set(inputs.names) <= set(frame.columns.tolist())
        if "path" not in frame.columns:
            return has_columns or is_named_table(frame)
        return inputs.settings is None or (has_columns and not needs_pixels) or "region" in frame.columns

    def _takes_as_table(self, X: Any) -> bool:
        """An array of two axes is a table or one grey image. What the model learnt from tells which."""
        inputs = self.model_.inputs
        if inputs.settings is None:
            return True
        width = np.shape(X)[-1]
        if hasattr(self, "n_features_in_"):
            return bool(width == self.n_features_in_)
        if width == len(inputs.names) and np.asarray(X).dtype == np.float64:
            raise InputError(
                f"an array of shape {np.shape(X)} could be one image, or rows of the model's {width} features; "
                "pass [array] for the first reading, or a DataFrame with named columns for the second"
            )
        return False


def masked_where_unmeasured(answers: np.ndarray, scores: np.ndarray) -> np.ndarray:
    unmeasured = np.isnan(scores[:, 0])
    return np.ma.masked_array(answers, unmeasured) if unmeasured.any() else answers


def _with_known_columns(samples: Samples, request: Request) -> Samples:
    """An array as wide as the estimator's own features, as from `TextureFeatures`, is weighed as they are.

    Its columns keep their plain names, as it may have been rescaled: the model will not take images.
    """
    for settings in (request.flat, request.volumes):
        if isinstance(settings, Settings) and len(settings.columns) == len(samples.columns):
            pairs = zip(settings.columns, samples.names, strict=True)
            columns = tuple(column._replace(name=name, colour=False) for column, name in pairs)
            return replace(samples, columns=columns)
    return samples


def _is_masked(source: Source) -> bool:
    return source.mask is not None or source.regions is not None or np.ma.isMaskedArray(source.image)


def _parameters_for(settings: Settings, names: tuple[str, ...]) -> dict[str, Any]:
    """The sets and options that give these columns, with `columns` only where the sets give more."""
    parameters = checked_options(settings.options)
    if len(settings.bands) == 1:
        parameters["band"] = settings.bands[0]
    whole = Settings.of(settings.sets, **settings.options).names == names
    return {**parameters, "features": ",".join(settings.sets), "columns": None if whole else list(names)}
