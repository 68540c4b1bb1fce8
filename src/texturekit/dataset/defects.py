"""Which images are good, and which are there to be tested. MVTec AD's layout is

train/good/000.png    test/good/000.png    test/KIND/000.png    ground_truth/KIND/000_mask.png
"""

import logging
import os
from typing import Any

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset.labels import one_for_each
from texturekit.dataset.sources import as_sources, find_sources
from texturekit.features.request import Request
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source, match_groups
from texturekit.io.sources.companions import Companions
from texturekit.io.sources.groups import NO_GROUPS, side_named

log = logging.getLogger("texturekit")

GOOD = "good"
GOOD_LABELS = (GOOD, "ok", "normal", "negative", "pass")
_TRUTH_FOLDER = "ground_truth"
_OUTLIER_LABELS = {1: GOOD, -1: "defective"}  # scikit-learn's


def is_good(source: Source) -> bool:
    return source.label.casefold() in GOOD_LABELS


def labelled_sources(
    data: Any, y: Any, request: Request, masks: Any = None, groups: Any = None, group_by: str | None = None
) -> list[Source]:
    """Every image of a folder, a manifest or a list, with the labels `y` if there are any."""
    if is_path(data):
        sources = list(find_sources([data], request, masks, group_by=group_by))
    else:
        sources = as_sources(data, request, masks)
        if hasattr(data, "columns"):
            y = data.get("label") if y is None else y
            groups = data.get("group") if groups is None and group_by is None else groups
        if groups is None and group_by not in (None, NO_GROUPS):
            if not all(is_path(source.image) for source in sources):
                raise InputError("group_by matches paths, and these images have none; give groups instead")
            groups = match_groups([os.fspath(source.image) for source in sources], group_by)
    if y is not None:
        labels = one_for_each(y, "labels", len(sources)).tolist()
        if set(labels) <= _OUTLIER_LABELS.keys():
            labels = [_OUTLIER_LABELS[label] for label in labels]
        sources = [source._replace(label=str(label)) for source, label in zip(sources, labels, strict=True)]
    if groups is not None:
        names = one_for_each(groups, "groups", len(sources)).tolist()
        sources = [source._replace(group=str(name)) for source, name in zip(sources, names, strict=True)]
    return sources


def side_folder(data: Any, side: str) -> str | None:
    """The subfolder of `data` for the side "train", "test" or "validation", if it is a folder and has one."""
    if not is_path(data) or not os.path.isdir(data):
        return None
    paths = [os.path.join(data, name) for name in sorted(os.listdir(data)) if side_named(name) == side]
    return next(filter(os.path.isdir, paths), None)


def training_side(
    data: Any, y: Any, request: Request, masks: Any = None, groups: Any = None, group_by: str | None = None
) -> list[Source]:
    """The images that are not on a test side, good or not. Where no label says good, all are labelled so."""
    data = side_folder(data, "train") or data
    sources = labelled_sources(data, y, request, masks, groups, group_by)
    if any(source.split == "test" for source in sources):
        sources = [source for source in sources if source.split == "train"]
    in_folder = is_path(data) and os.path.isdir(data)
    if in_folder:
        _refuse_nested_tests(data, sources)
    if any(map(is_good, sources)):
        return sources
    labels = sorted({source.label for source in sources} - {""})
    if len(labels) > 1 and (y is not None or not in_folder):
        raise InputError(f"none of the labels {listed(labels)} says that an image is good; label those {GOOD!r}")
    # Subfolders of a folder of good images are batches, days or parts.
    by_subfolder = len(labels) > 1 and groups is None and group_by is None
    if labels and len({source.label for source in sources}) > 1:
        log.warning("no subfolder is named %s, so the images of all count as good: %s", GOOD, listed(labels))
    return [source._replace(label=GOOD, group=source.label if by_subfolder else source.group) for source in sources]


def good_among(sources: list[Source]) -> list[Source]:
    """An entry that cannot be read, and has no label, stays, so that it is named among the failures."""
    others = [source for source in sources if not is_good(source) and (source.label or not source.fault)]
    if others:
        labels = sorted({source.label or "no label" for source in others})
        log.warning("learning from the good images alone, and not from the %s others (%s)", len(others), listed(labels))
    return [source for source in sources if is_good(source) or (source.fault and not source.label)]


def truth_masks(test: Any, sources: list[Source]) -> list[str | None]:
    """Each defective image's mask, from the folder ground_truth beside the folder `test`."""
    folder = os.path.join(os.path.dirname(os.path.abspath(test)), _TRUTH_FOLDER) if is_path(test) else ""
    if not os.path.isdir(folder):
        return [None] * len(sources)
    companions = Companions("mask", folder, series=False)
    return [None if is_good(source) else companions.find(source)[0] for source in sources]


def _refuse_nested_tests(folder: Any, sources: list[Source]) -> None:
    """The folder above several products holds their defective test images too, which must not be learnt as good."""
    for source in sources:
        *folders, _ = source.name.split("/")
        sides = [side_named(name) for name in folders]
        if "test" in sides:
            holder = os.path.join(folder, *folders[: sides.index("test")])
            advice = "give the folder of one product" if sides.index("test") else "give the folder of the good images"
            raise InputError(f"{holder} holds test images, which may be defective; {advice}")
