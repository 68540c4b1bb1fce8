"""The page of `explore`: a map, the clusters, the outliers and the copies."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.colors import to_hex

from texturekit._core.parallel import ordered_map, serial_libraries
from texturekit._core.progress import progress
from texturekit.clustering.graph import nearest
from texturekit.clustering.structure import Structure
from texturekit.dataset.samples import Samples
from texturekit.report.figures import class_colours, image_url
from texturekit.report.page import render

_THUMBNAIL_SIDE = 96
_PICTURE_BYTES = 15e6  # with the manifest, this keeps a page under 30 MB
_MANIFEST_BYTES = 10e6
_NEIGHBOURS = 9
_TYPICAL = 10
_OUTLIERS = 20
_SETS_OF_COPIES = 20
_COPIES_IN_A_SET = 10


def explore_page(
    title: str, samples: Samples, originals: np.ndarray, found: Structure, facts: Mapping[str, Any]
) -> str:
    """Return the page's HTML. `originals` names the first row of each row's set of copies."""
    outliers = np.argsort(-found.outlier_scores, kind="stable")[: min(_OUTLIERS, len(samples) // 10 + 1)]
    firsts = np.flatnonzero(np.bincount(originals) > 1)
    copies = [np.flatnonzero(originals == first)[:_COPIES_IN_A_SET] for first in firsts[:_SETS_OF_COPIES]]
    typical = _typical_members(samples, found)
    listed = np.concatenate([*typical, outliers, *copies])
    others = np.random.default_rng(0).permutation(len(samples))[: len(found.landmarks) + len(listed)]
    thumbnails = _thumbnails(samples, listed, others)
    shown = np.array(list(thumbnails))
    index = {row: position for position, row in enumerate(thumbnails)}

    def positions(rows: np.ndarray) -> list[int]:
        return [index[row] for row in rows.tolist()]

    colours = list(map(to_hex, class_colours(len(typical))))
    sizes = np.bincount(found.clusters).tolist()
    manifest = _manifest(samples, found, shown)
    data = {
        "images": _images(samples, found, thumbnails),
        "clusters": [
            {"colour": colour, "size": size, "typical": positions(members)}
            for colour, size, members in zip(colours, sizes, typical, strict=True)
        ],
        "outliers": positions(outliers),
        "copies": list(map(positions, copies)),
        "manifest": manifest,
    }
    sampled = (
        f"This page shows a sample of {len(shown):,} of the {len(samples):,} images, and finds neighbours within it. "
        f"The manifest holds {'all of them' if len(manifest['rows']) == len(samples) else 'that sample'}."
    )
    some = f"; the first {len(copies)} are shown" * (len(copies) < len(firsts))
    copies_note = f"Sets of one picture, mirrored, turned, resized, recompressed or re-exposed: {len(firsts):,}{some}."
    return render(
        "explore.html",
        title=title,
        settings=facts,
        summary=f"{len(samples):,} images in {len(typical)} clusters.",
        sampled=sampled if len(shown) < len(samples) else "",
        copies_note=copies_note if copies else "No copies were found.",
        data=data,
    )


def _typical_members(samples: Samples, found: Structure) -> list[np.ndarray]:
    """Return, for each cluster, the rows nearest its mean direction."""
    with serial_libraries:
        directions = found.space.polar(samples.values[found.landmarks])[0]
    typical = []
    for cluster in range(found.clusters.max() + 1):
        own = found.clusters[found.landmarks] == cluster
        closeness = directions[own] @ directions[own].mean(axis=0)
        typical.append(found.landmarks[own][np.argsort(-closeness, kind="stable")[:_TYPICAL]])
    return typical


def _thumbnails(samples: Samples, listed: np.ndarray, others: np.ndarray) -> dict[int, str]:
    """Return thumbnails by row: all of `listed`, and as many of `others` as the page has room for."""

    def make(row: int) -> str:
        image = samples.image(row)
        return image_url(image, _THUMBNAIL_SIDE) if image else ""

    rows = list(dict.fromkeys([*listed.tolist(), *others.tolist()]))
    needed = len(set(listed.tolist()))
    thumbnails: dict[int, str] = {}
    size = 0
    with progress("Drawing thumbnails") as advance:
        for row, url in zip(rows, ordered_map(make, rows), strict=False):
            size += len(url)
            if size > _PICTURE_BYTES and len(thumbnails) >= needed:
                break
            thumbnails[row] = url
            advance(len(thumbnails), len(rows))
    return thumbnails


def _images(samples: Samples, found: Structure, thumbnails: dict[int, str]) -> list[dict[str, Any]]:
    rows = np.array(list(thumbnails))
    with serial_libraries:
        directions = found.space.polar(samples.values[rows])[0]
        distances = -(directions @ directions.T)
    np.fill_diagonal(distances, np.inf)
    neighbours = nearest(distances, min(_NEIGHBOURS, len(rows) - 1)).tolist()
    places = _spread(found.places[rows]).round(4).tolist()
    return [
        {
            "path": samples.name(row),
            "name": os.path.basename(samples.name(row)),
            "thumbnail": url,
            "cluster": int(found.clusters[row]),
            "score": round(float(found.outlier_scores[row]), 3),
            "x": x,
            "y": y,
            "neighbours": near,
        }
        for (row, url), (x, y), near in zip(thumbnails.items(), places, neighbours, strict=True)
    ]


def _spread(places: np.ndarray) -> np.ndarray:
    """Move places into the unit square. Each coordinate moves halfway to its rank, which gives tight clusters room."""
    ranks = places.argsort(axis=0).argsort(axis=0) / (len(places) - 1)
    scaled = (places - places.min(axis=0)) / np.maximum(np.ptp(places, axis=0), 1e-12)
    return (ranks + scaled) / 2


def _manifest(samples: Samples, found: Structure, shown: np.ndarray) -> dict[str, Any]:
    """Return the manifest that the page offers. Paths are absolute, since the browser chooses where it is saved."""
    if not samples.paths:
        return {"folders": [], "rows": []}
    paths = [os.path.split(os.path.abspath(samples.file(row))) for row in range(len(samples))]
    size = sum(len(ascii(name)) + 12 for _, name in paths) + sum(len(ascii(folder)) for folder in dict(paths))
    rows = range(len(samples)) if size < _MANIFEST_BYTES else sorted(shown.tolist())
    folders = {folder: number for number, folder in enumerate(dict.fromkeys(paths[row][0] for row in rows))}
    return {
        "folders": [os.path.join(folder, "") for folder in folders],
        "rows": [[folders[paths[row][0]], paths[row][1], int(found.clusters[row])] for row in rows],
    }
