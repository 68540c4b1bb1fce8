"""Read a table of labels, and match its rows to the explored images."""

import filecmp
import logging
import os
from collections import Counter
from functools import cache
from itertools import takewhile
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset.samples import Samples
from texturekit.io.images.opening import is_path
from texturekit.io.manifests import Locator
from texturekit.io.tables.reading import Table, frame_table, read_table
from texturekit.io.tables.table import channel_columns

log = logging.getLogger("texturekit")

_Parts = tuple[str, ...]  # of an absolute path

_LEAST_MOVED = 0.9  # the share of the rows that a move must explain; another batch often has some of the same names
_RESULT_COLUMNS = ("cluster", "outlier_score", "copy_of", "left_out", "proposal", "certainty")  # from `--table`
_FILE_COLUMNS = ("mask", "regions", "defect_mask")


class GivenLabels(NamedTuple):
    """What a table of labels says about the explored images."""

    labels: list[str]  # "" for an image that has none
    left_out: np.ndarray
    unmatched: list[dict[str, str]]  # the rows that match no image
    columns: dict[str, list[str]]  # the table's other columns, with a cell for each image
    move: tuple[str, str] | None  # the old folder and the new, if the images are taken to have moved


def read_labels(labels: Any) -> Table:
    """Read a file or a DataFrame that has a column of paths and a column of labels."""
    if not is_path(labels) and not hasattr(labels, "columns"):
        raise InputError("labels must be a table file or a DataFrame, with the columns 'path' and 'label'")
    table = read_table(os.fspath(labels)) if is_path(labels) else frame_table(labels)
    for role in ("path", "label"):
        if role not in table.text:
            raise InputError(f"{table.source} has no column {role!r}; labels need the columns 'path' and 'label'")
    return table


def match_labels(table: Table | None, samples: Samples) -> GivenLabels:
    """Give each image the label of its row. A row with an empty label leaves its image out.

    A table with a column `left_out`, as `--table` writes it, also lists the images that have no label yet. There, only
    the rows that are marked in that column are left out.
    """
    given = GivenLabels([""] * len(samples), np.zeros(len(samples), bool), [], {}, None)
    if table is None:
        return given
    marks = table.notes(["left_out"])["left_out"] if "left_out" in table.header else ["yes"] * len(table.rows)
    images_of_rows, move = _images_of_rows(table, samples)
    columns = (table.rows, table.text["path"], table.text["label"], marks, images_of_rows)
    first_rows: dict[int, int] = {}
    for row, path, label, mark, images in zip(*columns, strict=True):
        if not images:
            given.unmatched.append({"path": path, "label": label})
        for image in images:
            first_row = first_rows.setdefault(image, row)
            if first_row != row and given.labels[image] != label:
                raise InputError(f"rows {first_row} and {row} of {table.source} give {path} different labels; keep one")
            given.labels[image] = label
            given.left_out[image] = bool(mark) and not label

    names = listed([row["path"] or "an empty path" for row in given.unmatched])
    if not first_rows:
        raise InputError(f"no row of {table.source} names one of the images: {names}; check its paths")
    if given.unmatched:
        log.warning("rows of %s that match no image, and are not used: %s", table.source, names)

    for header, cells in _other_columns(table).items():
        by_image = {image: cell for cell, images in zip(cells, images_of_rows, strict=True) if cell for image in images}
        given.columns[header] = [by_image.get(image, "") for image in range(len(samples))]
    return given._replace(move=move)


def _other_columns(table: Table) -> dict[str, list[str]]:
    """Return the columns that the user added, such as groups and notes. The paths of files become absolute."""
    passed_over = {"", *_RESULT_COLUMNS, *channel_columns(table.header).values()}
    columns = table.notes(name for name in table.others if name not in passed_over)
    columns |= {role: cells for role, cells in table.text.items() if role not in ("path", "label")}
    locator = Locator(table.path)
    for role in columns.keys() & _FILE_COLUMNS:
        columns[role] = [cell and os.path.abspath(locator.find(cell)[0]) for cell in columns[role]]
    return columns


def _images_of_rows(table: Table, samples: Samples) -> tuple[list[list[int]], tuple[str, str] | None]:
    """Return the samples that each row names, and the move of their folder if there was one.

    A row names all the regions of its image, unless it names one.
    """
    cells = table.text["path"]
    if not samples.paths:
        by_position: dict[str, list[int]] = {}
        for sample, position in enumerate(samples.source.tolist()):
            by_position.setdefault(str(position), []).append(sample)
        return [by_position.get(cell, []) for cell in cells], None

    real_folder = cache(os.path.realpath)

    def parts(path: str) -> _Parts:
        folder, name = os.path.split(os.path.abspath(path))
        return PurePath(real_folder(folder), name).parts

    images: dict[_Parts, list[int]] = {}
    for sample in range(len(samples)):
        file = samples.file(sample)
        images.setdefault(parts(file), []).append(sample)
        if samples.region and samples.region[sample] != "":
            images.setdefault(parts(f"{file}#{samples.region[sample]}"), []).append(sample)

    locator = Locator(table.path)
    regions = table.text.get("region") if samples.region else None
    paths = []
    for row, cell in enumerate(cells):
        suffix = f"#{regions[row]}" if regions and regions[row] else ""
        found = parts(locator.find(cell)[0] + suffix) if cell else ()
        as_typed = parts(cell + suffix)
        paths.append(as_typed if found not in images and as_typed in images else found)
    move = None
    if images.keys().isdisjoint(paths):
        paths, move = _after_move(paths, list(images))
    return [images.get(path, []) for path in paths], move


def _after_move(paths: list[_Parts], images: list[_Parts]) -> tuple[list[_Parts], tuple[str, str] | None]:
    """Return the paths as they would be if their folder had moved to where the images are, and those two folders.

    One move must explain nearly all, since names alone would confuse `slab_1/a.png` with `slab_3/a.png`.
    """
    old = _shared_start([path[:-1] for path in paths if path])
    tails = {path[len(old) :] for path in paths if path}
    depths = set(map(len, tails))
    votes = Counter(image[:-depth] for image in images for depth in depths if image[-depth:] in tails)
    if not votes:
        return paths, None

    shared_names = {folder: len(_shared_start([folder[::-1], old[::-1]])) for folder in votes}
    most_shared = max(shared_names.values())
    folders = [folder for folder, _ in votes.most_common() if shared_names[folder] == most_shared]
    new = folders[0]
    rivals = [str(PurePath(*folder)) for folder in folders if 2 * votes[folder] >= votes[new]]
    if len(rivals) > 1:
        raise InputError(f"the labelled files could be those in any of {listed(rivals)}; correct the table's paths")

    moved = [_unless_different(path, new + path[len(old) :]) if path else path for path in paths]
    if moved == paths:
        return paths, None
    move = (str(PurePath(*old)), str(PurePath(*new)))
    named = set(filter(None, moved))
    n_found = len(named.intersection(images))
    if n_found < _LEAST_MOVED * len(named):
        raise InputError(
            f"the labels are for files in {move[0]}, and only {n_found:,} of those {len(named):,} are in {move[1]}; "
            "if they are the same images, replace the first folder with the second in the table's paths"
        )
    log.warning("took the labels of the files in %s for those in %s", *move)
    return moved, move


def _shared_start(paths: list[_Parts]) -> _Parts:
    shared = takewhile(lambda names: len(set(names)) == 1, zip(*paths, strict=False))
    return tuple(names[0] for names in shared)


def _unless_different(old: _Parts, new: _Parts) -> _Parts:
    """Return the new path, unless the old file is still there and is another image of the same name."""
    files = (PurePath(*old), PurePath(*new))
    if not os.path.exists(files[0]):
        return new
    return new if os.path.exists(files[1]) and filecmp.cmp(*files, shallow=False) else old
