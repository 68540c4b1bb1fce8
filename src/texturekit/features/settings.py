"""The settings that fix every column's name and value."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, lru_cache
from itertools import groupby
from typing import TYPE_CHECKING, Any, Self

from texturekit._core.columns import Column
from texturekit._core.errors import InputError, check_choice
from texturekit.features.base import Family
from texturekit.features.options import (
    Option,
    changed_options,
    declared_options,
    one_of,
    positive,
    several,
    spell,
    switch,
    whole,
)
from texturekit.features.registry import DEFAULT_SET, FAMILIES, SETS
from texturekit.image.filters.spec import Filter, parse_filter
from texturekit.image.limits import PIXELS

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Form, Image

ORIGINAL = "original"


def _filter_specs(name: str, value: Any) -> tuple[str, ...] | None:
    """Return each filter once, in its standard spelling. The unfiltered image alone is no filter."""
    given = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str) for each in given):
        raise InputError(f"{name} must be a text such as 'log:sigma=1.5', or a list of them")
    specs = tuple(dict.fromkeys(map(_standard_spec, given)))
    return None if specs in ((), (ORIGINAL,)) else specs


@dataclass(frozen=True)
class Settings:
    """What to measure, and in which bands. `bands` is empty for grey and RGB images.

    `grey` turns RGB images grey first, for a model that learnt from grey ones. `lengths` is the unit in which the
    filters' and the families' lengths are meant, as `Grid.length_unit` gives it; None until an image settles it.

    A column's name ends in the options that differ from their defaults, as in `original_contrast_0@levels=32`, so a
    table or a model always knows how its numbers were made.
    """

    families: tuple[Family, ...]
    bands: tuple[int, ...] = ()
    grey: bool = False
    spacing: tuple[float, ...] | None = Option(
        None,
        float,
        several(positive, most=3),
        "MM[,MM[,MM]]",
        "Resample to voxels of this size: one number for every axis, two for the plane, or x, y and z.",
        many=True,
    ).field()
    interpolation: str = Option(
        "linear", str, one_of("linear", "cubic"), "METHOD", "How to resample: linear or cubic."
    ).field()
    normalise: bool = Option(
        False, bool, switch, "", "First give the whole image a mean of 0 and a standard deviation of 1."
    ).field()
    filters: tuple[str, ...] | None = Option(
        None,
        str,
        _filter_specs,
        "SPEC",
        "Measure the response of each of these filters, such as log:sigma=1.5. The unfiltered image is original.",
        many=True,
        tagged=False,
    ).field()
    lengths: str | None = None

    @classmethod
    def of(cls, features: str | Sequence[str] = DEFAULT_SET, **options: Any) -> Self:
        """Build settings from the names of sets. Options that none of them uses are ignored."""
        return cls.of_families(family_names(features), options)

    @classmethod
    def of_families(cls, names: Iterable[str], options: Mapping[str, Any]) -> Self:
        def checked_for(owner: type) -> dict[str, Any]:
            declared = declared_options(owner)
            return {name: declared[name].checked(name, value) for name, value in options.items() if name in declared}

        families = tuple(FAMILIES[name](**checked_for(FAMILIES[name])) for name in names)
        bands = options.get("band")
        numbers = () if bands is None else several(whole(1), distinct=True)("band", bands)
        return cls(families, numbers, lengths=options.get("lengths"), **checked_for(cls))

    def for_form(self, form: Form) -> Self:
        """Return the settings for an image's bands, axes and unit of length."""
        settings = replace(self.for_axes(len(form.shape)), bands=form.channels.numbers)
        return replace(settings, lengths=form.length_unit) if self.has_lengths and self.lengths is None else settings

    def for_axes(self, axes: int) -> Self:
        """Return the settings for so many axes: the families that apply, and a filter for each band of a wavelet."""
        families = tuple(family for family in self.families if axes == 3 or family.takes_flat)
        filters = self.filters and tuple(view.spec for view in _views(self.filters, axes))
        return replace(self, families=families or self.families, filters=filters)

    @cached_property
    def views(self) -> tuple[Filter, ...]:
        """The filters that each get columns. Until `for_axes` is called, they are those of a flat image."""
        return _views(self.filters or (), 2)

    @cached_property
    def has_lengths(self) -> bool:
        """Whether the voxel size changes what is measured."""
        return any(family.has_lengths for family in self.families) or any(view.has_lengths for view in self.views)

    def other_lengths(self, form: Form, whose: str) -> str | None:
        """Return how an image's unit of length differs from the one that these settings mean, if it does."""
        own, meant = form.length_unit, self.lengths
        if meant is None or own == meant:
            return None
        if own == PIXELS:
            unit = meant or "the voxel size's unit"
            return f"it has no voxel size, and lengths are in {unit} for {whose}; give it with --voxel-size"
        if meant == PIXELS:
            return f"it has a voxel size, and lengths are in pixels for {whose}; give all images a size, or none"
        return f"its lengths are in {own}, and in {meant} for {whose}" if own and meant else None

    def to_document(self) -> dict[str, Any]:
        """Return the settings as JSON values, for a model file."""
        return {"families": [family.name for family in self.families], **self.options, "lengths": self.lengths}

    @classmethod
    def from_document(cls, document: Mapping[str, Any]) -> Self:
        for name in document["families"]:
            check_choice("feature family", name, FAMILIES)
        if not isinstance(document.get("lengths"), str | None):
            raise InputError("its unit of length is not text")
        return cls.of_families(document["families"], document)

    @property
    def options(self) -> dict[str, Any]:
        """The value of every option that these settings use."""
        options = {each.name: getattr(family, each.name) for family in self.families for each in fields(family)}
        own = {name: getattr(self, name) for name in declared_options(self)}
        return {**options, **own, "band": self.bands or None}

    @property
    def sets(self) -> list[str]:
        """The fewest sets that hold every family."""
        missing = {family.name for family in self.families}
        chosen = []
        while missing:
            best = max(SETS, key=lambda name: (len(missing.intersection(SETS[name])), -len(SETS[name])))
            chosen.append(best)
            missing.difference_update(SETS[best])
        order = [family.name for family in self.families]
        return sorted(chosen, key=lambda name: min(order.index(member) for member in SETS[name] if member in order))

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        if not self.filters:
            return tuple(column for family in self.families for column in self.columns_of(family))
        once = [(family, None) for family in self.families if not family.sees_pixels]
        each = [(family, view) for view in self.views for family in self.families if family.sees_pixels]
        return tuple(column for family, view in (*once, *each) for column in self.columns_of(family, view))

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    def columns_of(self, family: Family, view: Filter | None = None) -> tuple[Column, ...]:
        """Return a family's columns for one filter, or for the unfiltered image."""
        tags = {**family.tags(), **changed_options(self)} if family.tagged else {}
        spec = "" if view is None or view.spec == ORIGINAL else view.spec
        if family.tagged and self.lengths == PIXELS and (family.has_lengths or (view and view.has_lengths)):
            tags = {"lengths": PIXELS, **tags}
        if view and spec and (family.tagged or len(self.views) > 1):
            tags = {"filter": view.tag, **tags}
        suffix = "".join(f"@{name}={spell(value, ':')}" for name, value in tags.items())
        return _family_columns(family, suffix, self.bands, spec, self.normalise or bool(spec))

    @cached_property
    def least_side(self) -> int:
        return max(family.least_side for family in self.families)

    @property
    def any_size(self) -> bool:
        return all(family.any_size for family in self.families)

    @cached_property
    def looks_around(self) -> bool:
        """Whether a part must keep its `Image.surroundings`."""
        return bool(self.filters) or any(family.surroundings for family in self.families)

    def prepare(self) -> None:
        for family in self.families:
            family.prepare()

    def fingerprint(self) -> str:
        return "".join(family.fingerprint() for family in self.families)

    def notice(self, image: Image) -> str:
        """Return a warning about the shape that the image's voxels have when they are measured, or an empty string."""
        spacing = image.grid.spacing
        if spacing is None:
            return ""
        if self.spacing is not None:
            from texturekit.image.resampling import resampled_spacing

            spacing = resampled_spacing(spacing, self.spacing)
        return next(filter(None, (family.notice(spacing) for family in self.families)), "")

    def check(self, image: Image) -> None:
        """Refuse a whole image that these sets cannot measure."""
        if self.lengths is not None and (reason := self.other_lengths(image.form, "the training images")):
            raise InputError(reason)
        shape = image.shape
        if len(shape) == 2 and not any(family.takes_flat for family in self.families):
            raise InputError(f"it is flat, and the set {self.sets[0]} measures volumes; use the set outline")
        if len(shape) == 2 and min(shape) >= self.least_side:
            return
        size = "×".join(map(str, shape))
        if len(shape) == 2:
            side = self.least_side
            raise InputError(f"it is too small to measure: {size} pixels, and these features need {side}×{side}")
        if not all(family.takes_volumes for family in self.families):
            able = [name for name, members in SETS.items() if FAMILIES[members[0]].takes_volumes]
            raise InputError(f"it is a volume or stack ({size}), which only these sets measure: {', '.join(able)}")

    def check_unmasked(self) -> None:
        """Refuse to measure an image that has neither a mask nor regions, if a family needs one."""
        if any(family.needs_mask for family in self.families):
            raise InputError("it has no mask, so there is no shape to measure; give --mask or --regions")

    def check_filters(self, image: Image) -> None:
        """Refuse filters that do not suit an image's axes, or whose kernels are too large for its voxels."""
        from texturekit.image.resampling import NO_SPACING, resampled_spacing

        spacing = image.grid.spacing
        if self.spacing is not None:
            if spacing is None:
                raise InputError(NO_SPACING)
            spacing = resampled_spacing(spacing, self.spacing)
        for view in self.views:
            view.check(len(image.shape), spacing)

    def check_pixels(self, image: Image) -> None:
        for family in self._one_of_each_group:
            family.check_pixels(image)

    @cached_property
    def _one_of_each_group(self) -> list[Family]:
        return list({family.group or family.name: family for family in reversed(self.families)}.values())

    def measure(self, images: Sequence[Image | None]) -> np.ndarray:
        """Return a row for each trimmed image. None gives NaN, as does a region too small for a family."""
        from texturekit.features.measuring import measure_families, measure_filtered, measure_in_grey

        if self.grey and not self.bands:
            images = [image and image.grey for image in images]
        if self.filters:
            return measure_filtered(self.families, self.bands, images, self.views, self.normalise)
        if self.normalise:
            return measure_in_grey(self.families, self.bands, images)
        return measure_families(self.families, self.bands, images)


def family_names(features: str | Sequence[str]) -> tuple[str, ...]:
    """Return the families of the sets that a user named."""
    sets = [name.strip() for name in features.split(",")] if isinstance(features, str) else list(features)
    for name in sets or [""]:
        check_choice("feature set", name, SETS)
    return tuple(dict.fromkeys(family for name in sets for family in SETS[name]))


@lru_cache(maxsize=64)
def _views(specs: tuple[str, ...], axes: int) -> tuple[Filter, ...]:
    return tuple(dict.fromkeys(view for spec in specs for view in parse_filter(spec).views(axes)))


@lru_cache(maxsize=64)  # a small region takes less time to measure than its filter to parse
def _standard_spec(text: str) -> str:
    return parse_filter(text).spec


@lru_cache(maxsize=1024)
def _family_columns(family: Family, suffix: str, bands: tuple[int, ...], spec: str, grey: bool) -> tuple[Column, ...]:
    """Return a family's columns under the filter `spec`, if any. If `grey`, colour is gone before it measures."""
    widest = max(family.sets, key=lambda name: len(SETS[name]))

    def placed(column: Column, tags: str = "") -> Column:
        meaning = f"{column.meaning}, after the filter {spec}" if spec else column.meaning
        return column._replace(name=column.name + suffix + tags, family=family.name, set=widest, meaning=meaning)

    own = [placed(column) for column in family.columns() if not (grey and column.colour)]
    if not bands or not family.sees_pixels:
        return tuple(own)
    if len(bands) > 1:  # each band is grey
        own = [column for column in own if not column.colour]
    columns = [column._replace(name=f"{column.name}@band={band}", band=band) for band in bands for column in own]
    if len(bands) > 1:
        tag = f"@bands={_spell_runs(bands)}"
        columns += [placed(column, tag) for column in family.relation_columns(bands)]
    return tuple(columns)


def _spell_runs(numbers: Sequence[int]) -> str:
    """Spell runs of numbers: (1, 2, 3, 8) gives "1-3:8"."""
    runs = [[number for _, number in run] for _, run in groupby(enumerate(numbers), lambda pair: pair[1] - pair[0])]
    return ":".join(f"{run[0]}-{run[-1]}" if len(run) > 1 else str(run[0]) for run in runs)
