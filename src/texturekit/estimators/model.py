"""A trained model: what to measure, and how to turn the measurements into classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from texturekit._core.columns import find_columns
from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import serial_libraries
from texturekit.features.names import settings_for_columns
from texturekit.features.settings import Settings
from texturekit.image.image import Form
from texturekit.learn.base import Training
from texturekit.learn.geometry import sample_rows
from texturekit.learn.kernel.novelty import MAX_LANDMARKS, Novelty
from texturekit.learn.pipeline import Learner, Pipeline
from texturekit.maps.segmentation import Band, segment_bands

if TYPE_CHECKING:
    from texturekit.io.rasters import Raster

TRAINED_ON = ("grey", "colour", "both")
_GREY = "it is grey, and the model relies on colour; train on grey images to classify grey ones"
_AMPLE_WINDOW = 128


@dataclass(frozen=True)
class Model:
    """`settings` is None if the columns are not ours, and `shape`, the usual training size, if no image was seen."""

    columns: tuple[str, ...]
    classes: list[Any]
    settings: Settings | None
    shape: tuple[int, ...] | None
    depths: list[str]
    trained_on: str
    learner: Learner
    pipeline: Pipeline
    familiar: Novelty | Training

    @classmethod
    def fit(cls, data: Training, classes: np.ndarray, learner: Learner, forms: Sequence[Form] = ()) -> Self:
        columns, shapes, depths = (
            data.names or (),
            [form.shape for form in forms],
            sorted({form.depth for form in forms}),
        )
        if len({len(shape) for shape in shapes}) > 1:
            raise InputError("the training data mixes volumes and flat images; train a model for each")
        shape = tuple(np.median(shapes, axis=0).astype(int).tolist()) if shapes else None
        grey = _grey_rows(data.X, _colour_columns(columns))
        trained_on = "grey" if grey.all() else "both" if grey.any() else "colour"
        pipeline = learner.fit(data)
        sample = data.take(sample_rows(data.y, MAX_LANDMARKS, data.seed))
        familiar = replace(sample, X=pipeline.imputer.apply(sample.X))
        return cls(
            columns,
            classes.tolist(),
            settings_for_columns(columns),
            shape,
            depths,
            trained_on,
            learner,
            pipeline,
            familiar,
        )

    @cached_property
    def novelty(self) -> Novelty:
        """Fitted on first use, as a grid search never asks for it."""
        with serial_libraries:
            return Novelty.fit(self.familiar) if isinstance(self.familiar, Training) else self.familiar

    def image_settings(self) -> Settings:
        if self.settings is None:
            raise InputError(
                f"this model learnt from columns that texturekit does not measure, such as {self.columns[0]!r}; "
                "give it a table with those columns, not images"
            )
        return self.settings

    def inputs(self, measured: np.ndarray) -> np.ndarray:
        """The model's columns, from rows measured with its settings."""
        return measured.take(self._positions, axis=1)

    def refusals(self, inputs: np.ndarray, forms: Sequence[Form] | None = None) -> dict[int, str]:
        """The rows that cannot be classified, and why. `forms` are those of the images, if there are images."""
        faults = {row: reason for row, form in enumerate(forms or ()) if (reason := self._unfit(form))}
        if self.trained_on == "colour":
            faults |= dict.fromkeys(np.flatnonzero(_grey_rows(inputs, self._colour)).tolist(), _GREY)
        empty = "too few of its pixels count to measure it" if forms else "all its features are missing"
        return faults | dict.fromkeys(np.flatnonzero(np.isnan(np.fmax.reduce(inputs, axis=1))).tolist(), empty)

    def _unfit(self, form: Form) -> str | None:
        if self.shape and len(form.shape) != len(self.shape):
            return f"the model takes only {'volumes' if len(self.shape) == 3 else 'flat images'}"
        if self.depths and form.depth not in self.depths and self.image_settings().options.get("value_range"):
            return f"it is {form.depth}, and the model's value range is in the units of {self.depths[0]} images"
        return None

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return self.pipeline.probabilities(self._as_trained(inputs))

    def unfamiliar(self, inputs: np.ndarray) -> np.ndarray:
        with serial_libraries:
            return self.novelty.unfamiliar(self.pipeline.imputer.apply(self._as_trained(inputs)))

    @cached_property
    def class_numbers(self) -> list[int]:
        """What a class image holds: 1, 2, … in order, or the classes' own numbers if they have them."""
        own = [int(text) if (text := str(name)).isdecimal() else 0 for name in self.classes]
        usable = len(set(own)) == len(own) and min(own) > 0 and max(own) < 2**16
        return own if usable else list(range(1, len(own) + 1))

    def window_for(self, shape: tuple[int, int], window: int | None = None) -> tuple[int, int]:
        """The training size by default. Multiscale features mean the same in a smaller window, which is sharper."""
        settings = self.image_settings()
        if window is not None:
            sides = [check_whole("window", window, settings.least_side)] * 2
        elif self.shape is None:
            raise InputError("the model learnt from a table, so give the size of its images with --window")
        else:
            any_size = settings.any_size
            sides = [min(side, _AMPLE_WINDOW) if any_size else side for side in self.shape]
        if min(shape) < settings.least_side:
            raise InputError(f"the image is too small: these features need {settings.least_side} pixels a side")
        return min(sides[0], shape[0]), min(sides[1], shape[1])

    def segment(self, image: "Raster", window: int | None = None, stride: int | None = None) -> Iterator[Band]:
        def classify(measured: np.ndarray) -> np.ndarray:
            return self.probabilities(self.inputs(measured))

        sides, in_colour = self.window_for(image.shape, window), False
        stride = check_whole("stride", max(min(sides) // 4, 1) if stride is None else stride, 1, min(sides))
        for band in segment_bands(image, sides, stride, self.image_settings(), classify):
            if reason := self._unfit(band.picture.form):
                raise InputError(f"cannot segment the image: {reason}")
            in_colour |= band.picture.colour
            yield band
        if self.trained_on == "colour" and not in_colour:  # a blank margin may be grey, so only the end can tell
            raise InputError(f"cannot segment the image: {_GREY}")

    @cached_property
    def _positions(self) -> list[int]:
        return find_columns(self.columns, self.image_settings().names)

    @cached_property
    def _colour(self) -> np.ndarray:
        return _colour_columns(self.columns)

    def _as_trained(self, inputs: np.ndarray) -> np.ndarray:
        """Without its colour columns, a colour image measures exactly as its grey version does."""
        return np.where(self._colour, 0.0, inputs) if self.trained_on == "grey" and self._colour.any() else inputs


def _colour_columns(columns: Sequence[str]) -> np.ndarray:
    return np.array([name.startswith("ms_") and "colour" in name for name in columns])


def _grey_rows(X: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return np.logical_not(X[:, colour].any(axis=1))
