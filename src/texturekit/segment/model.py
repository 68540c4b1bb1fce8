"""A model that gives each pixel a class."""

from __future__ import annotations

from dataclasses import asdict, dataclass, replace
from typing import Any, ClassVar

from texturekit._core.errors import InputError
from texturekit.features.request import Request
from texturekit.image.channels import ChannelRules, Channels
from texturekit.image.image import Form
from texturekit.io.images.reading import Reading
from texturekit.io.rasters import Raster
from texturekit.models.archive import Archive
from texturekit.models.inputs import (
    are_in_other_units,
    unlike_training,
)
from texturekit.models.model import Model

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


def shows_colour(raster: Raster) -> bool:
    """Return whether a raster is in colour. Many grey micrographs are saved as RGB, with three equal channels."""
    if raster.channels.kind != "rgb":
        return False
    if len(raster.shape) == 2:
        return raster.overview().colour
    middle = raster.shape[0] // 2
    return raster.read((slice(middle, middle + 1),)).colour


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
    classifier: Any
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


def _fingerprint(weights: str | None) -> str:
    if weights is None:
        return ""
    from texturekit.features.deep.weights import find_weights

    return find_weights(weights).sha256
