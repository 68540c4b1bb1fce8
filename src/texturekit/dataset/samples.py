"""Rows of features, each with its target and its origin."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from texturekit._core.columns import Column, find_columns
from texturekit._core.errors import InputError, check_seed
from texturekit.dataset.covariates import Covariate, covariate_values
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.numbering import count_distinct, without_gaps
from texturekit.dataset.running.large import BoxCutter
from texturekit.dataset.running.measuring import open_source
from texturekit.dataset.running.pieces import tile_corner
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.image.image import Form, Image
from texturekit.learn.base import Training

_ARRAYS = ("values", "target", "row", "source", "item", "units", "copy_of", "zoomed", "in_test", "size")
_LISTS = ("paths", "region", "tile", "group", "forms")


@dataclass(frozen=True, eq=False)
class Samples:
    """Every array and list from `values` to `notes` has an entry for each row. A list is empty where it does not apply.

    Attributes
    ----------
    target : class labels, or floats if `numeric`; None where there is nothing to predict.
    row : its row in `dataset`.
    source : the number of its image, which indexes `thumbnails`.
    item : rows that are scored as one share a number: an image or a region, with its tiles and zoomed copies.
    units : rows that must stay on one side of every split share a number: an image, its copies and its group.
    copy_of : the `source` of the first image of its set of copies; its own if it has none.
    in_test : whether it is on the test side of a fixed split.
    size : the area or volume that was measured, where masks or regions decide it; otherwise None.
    forms : the size, depth and channels of what was measured, which is the tile where there are tiles.
    notes : a manifest's other columns, by header.
    covariates : the notes whose columns follow the features in `values`.
    kept_together, scope : sentences on the units, and on what a score is then for.
    settings : how the columns were measured; None if they are not all texturekit's.
    request : how the images were read and cut; None for a table.
    """

    values: np.ndarray
    columns: tuple[Column, ...]
    target: np.ndarray | None
    row: np.ndarray
    source: np.ndarray
    item: np.ndarray
    units: np.ndarray
    copy_of: np.ndarray
    zoomed: np.ndarray
    in_test: np.ndarray
    size: np.ndarray | None = None
    paths: list[str] = field(default_factory=list)
    region: list[Any] = field(default_factory=list)
    tile: list[str] = field(default_factory=list)
    group: list[Any] = field(default_factory=list)
    forms: list[Form] = field(default_factory=list)
    notes: dict[str, list[str]] = field(default_factory=dict)
    numeric: bool = False
    covariates: tuple[Covariate, ...] = ()
    kept_together: str = ""
    scope: str = ""
    settings: Settings | None = None
    request: Request | None = None
    dataset: Dataset = Dataset(0)
    thumbnails: np.ndarray | None = None

    @classmethod
    def of(cls, values: np.ndarray, columns: tuple[Column, ...], source: Any = None, **facts: Any) -> Self:
        """Rows that have yet to be joined into units. By default, each has an image of its own."""
        source = np.arange(len(values)) if source is None else np.asarray(source)
        each = np.arange(len(values))
        defaults = {"target": None, "row": each, "item": each, "units": source, "copy_of": source}
        flags = {"zoomed": np.zeros(len(values), bool), "in_test": np.zeros(len(values), bool)}
        return cls(values, columns, source=source, **{**defaults, **flags, **facts})

    def __len__(self) -> int:
        return len(self.values)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(column.name for column in self.columns)

    @property
    def grouped_by(self) -> str:
        """What the groups are, such as "subfolders"."""
        return self.dataset.inferred.get("groups", "") if self.group else ""

    @property
    def noun(self) -> str:
        """What the items are, in the plural."""
        return "regions" if self.region else "images"

    @property
    def n_items(self) -> int:
        """The images or regions as given, without their tiles and zoomed copies."""
        return count_distinct(self.item)

    @property
    def n_groups(self) -> int:
        """The units: how many things can be held out one by one."""
        return count_distinct(self.units)

    @property
    def n_copies(self) -> int:
        """The images that repeat an earlier one."""
        return count_distinct(self.source[self.copy_of != self.source])

    def take(self, rows: np.ndarray) -> Self:
        """`rows` are positions, or a flag for each row."""
        positions = np.arange(len(self))[rows].tolist()

        def pick(cells: list[Any]) -> list[Any]:
            return cells and [cells[position] for position in positions]

        changed: dict[str, Any] = {name: pick(getattr(self, name)) for name in _LISTS}
        changed |= {name: array[rows] for name in _ARRAYS if (array := getattr(self, name)) is not None}
        return replace(self, notes={name: pick(cells) for name, cells in self.notes.items()}, **changed)

    def followed_by(self, other: Self) -> Self:
        """Return these rows and then `other`, which are more rows of the same dataset."""
        changed: dict[str, Any] = {name: getattr(self, name) + getattr(other, name) for name in _LISTS}
        present = [name for name in _ARRAYS if getattr(self, name) is not None]
        changed |= {name: np.concatenate([getattr(self, name), getattr(other, name)]) for name in present}
        return replace(self, notes={name: cells + other.notes[name] for name, cells in self.notes.items()}, **changed)

    def only(self, names: Sequence[str] | None) -> Self:
        """With no columns named, all of them. A name that lacks its band stands for that column of every band."""
        if names is None or not len(names) or tuple(names) == self.names:
            return self
        in_bands: dict[str, list[str]] = {}
        for column in self.columns:
            if column.band:
                in_bands.setdefault(column.name.removesuffix(f"@band={column.band}"), []).append(column.name)
        wanted = [full for name in names for full in in_bands.get(name, [name])]
        positions = list(dict.fromkeys(find_columns(wanted, self.names)))
        return replace(self, values=self.values.take(positions, 1), columns=tuple(self.columns[i] for i in positions))

    def with_covariates(self, covariates: tuple[Covariate, ...]) -> Self:
        """Append the columns of some covariates."""
        if not covariates:
            return self
        values = np.hstack([self.values, covariate_values(covariates, self.notes)])
        columns = (*self.columns, *(column for covariate in covariates for column in covariate.columns))
        return replace(self, values=values, columns=columns, covariates=covariates)

    def baselines(self) -> dict[str, Self]:
        """Return the same rows with simpler values, which the features must beat: "size" and "covariate"."""
        simpler = {}
        if self.size is not None:
            sizes = np.bincount(self.item, self.size * ~self.zoomed)[self.item]  # an item's tiles add up
            simpler["size"] = replace(self, values=np.log(sizes)[:, None], columns=(Column("size"),))
        if self.covariates:
            start = -sum(len(covariate.columns) for covariate in self.covariates)
            simpler["covariate"] = replace(self, values=self.values[:, start:].copy(), columns=self.columns[start:])
        return simpler

    def pooled(self) -> Self:
        """A row for each item: the mean of its tiles."""
        if not self.tile:
            return self
        return replace(self.take(np.unique(self.item, return_index=True)[1]), values=self.means(self.item), tile=[])

    def means(self, numbers: np.ndarray) -> np.ndarray:
        """For each distinct number in rising order, the mean of the values of the rows that have it."""
        if (np.diff(numbers) > 0).all():
            return self.values
        order = np.argsort(numbers, kind="stable")
        starts = np.unique(numbers[order], return_index=True)[1]
        values = self.values[order]
        known = ~np.isnan(values)
        values[~known] = 0
        with np.errstate(invalid="ignore"):
            return np.asarray(np.add.reduceat(values, starts) / np.add.reduceat(known, starts, dtype=np.int32))

    def original_rows(self) -> np.ndarray:
        """For each row, the first row of the image that it is a copy of; itself if it is no copy."""
        sources, first_rows = np.unique(self.source, return_index=True)
        originals = first_rows[np.searchsorted(sources, self.copy_of)]
        return np.where(self.copy_of == self.source, np.arange(len(self)), originals)

    def training(self, seed: int = 0) -> tuple[Training, np.ndarray]:
        """The rows as the learners take them, and the classes that their codes stand for; none for numbers."""
        assert self.target is not None
        classes, y = (np.empty(0), self.target) if self.numeric else np.unique(self.target, return_inverse=True)
        items = without_gaps(self.item)
        training = Training(
            self.values,
            y,
            without_gaps(self.units),
            len(classes),
            self.columns,
            check_seed(seed),
            items=None if items.max() + 1 == len(items) else items,
            zoomed=self.zoomed if self.zoomed.any() else None,
            classes=None if self.numeric else classes,
        )
        return training, classes

    def name(self, row: int) -> str:
        """What to call a row in a message or a report."""
        name = self.paths[row] if self.paths and self.paths[row] else f"row {int(self.source[row]) + 1}"
        return f"{name}#{self.region[row]}" if self.region and self.region[row] != "" else name

    def file(self, row: int) -> str:
        """Return where a row's image lies on disk."""
        source = self.dataset.source(self.row[row])
        return os.fspath(source.image) if source else ""

    def image(self, row: int, whole: bool = False) -> Image | None:
        """The pixels behind a row, or with `whole` all those of its image. None if they cannot be had.

        Of a slide or a huge scene, they are an overview or an excerpt.
        """
        source = self.dataset.source(self.row[row])
        if source is None:
            return None
        # These sets take any image, so that none is refused for its size or kind.
        request = self.request or Request.of("glcm", band=(self.settings and self.settings.bands) or None)
        try:
            cutter = open_source(source, request, checked=False)
            if cutter.regions is not None and self.region and not whole:
                regions = cutter.regions
                names = [regions.names.get(number) or number for number in regions.numbers.tolist()]
                return cutter.region(names.index(self.region[row]))
            if request.tile and self.tile and not whole:
                return cutter.tile_at(tile_corner(self.tile[row]))
            if isinstance(cutter, BoxCutter):
                return cutter.overview() if source.mask is None else cutter.excerpt()
            return cutter.whole().trimmed()
        except (InputError, OSError):  # a table can outlive its images
            return None

    def as_dataset(self) -> Dataset:
        """Return the rows as the feature table that they make."""
        rows = self.dataset.take(self.row.tolist())
        signatures = [] if self.thumbnails is None else list(self.thumbnails[self.source])
        labels = [] if self.target is None else self.target.tolist()
        rows = rows.with_cells(
            label=labels, source=self.source.tolist(), region=self.region, tile=self.tile, signature=signatures
        )
        rows = rows.with_cells(size=[] if self.size is None else self.size.tolist())
        return replace(rows, values=self.values, columns=self.columns)
