"""Pair each image with the labels that were painted on it."""

import logging
import os
from collections import Counter
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset import layout
from texturekit.dataset.dataset import Dataset, is_empty, joined
from texturekit.dataset.forms import InputReader, has_header
from texturekit.features.request import Request
from texturekit.io.folders import FolderWalker
from texturekit.io.images.files import is_folder
from texturekit.io.images.opening import is_path
from texturekit.io.labels.marks import is_geodataframe
from texturekit.io.manifests import Locator
from texturekit.io.sources import file_stem, marked_stem
from texturekit.io.tables.reading import frame_table, is_table, read_table

log = logging.getLogger("texturekit")


def load_painted(images: Any, labels: Any, request: Request, masks: Any = None) -> Dataset:
    """Return the images that have labels, with those in the column `regions`. The others are its `left_out`.

    `images` is one image, a list, a folder or a manifest. `labels` is one item, a list, a folder of files that are
    named like the images, or the name of a manifest's column.
    """
    is_manifest = has_header(images) or (is_path(images) and is_table(os.fspath(images)))
    in_column = is_manifest and isinstance(labels, str) and not os.path.exists(labels)
    if not (is_manifest or _is_several(images) or (is_path(images) and is_folder(images))):
        images = [images]
    if masks is not None and not is_path(masks) and not _is_several(masks):
        masks = [masks]
    labels_path = labels if is_path(labels) and not in_column else None
    dataset = with_sides(joined(InputReader(request, masks, labels_path).read(images)))
    if in_column:
        dataset = dataset.with_cells(regions=_labels_in_column(images, labels))
    elif labels_path is not None and is_folder(labels_path):
        _check_all_slices(dataset, os.fspath(labels_path))
        _check_paired(dataset, os.fspath(labels_path), request.volume)
    elif is_path(images) and is_folder(images) and len(dataset) > 1 and (paths := _listed_paths(labels)):
        dataset = dataset.with_cells(regions=_by_name(dataset, paths))
    else:
        dataset = dataset.with_cells(regions=_one_for_each(labels, len(dataset)))
        _check_order(dataset)
    dataset = dataset.without(list(map(is_empty, dataset["regions"])), "with no labels")
    if not len(dataset):
        raise InputError("no image has labels; paint at least one")
    for row, source in enumerate(dataset):
        if source.fault:
            raise InputError(f"{dataset.row_name(row)}: {source.fault}")
    return dataset


def _is_several(items: Any) -> bool:
    """Return whether this is a list or a column of images, and not one image."""
    if isinstance(items, np.ndarray):
        return items.dtype.kind in "OU"
    return isinstance(items, list | tuple) or (hasattr(items, "iloc") and not is_geodataframe(items))


def _one_for_each(labels: Any, count: int) -> list[Any]:
    items = list(labels) if _is_several(labels) else [labels]
    if len(items) != count:
        raise InputError(
            f"there are {count:,} images, and labels for {len(items):,}; give a folder of label files that are named "
            "like the images, or a list with one for each. For the slices of one volume, give --volume"
        )
    return [None if isinstance(item, float) and np.isnan(item) else item for item in items]  # a column's gaps


def _listed_paths(labels: Any) -> list[str]:
    """Return the paths in a list of labels, if it holds nothing else but gaps."""
    if not _is_several(labels):
        return []
    items = [item for item in _one_for_each(labels, len(labels)) if not is_empty(item)]
    return list(map(os.fspath, items)) if all(map(is_path, items)) else []


def _rows_named_like(dataset: Dataset, label_paths: list[str]) -> list[list[int]]:
    """Return, for each label file, the rows of the images that it is named like."""
    rows: dict[str, list[int]] = {}
    for row, source in enumerate(dataset):
        if is_path(source.image):
            rows.setdefault(file_stem(os.fspath(source.image)), []).append(row)
    return [rows.get(stem) or rows.get(marked_stem(stem), []) for stem in map(file_stem, label_paths)]


def _by_name(dataset: Dataset, label_paths: list[str]) -> list[str | None]:
    """Return the label file of each image of a folder, whose order the user cannot know."""
    paired: list[str | None] = [None] * len(dataset)
    for path, rows in zip(label_paths, _rows_named_like(dataset, label_paths), strict=True):
        if len(rows) != 1 or paired[rows[0]]:
            raise InputError(
                f"the name of {path} does not pair it with one image of its own in {dataset.name}; "
                "name each label file like its image, or list the images too, in the labels' order"
            )
        paired[rows[0]] = path
    return paired


def _check_order(dataset: Dataset) -> None:
    """Refuse a list of label files that are named like the images, but in another order."""
    paths = {row: os.fspath(item) for row, item in enumerate(dataset["regions"]) if is_path(item) and item}
    named_like = _rows_named_like(dataset, list(paths.values()))
    if not all(named_like) or len(set(paths.values())) < len(paths):  # one file may serve several images
        return
    for (row, path), rows in zip(paths.items(), named_like, strict=True):
        if row not in rows:
            raise InputError(
                f"{path} is listed for {dataset.row_name(row)}, but is named like {dataset.row_name(rows[0])}; "
                "list the images and the labels in the same order"
            )


def _check_all_slices(dataset: Dataset, folder: str) -> None:
    """Refuse a folder that has label files for only some slices of a volume."""
    slices = {file_stem(path) for source in dataset for path in source.slices}
    if len(dataset) > 1 or not slices:
        return
    stems = [file_stem(source.image) for source in FolderWalker(series=False, keep_marks=True).walk(folder)]
    painted = slices & {*stems, *map(marked_stem, stems)}
    if painted and len(stems) < len(slices):
        raise InputError(
            f"{folder} has labels for {len(painted):,} of the {len(slices):,} slices; add a label image of zeros "
            "for each other slice, or leave out --volume to train on the painted slices as flat images"
        )


def _labels_in_column(manifest: Any, column: str) -> list[Any]:
    table = read_table(os.fspath(manifest)) if is_path(manifest) else frame_table(manifest)
    locator = Locator(table.path)
    cells = table.objects(column)
    return [locator.find(os.fspath(cell))[0] if is_path(cell) and cell else cell for cell in cells]


def _check_paired(dataset: Dataset, folder: str, volume: bool) -> None:
    """Refuse a label file that serves no image, or several."""
    if not dataset.paths:
        raise InputError(f"arrays have no names to look for in {folder}; give a list of labels, with one for each")
    uses = Counter(filter(None, dataset["regions"]))
    for path, count in uses.items():
        if count > 1:
            owners = [os.fspath(source.image) for source in dataset if source.regions == path]
            raise InputError(f"{path} is named like several images ({listed(owners)}); give each its own label file")
    # An image with two label files, or with no mask, has a fault that says so.
    faults = {file_stem(os.fspath(source.image)): source.fault for source in dataset}
    used = set(map(os.path.realpath, [*uses, *dataset.paths, *filter(is_path, dataset["mask"])]))
    strays = []
    for source in FolderWalker(series=volume, keep_marks=True).walk(folder):
        if os.path.realpath(source.image) not in used:
            stem = file_stem(source.image)
            fault = faults.get(stem, faults.get(marked_stem(stem)))
            if fault:
                raise InputError(fault)
            if fault is None:
                strays.append(source.image)
    if strays and is_folder(dataset.name):
        raise InputError(f"no image in {dataset.name} is named like {listed(strays)}; rename or remove the label file")
    if strays:
        log.warning("not used, as no image that was given is named like them: %s", listed(strays))


def with_sides(dataset: Dataset) -> Dataset:
    """Add the sides of a fixed split, and the groups: those of a manifest, or else of the folders."""
    words = dataset["split"]
    groups = dataset["group"]
    if is_folder(dataset.name):
        folders = layout.folders_below(layout.root_folder(dataset), dataset)
        if sides := layout.side_folders(folders):
            words = [names[0] if names and names[0] in sides else "" for names in folders]
        subfolders = ["/".join(names[:1]) for names in folders]
        groups = subfolders if not sides and len(set(subfolders) - {""}) > 1 else []
    side_of = layout.split_sides(words)
    return dataset.with_cells(split=[side_of[word] for word in words] if side_of else [], group=groups)
