"""A model that gives each pixel a class."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit.features.request import Request
from texturekit.image.channels import ChannelRules, Channels
from texturekit.image.image import Form, Image
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import Raster
from texturekit.models.archive import Archive, channels_from_document, distinct_items
from texturekit.models.inputs import (
    are_in_other_units,
    check_weights,
    pixel_sizes_from_document,
    reading_from_document,
    rules_from_document,
    unlike_training,
)
from texturekit.models.model import Model, likeliest_classes

if TYPE_CHECKING:
    from texturekit.segment.pixels import PixelClassifier

IGNORE = "ignore"
"""The name of a class that is learnt, and left out of shares and scores."""

LARGEST_VALUE = 2**16 - 1  # that a class image can hold


def is_ignored(name: Any) -> bool:
    """Return whether a class is left out of shares and scores."""
    return str(name).casefold() == IGNORE


def form_of(raster: Raster) -> Form:
    """Return a raster's shape, depth, channels, unit and pixel size. Only one pixel is read."""
    first_pixel = raster.read((slice(0, 1),) * len(raster.shape))
    return first_pixel.form._replace(shape=raster.shape, channels=raster.channels)


def picture_of(raster: Raster) -> Image:
    """Return a picture of bounded size: a flat image's overview, or a volume's middle slice."""
    middle = raster.shape[0] // 2
    return raster.overview() if len(raster.shape) == 2 else raster.read((slice(middle, middle + 1),))


def shows_colour(raster: Raster) -> bool:
    """Return whether a raster is in colour. Many grey micrographs are saved as RGB, with three equal channels."""
    return raster.channels.kind == "rgb" and picture_of(raster).colour


def class_values(classes: Sequence[Any]) -> list[int]:
    """Return what a class image holds: the classes' own numbers if they have them, or else 1, 2, … in order."""
    own = [int(name) if name.isdecimal() else 0 for name in map(str, classes)]
    usable = len(set(own)) == len(own) and min(own) > 0 and max(own) <= LARGEST_VALUE
    return own if usable else list(range(1, len(own) + 1))


@dataclass(frozen=True)
class PixelModel(Model):
    """A pixel classifier, with its classes and with what the training images were like.

    Attributes
    ----------
    classes : the painted numbers, or names.
    values : what stands for each class in a class image.
    axes : 2 for flat images, and 3 for volumes.
    channels, rules : those of the training images, and how they are found in a file.
    options : the reading options that were set in training.
    depths, value_units, pixel_sizes : as in `ModelInputs`.
    needs_colour : whether every training image was in colour.
    """

    task: ClassVar[str] = "pixels"
    answer_names: ClassVar[tuple[str, ...]] = ("prediction", "probability")

    classes: list[Any]
    values: list[int]
    classifier: PixelClassifier
    axes: int
    channels: Channels
    rules: ChannelRules
    options: dict[str, Any]
    depths: list[str]
    value_units: list[str]
    pixel_sizes: tuple[float, float] | None
    needs_colour: bool

    def request(self, **options: Any) -> Request:
        return replace(Request.of(**(self.options | options)), like=self.channels, rules=self.rules)

    @property
    def reading(self) -> Reading:
        """How to read an image as in training."""
        return self.request().reading

    def check(self, raster: Raster) -> None:
        """Refuse an image that is not of the kind that the model learnt from."""
        if reason := self._unfit(raster):
            raise InputError(reason)

    def _unfit(self, raster: Raster) -> str | None:
        form = form_of(raster)
        advice = "paint and train on images of this magnification"
        if reason := unlike_training(form, self.axes, self.value_units, self.pixel_sizes, advice):
            return reason
        if are_in_other_units(form.depth, self.depths):
            return f"it is {form.depth}, and the model learnt from {self.depths[0]} images; convert it, or train anew"
        if len(form.channels.numbers) != len(self.channels.numbers):
            return f"the model needs {self.channels.describe()}, and it has {form.channels.describe()}"
        if self.channels.kind == "rgb" and (
            form.channels.kind == "grey" or (self.needs_colour and not shows_colour(raster))
        ):
            return "it is grey, and the model relies on colour; train on grey images to classify grey ones"
        return None

    def answers(self, shares: np.ndarray) -> list[list]:
        """Return the class that covers most of each image, and its share."""
        return likeliest_classes(self.classes, shares)

    def to_archive(self) -> Archive:
        own = self.classifier.to_archive()
        document = {
            "classes": self.classes,
            "values": self.values,
            "axes": self.axes,
            "channels": asdict(self.channels),
            "channel_rules": self.rules.names,
            "reading": self.options,
            "depths": self.depths,
            "value_units": self.value_units,
            "pixel_sizes": self.pixel_sizes,
            "needs_colour": self.needs_colour,
            "weights_sha256": _fingerprint(self.classifier.weights),
        }
        return Archive(document | own.document, own.arrays)

    @classmethod
    def from_archive(cls, archive: Archive, weights: str | None = None) -> Self:
        from texturekit.segment.pixels import PixelClassifier

        document = archive.document
        classes = distinct_items(document["classes"], str, int)
        values = [check_whole("a value", value, 1, LARGEST_VALUE) for value in distinct_items(document["values"], int)]
        if len(values) != len(classes) or len(classes) < 2:
            raise InputError("its classes are malformed")
        channels = channels_from_document(document["channels"])
        n_channels = 3 if channels.kind == "rgb" else max(len(channels.numbers), 1)
        classifier = PixelClassifier.from_archive(archive, len(classes), n_channels, weights)
        check_weights(document, weights, classifier.weights, lambda: _fingerprint(classifier.weights))
        return cls(
            classes=classes,
            values=values,
            classifier=classifier,
            axes=check_whole("the number of axes", document["axes"], 2, 3),
            channels=channels,
            rules=rules_from_document(document),
            options=reading_from_document(document),
            depths=distinct_items(document["depths"], str),
            value_units=distinct_items(document["value_units"], str),
            pixel_sizes=pixel_sizes_from_document(document),
            needs_colour=document["needs_colour"] is True,
        )


def _fingerprint(weights: str | None) -> str:
    if weights is None:
        return ""
    from texturekit.features.deep.weights import find_weights

    return find_weights(weights).fingerprint
