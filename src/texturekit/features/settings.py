"""The settings that fix every column's name and value."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.features.glcm.haralick import AGGREGATES
from texturekit.features.glcm.offsets import checked_distances
from texturekit.features.glcm.statistics import checked_q
from texturekit.features.papers import autocorrelation
from texturekit.features.sets import FAMILIES, SETS
from texturekit.image.image import Image, map_over
from texturekit.image.levels import MAX_LEVELS, Range, checked_range


@dataclass(frozen=True)
class Settings:
    """What to measure. A column's name ends in the options that differ from these defaults, as in
    `original_contrast_0@levels=32`, so a table or a model always knows how its numbers were made.
    """

    families: tuple[str, ...]
    levels: int = 64
    value_range: Range | None = None
    q: float = 0.1
    max_lag: int = 4
    distances: tuple[int, ...] = (1,)
    aggregate: str = "3d-averaged"
    band: int | None = None

    @classmethod
    def of(cls, features: str | Sequence[str] = "multiscale", **options: Any) -> Self:
        """Check a user's set names and options."""
        names = [name.strip() for name in features.split(",")] if isinstance(features, str) else list(features)
        for name in names or [""]:
            check_choice("feature set", name, SETS)
        return cls.checked(tuple(dict.fromkeys(family for name in names for family in SETS[name])), options)

    @classmethod
    def for_columns(cls, columns: Sequence[str]) -> Self | None:
        """The least settings that yield these columns; None if any is not one of ours."""
        if not columns or "_" not in columns[0]:
            return None
        try:
            tags = {tag for column in columns for tag in column.split("@")[1:]}
            options = {name: _parse_option(name, text) for name, text in (tag.split("=") for tag in tags)}
            everything = cls.checked(tuple(FAMILIES), options)
        except ValueError:
            return None
        wanted = set(columns)
        needed = tuple(name for name in FAMILIES if not wanted.isdisjoint(everything.columns_of(name)))
        settings = replace(everything, families=needed)
        return settings if wanted <= set(settings.columns) else None

    @classmethod
    def checked(cls, families: tuple[str, ...], options: dict[str, Any]) -> Self:
        for name in options:
            check_choice("feature option", name, cls.option_names())
        raw = cls(families, **options)
        check_choice("aggregate", raw.aggregate, AGGREGATES)
        return replace(
            raw,
            levels=check_whole("levels", raw.levels, 2, MAX_LEVELS),
            value_range=None if raw.value_range is None else checked_range(raw.value_range),
            q=checked_q(raw.q),
            max_lag=check_whole("max_lag", raw.max_lag, 1, autocorrelation.MAX_LAG),
            distances=tuple(dict.fromkeys(checked_distances(raw.distances))),
            band=None if raw.band is None else check_whole("band", raw.band, 1),
        )

    @classmethod
    def option_names(cls) -> list[str]:
        return [field.name for field in fields(cls)[1:]]

    def columns_of(self, name: str) -> list[str]:
        family, default = FAMILIES[name], Settings(())
        changed = [key for key in (*family.options, "band") if getattr(self, key) != getattr(default, key)]
        suffix = "".join(f"@{key}={_format_option(getattr(self, key))}" for key in changed)
        return [column + suffix for column in family.columns(self)]

    @cached_property
    def columns(self) -> tuple[str, ...]:
        return tuple(column for name in self.families for column in self.columns_of(name))

    @cached_property
    def least_side(self) -> int:
        return max(FAMILIES[name].least_side(self) for name in self.families)

    def all_used(self) -> Self:
        """Refuse an option that none of the sets would heed."""
        used = {"band"}.union(*(FAMILIES[name].options for name in self.families))
        for key in set(self.option_names()) - used:
            if getattr(self, key) != getattr(Settings(()), key):
                heeding = [name for name, members in SETS.items() if key in FAMILIES[members[0]].options]
                raise InputError(f"{key} has no effect on these features; it is for the set {', '.join(heeding)}")
        return self

    def check(self, picture: Image) -> None:
        """Refuse a whole picture that these sets cannot measure."""
        size = "×".join(map(str, picture.shape))
        if len(picture.shape) == 3:
            if not all(FAMILIES[name].takes_volumes for name in self.families):
                raise InputError(f"it is a volume or stack ({size}), which only the glcm feature set measures")
        elif min(picture.shape) < self.least_side:
            side = self.least_side
            raise InputError(f"it is too small to measure: {size} pixels, and these features need {side}×{side}")

    def measure(self, pictures: Sequence[Image | None]) -> np.ndarray:
        """A row for each trimmed picture. None gives NaN, as do families that need more room than a region has."""
        return np.hstack(list(map_over(pictures, partial(self._measure_family, pictures), self.families)))

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {name: len(self.columns_of(name)) for name in self.families}

    def _measure_family(self, pictures: Sequence[Image | None], name: str) -> np.ndarray:
        family, values = FAMILIES[name], np.full((len(pictures), self._widths[name]), np.nan)
        side = 1 if family.takes_thin_regions else family.least_side(self)
        if roomy := {row: picture for row, picture in enumerate(pictures) if picture and min(picture.shape) >= side}:
            values[list(roomy)] = family.measure(list(roomy.values()), self)
        return values


def _format_option(value: object) -> str:
    parts = value if isinstance(value, tuple) else (value,)
    return ":".join(str(part).removesuffix(".0") for part in parts)


def _parse_option(name: str, text: str) -> object:
    if name == "aggregate":
        return text
    numbers = tuple(map(float if name in ("q", "value_range") else int, text.split(":")))
    return numbers if name in ("value_range", "distances") else numbers[0]
