"""Pair each defective image with the mask of its defects.

The masks lie in a folder such as `ground_truth`, beside the sides of the split or inside one of them. Images of two
sides or two kinds often have the same name, so a mask goes only to an image that it surely belongs to.
"""

import logging
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset import layout, targets
from texturekit.dataset.dataset import GOOD, TEST, TRAIN, Dataset
from texturekit.dataset.forms import one_each
from texturekit.io.companions import Companions
from texturekit.io.folders import FolderWalker, list_folder
from texturekit.io.images.opening import is_path

log = logging.getLogger("texturekit")

_FOLDER_NAME = re.compile(r"((?P<images>.+?)[ _.-]+)??(ground[ _-]?truth|gt|masks?)", re.IGNORECASE)


def without_mask_files(dataset: Dataset, root: str) -> Dataset:
    """Remove the rows that are masks, and not images."""
    tops = [
        names[1:2] if names and layout.side_named(names[0]) else names[:1]
        for names in layout.folders_below(root, dataset)
    ]
    images = [row for row, top in enumerate(tops) if not (top and _holds_masks(top[0]))]
    if not 0 < len(images) < len(dataset):
        return dataset
    # A kind of defect can have such a name too, as `solder_mask` has.
    names = {top[0] for top in tops if top}
    for name in sorted(names):
        if (owner := _images_named(name)) and owner not in names and not layout.side_named(owner):
            log.warning("the folder %s is taken to hold masks; rename it if it holds photographs", name)
    return dataset.take(images)


def with_masks_found(dataset: Dataset, root: str, area_masks: Any) -> Dataset:
    """Look for the masks in and beside the folder `root`. The folder `area_masks` says what to scan, and is not it."""
    if dataset.has("defect_mask") or not dataset.paths or not _defective_rows(dataset):
        return dataset
    # The nearest folder comes first: that in a side, that in the root, and that beside a root which is itself a side.
    holders = [*_sides_in(root), root]
    if layout.side_named(os.path.basename(root)):
        holders.append(os.path.dirname(root))
    taken = os.path.realpath(area_masks) if is_path(area_masks) else ""
    for holder in holders:
        for folder in _subfolders(holder):
            if _holds_masks(folder) and os.path.realpath(folder) != taken:
                own = os.path.join(holder, _images_named(folder))  # `NG_mask` serves `NG` alone
                dataset = _paired(dataset, folder, below=os.path.join(own if os.path.isdir(own) else holder, ""))
    return dataset


def with_masks_given(dataset: Dataset, given: Any) -> Dataset:
    """Take the user's masks: a folder, or a list with None for each image that has none."""
    if not _defective_rows(dataset):
        raise InputError("defect_masks are given, and no image is defective; label those -1 in y")
    if not is_path(given):
        return dataset.with_cells(defect_mask=one_each("defect masks", given, len(dataset), volume=False))
    if not os.path.isdir(given) or not dataset.paths:
        raise InputError("defect_masks must be a list with a mask or None for each image, or a folder for image files")
    dataset = _paired(dataset.with_cells(defect_mask=[]), os.path.abspath(given), below="")
    if not dataset.has("defect_mask"):
        raise InputError(f"{os.fspath(given)} holds no mask that is named like one defective image alone")
    return dataset


def _paired(dataset: Dataset, folder: str, below: str) -> Dataset:
    """Give a mask from `folder` to each defective image that has none yet, and lies in the folder `below`."""
    paths = list(map(os.path.abspath, dataset.paths))
    masks = list(dataset.filled("defect_mask"))
    rows = [row for row in _defective_rows(dataset) if masks[row] is None and paths[row].startswith(below)]
    if not rows:
        return dataset
    # A test image has a claim on its mask even if the data leaves it out.
    sides = {path: side for path, side in _held_out_defects(os.path.dirname(folder)) if path.startswith(below)}
    settled = {path for path, mask in zip(paths, masks, strict=True) if mask is not None}
    companions = Companions("mask", folder, series=False)
    claims: dict[str, list[str]] = defaultdict(list)
    for path in {paths[row] for row in rows} | (sides.keys() - settled):
        if mask := companions.find(path)[0] or companions.find_folder(path):
            claims[mask].append(path)
    if below and not claims:  # a folder that the user gave is refused instead
        log.warning(
            "no defect mask is used from %s, as none is named like a defective image; "
            "the mask of KIND/0.png is KIND/0.png or KIND/0_mask.png in that folder",
            os.path.basename(folder),
        )

    owned = {}
    for mask, images in claims.items():
        held_out = [image for image in images if image in sides]
        owners = [image for image in held_out if sides[image] == TEST] or held_out or images  # as in MVTec AD
        if len(owners) == 1:
            owned[owners[0]] = mask
    for row in rows:
        masks[row] = owned.get(paths[row])
    doubtful = {image for images in claims.values() for image in images} - owned.keys()
    _warn_of_doubt([dataset.row_name(row) for row in rows if paths[row] in doubtful], os.path.basename(folder))
    if all(masks[row] is None for row in rows):
        return dataset
    return dataset.with_cells(defect_mask=masks).noting(defect_masks=f"the folder {os.path.basename(folder)}")


def _warn_of_doubt(names: Sequence[str], folder_name: str) -> None:
    if names:
        log.warning(
            "no defect mask is used for %s, as the one of that name may be another image's; "
            "put each below its image's side and kind, as in %s/train/KIND",
            listed(names),
            folder_name,
        )


def _defective_rows(dataset: Dataset) -> list[int]:
    return [row for row, kind in enumerate(targets.defect_kinds(dataset.filled("label"))) if kind not in (GOOD, "")]


def _held_out_defects(folder: str) -> Iterator[tuple[str, str]]:
    """Yield the path and the side of each defective image that lies beside a training side in a folder."""
    sides = {path: layout.side_named(os.path.basename(path)) for path in _subfolders(folder)}
    for path, side in sides.items():
        if side == TRAIN or _holds_masks(path) or not (side or TRAIN in sides.values()):
            continue
        for source in FolderWalker().walk(path):
            kind = source.name.partition("/")[0]
            if not targets.says_good(kind) and not _holds_masks(kind):
                yield source.image, side


def _holds_masks(folder: str) -> bool:
    return bool(_FOLDER_NAME.fullmatch(os.path.basename(folder)))


def _images_named(folder: str) -> str:
    """Return the start of the name of a folder of masks, such as `NG` for `NG_mask`, or nothing."""
    match = _FOLDER_NAME.fullmatch(os.path.basename(folder))
    return (match["images"] or "") if match else ""


def _sides_in(folder: str) -> list[str]:
    return [path for path in _subfolders(folder) if layout.side_named(os.path.basename(path))]


def _subfolders(folder: str) -> list[str]:
    return sorted(list_folder(folder).folders) if os.access(folder, os.R_OK | os.X_OK) else []
