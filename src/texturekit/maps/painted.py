"""Training rows from one image and a few strokes painted over it."""

import logging

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.progress import Progress, no_progress
from texturekit.data.dataset import Dataset
from texturekit.features.settings import Settings
from texturekit.image.image import Form, as_image
from texturekit.image.regions import checked_labels
from texturekit.io.rasters import Raster
from texturekit.maps.patches import measure_patches

log = logging.getLogger("texturekit")

DEFAULT_WINDOW = 32
_MOST_CLASSES = 100
_MOST_PER_CLASS = 400
_BAND_PIXELS = 2**24
_WHITE = 0xFFFFFF


def painted_dataset(
    image: Raster, painted: np.ndarray, window: int, settings: Settings, seed: int = 0, progress: Progress = no_progress
) -> Dataset:
    """Windows about painted pixels. A class is named by its number, or by its colour as in "#ff0000"."""
    window = check_whole("window", window, settings.least_side, min(image.shape))
    ids, in_colour = checked_labels(painted, image.shape), painted.ndim == 3
    if ids.all() and np.mean(blank := ids == (_WHITE if in_colour else 255)) > 0.5:
        log.warning("the label image is mostly white, so white counts as not painted")
        ids = np.where(blank, 0, ids)
    places, classes = _sample(ids, window, np.random.default_rng(seed))
    corners = np.clip(places - window // 2, 0, np.subtract(image.shape, window))
    values = np.empty((len(places), len(settings.names)))
    bands, done = corners[:, 0] // max(_BAND_PIXELS // image.shape[1], 1), 0
    for band in np.unique(bands):
        here = corners[bands == band]
        top = here[:, 0].min()
        picture = as_image(image.rows(slice(top, here[:, 0].max() + window))())
        values[bands == band] = measure_patches(picture, (here - (top, 0)).tolist(), (window, window), settings)
        progress(done := done + len(here), len(places))
    kept = ~np.isnan(values).all(axis=1)
    if not kept.any():
        raise InputError("every painted pixel lies where the image has no data")
    labels = [f"#{name:06x}" if in_colour else str(name) for name in classes[kept].tolist()]
    # Overlapping windows are near copies, so tuning holds out whole neighbourhoods.
    groups = [f"{row},{column}" for row, column in (places[kept] // (2 * window)).tolist()]
    return Dataset(values[kept], settings.names, labels, groups, forms=[Form((window, window), picture.form.depth)])


def _sample(ids: np.ndarray, window: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """For each class, one pixel in each cell of a grid, so that a thin stroke counts like a broad one."""
    rows, columns = np.nonzero(ids)
    painted = ids[rows, columns].astype(np.int64)
    names = np.unique(painted)
    if len(names) > _MOST_CLASSES:
        raise InputError(
            f"the label image has {len(names)} different values, past the limit of {_MOST_CLASSES}; "
            "paint with a hard brush on an empty layer, and save it as PNG or TIFF"
        )
    cell, chosen = max(window // 4, 1), []
    for name in names:
        members = rng.permutation(np.flatnonzero(painted == name))
        _, firsts = np.unique(rows[members] // cell * ids.shape[1] + columns[members] // cell, return_index=True)
        chosen.append(members[rng.permutation(firsts)[:_MOST_PER_CLASS]])
    picks = np.concatenate(chosen)
    return np.stack([rows[picks], columns[picks]], axis=1), painted[picks]
