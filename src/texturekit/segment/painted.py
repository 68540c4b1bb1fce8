"""Train a model of pixels from images and the strokes or polygons that were painted on them."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError, check_seed, check_whole
from texturekit.dataset.dataset import TRAIN, Dataset
from texturekit.features.deep.weights import DEFAULT_WEIGHTS
from texturekit.features.request import Request, checked_options
from texturekit.image.channels import GREY
from texturekit.image.image import SAME_MAGNIFICATION
from texturekit.io.images.failures import naming
from texturekit.io.images.files import is_folder
from texturekit.io.images.opening import is_path
from texturekit.io.labels.class_names import ClassNames
from texturekit.io.rasters import Raster, check_fourth_band, open_raster
from texturekit.io.sources import Source
from texturekit.models.inputs import are_in_other_units, pixel_size_range
from texturekit.segment.held_out import PaintedScore
from texturekit.segment.model import PixelModel, class_values, form_of, shows_colour
from texturekit.segment.pairing import load_painted
from texturekit.segment.pixels import PixelClassifier
from texturekit.segment.strokes import (
    ZERO_IS_NO_CLASS,
    ClassName,
    Strokes,
    names_in_folders,
    read_strokes,
    unlabelled_share,
)
from texturekit.segment.tuning import PaintedImage, retrain_pixels, train_pixels

log = logging.getLogger("texturekit")

_READING = ("band", "mask_value", "volume", "voxel_size", "channel_axis")
_SETS = {"multiscale", "deep"}
_CHANNEL_COUNTS = (1, 3, 4)  # of an array's last axis: grey, RGB and RGBA


@dataclass(frozen=True)
class PaintedOptions:
    """What a user may set. `weights` names the network, if one is used, and `reading` says how to read the images."""

    window: int | None
    weights: str | None
    seed: int
    reading: dict[str, Any]

    @classmethod
    def of(
        cls, features: str | Sequence[str] | None = None, window: int | None = None, seed: int = 0, **options: Any
    ) -> Self:
        """Check the options, and refuse those that the pixel classifier has no use for."""
        text = features if isinstance(features, str) else ",".join(features or ())
        sets = {name.strip() for name in text.split(",")} - {""}
        if others := sorted(sets - _SETS):
            raise InputError(
                f"painted labels are learnt from the pixel classifier's own features, so {listed(others)} cannot be "
                "used; leave features out, or give deep"
            )
        given = checked_options(options)
        weights = given.pop("weights", None)
        if weights and "deep" not in sets:
            raise InputError("weights has no effect on these features; it is for the set deep")
        refuse_options(**{name: value for name, value in given.items() if name not in _READING})
        window = None if window is None else check_whole("window", window, 1)
        return cls(window, (weights or DEFAULT_WEIGHTS) if "deep" in sets else None, check_seed(seed), given)

    @property
    def request(self) -> Request:
        return Request.of(**self.reading)

    def for_arrays(self, images: Any, labels: Any) -> Self:
        """Take an array of three axes as a volume, if its labels have three axes too and the last is no colour."""
        if isinstance(images, list | tuple) and isinstance(labels, list | tuple) and images and labels:
            return self.for_arrays(images[0], labels[0])
        is_block = isinstance(images, np.ndarray) and images.ndim == 3 and images.shape[-1] not in _CHANNEL_COUNTS
        has_three_axes = is_path(labels) or getattr(labels, "shape", ())[:3] == getattr(images, "shape", None)
        if is_block and has_three_axes and "channel_axis" not in self.reading:
            return replace(self, reading=self.reading | {"volume": True})
        return self


def refuse_options(**options: Any) -> None:
    """Refuse the first of these options that is set."""
    for name, value in options.items():
        if value is not None:
            raise InputError(f"{name} does not go with painted labels; leave it out")


class Painting(NamedTuple):
    """The images that have paint on them: a row of `dataset`, and an entry of `strokes`, for each."""

    dataset: Dataset
    strokes: list[Strokes]
    options: PaintedOptions


class PaintedModel(NamedTuple):
    """A new model, with its score on held-out strokes."""

    model: PixelModel
    score: PaintedScore


def load_painting(
    images: Any, labels: Any, options: PaintedOptions, masks: Any = None, *, training: bool = False
) -> Painting:
    """Pair images with their labels, and read both. With `training`, only the training side of a split is read."""
    options = options.for_arrays(images, labels)
    dataset = load_painted(images, labels, options.request, masks)
    if training and TRAIN in dataset["split"]:
        dataset = dataset.without([side != TRAIN for side in dataset["split"]], "outside the training side")
    if "mask_value" in options.reading and not dataset.has("mask"):
        raise InputError("mask_value has no effect without a mask")
    strokes, _ = open_strokes(dataset, labels, options)
    if training and (share := unlabelled_share(strokes)):
        log.warning("the labels cover all but %.2g %% of the pixels, which are 0. %s", 100 * share, ZERO_IS_NO_CLASS)
    check_classes(strokes)
    blank = [not own.points for own in strokes]
    if any(blank):
        unused = [dataset.row_name(row) for row in np.flatnonzero(blank).tolist()]
        log.warning("not used, as nothing is painted on their valid pixels: %s", listed(unused))
    return Painting(dataset.without(blank, "with no strokes"), [own for own in strokes if own.points], options)


def open_strokes(dataset: Dataset, labels: Any, options: PaintedOptions) -> tuple[list[Strokes], ClassNames]:
    """Read the labels that `load_painted` paired with the images, and the names of their classes."""
    folders = [os.path.dirname(item) for item in dataset["regions"] if is_path(item)]
    names = names_in_folders([os.fspath(labels), *folders] if is_path(labels) and is_folder(labels) else folders)
    strokes = read_strokes(open_rasters(dataset.sources, options), dataset["regions"], names, options.seed)
    return strokes, names


def open_rasters(sources: Sequence[Source], options: PaintedOptions) -> list[Raster]:
    """Open images to train on, and refuse any that is of another kind than the first.

    The paint chooses the pixels, so a slide's glass is not masked. If no image shows colour, RGB files are made grey.
    """
    request = options.request

    def opened(source: Source, **changes: Any) -> Raster:
        mask_value = request.mask_value if source.mask_value is None else source.mask_value
        reading = replace(request.reading, **changes)
        check_fourth_band(source.item, reading)
        raster = open_raster(source.item, reading, source.mask, mask_value, volumes=True)
        raster.name = os.fspath(source.image) if is_path(source.image) else None
        return raster

    first = opened(sources[0])
    rasters = [
        first,
        *(opened(source, like=first.channels if first.channels.numbers else None) for source in sources[1:]),
    ]
    if not any(map(shows_colour, rasters)):
        pairs = zip(sources, rasters, strict=True)
        rasters = [opened(source, band=(1,)) if own.channels.kind == "rgb" else own for source, own in pairs]
    _check_alike(rasters)
    return rasters


def _check_alike(rasters: list[Raster]) -> None:
    forms = list(map(form_of, rasters))
    first = forms[0]
    units = [form.unit for form in forms if form.unit]
    for position, (raster, form) in enumerate(zip(rasters, forms, strict=True)):
        with naming(raster.name or f"image {position}"):
            if len(form.shape) != len(first.shape):
                raise InputError("the painted images mix volumes and flat images; train a model for each")
            if form.channels.kind != first.channels.kind:
                own, usual = form.channels.describe(), first.channels.describe()
                raise InputError(f"it has {own}, and the first painted image has {usual}; convert one, or give --band")
            if are_in_other_units(form.depth, [first.depth]):
                raise InputError(f"it is {form.depth}, and the first painted image is {first.depth}; convert one")
            if form.unit and form.unit != units[0]:
                raise InputError(f"its values are in {form.unit}, and those of another painted image in {units[0]}")
    sizes = pixel_size_range(forms)
    if sizes and sizes[1] > SAME_MAGNIFICATION * sizes[0]:
        log.warning("the images' pixels range from %.3g to %.3g µm; a model for each magnification does better", *sizes)


def check_classes(strokes: Sequence[Strokes]) -> None:
    """Refuse paint that cannot be learnt: none, only one class, or a class with no valid pixel."""
    painted = {name for own in strokes for name in (*own.class_of.values(), *own.labels.elsewhere)}
    usable = {name for own in strokes for name in own.points}
    if not painted:
        raise InputError("nothing is painted: the label image is 0 everywhere over the image")
    if painted - usable:
        raise InputError(
            f"the painted class {listed(sorted(map(str, painted - usable)))} has no pixel to learn from: "
            "it lies off the image, or on pixels that are masked or nodata; paint it elsewhere, or leave it out"
        )
    if len(usable) < 2:
        raise InputError(f"only the class {usable.pop()} is painted; paint a second class")


def classes_of(strokes: Sequence[Strokes]) -> dict[ClassName, int]:
    """Return the classes that have valid pixels, in order, and the value of each in a class image."""
    numbers: dict[ClassName, int] = {}  # 0 for a class of polygons
    for own in strokes:
        for number, name in sorted(own.class_of.items()):
            if name in own.points and not numbers.get(name):
                numbers[name] = 0 if own.labels.names else number
    in_colour = any(own.labels.in_colour for own in strokes)
    classes = sorted(numbers, key=lambda name: (0 if str(name).startswith("#") else numbers[name], str(name)))
    values = class_values([name if in_colour else numbers[name] or name for name in classes])
    return dict(zip(classes, values, strict=True))


def painted_images(strokes: Sequence[Strokes], classes: list[ClassName]) -> list[PaintedImage]:
    """Return what the pixel classifier learns from. An image with no paint is left out."""
    images = []
    for own in strokes:
        if not own.points:
            continue
        codes = np.concatenate([np.full(len(points), classes.index(name)) for name, points in own.points.items()])
        in_class = np.concatenate(list(own.stroke_numbers.values()))
        numbers = np.unique(in_class * len(classes) + codes, return_inverse=True)[1]
        images.append(PaintedImage(own.raster, np.vstack(list(own.points.values())), codes, numbers))
    return images


def fit_rasters(
    rasters: Sequence[Raster], labels: Sequence[Any], names: ClassNames, options: PaintedOptions
) -> PaintedModel:
    """Train a model on images from `open_rasters`, each with an array of labels, as a painter does after a stroke."""
    strokes = read_strokes(rasters, labels, names, options.seed)
    check_classes(strokes)
    return fit_strokes(strokes, options)


def refit_rasters(
    model: PixelModel, rasters: Sequence[Raster], labels: Sequence[Any], names: ClassNames, options: PaintedOptions
) -> PixelModel:
    """Like `fit_rasters`, but keep the design of an earlier model. It is several times as fast."""
    strokes = read_strokes(rasters, labels, names, options.seed)
    check_classes(strokes)
    values = classes_of(strokes)
    images = painted_images(strokes, list(values))
    return _model_of(retrain_pixels(model.classifier, images, options.seed), images, values, options)


def fit_strokes(strokes: Sequence[Strokes], options: PaintedOptions) -> PaintedModel:
    """Train a model on what `read_strokes` found. It must have passed `check_classes`."""
    values = classes_of(strokes)
    classes = list(values)
    images = painted_images(strokes, classes)
    tuned = train_pixels(images, window=options.window, weights=options.weights, seed=options.seed)

    if options.weights and not tuned.classifier.weights:
        log.warning("deep did not help on the held-out paint, so the model does without it, and is much faster")

    model = _model_of(tuned.classifier, images, values, options)
    n_strokes = sum(int(image.strokes.max()) + 1 for image in images)
    are_polygons = all(own.labels.names for own in strokes)
    return PaintedModel(model, PaintedScore.of(tuned, classes, n_strokes, are_polygons))


def _model_of(
    classifier: PixelClassifier, images: Sequence[PaintedImage], values: dict[ClassName, int], options: PaintedOptions
) -> PixelModel:
    forms = [form_of(image.raster) for image in images]
    axes = len(forms[0].shape)
    channels = forms[0].channels
    reading = {name: value for name, value in options.reading.items() if name != "band"}
    return PixelModel(
        classes=list(values),
        values=list(values.values()),
        classifier=classifier,
        axes=axes,
        channels=GREY if channels.kind == "grey" and "band" not in options.reading else channels,
        rules=images[0].raster.rules,
        options=checked_options(reading | {"volume": axes == 3}),
        depths=sorted({form.depth for form in forms}),
        value_units=sorted({form.unit for form in forms} - {""}),
        pixel_sizes=pixel_size_range(forms),
        needs_colour=all(shows_colour(image.raster) for image in images),
    )
