"""The named feature sets, and the settings that fix every column's value."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from texturekit._errors import InputError, check_choice, check_whole
from texturekit.features import autocorrelation, lbp, multiscale
from texturekit.features.cooccurrence import count_pairs
from texturekit.features.fractal import fractal_dimension
from texturekit.features.haralick import AGGREGATES, pooled, with_mean_and_range
from texturekit.features.lyapunov import lyapunov_exponent
from texturekit.features.offsets import ANGLES, PLANE, checked_distances
from texturekit.features.statistics import ALL_NAMES, HARALICK_NAMES, checked_q, from_sums, matrix_sums
from texturekit.image.levels import MAX_LEVELS, Range, checked_range, choose_levels
from texturekit.image.picture import Picture, map_over
from texturekit.image.views import VIEWS


@dataclass(frozen=True)
class Family:
    """Columns that are computed together, a row to a picture. `options` are the settings that change them."""

    columns: Callable[["Settings"], Iterable[str]]
    measure: Callable[[Sequence[Picture], "Settings"], np.ndarray]
    least_side: Callable[["Settings"], int]
    options: tuple[str, ...] = ()
    takes_thin_regions: bool = False
    takes_volumes: bool = False


def _view_columns(view: str, settings: "Settings") -> list[str]:
    directions = (*ANGLES, "mean", "range")
    statistics = [f"{view}_{name}_{direction}" for name in HARALICK_NAMES for direction in directions]
    return [*statistics, f"{view}_fractal_dimension", f"{view}_lyapunov_exponent"]


def _measure_view(view: str, pictures: Sequence[Picture], settings: "Settings") -> np.ndarray:
    def matrices(grey: Picture) -> np.ndarray:
        levels = choose_levels(grey, settings.levels, settings.value_range)
        return matrix_sums(count_pairs(grey, levels, PLANE, symmetric=False), settings.q)

    def parts(picture: Picture) -> list[Any]:
        grey = VIEWS[view](picture.grey)
        return list(map_over([grey], lambda part: part(grey), (lyapunov_exponent, matrices, fractal_dimension)))

    exponents, sums, dimensions = zip(*map(parts, pictures), strict=True)
    values = from_sums(np.hstack(sums), HARALICK_NAMES, settings.q)
    by_direction = with_mean_and_range(values.reshape(-1, len(PLANE))).reshape(len(values), len(pictures), -1)
    return np.hstack([*by_direction, np.transpose([dimensions, exponents])])


def _view_family(view: str, least_side: int) -> Family:
    options = ("q",) if view == "canny" else ("levels", "value_range", "q")
    return Family(partial(_view_columns, view), partial(_measure_view, view), lambda _: least_side, options, True)


def _glcm_columns(settings: "Settings") -> list[str]:
    return [f"glcm_{name}_d{distance}_mean" for distance in settings.distances for name in ALL_NAMES]


def _measure_glcm(pictures: Sequence[Picture], settings: "Settings") -> np.ndarray:
    def row(grey: Picture) -> np.ndarray:
        levels = choose_levels(grey, settings.levels, settings.value_range)
        each = [pooled(grey, levels, settings.aggregate, d, ALL_NAMES, settings.q, True) for d in settings.distances]
        return np.concatenate(each)

    return np.array([row(picture.grey) for picture in pictures])


FAMILIES = {
    "multiscale": Family(
        lambda _: multiscale.COLUMNS, lambda pictures, _: multiscale.measure_many(pictures), lambda _: 8
    ),
    "lbp": Family(lambda _: lbp.COLUMNS, lambda pictures, _: lbp.measure_many(pictures), lambda _: 8),
    "original": _view_family("original", 2),
    "canny": _view_family("canny", 5),
    "mean": _view_family("mean", 5),
    "gaussian": _view_family("gaussian", 5),
    "correlative": Family(
        lambda s: autocorrelation.columns(s.max_lag),
        lambda pictures, s: autocorrelation.measure([picture.grey for picture in pictures], s.max_lag),
        lambda s: s.max_lag + 1,
        ("max_lag",),
    ),
    "glcm": Family(
        _glcm_columns,
        _measure_glcm,
        lambda _: 2,
        ("levels", "value_range", "q", "distances", "aggregate"),
        takes_thin_regions=True,
        takes_volumes=True,
    ),
}

SETS = {
    "multiscale": ("multiscale",),
    "haralick": ("original",),
    "spectral": ("original", "canny", "mean"),
    "gaussian": ("gaussian",),
    "correlative": ("correlative",),
    "glcm": ("glcm",),
    "lbp": ("lbp",),
}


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

    def check(self, picture: Picture) -> None:
        """Refuse a whole picture that these sets cannot measure."""
        size = "×".join(map(str, picture.shape))
        if len(picture.shape) == 3:
            if not all(FAMILIES[name].takes_volumes for name in self.families):
                raise InputError(f"it is a volume or stack ({size}), which only the glcm feature set measures")
        elif min(picture.shape) < self.least_side:
            side = self.least_side
            raise InputError(f"it is too small to measure: {size} pixels, and these features need {side}×{side}")

    def measure(self, pictures: Sequence[Picture | None]) -> np.ndarray:
        """A row for each trimmed picture. None gives NaN, as do families that need more room than a region has."""
        return np.hstack(list(map_over(pictures, partial(self._measure_family, pictures), self.families)))

    @cached_property
    def _widths(self) -> dict[str, int]:
        return {name: len(self.columns_of(name)) for name in self.families}

    def _measure_family(self, pictures: Sequence[Picture | None], name: str) -> np.ndarray:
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
