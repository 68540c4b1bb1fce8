"""The page of `explore`: a map, the clusters, the outliers and the copies, for labelling by eye."""

import hashlib
import json
import math
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import cv2
import numpy as np
from matplotlib.colors import to_hex

from texturekit._core.parallel import ordered_map, serial_libraries, spans
from texturekit._core.progress import progress
from texturekit.clustering.graph import nearest
from texturekit.clustering.label_table import GivenLabels
from texturekit.clustering.structure import MOST_LANDMARKS, Structure
from texturekit.clustering.training import manifest_columns, train_command, unsavable_paths, why_no_manifest
from texturekit.dataset.samples import Samples
from texturekit.image.image import Image
from texturekit.report.figures import class_colours, image_url
from texturekit.report.names import distinct_names
from texturekit.report.page import render

# Together, these two keep a page under 30 MB.
_PICTURE_BYTES = 15e6
_LIST_BYTES = 12e6
_BYTES_PER_ROW = 24  # an image's numbers in the page's lists
_BYTES_PER_PIXEL = 1.3  # colour noise as a JPEG in base 64, which real textures stay under
_SMALLEST_SIDE = 96  # a thumbnail's
_LARGEST_SIDE = 1024  # about the height of a screen
_BROWSER_ENDINGS = (".png", ".jpg", ".jpeg", ".bmp", ".gif", ".webp")
_NEIGHBOURS = 9
_BLOCK_ROWS = 1024
_MOST_NAMED = 1000  # of the files that could not be read, or the labels that match no image
# The first of each list that get a picture, where not all images can.
_TYPICAL = 10
_OUTLIERS = 20
_SETS_OF_COPIES = 20
_COPIES_IN_A_SET = 10
_TO_LABEL = 300


class Findings(NamedTuple):
    """The attributes of an `Exploration` that its page shows, besides the clusters."""

    is_outlier: np.ndarray
    labels: list[str]
    left_out_by_user: np.ndarray
    proposals: list[str]
    certainty: np.ndarray
    review_order: np.ndarray
    unmatched_labels: list[dict[str, str]]
    failed: list[dict[str, str]]
    options: dict[str, Any]
    seed: int


def explore_page(
    result: Findings,
    title: str,
    samples: Samples,
    originals: np.ndarray,
    found: Structure,
    table: GivenLabels,
    facts: Mapping[str, Any],
) -> str:
    """Return the page's HTML. `originals` names the first row of each row's set of copies."""
    typicality = _typicality(samples, found)
    clusters = _grouped(found.clusters, np.argsort(-typicality, kind="stable"))
    copies = _grouped(originals, np.flatnonzero(np.bincount(originals)[originals] > 1))
    outliers = np.flatnonzero(result.is_outlier)
    furthest = np.lexsort((-found.outlier_scores, ~result.is_outlier))
    furthest = furthest[: max(len(outliers), min(_OUTLIERS, len(samples) // 10 + 1))]
    given = np.flatnonzero((np.array(result.labels) != "") | result.left_out_by_user)
    queue = result.review_order if len(given) else np.empty(0, int)

    needed = [rows[:_TYPICAL] for rows in clusters] + [rows[:_COPIES_IN_A_SET] for rows in copies[:_SETS_OF_COPIES]]
    wanted = [queue[:_TO_LABEL], *(rows[-_TYPICAL:] for rows in clusters)]
    wanted.append(np.random.default_rng(0).permutation(len(samples))[:MOST_LANDMARKS])
    pictures = _pictures(samples, np.concatenate([*needed, furthest[:_OUTLIERS]]), np.concatenate(wanted))

    names = [os.path.abspath(samples.file(row)) if samples.paths else samples.name(row) for row in range(len(samples))]
    columns = manifest_columns(samples, table.columns)
    # The given labels always stay, so that saving the manifest again loses none.
    held = np.arange(len(samples)) if _fit_in_page(names, columns) else np.union1d(list(pictures), given)
    position = np.full(len(samples), -1)
    position[held] = np.arange(len(held))

    def in_page(rows: np.ndarray) -> np.ndarray:
        return np.asarray(rows[position[rows] >= 0])

    data = {
        **_names(samples, names, held.tolist()),
        "whyNoManifest": why_no_manifest(samples),
        "columns": {header: [cells[row] for row in held] for header, cells in columns.items()},
        "colours": list(map(to_hex, class_colours(len(clusters)))),
        "sample": _sample(samples, found, pictures, position),
        "given": {int(position[row]): result.labels[row] or None for row in given},
        "queue": [
            [int(position[row]), result.proposals[row], round(float(np.nan_to_num(result.certainty[row])), 2)]
            for row in in_page(queue)
        ],
        "outliers": position[in_page(outliers)].tolist(),
        "furthest": position[in_page(furthest)].tolist(),
        "copies": [position[rows].tolist() for rows in map(in_page, copies) if len(rows) > 1],
    }
    data["images"] |= {
        "cluster": found.clusters[held].tolist(),
        "score": found.outlier_scores[held].round(2).tolist(),
        "typicality": np.rint(1000 * typicality[held]).astype(int).tolist(),
    }
    return render(
        "explore.html",
        title=title,
        settings=facts,
        data=data,
        key=hashlib.sha256(json.dumps(data).encode()).hexdigest(),
        command=train_command(samples, result.options, result.seed),
        n_images=len(samples),
        n_held=len(held),
        n_outliers=len(outliers),
        n_sets=len(copies),
        unreadable=result.failed,
        unsavable=[{"path": path} for path in unsavable_paths(samples)],
        move=table.move,
        lacks_groups="" in columns.get("group", ()),
        unmatched=result.unmatched_labels,
        most_named=_MOST_NAMED,
    )


def _grouped(numbers: np.ndarray, rows: np.ndarray) -> list[np.ndarray]:
    """Split `rows` by their `numbers`, and keep their order within each part."""
    ordered = rows[np.argsort(numbers[rows], kind="stable")]
    return np.split(ordered, np.flatnonzero(np.diff(numbers[ordered])) + 1) if len(rows) else []


def _typicality(samples: Samples, found: Structure) -> np.ndarray:
    """Return the cosine between each row and the mean direction of its cluster."""
    with serial_libraries:
        directions = found.space.polar(samples.values[found.landmarks])[0]
    means = np.zeros((found.clusters.max() + 1, directions.shape[1]), np.float32)
    np.add.at(means, found.clusters[found.landmarks], directions)
    means /= np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-30)

    def cosines(rows: slice) -> np.ndarray:
        return np.asarray((found.space.polar(samples.values[rows])[0] * means[found.clusters[rows]]).sum(axis=1))

    return np.concatenate(list(ordered_map(cosines, spans(len(samples), _BLOCK_ROWS))))


def _pictures(samples: Samples, needed: np.ndarray, wanted: np.ndarray) -> dict[int, str]:
    """Return pictures by row: all that are `needed`, and as many of those `wanted` as the page has room for.

    The fewer the images, the larger each picture.
    """
    rows = list(dict.fromkeys([*needed.tolist(), *wanted.tolist()]))
    n_needed = len(set(needed.tolist()))
    side = int(np.clip(math.sqrt(_PICTURE_BYTES / _BYTES_PER_PIXEL / len(rows)), _SMALLEST_SIDE, _LARGEST_SIDE))

    def make(row: int) -> str:
        image = samples.image(row)
        return image_url(_reduced(image, side), side) if image else ""

    pictures: dict[int, str] = {}
    size = 0
    with progress("Drawing thumbnails") as advance:
        for row, url in zip(rows, ordered_map(make, rows), strict=False):
            size += len(url)
            if size > _PICTURE_BYTES and len(pictures) >= n_needed:
                break
            pictures[row] = url
            advance(len(pictures), len(rows))
    return pictures


def _reduced(image: Image, side: int) -> Image:
    """Shrink a large 8-bit photograph by a whole factor, which is far quicker than converting all its pixels."""
    factor = max(image.shape) // side
    is_photograph = image.pixels.dtype == np.uint8 and len(image.shape) == 2 and image.channels.kind != "bands"
    if not is_photograph or image.valid is not None or not 1 < factor <= min(image.shape):
        return image
    pixels = cv2.resize(image.pixels, None, fx=1 / factor, fy=1 / factor, interpolation=cv2.INTER_AREA)
    return Image(pixels, None, image.channels)


def _sample(
    samples: Samples, found: Structure, pictures: dict[int, str], position: np.ndarray
) -> dict[int, dict[str, Any]]:
    """Return the picture, the place on the map and the neighbours of each image that has a picture."""
    rows = np.array(list(pictures))
    with serial_libraries:
        directions = found.space.polar(samples.values[rows])[0]
        distances = -(directions @ directions.T)
    np.fill_diagonal(distances, np.inf)
    neighbours = position[rows[nearest(distances, min(_NEIGHBOURS, len(rows) - 1))]].tolist()
    places = _spread(found.places[rows]).round(4).tolist()
    return {
        int(position[row]): {"picture": url, "x": x, "y": y, "neighbours": near}
        for (row, url), (x, y), near in zip(pictures.items(), places, neighbours, strict=True)
    }


def _spread(places: np.ndarray) -> np.ndarray:
    """Move places into the unit square. Each coordinate moves halfway to its rank, which gives tight clusters room."""
    ranks = places.argsort(axis=0).argsort(axis=0) / (len(places) - 1)
    scaled = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-12)
    return (ranks + scaled) / 2


def _fit_in_page(paths: list[str], columns: Mapping[str, list[str]]) -> bool:
    """Say whether the page has room to list every image. It holds each folder's name only twice."""
    folders, files = zip(*map(os.path.split, paths), strict=True)
    texts = [*files, *set(folders), *set(folders), *(cell for cells in columns.values() for cell in cells)]
    return sum(len(ascii(text)) for text in texts) + _BYTES_PER_ROW * len(paths) < _LIST_BYTES


def _names(samples: Samples, paths: list[str], rows: list[int]) -> dict[str, Any]:
    """Return the folders, and each image's name and caption. A caption is empty where it is the name."""
    folders, files = zip(*(os.path.split(paths[row]) for row in rows), strict=True)
    numbers = {folder: number for number, folder in enumerate(dict.fromkeys(folders))}
    starts = [os.path.join(folder, "") for folder in numbers]
    captions = distinct_names([samples.name(row) for row in rows])
    as_in_file = _shows_whole_files(samples)
    return {
        "folders": [{"path": start, "url": start and Path(start).as_uri() + "/"} for start in starts],
        "sharedFolder": os.path.dirname(os.path.commonprefix(starts)),  # noqa: RUF071  # drives may differ
        "images": {
            "folder": [numbers[folder] for folder in folders],
            "name": files,
            "caption": ["" if caption == file else caption for caption, file in zip(captions, files, strict=True)],
            "plain": [
                int(as_in_file and samples.forms[row].depth == "8-bit" and file.lower().endswith(_BROWSER_ENDINGS))
                for row, file in zip(rows, files, strict=True)
            ],
        },
    }


def _shows_whole_files(samples: Samples) -> bool:
    """Say whether each row measures all of one file, so that the file itself can stand for it."""
    has_parts = any(samples.dataset.has(name) for name in ("mask", "regions", "stack"))
    return bool(samples.paths and samples.request and not samples.request.band and not has_parts)
