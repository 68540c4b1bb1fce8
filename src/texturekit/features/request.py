"""What a user asks to have measured. Its columns are known only once an image shows its axes and channels."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, Self

from texturekit._core.errors import InputError, check_choice
from texturekit.features.options import Option, declared_options, positive, several, whole
from texturekit.features.registry import DEFAULT_SET, FAMILIES, SETS, VOLUME_SET
from texturekit.features.settings import ORIGINAL, Settings
from texturekit.image.channels import DEFAULT_RULES, ChannelRules, Channels

if TYPE_CHECKING:
    from texturekit.image.image import Form
    from texturekit.io.images.reading import Reading

_LEAST_TILE = 8  # the default features need this many pixels a side


class JobError(InputError):
    """An image shows that the options cannot work. Skipping it would not help, so the job stops."""


def _number_or_name(name: str, value: Any) -> Any:
    """Check a mask value. A list is kept as text, which only the mask's reader can divide: a name may hold a comma."""
    from texturekit.io.labels.masks import as_mask_value

    return as_mask_value(value)


def _bands(name: str, value: Any) -> tuple[int | str, ...] | None:
    from texturekit.io.images.reading import as_bands

    return as_bands(value)


@dataclass(frozen=True)
class Request:
    """What a user asks to have measured.

    `flat` and `volumes` are the settings for those two kinds of image, or the reason why there are none.

    `like` holds the channels that a saved model saw in training, and `rules` say how it found them in a file.
    The other fields say how to read and cut the images.
    """

    flat: Settings | str
    volumes: Settings | str
    like: Channels | None = None
    rules: ChannelRules = DEFAULT_RULES
    band: tuple[int | str, ...] | None = Option(
        None, str, _bands, "LIST", "Use these bands or channels, by name or counted from 1.", many=True
    ).field()
    mask_value: int | str | None = Option(
        None,
        str,
        _number_or_name,
        "LIST",
        "Count only these values, structures or segments of the mask.",
    ).field()
    tile: int | None = Option(
        None, int, whole(_LEAST_TILE), "N", "Cut each image into tiles of this many pixels a side."
    ).field()
    volume: bool = Option(
        False,
        bool,
        lambda _, value: bool(value),
        "",
        "Take a folder of slices, or an array of three axes, as a volume.",
    ).field()
    voxel_size: tuple[float, ...] | None = Option(
        None, float, several(positive, most=3), "X[,Y[,Z]]", "The size of a voxel, where the image lacks it.", many=True
    ).field()
    channel_axis: int | None = Option(
        None, int, whole(-4, 3), "AXIS", "The axis of an array, or of a .npy file, that runs over its channels."
    ).field()
    _resolved: dict[object, Settings] = field(default_factory=dict, init=False, repr=False, compare=False)

    @classmethod
    def of(cls, features: str | Sequence[str] | None = None, **options: Any) -> Request:
        """Check a user's sets and options. With no sets named, each kind of image gets its default."""
        sets = features if features is None or isinstance(features, str) else tuple(features)
        return cls._of_checked(sets, tuple(checked_options(options).items()))

    @classmethod
    @lru_cache(maxsize=32)  # a small image takes less time to measure than its request to build
    def _of_checked(cls, features: str | tuple[str, ...] | None, options: tuple[tuple[str, Any], ...]) -> Request:
        given = dict(options)
        if features is None and (given.get("volume") or "aggregate" in given):
            features = VOLUME_SET
        flat = _heeding(DEFAULT_SET if features is None else features, given)
        volumes = _heeding(VOLUME_SET, given) if features is None else flat
        if isinstance(flat, str) and isinstance(volumes, str):
            raise InputError(flat)
        return cls(flat, volumes, **_own(given))

    @classmethod
    def for_settings(
        cls, settings: Settings, like: Channels | None = None, rules: ChannelRules = DEFAULT_RULES, **options: Any
    ) -> Self:
        """Measure as a model or a table's columns say. Only the `options` that read and cut images apply."""
        own = _own(checked_options(options))
        return cls(settings, settings, like, rules, **{"band": settings.bands or None, **own})

    @cached_property
    def presumed(self) -> Settings:
        """The settings where no image is at hand: those for flat images, unless the request is for volumes alone."""
        settings = self.flat if isinstance(self.flat, Settings) else self.volumes
        assert isinstance(settings, Settings)
        return settings.for_axes(3) if self.volume or settings is not self.flat else settings

    def settings_for(self, form: Form) -> Settings:
        key = len(form.shape), form.channels.numbers, form.length_unit
        if key not in self._resolved:
            settings = self.volumes if len(form.shape) == 3 else self.flat
            if isinstance(settings, str):
                raise JobError(settings)
            self._resolved[key] = settings.for_form(form)
        return self._resolved[key]

    @cached_property
    def reading(self) -> Reading:
        from texturekit.io.images.reading import Reading

        return Reading(self.band, self.volume, self.channel_axis, self.voxel_size, self.like, self.rules)

    @property
    def follows_a_model(self) -> bool:
        """Whether a model's training has settled how the channels are read."""
        return self.like is not None or self.rules != DEFAULT_RULES

    def prepare(self) -> None:
        for settings in (self.flat,) if self.flat is self.volumes else (self.flat, self.volumes):
            if isinstance(settings, Settings):
                settings.prepare()

    def fingerprint(self) -> str:
        """Return text that is equal for requests that measure alike."""
        both = (self.flat, self.volumes)
        return repr(self) + "".join(settings.fingerprint() for settings in both if isinstance(settings, Settings))


OPTIONS: dict[str, Option] = {
    name: option
    for owner in (Request, *FAMILIES.values(), Settings)
    for name, option in declared_options(owner).items()
}
"""Every option of measuring, by name."""


def checked_options(options: Mapping[str, Any]) -> dict[str, Any]:
    """Check the options, and return those that are not their defaults."""
    for name in options:
        check_choice("feature option", name, OPTIONS)
    changed = {name: value for name, value in options.items() if value is not OPTIONS[name].default}
    checked = {name: OPTIONS[name].checked(name, value) for name, value in changed.items()}
    return {name: value for name, value in checked.items() if value != OPTIONS[name].default}


def _own(options: Mapping[str, Any]) -> dict[str, Any]:
    declared = declared_options(Request)
    return {name: value for name, value in options.items() if name in declared}


def _heeding(features: str | Sequence[str], given: Mapping[str, Any]) -> Settings | str:
    """Return the settings; or else, if an option would have no effect on them, the words that say so."""
    options = {name: value for name, value in given.items() if name not in declared_options(Request)}
    settings = Settings.of(features, **options)
    if not options:
        return settings
    if "interpolation" in options and settings.spacing is None:
        return "interpolation has no effect without spacing"
    for name in options.keys() - settings.options.keys():
        heeding = [each for each in SETS if name in Settings.of(each).options]
        return f"{name} has no effect on these features; it is for the set {', '.join(heeding)}"
    return _unfilterable(settings) or settings


def _unfilterable(settings: Settings) -> str:
    """Return why the filters or `normalise` cannot serve these settings, or an empty string."""
    if not (settings.filters or settings.normalise):
        return ""
    name = "filters" if settings.filters else "normalise"
    for family in settings.families:
        if family.sees_colour:
            return f"{name} cannot be used with the set {family.name}, which takes colour and not one channel"
    if settings.filters and not any(family.sees_pixels for family in settings.families):
        return f"filters have no effect on the set {', '.join(settings.sets)}; add a set that measures values"
    scales = {ORIGINAL if view.spec.startswith("mean:") else view.spec for view in settings.views}
    if len(scales) > 1 and settings.options.get("value_range"):
        return "one value_range cannot suit filters whose responses have different scales; leave it out"
    return ""
