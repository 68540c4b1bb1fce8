"""scikit-learn estimators over images."""

from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from texturekit._core.columns import find_columns
from texturekit._core.errors import InputError
from texturekit._core.parallel import using_jobs
from texturekit.data.dataset import Dataset
from texturekit.data.extract import as_sources, measure_all, source_name
from texturekit.data.measure import is_path
from texturekit.data.runner import Runner
from texturekit.estimators.file import read_model, save_model
from texturekit.estimators.model import Model
from texturekit.features.names import settings_for_columns
from texturekit.features.registry import SETS
from texturekit.features.settings import Settings
from texturekit.image.image import Form, has_colour_axis
from texturekit.io.atomic import PathLike
from texturekit.io.images.reading import read_marks
from texturekit.io.images.scan import array_band
from texturekit.io.rasters import Raster, array_raster, open_raster
from texturekit.learn.pipeline import Learner
from texturekit.learn.rows import as_training, as_values
from texturekit.maps.painted import DEFAULT_WINDOW, painted_dataset


class _OverImages(BaseEstimator):
    features: str | Sequence[str]
    jobs: int | None
    volume: bool

    def _settings(self) -> Settings:
        options = {
            name: getattr(self, name)
            for name in ["levels", "value_range", "q", "max_lag", "distances", "aggregate", "band"]
        }
        return Settings.of(self.features, **options)

    def _measure(
        self, images: Any, masks: Any, settings: Settings, executor: Executor | None = None
    ) -> tuple[np.ndarray, list[Form], list[str]]:
        """The rows, and each image's form and name."""
        sources = as_sources(images, masks, volume=self.volume)
        with using_jobs(self.jobs):
            measured = measure_all(sources, settings, Runner(executor, volume=self.volume))
        names = [source_name(source, position) for position, source in enumerate(sources)]
        return np.concatenate([one.values for one in measured]), [one.form for one in measured], names

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.two_d_array, tags.input_tags.three_d_array, tags.input_tags.string = False, True, True
        return tags


class TextureFeatures(TransformerMixin, _OverImages):
    """Turns a list of images or paths into a table of features. The options are those of `extract`."""

    def __init__(
        self,
        features: str | Sequence[str] = "multiscale",
        *,
        levels: int = 64,
        value_range: tuple[float, float] | None = None,
        q: float = 0.1,
        max_lag: int = 4,
        distances: Sequence[int] = (1,),
        aggregate: str = "3d-averaged",
        band: int | None = None,
        volume: bool = False,
        jobs: int | None = None,
    ) -> None:
        self.features, self.levels, self.value_range, self.q = features, levels, value_range, q
        self.max_lag, self.distances, self.aggregate, self.band = max_lag, distances, aggregate, band
        self.volume, self.jobs = volume, jobs

    def fit(self, X: Any, y: Any = None) -> Self:
        """There is nothing to learn; this only checks the options."""
        self._settings()
        return self

    def transform(self, X: Any, masks: Any = None) -> np.ndarray:
        return self._measure(X, masks, self._settings())[0]

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        return np.array(self._settings().names, object)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        return tags


class TextureClassifier(ClassifierMixin, _OverImages):
    """Measures images or paths and classifies them. It also takes a DataFrame of features.

    `classifier` and `pca` are as in `evaluate`, and the other options as in `extract`. `columns` keeps only
    those features, and then only the families that they need are measured.
    """

    def __init__(
        self,
        features: str | Sequence[str] = "multiscale",
        classifier: Any = "kernel",
        *,
        pca: int | str | None = None,
        columns: Sequence[str] | None = None,
        levels: int = 64,
        value_range: tuple[float, float] | None = None,
        q: float = 0.1,
        max_lag: int = 4,
        distances: Sequence[int] = (1,),
        aggregate: str = "3d-averaged",
        band: int | None = None,
        volume: bool = False,
        seed: int = 0,
        jobs: int | None = None,
    ) -> None:
        self.features, self.classifier, self.pca, self.columns = features, classifier, pca, columns
        self.levels, self.value_range, self.q, self.max_lag = levels, value_range, q, max_lag
        self.distances, self.aggregate, self.band, self.volume = distances, aggregate, band, volume
        self.seed, self.jobs = seed, jobs

    def fit(self, X: Any, y: Any, groups: Any = None, masks: Any = None) -> Self:
        """Images with one value in `groups` stay together when the classifier tunes itself."""
        learner, settings = Learner(self.classifier, self.pca), self._training_settings()
        forms: list[Form] = []
        if _is_feature_table(X):
            data, classes = as_training(X if self.columns is None else _pick(X, self.columns), y, groups, self.seed)
        else:
            values, forms, _ = self._measure(X, masks, settings)
            table = Dataset(values, settings.names, []).only(self.columns or ())
            data, classes = as_training(table.values, y, groups, self.seed, table.names)
        with using_jobs(self.jobs):
            return self._adopt(Model.fit(data, classes, learner, forms))

    def fit_painted(self, image: Any, painted: Any, window: int = DEFAULT_WINDOW) -> Self:
        """Learn from windows of one image, about the pixels that are not 0 in the label image `painted`."""
        marks = read_marks(str(painted)) if is_path(painted) else np.asanyarray(painted)
        with using_jobs(self.jobs):
            table = painted_dataset(_raster(image, self.band), marks, window, self._training_settings(), self.seed)
        table = table.only(self.columns or ())
        labels = [int(label) if label.isdecimal() else label for label in table.labels]
        data, classes = as_training(table.values, labels, table.groups, self.seed, table.names)
        return self._adopt(Model.fit(data, classes, Learner(self.classifier, self.pca), table.forms))

    def predict(self, X: Any, masks: Any = None, executor: Executor | None = None) -> np.ndarray:
        codes = self.predict_proba(X, masks, executor).argmax(axis=1)
        return self.classes_[codes]

    def predict_proba(self, X: Any, masks: Any = None, executor: Executor | None = None) -> np.ndarray:
        """A column for each of `classes_`."""
        inputs = self._inputs(X, masks, executor)
        with using_jobs(self.jobs):
            return self.model_.probabilities(inputs)

    def unfamiliar(self, X: Any, masks: Any = None, executor: Executor | None = None) -> np.ndarray:
        """True for each image that resembles nothing in training."""
        inputs = self._inputs(X, masks, executor)
        return self.model_.unfamiliar(inputs)

    def segment(
        self, image: Any, window: int | None = None, stride: int | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each pixel's index into `classes_`, or -1 where it does not count, and that class's share of the vote."""
        check_is_fitted(self)
        with using_jobs(self.jobs):
            bands = self.model_.segment(
                _raster(image, next(iter(self.model_.image_settings().bands), None)), window, stride
            )
            codes, confidence = zip(*((band.codes, band.confidence) for band in bands), strict=True)
        return np.concatenate(codes), np.concatenate(confidence)

    def save(self, path: PathLike) -> None:
        check_is_fitted(self)
        save_model(self.model_, path)

    def _training_settings(self) -> Settings:
        return settings_for_columns(self.columns or ()) or self._settings()

    def _adopt(self, model: Model) -> Self:
        self.model_, self.classes_ = model, np.array(model.classes)
        return self

    def _inputs(self, X: Any, masks: Any, executor: Executor | None) -> np.ndarray:
        check_is_fitted(self)
        model = self.model_
        if _is_feature_table(X):
            inputs, forms, names = as_values(_pick(X, model.columns)), None, X.index
        else:
            values, forms, names = self._measure(X, masks, model.image_settings(), executor)
            inputs = model.inputs(values)
        for row, reason in model.refusals(inputs, forms).items():
            raise InputError(f"{'' if forms else 'row '}{names[row]}: {reason}")
        return inputs


def _is_feature_table(X: Any) -> bool:
    if not hasattr(X, "columns"):
        return False
    numeric = [str(name) for name, dtype in zip(X.columns, X.dtypes, strict=True) if dtype.kind in "iuf"]
    return any(settings_for_columns([name]) for name in numeric) if "path" in X.columns else bool(numeric)


def _pick(frame: Any, columns: Sequence[str]) -> Any:
    names = list(map(str, frame.columns))
    return frame if names == list(columns) else frame.iloc[:, find_columns(columns, names)]


def _raster(image: Any, band: int | None) -> Raster:
    if is_path(image):
        return open_raster(image, band)
    pixels = np.asanyarray(image) if band is None else array_band(image, band)
    has_colour_axis(pixels, volume=False)
    return array_raster(pixels)


def load_model(path: PathLike) -> TextureClassifier:
    """Open a model that `TextureClassifier.save` or `texturekit train` wrote."""
    model = read_model(path)
    options = model.settings.to_document() if model.settings else {"families": ()}
    families = set(options.pop("families"))
    options = {k: v for k, v in options.items() if k not in ("spacing", "interpolation")}
    options["band"] = next(iter(options.get("band") or ()), None)
    sets = [name for name, members in SETS.items() if families >= set(members)]
    if "spectral" in sets:
        sets.remove("haralick")
    whole = model.settings and sets and Settings.of(sets, **options).names == model.columns
    return TextureClassifier(
        ",".join(sets) or "multiscale",
        model.learner.classifier,
        pca=model.learner.pca,
        columns=None if whole else list(model.columns),
        volume=len(model.shape or ()) == 3,
        **options,
    )._adopt(model)
