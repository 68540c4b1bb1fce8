"""Applying a model to images or to rows of features. `predict` and the estimators both come here."""

from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import closing
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.dataset import Dataset, is_unmeasured
from texturekit.dataset.running.pieces import Origin
from texturekit.dataset.running.runner import Rows, Runner, source_name
from texturekit.io.sources import Source
from texturekit.models.inputs import ModelInputs

Score = Callable[[np.ndarray], np.ndarray]
"""Takes rows of a model's columns, and gives each a row of numbers."""

MOST_TILES = 0.5  # an image is flagged if more than this share of its tiles are
_BATCH_ROWS = 512  # enough to spread the cost of a call to the model
_GREY = "it is grey, and the model relies on colour; train on grey images to use grey ones"


class Scored(NamedTuple):
    """An image or one of its regions, with the mean scores of its tiles. A region too small to measure has None."""

    source: Source
    origin: Origin
    scores: np.ndarray | None


class _Row(NamedTuple):
    part: Rows
    origin: Origin
    scores: np.ndarray | None
    colourless: bool


def score_images(
    inputs: ModelInputs, score: Score, sources: Dataset, runner: Runner, **options: Any
) -> Generator[Scored, None, None]:
    """In order, and in bounded memory. An image that the model cannot take goes to `runner.fail`."""
    if "mask_value" in inputs.options and all(source.mask is None for source in sources):
        options["mask_value"] = None  # that of training, which holds only where there are masks again
    request = inputs.request(**options)
    inputs.with_covariates(np.empty((len(sources), 0)), sources.notes)  # refuses bad ones before any work
    with closing(runner.measure(sources, request, unfit=inputs.unfit)) as parts:
        for position, rows in groupby(_scored_rows(inputs, score, parts), lambda row: row.part.position):
            try:
                yield from _pooled(inputs, rows)
            except _Refusal as refusal:
                runner.fail(source_name(refusal.source, position), refusal.reason, alone=len(sources) == 1)


def refused_rows(inputs: ModelInputs, values: np.ndarray) -> dict[int, str]:
    """The rows of a table that the model cannot take, and why."""
    refused = {}
    if inputs.needs_colour:
        refused = dict.fromkeys(np.flatnonzero(inputs.colourless(values)).tolist(), _GREY)
    return refused | dict.fromkeys(np.flatnonzero(is_unmeasured(values)).tolist(), "all its features are missing")


class _Refusal(InputError):
    def __init__(self, source: Source, reason: str) -> None:
        self.source = source
        self.reason = reason


def _pooled(inputs: ModelInputs, rows: Iterable[_Row]) -> Iterator[Scored]:
    """From the rows of one image, an answer for the whole of it or for each region."""
    for region, tiles in groupby(rows, lambda row: row.origin.region):
        total: Any = 0
        count = 0
        colourless = True
        for row in tiles:
            if row.scores is not None:
                total = total + row.scores
                count += 1
                colourless &= row.colourless
        source = row.part.source
        form = row.part.form
        if region is None and not count:
            raise _Refusal(source, "too few of its pixels count to measure it")
        # One region of a colour image may well be colourless.
        if inputs.needs_colour and (form.channels.kind == "grey" or (region is None and colourless)):
            raise _Refusal(source, _GREY)
        yield Scored(source, row.origin, total / count if count else None)


def _scored_rows(inputs: ModelInputs, score: Score, parts: Iterable[Rows]) -> Iterator[_Row]:
    for batch in _batches(parts):
        values = np.concatenate([inputs.select(part.values) for part in batch])
        names = batch[0].source.notes if inputs.covariates else ()
        notes = {name: [part.source.notes[name] for part in batch for _ in part.origins] for name in names}
        facts = zip(
            score(inputs.with_covariates(values, notes)),
            is_unmeasured(values).tolist(),
            inputs.colourless(values).tolist(),
            strict=True,
        )
        for part in batch:
            for origin, (scores, empty, colourless) in zip(part.origins, facts, strict=False):
                yield _Row(part, origin, None if empty else scores, colourless)


def _batches(parts: Iterable[Rows]) -> Iterator[list[Rows]]:
    batch: list[Rows] = []
    size = 0
    for part in parts:
        batch.append(part)
        size += len(part.values)
        if size >= _BATCH_ROWS:
            yield batch
            batch = []
            size = 0
    if batch:
        yield batch
