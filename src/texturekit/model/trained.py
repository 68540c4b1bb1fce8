"""A trained model: what to measure, and how to turn the measurements into classes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from texturekit._columns import find_columns
from texturekit._errors import InputError, check_whole
from texturekit._parallel import serial_libraries
from texturekit.features.sets import Settings
from texturekit.learn.base import Training
from texturekit.learn.novelty import Novelty
from texturekit.learn.pipeline import Learner, Pipeline
from texturekit.maps.segmentation import Band, segment_bands

if TYPE_CHECKING:
    from texturekit.io.rasters import Raster

TRAINED_ON = ("grey", "colour", "both")


@dataclass(frozen=True)
class Model:
    """`settings` is None if the columns are not ours, and `shape`, the usual training size, if no image was seen."""

    columns: tuple[str, ...]
    classes: list[Any]
    settings: Settings | None
    shape: tuple[int, ...] | None
    trained_on: str
    learner: Learner
    pipeline: Pipeline
    novelty: Novelty

    @classmethod
    def fit(cls, data: Training, classes: np.ndarray, learner: Learner, shapes: Sequence[tuple[int, ...]] = ()) -> Self:
        columns = data.names or ()
        if len({len(shape) for shape in shapes}) > 1:
            raise InputError("the training data mixes volumes and flat images; train a model for each")
        shape = tuple(np.median(shapes, axis=0).astype(int).tolist()) if shapes else None
        grey = _grey_rows(data.X, _colour_columns(columns))
        trained_on = "grey" if grey.all() else "both" if grey.any() else "colour"
        pipeline = learner.fit(data)
        with serial_libraries:
            novelty = Novelty.fit(replace(data, X=pipeline.filler.apply(data.X)))
        return cls(
            columns, classes.tolist(), Settings.for_columns(columns), shape, trained_on, learner, pipeline, novelty
        )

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

    def objection(self, row: np.ndarray, shape: tuple[int, ...] | None = None) -> str | None:
        """Why a row of inputs, from an image of that shape, cannot be classified."""
        if np.isnan(row).all():
            return "too few of its pixels count to measure it" if shape else "all its features are missing"
        if shape and self.shape and len(shape) != len(self.shape):
            return (
                "it is a volume, and the model learnt from flat images"
                if len(shape) == 3
                else "the model needs volumes"
            )
        if self.trained_on == "colour" and not row[self._colour].any():
            return "it is grey, and the model relies on colour; train on grey images to classify grey ones"
        return None

    def probabilities(self, inputs: np.ndarray) -> np.ndarray:
        return self.pipeline.probabilities(self._as_trained(inputs))

    def unfamiliar(self, inputs: np.ndarray) -> np.ndarray:
        with serial_libraries:
            return self.novelty.unfamiliar(self.pipeline.filler.apply(self._as_trained(inputs)))

    @cached_property
    def class_numbers(self) -> list[int]:
        """What a class image holds: 1, 2, … in order, or the classes' own numbers if they have them."""
        own = [int(text) if (text := str(name)).isdecimal() else 0 for name in self.classes]
        usable = len(set(own)) == len(own) and min(own) > 0 and max(own) < 2**16
        return own if usable else list(range(1, len(own) + 1))

    def segment(self, image: "Raster", window: int | None = None, stride: int | None = None) -> Iterator[Band]:
        settings = self.image_settings()
        if self.shape and len(self.shape) == 3:
            raise InputError("the model learnt from volumes, and segment takes flat images")
        if window is not None:
            sides: Sequence[int] = [check_whole("window", window, settings.least_side)] * 2
        elif not (sides := self.shape or ()):
            raise InputError("the model learnt from a table, so give the size of its images with --window")
        height, width = map(min, sides, image.shape)
        if min(height, width) < settings.least_side:
            raise InputError(
                f"the image is too small to segment: these features need {settings.least_side} pixels a side"
            )
        stride = check_whole(
            "stride", max(min(height, width) // 4, 1) if stride is None else stride, 1, min(height, width)
        )
        in_colour = False
        for band in segment_bands(
            image, (height, width), stride, settings, lambda rows: self.probabilities(self.inputs(rows))
        ):
            in_colour |= band.picture.colour
            yield band
        if self.trained_on == "colour" and not in_colour:  # a blank margin may be grey, so only the end can tell
            raise InputError("the image is grey, and the model relies on colour; train on grey images")

    @cached_property
    def _positions(self) -> list[int]:
        return find_columns(self.columns, self.image_settings().columns)

    @cached_property
    def _colour(self) -> np.ndarray:
        return _colour_columns(self.columns)

    def _as_trained(self, inputs: np.ndarray) -> np.ndarray:
        """Without its colour columns, a colour image measures exactly as its grey version does."""
        return np.where(self._colour, 0.0, inputs) if self.trained_on == "grey" else inputs


def _colour_columns(columns: Sequence[str]) -> np.ndarray:
    return np.array([name.startswith("ms_") and "colour" in name for name in columns])


def _grey_rows(X: np.ndarray, colour: np.ndarray) -> np.ndarray:
    return np.logical_not(X.any(axis=1, where=colour))
