"""What the classifier and the regressor share: taking images or tables, as scikit-learn's contract asks."""

from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse
from sklearn import get_config
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted, validate_data

from texturekit._core.columns import find_columns
from texturekit._core.docstrings import shared_parameters
from texturekit._core.errors import InputError
from texturekit._core.parallel import using_jobs
from texturekit.dataset.columns import Wanted
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.forms import has_header, is_array_of_features, unnamed_columns
from texturekit.dataset.inference import Task, load_dataset
from texturekit.dataset.loading import load_samples, request_for
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.samples import Samples
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import Settings
from texturekit.features.signatures import options_of
from texturekit.io.images.opening import is_path
from texturekit.learn.base import as_values
from texturekit.models.applying import MOST_TILES, Score, Scored, refused_rows, score_images
from texturekit.models.file import SaveMixin
from texturekit.models.inputs import READING_OPTIONS


@shared_parameters()
class TextureEstimator(SaveMixin, BaseEstimator):
    """A thin shell over a plain model, which it keeps in `model_`."""

    # Where metadata is routed, a mask that reached `fit` but not `score` would give a wrong score and no error.
    __metadata_request__fit = {"masks": True, "groups": True}  # noqa: RUF012
    __metadata_request__predict = {"masks": True}  # noqa: RUF012
    __metadata_request__score = {"masks": True}  # noqa: RUF012

    features: str | Sequence[str] | None
    columns: Sequence[str] | None
    covariates: Sequence[str] | None
    seed: int
    jobs: int | None
    model_: Any
    _learnt_with_masks = False

    def unfamiliar(
        self, X: Any, masks: Any = None, executor: Executor | None = None, *, regions: Any = None
    ) -> np.ndarray:
        """Flag the images that resemble nothing in training.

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
        shares = self._unfamiliar_shares(X, masks, regions, executor)
        return masked_where_unmeasured(shares[:, 0] > MOST_TILES, shares)

    def _unfamiliar_shares(self, X: Any, masks: Any, regions: Any, executor: Executor | None) -> np.ndarray:
        return self._scores(lambda values: self.model_.unfamiliar(values)[:, None], X, masks, regions, executor)

    @classmethod
    def _from_model(cls, model: Any) -> Self:
        """A fitted estimator of a saved model, whose parameters would train the same model again."""
        inputs = model.inputs
        parameters = {**inputs.options, "columns": list(inputs.names)}
        if inputs.settings:
            parameters |= _parameters_for(inputs.settings, inputs.names)
        estimator = cls(**parameters, covariates=[covariate.name for covariate in inputs.covariates] or None)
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

    def _samples(self, X: Any, y: Any, task: Task, masks: Any, **loading: Any) -> Samples:
        """Load the training rows, and note a table's columns as scikit-learn expects."""
        self._forget_training()
        is_array = _is_array_table(X)
        if is_array:
            X, y = validate_data(self, unmasked(X), y, ensure_all_finite=False)
        masks = _unless_routed(masks, X) if is_array or has_header(X) else masks
        options = options_of(self)
        samples = load_samples(
            X,
            y,
            task=task,
            features=self.features,
            columns=self.columns,
            strict=False,  # an earlier step of a pipeline may have chosen among the columns
            masks=masks,
            covariates=self.covariates,
            training=True,
            **loading,
            **options,
        )
        if is_array:
            columns = None if self.columns is None else list(self.columns)
            return _with_known_columns(samples, request_for(self.features, columns, options))
        if samples.dataset.values is not None and has_header(X):
            self.n_features_in_ = X.shape[1]
            self.feature_names_in_ = np.array(list(map(str, X.columns)), object)
        self._learnt_with_masks = masks is not None
        return samples

    def _scores(self, score: Score, X: Any, masks: Any, regions: Any, executor: Executor | None) -> np.ndarray:
        """Return a row for each image, region or row of a table. A region that is too small to measure has NaN."""
        inputs = self.model_.inputs
        options = self._reading_options()
        with using_jobs(self.jobs):
            dataset = self._dataset(X, masks, regions, options)
            inputs.check_bands(dataset)
            if dataset.values is not None:
                for row, reason in refused_rows(inputs, dataset.values).items():
                    raise InputError(f"row {X.index[row] if hasattr(X, 'columns') else row}: {reason}")
                return score(inputs.with_covariates(dataset.values, dataset.notes))
            if self._learnt_with_masks:
                refuse_lost_masks(dataset)
            return stacked_scores(score_images(inputs, score, dataset, Runner(executor), **options))

    def _reading_options(self) -> dict[str, Any]:
        """The tile's size belongs to the training. The other options may be set anew, to suit other files."""
        return checked_options({name: getattr(self, name) for name in READING_OPTIONS if name != "tile"})

    def _dataset(self, X: Any, masks: Any, regions: Any, options: dict[str, Any]) -> Dataset:
        """Return the images, or the model's columns of a table."""
        inputs = self.model_.inputs
        by_position = hasattr(self, "n_features_in_") and not hasattr(self, "feature_names_in_")
        is_array = (has_header(X) and by_position) or (_is_array_table(X) and self._takes_as_table(X))
        masks = _unless_routed(masks, X) if is_array or has_header(X) else masks
        if not is_array:
            request = inputs.request(**options) if inputs.settings else Request.of()
            wanted = Wanted(inputs.names) if has_header(X) or is_path(X) else None
            return load_dataset(X, request=request, wanted=wanted, masks=masks, regions=regions)
        if masks is not None or regions is not None:
            raise InputError("masks and regions need images, and this is a table of features")
        values = as_values(validate_data(self, unmasked(X), reset=False, ensure_all_finite=False))
        given = tuple(getattr(self, "feature_names_in_", array_names(values.shape[1])))
        if given != inputs.names:
            values = values.take(find_columns(inputs.names, given), axis=1)
        return Dataset(len(values), values=values, columns=inputs.columns)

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


def stacked_scores(scored: Iterable[Scored]) -> np.ndarray:
    """Return a row for each image or region. A region that is too small to measure has NaN."""
    rows = [item.scores for item in scored]
    measured = next((row for row in rows if row is not None), None)
    if measured is None:
        raise InputError("every region is too small to measure")
    return np.array([np.full(len(measured), np.nan) if row is None else row for row in rows])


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


def refuse_lost_masks(dataset: Dataset) -> None:
    """Refuse whole images after training on masked ones. scikit-learn's scorers drop masks without a word."""
    if not dataset["mask"] and not dataset["regions"] and not any(map(np.ma.isMaskedArray, dataset["image"])):
        raise InputError(
            "it was fitted with masks, and these images have none. scikit-learn's scorers and cross_val_predict do "
            "not pass masks on, so give each image as a masked array: np.ma.masked_array(image, ~mask). "
            "To measure whole images, pass masks=[None] * len(images)"
        )


def unmasked(X: Any) -> Any:
    """Fill a masked table's gaps with NaN. scikit-learn's checks would uncover the hidden values."""
    return np.ma.filled(X.astype(np.float64), np.nan) if np.ma.isMaskedArray(X) else X


def array_names(width: int) -> tuple[str, ...]:
    return tuple(column.name for column in unnamed_columns(width))


def _is_array_table(X: Any) -> bool:
    """Say whether it is rows of numbers whose columns have no names."""
    if has_header(X):
        return False
    return issparse(X) or is_array_of_features(np.asanyarray(X) if hasattr(X, "__array__") else X)


def _unless_routed(masks: Any, table: Any) -> Any:
    """A pipeline routes masks to every step, though an earlier one has used them to make this table."""
    is_numbers = not has_header(table) or all(kind.kind in "biuf" for kind in table.dtypes)
    return None if get_config()["enable_metadata_routing"] and is_numbers else masks


def _parameters_for(settings: Settings, names: tuple[str, ...]) -> dict[str, Any]:
    """The sets and options that give these columns, with `columns` only where the sets give more."""
    parameters = checked_options(settings.options)
    if len(settings.bands) == 1:
        parameters["band"] = settings.bands[0]
    whole = Settings.of(settings.sets, **settings.options).names == names
    return {**parameters, "features": ",".join(settings.sets), "columns": None if whole else list(names)}
