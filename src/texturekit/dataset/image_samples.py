"""Samples from images, by measuring them."""

import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.numbering import numbered
from texturekit.dataset.running.runner import Rows, Runner, source_name
from texturekit.dataset.samples import Samples
from texturekit.dataset.zoom import zooms_for
from texturekit.features.request import Request
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source

_NO_VALUES = np.empty((0, 0))


def measure_samples(
    sources: Sequence[Source], request: Request, runner: Runner, thumbnails: bool = True, keep_empty: bool = False
) -> Samples:
    """A row's `source` is its image's position in `sources`. Its target is its polygon's class or its image's label.

    Rows with no value at all are dropped, unless `keep_empty`.
    """
    parts: list[Rows] = []
    values = bytearray()  # grows in place, where joining the parts at the end would hold every row twice
    with closing(runner.measure(sources, request, thumbnails)) as stream:
        for rows in stream:
            if keep_empty or not math.isnan(rows.values[0, 0]) or not _is_empty(rows.values).all():
                values += rows.values.data
                parts.append(rows._replace(values=_NO_VALUES))
            elif rows.origins[0].region is None:
                runner.fail(source_name(rows.source, rows.position), "too few of its pixels count to measure it")
    if not parts:
        raise InputError("none of the images could be measured")
    samples = _collected(np.frombuffer(values).reshape(-1, len(parts[0].settings.columns)), parts, sources, request)
    empty = _is_empty(samples.values)
    return samples if keep_empty or not empty.any() else samples.take(~empty)


def _is_empty(values: np.ndarray) -> np.ndarray:
    empty = np.isnan(values[:, 0])
    if empty.any():
        empty[empty] = np.isnan(values[empty]).all(axis=1)
    return empty


def _collected(values: np.ndarray, parts: list[Rows], sources: Sequence[Source], request: Request) -> Samples:
    counts = [len(part.origins) for part in parts]
    positions = np.repeat([part.position for part in parts], counts)
    own = [sources[position] for position in positions.tolist()]
    origins = list(chain.from_iterable(part.origins for part in parts))
    forms = [part.form for part in parts]
    if request.tile:
        forms = [form._replace(shape=tuple(min(side, request.tile) for side in form.shape)) for form in forms]
    labels = [origin.label or source.label for origin, source in zip(origins, own, strict=True)]
    has_regions = any(origin.region is not None for origin in origins)
    has_paths = all(is_path(source.image) for source in sources)
    return Samples.of(
        values,
        parts[0].settings.columns,
        positions,
        target=np.array(labels) if any(labels) else None,
        item=numbered(zip(positions.tolist(), (origin.region for origin in origins), strict=True)),
        in_test=np.array([source.split == "test" for source in own]),
        paths=[os.fspath(source.image) for source in own] if has_paths else [],
        region=[origin.name or origin.region or "" for origin in origins] if has_regions else [],
        tile=[origin.tile for origin in origins] if request.tile else [],
        group=[source.group for source in own] if any(source.group for source in sources) else [],
        forms=[form for form, count in zip(forms, counts, strict=True) for _ in range(count)],
        notes={name: [source.notes.get(name, "") for source in own] for name in sources[0].notes or ()},
        settings=parts[0].settings,
        request=request,
        sources=sources,
        thumbnails=_thumbnails(parts, len(sources)),
    )


def _thumbnails(parts: list[Rows], count: int) -> np.ndarray | None:
    first = parts[0].thumbnail
    if first is None:
        return None
    thumbnails = np.zeros((count, *first.shape), first.dtype)
    for part in parts:
        thumbnails[part.position] = part.thumbnail
    return thumbnails


def with_zoomed_copies(samples: Samples, runner: Runner) -> Samples:
    """Append rows for zoomed copies of the training images, where the features gain from them."""
    if samples.request is None or samples.settings is None or not samples.forms or len(samples.forms[0].shape) > 2:
        return samples
    zooms = zooms_for(samples.settings, int(np.count_nonzero(~samples.in_test)))
    if not zooms:
        return samples
    blank = [""] * len(samples)
    keys = zip(samples.source.tolist(), samples.region or blank, samples.tile or blank, strict=True)
    row_of = {key: row for row, key in enumerate(keys) if not samples.in_test[row]}
    used = np.unique(samples.source[~samples.in_test]).tolist()
    quietly = replace(runner, on_failure=lambda path, reason: None)  # the image itself has its row
    originals: list[int] = []
    values = []
    with closing(quietly.measure([samples.sources[number] for number in used], samples.request, zooms=zooms)) as stream:
        for part in stream:
            rows = np.array(
                [row_of.get((used[part.position], o.name or o.region or "", o.tile), -1) for o in part.origins]
            )
            wanted = (rows >= 0) & ~_is_empty(part.values)
            originals += rows[wanted].tolist()
            values.append(part.values[wanted])
    if not originals:
        return samples
    copies = replace(samples, values=samples.values[:, :0]).take(np.array(originals))
    copies = replace(copies, values=np.concatenate(values), columns=samples.settings.columns).only(samples.names)
    return samples.followed_by(replace(copies, zoomed=np.ones(len(copies), bool)))
