"""Training rows from one image and a few strokes or polygons painted over it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import ordered_map
from texturekit._core.progress import progress
from texturekit.dataset.loading import request_for
from texturekit.dataset.numbering import numbered
from texturekit.dataset.samples import Samples
from texturekit.features.request import Request
from texturekit.features.settings import Settings
from texturekit.image.image import Form
from texturekit.image.tiling import strips
from texturekit.io.labels.regions import open_labels
from texturekit.io.rasters import Raster, open_raster
from texturekit.io.sources import MaskValue
from texturekit.segment.strokes import Places, check_classes_remain, choose_places
from texturekit.segment.windows import measure_windows, resampling_steps, window_averaging, window_batches

DEFAULT_WINDOW = 32
_STRIP_VALUES = 2**24  # bounds the pixels that are read at once


@dataclass(frozen=True, eq=False)
class PaintedSamples(Samples):
    """The training rows from a painted image.

    Each row is a square `window`, with its top left corner and the number of its stroke.
    """

    window: int = DEFAULT_WINDOW
    corners: np.ndarray = field(default_factory=partial(np.empty, (0, 2), int))
    strokes: np.ndarray = field(default_factory=partial(np.empty, 0, int))
    stroke_kind: str = "stroke"


def painted_samples(
    image: Any,
    labels: Any,
    request: Request,
    *,
    window: int = DEFAULT_WINDOW,
    columns: Sequence[str] = (),
    mask: Any = None,
    mask_value: MaskValue = None,
    seed: int = 0,
) -> PaintedSamples:
    """Measure windows about painted pixels.

    A class is its polygons' name, its number, or its colour as in "#ff0000". The paint chooses the pixels, so a
    slide's glass is measured where it is painted.
    """
    raster = open_raster(image, request.reading, mask, mask_value)
    settings = request.settings_for(Form(raster.shape, "", raster.channels))
    if min(raster.shape) < settings.least_side:
        raise InputError(f"the image is too small: these features need {settings.least_side} pixels a side")
    window = check_whole("window", window, settings.least_side, min(raster.shape))
    rng = np.random.default_rng(check_whole("seed", seed, 0))
    painted = open_labels(labels, raster)
    places = choose_places(raster, painted, window, rng)
    corners = np.clip(places.middles - window // 2, 0, np.subtract(raster.shape, window))
    settings.prepare()
    values, form = _measure(raster, corners, window, settings)

    kept = ~np.isnan(values).all(axis=1)
    check_classes_remain(set(places.classes.tolist()) - set(places.classes[kept].tolist()))
    places = Places(*(array[kept] for array in places))
    count = len(places.classes)
    samples = PaintedSamples.of(
        values[kept],
        settings.columns,
        source=np.zeros(count, int),
        target=places.classes,
        units=_groups(places, window),
        forms=[form] * count,
        settings=settings,
        request=request,
        window=window,
        corners=corners[kept],
        strokes=places.strokes,
        stroke_kind="polygon" if painted.names else "stroke",
    )
    return samples.only(columns)


def _measure(raster: Raster, corners: np.ndarray, window: int, settings: Settings) -> tuple[np.ndarray, Form]:
    """Return a row for each corner, and the windows' form. Only the boxes that hold windows are read."""
    values = np.empty((len(corners), len(settings.columns)))
    strip_height = max(_STRIP_VALUES // (raster.shape[1] * max(len(raster.channels.numbers), 1)), window)
    averaging = window_averaging(settings, raster)
    forms = []
    done = 0
    with progress("Measuring") as advance:
        for strip in strips(raster.shape, strip_height):
            rows = np.flatnonzero((corners[:, 0] >= strip.core[0].start) & (corners[:, 0] < strip.core[0].stop))
            if not rows.size:
                continue
            origin = corners[rows].min(axis=0)
            image = raster.read(tuple(map(slice, origin, corners[rows].max(axis=0) + window)))
            forms.append(image.form)
            batches = [rows[batch] for batch in window_batches(len(rows), (window, window), settings)]
            in_strip = [(corners[batch] - origin).tolist() for batch in batches]
            measure = partial(measure_windows, image, (window, window), settings, averaging=averaging)
            measured = ordered_map(measure, in_strip)
            for batch, batch_values in zip(batches, measured, strict=True):
                values[batch] = batch_values
                done += len(batch)
                advance(done, len(corners))
    form = max(forms, key=lambda form: form.channels.kind == "rgb")  # a strip of an RGB image may be grey
    shape = np.rint(window / resampling_steps(settings, raster)).astype(int)
    return values, form._replace(shape=tuple(shape.tolist()))


def _groups(places: Places, window: int) -> np.ndarray:
    """Return the group of each window.

    Overlapping windows are near copies, so a classifier that tunes itself must hold them out together.

    It holds out whole strokes, or squares of two windows where a class has only one stroke.
    """
    n_strokes = {name: len(np.unique(places.strokes[places.classes == name])) for name in set(places.classes.tolist())}
    squares = places.middles // (2 * window)
    rows = zip(places.classes.tolist(), places.strokes.tolist(), squares.tolist(), strict=True)
    return numbered(stroke if n_strokes[name] > 1 else tuple(square) for name, stroke, square in rows)


def painted_training_samples(
    image: Any,
    labels: Any,
    window: int,
    seed: int,
    *,
    features: str | Sequence[str] | None = None,
    columns: Sequence[str] | None = None,
    masks: Any = None,
    **options: Any,
) -> PaintedSamples:
    """Check the options, and measure windows about the painted places of one image."""
    names = [] if columns is None else list(map(str, columns))
    request = request_for(features, names or None, options)
    if request.tile:
        raise InputError("tile does not go with painted labels, which are measured in windows; set the window instead")
    mask_value = request.mask_value
    return painted_samples(
        image, labels, request, window=window, columns=names, mask=masks, mask_value=mask_value, seed=seed
    )
