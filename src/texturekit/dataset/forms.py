"""Copy each form of input into a `Dataset`: a folder, a table, a DataFrame, an array or a list.

This only gathers what the input states. What that means is decided in `inference`, alike for every form.
"""

import ast
import logging
import os
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np

from texturekit._core.columns import Column, find_columns, listed
from texturekit._core.errors import InputError
from texturekit.dataset.columns import Wanted, any_found, feature_columns, holds_features
from texturekit.dataset.dataset import Dataset, is_empty
from texturekit.dataset.origins import with_origins
from texturekit.features.names import describe_columns
from texturekit.features.request import Request
from texturekit.io.companions import Companions
from texturekit.io.folders import FolderWalker, list_folder
from texturekit.io.images.failures import failure_reason
from texturekit.io.images.files import IMAGE_ENDINGS, Stack, holds_dicom, is_folder
from texturekit.io.images.opening import is_path, open_image
from texturekit.io.images.reading import Reading
from texturekit.io.images.series import join_slices
from texturekit.io.manifests import FILE_ROLES, Locator
from texturekit.io.sources import Source, file_fault, marks_among
from texturekit.io.tables.reading import Table, frame_table, is_table, plain_name, read_table
from texturekit.io.tables.table import channel_columns
from texturekit.learn.base import as_values

log = logging.getLogger("texturekit")

_CHANNEL_COUNTS = (1, 3, 4)  # of an array's last axis: grey, RGB and RGBA
_TILE_NAME = re.compile(r"(z\d+_)?y\d+_x\d+")


@dataclass
class InputReader:
    """Reads the inputs of one job.

    `masks` and `regions` are each a file, a folder of files named like the images, or a list with one for each image.
    `target` names the column to predict, which is `numeric` or holds classes. `wanted` is None if only images will do.
    `y_name` is the name of the Series that holds the targets, whose column is then no feature. Nor are `notes`.
    With `batch_file`, a table may be one of pyradiomics' batch files.
    """

    request: Request
    masks: Any = None
    regions: Any = None
    target: str | None = None
    numeric: bool = False
    wanted: Wanted | None = None
    y_name: Any = None
    notes: Sequence[str] = ()
    batch_file: bool = False

    def __post_init__(self) -> None:
        self._marks = {
            role: item for role, item in (("mask", self.masks), ("regions", self.regions)) if item is not None
        }
        paths = [os.fspath(item) for item in self._marks.values() if is_path(item)]
        for path in paths:
            _check_exists(path)
        self._walker = FolderWalker(paths, self.request.volume)

    def read(self, data: Any, expand: bool = False) -> list[Dataset]:
        """Return a dataset for each input. With `expand`, a list of paths may name folders and tables."""
        if is_path(data) or (expand and isinstance(data, list | tuple) and data and all(map(is_path, data))):
            return self._paths([os.fspath(path) for path in ([data] if is_path(data) else data)])
        if has_header(data):
            dataset = self._table(frame_table(data))
            return [self._marked(dataset) if dataset.values is None else with_origins(dataset, data)]
        if self.target:
            raise InputError(f"{self.target!r} names a column, and the data is no table; give y, or a manifest")
        if self.wanted is not None and is_array_of_features(data):
            return [self._array(data, self.wanted)]
        images = _as_list(data, self.request)
        if not images:
            raise InputError("there are no images: the list is empty")
        return [self._marked(Dataset(len(images), {"image": images}))]

    def subfolders(self, folder: str) -> list[str]:
        return self._walker.subfolders(folder)

    def _paths(self, paths: list[str]) -> list[Dataset]:
        if not all(map(is_path, self._marks.values())) and (len(paths) > 1 or not is_table(paths[0])):
            raise InputError("when images is one path, masks and regions must be paths too; or pass lists")
        marks = marks_among(paths)  # a shell's `*.tif` brings the masks along
        self._walker.pass_over_marks(marks)
        parts: list[Dataset] = []
        files: list[Source] = []
        for path in paths:
            _check_exists(path)
            if path.lower().endswith((".xlsx", ".xls", ".ods")):
                raise InputError(f"{path} is a workbook; save its sheet as 'CSV UTF-8'")
            if is_folder(path) or is_table(path):
                parts += [_of_sources(files), self._folder(path) if is_folder(path) else self._table_file(path)]
                files = []
            elif path not in marks:
                files.append(Source(path, name=path, fault=file_fault(path)))
        parts = [part for part in [*parts, _of_sources(files, paths[0] if len(paths) == 1 else "")] if len(part)]

        others = listed([f"{count} {kind}" for kind, count in self._walker.passed_over.most_common()])
        if not parts:
            found = f" (only {others})" if others else ""
            raise InputError(f"no images in {listed(paths)}{found}; give PNG, JPEG, TIFF or other image files")
        if others:
            log.warning("passed over files of other kinds: %s", others)
        return [self._marked(part) if part.values is None else part for part in parts]

    def _folder(self, path: str) -> Dataset:
        if self.target:
            raise InputError(f"{self.target!r} names a column, and {path} is no table; give a manifest that has it")
        return _of_sources(list(self._walker.walk(path)), path)

    def _table_file(self, path: str) -> Dataset:
        columns = self.wanted.columns if self.wanted else None
        return self._table(read_table(path, [self.target] if self.target else columns or ()))

    def _table(self, table: Table) -> Dataset:
        if self.batch_file and {"Image", "Mask", "Label"} <= set(table.header):
            table = _with_label_as_mask_value(table)
        target = table.header[table.position(self.target)] if self.target else None
        cells: dict[str, list[Any]] = {role: table.text[role] for role in ("group", "split") if role in table.text}
        if target and self.numeric:
            cells["label"] = ["" if np.isnan(number) else number for number in table.numbers(target).tolist()]
        elif target or "label" in table.text:
            cells["label"] = table.objects(target or "label")
        cells["row"] = list(table.rows)
        dataset = Dataset(len(table.rows), cells, name=table.path)
        if "label" in cells:
            dataset = dataset.noting(target=f"the column {target or table.header[table.roles['label']]!r}")

        numeric = [name for name in table.names if name not in (target, self.y_name)]
        if self.notes:
            numeric = [name for name in numeric if plain_name(name) not in map(plain_name, self.notes)]
        if self.wanted is not None and holds_features(table, numeric, self.wanted, bool(self._marks)):
            dataset = _with_features(dataset, table, feature_columns(table, numeric, self.wanted))
            roles: tuple[str, ...] = ("mask_value",)
            features = {column.name.lower() for column in dataset.columns}
            features |= {column.name.lower() for column in describe_columns(numeric) if column.family}
            known = (target, *channel_columns(table.header).values())
            words = [repr(name) for name in table.words if name and name not in known]
            if words and self.wanted.columns is None:
                log.warning("not used as features, as they hold text: %s", listed(words))
        else:
            dataset = self._with_files(dataset, table)
            roles = ("mask_value", "region", "tile")
            features = set()
        roles += ("label",) if target and table.position(target) != table.roles.get("label") else ()
        others = [
            name for name in table.others if name not in ("", target, self.y_name) and name.lower() not in features
        ]
        if dataset["stack"]:  # their notes hold the paths as they were found
            others = [name for name in others if name not in channel_columns(table.header).values()]
        return dataset.with_notes(table.notes([role for role in roles if role in table.text] + others))

    def _with_files(self, dataset: Dataset, table: Table) -> Dataset:
        """Add the images and masks that a manifest lists."""
        names = table.filled("path")
        locator = Locator(table.path)
        faults = [""] * len(dataset)
        channels = channel_columns(table.header)
        columns = [role for role in FILE_ROLES if role in table.text] + list(channels.values())
        found = {column: list(table.objects(column)) for column in columns}
        for column, texts in table.notes(columns).items():
            cells = found[column]
            for row, cell in enumerate(cells):
                fault = ""
                if is_empty(cell):
                    cells[row] = None
                    fault = f"its column {column!r} is empty" if column not in FILE_ROLES else ""
                elif is_path(cell) or not _is_image(cell):  # a DataFrame can hold the images themselves
                    cells[row], fault = locator.find(texts[row])
                    fault = f"{cells[row]}: {fault}" if fault and column != "path" else fault
                faults[row] = faults[row] or fault
        if channels:
            files = [found.pop(column) for column in channels.values()]
            if table.roles["path"] != table.position(next(iter(channels.values()))) and found["path"] != files[0]:
                raise InputError(f"{table.source} has 'path' beside 'path:NAME' columns; name its channel too")
            found["stack"] = [Stack(tuple(channels), items) for items in zip(*files, strict=True)]
            texts_of = [[os.fspath(item) if is_path(item) else "" for item in items] for items in files]
            dataset = dataset.with_notes(dict(zip((f"path:{name}" for name in channels), texts_of, strict=True)))
        images = found.pop("path")
        values = list(map(_mask_value, table.text.get("mask_value", ())))
        dataset = dataset.with_cells(image=images, name=names, fault=faults, mask_value=values, **found)
        if self.request.volume:
            dataset = dataset.with_cells(slices=_series_of(dataset.paths))
        if "label" in table.text and dataset["mask"] and not self.target and self.request.mask_value is None:
            _refuse_mask_values_as_labels(dataset, table)
        return dataset

    def _array(self, data: Any, wanted: Wanted) -> Dataset:
        if self._marks:
            raise InputError("masks and regions need images, and this is a table of features")
        values = as_values(data)
        columns = unnamed_columns(values.shape[1])
        if wanted.columns is not None:
            positions = list(dict.fromkeys(find_columns(wanted.columns, [column.name for column in columns])))
            values = values.take(positions, axis=1)
            columns = tuple(columns[position] for position in positions)
        return Dataset(len(values), values=values, columns=columns)

    def _marked(self, dataset: Dataset) -> Dataset:
        """Give each image the mask and the regions that the options name. They overrule a manifest's."""
        for role, given in self._marks.items():
            if not is_path(given):
                dataset = dataset.with_cells(**{role: one_each(role, given, len(dataset), self.request.volume)})
            elif is_folder(given) and dataset.paths:
                dataset = self._paired(dataset, role, os.fspath(given))
            else:
                dataset = dataset.with_cells(**{role: [os.fspath(given)] * len(dataset)})
        return dataset

    def _paired(self, dataset: Dataset, role: str, folder: str) -> Dataset:
        """Pair each image with its namesake in a folder. An image that has none gets a fault."""
        is_walked = is_folder(dataset.name)
        lies_inside = is_walked and Path(dataset.name).resolve().is_relative_to(Path(folder).resolve())
        companions = Companions(role, folder, self.request.volume, dataset.paths if lies_inside else ())
        found = [(None, source.fault) if source.fault else companions.find(source.image) for source in dataset]
        paths, faults = map(list, zip(*found, strict=True))
        if all(faults):
            raise InputError(faults[0])
        return dataset.with_cells(**{role: paths}, fault=faults)


def has_header(data: Any) -> bool:
    """Say whether it is a DataFrame that is read as a table, and not as an array or as one column of images."""
    if not any(isinstance(name, str) for name in getattr(data, "columns", ())):
        return False
    is_one_column_of_images = data.shape[1] == 1 and len(data) > 0 and _is_image(data.iloc[0, 0])
    return not is_one_column_of_images or any(data.index.names) or str(data.columns[0]).lower().startswith("path")


def is_array_of_features(data: Any) -> bool:
    """Say whether it is rows of numbers, and not images or their paths."""
    if isinstance(data, list | tuple):
        return bool(data) and np.ndim(data[0]) == 1
    if getattr(data, "ndim", 0) not in (1, 2) or _is_labelled_object(data):
        return False
    return not any(map(_is_image, np.asarray(data).flat[:1]))


@lru_cache(maxsize=8)
def unnamed_columns(count: int) -> tuple[Column, ...]:
    return tuple(Column(f"x{position}") for position in range(count))


def _is_image(cell: Any) -> bool:
    return is_path(cell) or hasattr(cell, "getbands") or np.ndim(cell) > 1


def _check_exists(path: str) -> None:
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise InputError(f"{path} does not exist; check the path") from error
    except OSError as error:
        raise InputError(f"{path}: {failure_reason(error)}") from error


def _of_sources(sources: Sequence[Source], name: str = "") -> Dataset:
    cells = {role: [getattr(source, role) for source in sources] for role in ("image", "name", "slices", "fault")}
    return Dataset(len(sources), cells, name=name)


def _with_features(dataset: Dataset, table: Table, columns: list[Column]) -> Dataset:
    """Add a feature table's numbers, and the image, region and tile that each row comes from."""
    if not columns:
        raise InputError(f"{table.path or 'the table'} has no numeric feature column, and no 'path' column of images")
    positions = find_columns([column.name for column in columns], table.names)
    table.check_numbers(table.names[position] for position in positions)
    values = table.values if positions == list(range(len(table.names))) else table.values.take(positions, axis=1)
    dataset = replace(dataset, values=as_values(values), columns=tuple(columns))

    paths = table.text.get("path", [])
    regions = table.text.get("region", [])
    tiles = table.text.get("tile", [])
    tiles = tiles if paths and all(map(_TILE_NAME.fullmatch, tiles)) else []
    sources: list[Any] = [path or row for row, path in enumerate(paths)]
    if all(map(str.isdecimal, paths)) and not any_found(paths, table.path):
        # These are the images' places in a list. Where tables were joined, they start again.
        seen: Counter[Any] = Counter()
        for row, piece in enumerate(zip(paths, regions or paths, tiles or paths, strict=False)):
            sources[row] = (paths[row], seen[piece] if tiles or regions else 0)
            seen[piece] += 1
        paths = []
    return dataset.with_cells(image=paths, name=paths, source=sources, region=regions, tile=tiles)


def _series_of(paths: list[str]) -> list[tuple[str, ...]]:
    """Return the slices that each path stands for. A series goes by its first file, if no other of them is listed."""
    listed_paths = set(paths)
    series: dict[str, tuple[str, ...]] = {}
    for folder in {os.path.dirname(path) for path in paths if os.path.isfile(path)}:
        files = (os.path.join(folder, os.path.basename(path)) for path in list_folder(folder or os.curdir).files)
        images = [path for path in files if path.lower().endswith(IMAGE_ENDINGS) or holds_dicom(path)]
        runs = join_slices(tuple(sorted(images)))
        series |= {run[0]: run for run in runs if len(run) > 1 and listed_paths.isdisjoint(run[1:])}
    return [series.get(path, ()) for path in paths]


def _mask_value(cell: str) -> int | str | None:
    """Read a number, a name or a list of them. A column of whole numbers with gaps comes out of pandas as 2.0."""
    if cell.startswith(("[", "(")):  # a DataFrame's cell may hold a Python list
        from texturekit.io.labels.masks import as_mask_value

        with suppress(ValueError, SyntaxError, TypeError):
            cell = str(as_mask_value(ast.literal_eval(cell)))
    whole = re.fullmatch(r"([+-]?\d{1,20})([.,]0*)?", cell)
    return int(whole[1]) if whole else cell or None


def _with_label_as_mask_value(table: Table) -> Table:
    """Read `Label` as pyradiomics does. A table that has a `mask_value` too stays as it is."""
    if "mask_value" in table.roles:
        return table
    renamed = {"label": "mask_value"}
    return replace(
        table,
        roles={renamed.get(role, role): position for role, position in table.roles.items()},
        text={renamed.get(role, role): cells for role, cells in table.text.items()},
    )


def _refuse_mask_values_as_labels(dataset: Dataset, table: Table) -> None:
    """In pyradiomics' batch files, `Label` is the mask's value. Read as a class, it would measure the wrong pixels."""
    place = f"{table.path}: " if table.path else ""
    fix = "if these are values in the mask, name their column mask_value"
    first_rows: dict[tuple[object, ...], tuple[int, Any]] = {}
    masked = [(row, source) for row, source in zip(table.rows, dataset, strict=True) if is_path(source.mask)]
    for row, source in masked:
        image = os.path.normpath(source.image) if is_path(source.image) else row
        regions = source.regions if is_path(source.regions) else None
        measured = (image, os.path.normpath(source.mask), source.mask_value, regions)
        first_row, first_label = first_rows.setdefault(measured, (row, source.label))
        if first_label != source.label:
            raise InputError(
                f"{place}rows {first_row} and {row} have the same image and mask but different labels; {fix}"
            )

    header = [table.header[table.roles[role]].lower() for role in ("path", "label")]
    labels = [_mask_value(cell) for cell in table.text["label"] if cell]
    if header != ["image", "label"] or not all(isinstance(label, int) and label > 0 for label in labels):
        return
    for row, source in masked:
        values = _marked_values(source.mask) if source.mask_value is None and not source.fault else set()
        if len(values) > 1 and _mask_value(str(source.label)) in values:
            raise InputError(
                f"{place}row {row} has the label {source.label}, which is one of several values in its mask; "
                f"{fix}, and if they are classes, name it class"
            )


def _marked_values(path: str) -> set[float]:
    """Return the values other than 0 in a label image. Any other kind of file has none."""
    from texturekit.io.labels.marks import LabelImage

    try:
        labels = LabelImage(open_image(path, Reading(), as_numbers=True))
        return {number for part in labels.all_numbers() for number in np.unique(part).tolist()} - {0}
    except (InputError, OSError):  # measuring will name a fault, if it is one
        return set()


def one_each(role: str, given: Any, count: int, volume: bool) -> list[Any]:
    """Return a user's masks or regions as a list, which must have one for each of `count` images."""
    is_one = _is_one_image(given, 2 + volume) if isinstance(given, np.ndarray) else _is_labelled_object(given)
    items = [given] if is_one or not isinstance(given, Iterable) else list(given)
    if len(items) != count:
        raise InputError(f"there are {count} images but {len(items)} {role.removesuffix('s')}s; give one for each")
    return items


def _is_labelled_object(item: Any) -> bool:
    """Say whether it is an xarray DataArray or a GeoDataFrame, which is one image or one set of polygons."""
    return hasattr(item, "coords") or (hasattr(item, "geometry") and hasattr(item, "crs"))


def _as_list(images: Any, request: Request) -> list[Any]:
    """Take a list, a column of paths, a stack of arrays, or one image."""
    if hasattr(images, "columns"):
        images = images.to_numpy()
    if hasattr(images, "getbands") or _is_labelled_object(images):  # the first is a Pillow image
        return [images]
    if not isinstance(images, Iterable):
        raise InputError(f"images must be a list of arrays or paths, not {type(images).__name__}")
    if not isinstance(images, np.ndarray):
        return list(images)
    if images.dtype.kind in "OU":
        return list(images[:, 0] if images.shape[1:] == (1,) else images)
    axes = 2 + request.volume
    if request.channel_axis is not None:
        return [images] if images.ndim <= axes + 1 else list(images)
    if _is_one_image(images, axes):
        return [images]
    if images.ndim == axes + 1 and len(images) in (3, 4):
        raise InputError(
            f"an array of shape {images.shape} could be {len(images)} grey images, or one image with its channels "
            "first; pass list(array) for the first reading, or channel_axis=0 for the second"
        )
    return list(images)


def _is_one_image(array: np.ndarray, axes: int) -> bool:
    has_channels = array.ndim == axes + 1 and array.shape[-1] in _CHANNEL_COUNTS
    return array.dtype.kind not in "OU" and (array.ndim == axes or has_channels)
