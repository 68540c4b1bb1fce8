"""What a trained model takes: its columns, and how to read and measure an image as in training."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from math import gcd, inf
from typing import Any, Self

import numpy as np

from texturekit._core.columns import Column, find_columns
from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.dataset.covariates import Covariate, Notes, covariate_values
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.running.pieces import tile_corner
from texturekit.dataset.samples import Samples
from texturekit.features.deep.weights import source_as_trained
from texturekit.features.names import describe_columns
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import Settings
from texturekit.image.channels import DEFAULT_RULES, RGB, ChannelRules, Channels
from texturekit.image.image import SAME_MAGNIFICATION, Form
from texturekit.io.images.reading import Reading
from texturekit.models.archive import UnsupportedModel, channels_from_document, distinct_items

TRAINED_ON = ("grey", "colour", "both")
READING_OPTIONS = ("tile", "volume", "channel_axis", "voxel_size", "mask_value")
_OPTIONS_IN_PIXEL_UNITS = ("value_range", "keep_range", "bin_width")
_REGION_SIDE = 32  # a scene's size says nothing of its regions', so `segment` gets a window that suits small ones


@dataclass(frozen=True)
class ModelInputs:
    """What a model remembers of its training data.

    Attributes
    ----------
    columns : the features, in the order of the model's arrays.
    settings : how to measure them; None if they are not texturekit's.
    channels : those of the training images; None if the model learnt from a table.
    rules : how the channels are found in a file.
    options : those of `READING_OPTIONS` that were set in training.
    shape : the median size of the training images, or of their tiles; None if the model learnt from a table.
    depths : the number types of the training images.
    pixel_sizes : the least and the greatest that they declared, in µm; None if none did, or they were resampled.
    value_units : the units that they declared for their values.
    trained_on : whether those were "grey", "colour" or "both", as far as the features can tell.
    covariates : the columns of a manifest whose values follow the features.
    stacked : the names in the training data's `path:NAME` columns, in order.
    """

    columns: tuple[Column, ...]
    settings: Settings | None
    channels: Channels | None
    rules: ChannelRules
    options: dict[str, Any]
    shape: tuple[int, ...] | None
    depths: list[str]
    pixel_sizes: tuple[float, float] | None
    value_units: list[str]
    trained_on: str
    covariates: tuple[Covariate, ...]
    stacked: tuple[str, ...]

    @classmethod
    def of(cls, samples: Samples) -> Self:
        forms = list(dict.fromkeys(samples.forms))
        if len({len(form.shape) for form in forms}) > 1:
            raise InputError("the training data mixes volumes and flat images; train a model for each")
        settings = samples.settings
        channels = None
        shape = None
        if settings and forms:
            channels = next((form.channels for form in forms if form.channels == RGB), forms[0].channels)
            settings = replace(settings, bands=channels.numbers)
            shape = _usual_shape(samples)
        depths = sorted({form.depth for form in forms})
        sizes = pixel_size_range(forms) if settings and settings.spacing is None else None
        units = [] if settings and settings.normalise else sorted({form.unit for form in forms} - {""})
        trained_on = _trained_on(samples)
        options = _reading_options(samples, shape)
        covariates = samples.covariates
        columns = samples.columns[: len(samples.columns) - sum(len(covariate.columns) for covariate in covariates)]
        return cls(
            columns,
            settings,
            channels,
            DEFAULT_RULES,
            options,
            shape,
            depths,
            sizes,
            units,
            trained_on,
            covariates,
            samples.dataset.stacked,
        )

    def to_document(self) -> dict[str, Any]:
        return {
            "columns": self.names,
            "features": self.settings and self.settings.to_document(),
            "weights_sha256": self.settings.fingerprint() if self.settings else "",
            "channels": self.channels and asdict(self.channels),
            "channel_rules": self.rules.names,
            "reading": self.options,
            "shape": self.shape,
            "depths": self.depths,
            "pixel_sizes": self.pixel_sizes,
            "value_units": self.value_units,
            "trained_on": self.trained_on,
            "covariates": dict(self.covariates),
            "stacked": self.stacked,
        }

    @classmethod
    def from_document(cls, document: dict[str, Any], weights: str | None = None) -> Self:
        """Check every entry. `weights` says where this machine keeps the network's weights."""
        names = distinct_items(document["columns"], str)
        channels = None if document["channels"] is None else channels_from_document(document["channels"])
        if document["features"] is None:
            check_weights(document, weights)
            settings = None
            columns = describe_columns(names)
        else:
            settings = settings_from_document(document, weights)
            measured = {column.name: column for column in settings.columns}
            if not measured.keys() >= set(names) or (channels and channels.numbers != settings.bands):
                raise InputError("its feature settings do not give its columns")
            columns = tuple(measured[name] for name in names)
        shape = None
        if document["shape"] is not None:
            shape = tuple(check_whole("a side", side, 1) for side in document["shape"])
            check_whole("the number of axes", len(shape), 2, 3)
        trained_on = document["trained_on"]
        check_choice("kind of training images", trained_on, TRAINED_ON)
        options = reading_from_document(document)
        depths = distinct_items(document["depths"], str)
        sizes = pixel_sizes_from_document(document)
        units = distinct_items(document["value_units"], str)
        rules = rules_from_document(document)
        saved = document["covariates"].items()
        covariates = tuple(Covariate(name, tuple(distinct_items(categories, str))) for name, categories in saved)
        stacked = tuple(distinct_items(document["stacked"], str))
        return cls(
            columns, settings, channels, rules, options, shape, depths, sizes, units, trained_on, covariates, stacked
        )

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def width(self) -> int:
        """The number of values that the model takes: the features, and then the covariates."""
        return len(self.columns) + sum(len(covariate.columns) for covariate in self.covariates)

    def with_covariates(self, values: np.ndarray, notes: Notes) -> np.ndarray:
        """Append to rows of features the covariates of training, from these rows' notes."""
        return np.hstack([values, covariate_values(self.covariates, notes)]) if self.covariates else values

    @property
    def needs_colour(self) -> bool:
        return self.trained_on == "colour"

    def image_settings(self) -> Settings:
        if self.settings is None:
            raise InputError(
                f"this model learnt from columns that texturekit does not measure, such as {self.names[0]!r}; "
                "give it a table with those columns, not images"
            )
        return self._image_settings

    def request(self, **options: Any) -> Request:
        """Read and measure as in training, but for any of `READING_OPTIONS` that are given."""
        settings = self.image_settings()
        like = self.channels
        if like is None and not settings.bands:
            like = RGB  # columns that name no band come from grey or RGB images
        return Request.for_settings(settings, like, self.rules, **(self.options | options))

    @property
    def reading(self) -> Reading:
        return self.request().reading

    def check_bands(self, dataset: Dataset) -> None:
        """Refuse files in another order than in training. Only images, for a model of images, are matched by name."""
        if dataset.values is not None or self.channels is None:
            dataset.check_stacked(self.stacked, "the model's training data")

    def select(self, measured: np.ndarray) -> np.ndarray:
        """The model's columns, from rows measured with its settings."""
        return measured.take(self._positions, axis=1)

    def unfit(self, form: Form) -> str | None:
        """Why the model cannot take an image that could be read, if it cannot."""
        advice = "train with --spacing (spacing= in Python) to use other magnifications"
        if reason := unlike_training(form, len(self.shape or ()), self.value_units, self.pixel_sizes, advice):
            return reason
        if self.settings and self.settings.normalise:  # the values' own units are gone
            return None
        if self.depths and form.depth not in self.depths and self._option_in_pixel_units:
            option = self._option_in_pixel_units.replace("_", " ")
            return f"it is {form.depth}, and the model's {option} is in the units of {self.depths[0]} images"
        other_units = are_in_other_units(form.depth, self.depths)
        if other_units and self.settings and any(family.in_pixel_units for family in self.settings.families):
            return f"it is {form.depth}, and the model's statistics are in the units of {self.depths[0]} images"
        return None

    def colourless(self, values: np.ndarray) -> np.ndarray:
        """Marks the rows whose colour columns are all 0, as a grey image's are."""
        if not self._colour.any():
            return np.zeros(len(values), bool)
        return (values[:, np.flatnonzero(self._colour)] == 0).all(axis=1)

    def as_trained(self, values: np.ndarray) -> np.ndarray:
        """Without its colour columns, a colour image measures exactly as its grey version does."""
        if self.trained_on == "grey" and self._colour.any():
            return np.where(self._colour, 0.0, values)
        return values

    @cached_property
    def _image_settings(self) -> Settings:
        assert self.settings is not None
        return replace(self.settings, grey=self.trained_on == "grey")

    @cached_property
    def _positions(self) -> list[int]:
        return find_columns(self.names, self.image_settings().names)

    @cached_property
    def _colour(self) -> np.ndarray:
        return np.pad([column.colour for column in self.columns], (0, self.width - len(self.columns)))

    @cached_property
    def _option_in_pixel_units(self) -> str | None:
        options = self.image_settings().options
        return next((name for name in _OPTIONS_IN_PIXEL_UNITS if options.get(name)), None)


def unlike_training(
    form: Form, axes: int, value_units: list[str], pixel_sizes: tuple[float, float] | None, advice: str
) -> str | None:
    """Return how an image differs from those of training in its axes, units or pixel size, if it does.

    `axes` is 0 if they are not known. `advice` says what to do about another pixel size.
    """
    if axes and len(form.shape) != axes:
        return f"the model takes only {'volumes' if axes == 3 else 'flat images'}"
    if form.unit and value_units and form.unit not in value_units:
        return f"its values are in {form.unit}, and the model learnt from values in {' or '.join(value_units)}"
    if form.pixel_size and pixel_sizes:
        least, greatest = pixel_sizes
        if not least / SAME_MAGNIFICATION <= form.pixel_size <= greatest * SAME_MAGNIFICATION:
            learnt = " to ".join(dict.fromkeys(f"{size:.3g}" for size in pixel_sizes))
            return f"its pixels are {form.pixel_size:.3g} µm, and the model learnt from pixels of {learnt} µm; {advice}"
    return None


def are_in_other_units(depth: str, depths: list[str]) -> bool:
    """Return whether the values of an image of this depth cannot be compared with those of the other depths.

    Depths can share their units, as a CT in 16 bits and in floats does. 8 bits seldom share theirs.
    """
    return bool(depths) and depth not in depths and "8-bit" in (depth, *depths)


def reading_from_document(document: dict[str, Any]) -> dict[str, Any]:
    """Return the reading options that a saved model keeps."""
    for name in document["reading"]:
        check_choice("reading option", name, READING_OPTIONS)
    return checked_options(document["reading"])


def rules_from_document(document: dict[str, Any]) -> ChannelRules:
    """Return the rules by which a saved model reads files."""
    return ChannelRules(**dict.fromkeys(distinct_items(document["channel_rules"], str), True))


def settings_from_document(document: dict[str, Any], weights: str | None) -> Settings:
    """Return a saved model's feature settings. `weights` says where this machine keeps the network's weights."""
    settings = Settings.from_document(document["features"] | ({"weights": weights} if weights else {}))
    used = settings.options.get("weights")
    if used:
        with suppress(InputError):  # `check_weights` reports weights that cannot be read
            trained = source_as_trained(used, document["weights_sha256"])
            settings = Settings.from_document(document["features"] | {"weights": trained})
    check_weights(document, weights, used, settings.fingerprint)
    return settings


def check_weights(
    document: dict[str, Any], given: str | None, used: str | None = None, fingerprint: Callable[[], str] = str
) -> None:
    """Refuse a network with other weights than those of training, whose features would mean something else.

    `given` is what the user named, if anything. `used` is what the model would load, and `fingerprint` hashes it.
    """
    if given and not document["weights_sha256"]:
        raise UnsupportedModel("it uses no network, so weights have no effect; leave them out")
    try:
        found = fingerprint()
    except InputError as error:  # the file is sound, but its weights are not on this machine
        raise UnsupportedModel(str(error)) from error
    if found != document["weights_sha256"]:
        raise UnsupportedModel(
            f"it was trained with other weights than those of {used}; give --weights a folder "
            f"whose model.safetensors has the SHA-256 {str(document['weights_sha256']).partition(' ')[0]}"
        )


def pixel_size_range(forms: list[Form]) -> tuple[float, float] | None:
    """Return the least and the greatest pixel size that some images declare, or None if none does."""
    sizes = [form.pixel_size for form in forms if form.pixel_size]
    return (min(sizes), max(sizes)) if sizes else None


def pixel_sizes_from_document(document: dict[str, Any]) -> tuple[float, float] | None:
    """Return the range of pixel sizes that a saved model learnt from."""
    if document["pixel_sizes"] is None:
        return None
    least, greatest = map(float, document["pixel_sizes"])
    if not 0 < least <= greatest < inf:
        raise InputError("its pixel sizes are not a range of lengths")
    return least, greatest


def _usual_shape(samples: Samples) -> tuple[int, ...]:
    shapes = [form.shape for form, zoomed in zip(samples.forms, samples.zoomed, strict=True) if not zoomed]
    median = np.median(shapes, axis=0).astype(int)
    if samples.region and not samples.tile:
        median = np.minimum(median, _REGION_SIDE)
    return tuple(median.tolist())


def _reading_options(samples: Samples, shape: tuple[int, ...] | None) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if samples.request:
        options = {name: getattr(samples.request, name) for name in READING_OPTIONS}
    elif samples.tile:  # a table names its tiles by their corners, which are multiples of their side
        options["tile"] = gcd(*(start for name in set(samples.tile) for start in tile_corner(name))) or None
    if shape and len(shape) == 3:
        options["volume"] = True
    return checked_options(options)


def _trained_on(samples: Samples) -> str:
    colour_columns = [column.colour for column in samples.columns]
    if any(colour_columns):
        in_colour = (np.abs(samples.values[:, colour_columns]) > 0).any(axis=1)
    elif not samples.settings or not any(family.sees_colour for family in samples.settings.families):
        return "grey"
    elif samples.forms:
        in_colour = np.array([form.channels == RGB for form in samples.forms])
    else:  # a table of a network's features does not tell
        return "both"
    if not in_colour.any():
        return "grey"
    # A colour image may have a blank tile, so images are counted, not rows.
    return "colour" if np.isin(samples.source, samples.source[in_colour]).all() else "both"
