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
    dataset = _with_sides(joined(InputReader(request, masks, labels_path).read(images)))
    if in_column:
        dataset = dataset.with_cells(regions=_labels_in_column(images, labels))
    elif labels_path is not None and is_folder(labels_path):
        _check_paired(dataset, os.fspath(labels_path), request.volume)
    else:
        dataset = dataset.with_cells(regions=_one_for_each(labels, len(dataset)))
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


def _with_sides(dataset: Dataset) -> Dataset:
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
