"""The table of predictions, streamed from images or from tables of features."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import batches
from texturekit.dataset.columns import Wanted
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.numbering import numbered
from texturekit.dataset.running.runner import Runner
from texturekit.features.request import Request
from texturekit.io.tables.writing import Cell
from texturekit.models.applying import MOST_TILES, Scored, refused_rows, score_images
from texturekit.models.model import FeatureModel, Predictions, known_cells, known_columns, with_known_columns
from texturekit.segment.model import PixelModel

log = logging.getLogger("texturekit")

_BATCH_ROWS = 512  # enough to spread the cost of a call to the model


class _Item(NamedTuple):
    """An image or a region. `scores` ends in the share of its tiles that are unfamiliar."""

    path: str
    region: Cell
    scores: np.ndarray | None
    known: dict[str, str]


class _Items(NamedTuple):
    items: Iterator[_Item]
    has_regions: bool
    known_names: list[str]


@contextmanager
def predictions(
    model: FeatureModel | PixelModel,
    inputs: Sequence[str],
    runner: Runner,
    masks: Any = None,
    regions: Any = None,
    **options: Any,
) -> Iterator[Predictions]:
    """The rows are computed as they are read, inside this block. `options` say how to read the images."""
    if isinstance(model, PixelModel):
        from texturekit.segment.predicting import score_pixels

        dataset = load_dataset(inputs, request=model.request(**options), masks=masks, regions=regions, expand=True)
        with closing(score_pixels(model, dataset, runner, **options)) as scored:
            yield _table(model, _image_items(scored, dataset))
        return
    request = model.inputs.request(**{"mask_value": None, **options}) if model.inputs.settings else Request.of()
    wanted = Wanted(model.inputs.names)
    dataset = load_dataset(inputs, request=request, wanted=wanted, masks=masks, regions=regions, expand=True)
    model.inputs.check_bands(dataset)
    if dataset.values is not None:
        items = _table_items(dataset, dataset.values, model, runner)
        yield _table(model, _Items(items, bool(dataset["region"]), known_columns(dataset)))
        return
    with closing(score_images(model.inputs, partial(_scores, model), dataset, runner, **options)) as scored:
        yield _table(model, _image_items(scored, dataset))


def _scores(model: FeatureModel, values: np.ndarray) -> np.ndarray:
    return np.column_stack([model.scores(values), model.unfamiliar(values)])


def _image_items(scored: Iterator[Scored], dataset: Dataset) -> _Items:
    first = next(scored, None)
    if first is None:
        raise InputError("none of the images could be used")
    named_regions = bool(first.origin.name)  # a column of a Parquet file cannot mix names and numbers

    def items() -> Iterator[_Item]:
        for source, origin, scores in chain([first], scored):
            region = origin.name or str(origin.region) if named_regions and origin.region else origin.region
            yield _Item(source.image, region, scores, known_cells(source, origin.label))

    return _Items(items(), dataset.has("regions"), known_columns(dataset, bool(first.origin.label)))


def _table_items(dataset: Dataset, values: np.ndarray, model: FeatureModel, runner: Runner) -> Iterator[_Item]:
    """Score a feature table's rows. Those of one image's tiles get one answer."""
    regions: Sequence[Cell] = dataset["region"] or [None] * len(dataset)
    items = numbered(zip(dataset["source"], regions, strict=True)) if dataset["tile"] else np.arange(len(dataset))
    refused = refused_rows(model.inputs, values)
    usable = np.ones(len(items), bool)
    usable[list(refused)] = False
    counts = np.bincount(items, usable)
    scores = _scores(model, model.inputs.with_covariates(values, dataset.notes))
    totals = np.zeros((len(counts), scores.shape[1]))
    np.add.at(totals, items[usable], scores[usable])
    first_rows = np.unique(items, return_index=True)[1].tolist()
    for item, (row, source) in enumerate(zip(first_rows, dataset.take(first_rows), strict=True)):
        path = dataset.row_name(row)
        if counts[item] or (regions[row] and np.isnan(values[row]).all()):
            yield _Item(path, regions[row], totals[item] / counts[item] if counts[item] else None, known_cells(source))
        else:
            runner.fail(f"{path}#{regions[row]}" if regions[row] else path, refused[row])


def _table(model: FeatureModel | PixelModel, found: _Items) -> Predictions:
    header = ["path", *["region"] * found.has_regions, *model.answer_names, "unfamiliar"]
    return Predictions(with_known_columns(header, found.known_names), _rows(model, found))


def _rows(model: FeatureModel | PixelModel, found: _Items) -> Iterator[list[Cell]]:
    no_answer: list[Cell] = [None] * (len(model.answer_names) + 1)
    count = 0
    unfamiliar = 0
    unmeasured = 0
    for batch in batches(found.items, _BATCH_ROWS):
        answers = iter(_answers(model, [item.scores for item in batch if item.scores is not None]))
        for item in batch:
            answer = no_answer if item.scores is None else next(answers)
            count += 1
            unfamiliar += answer[-1] is True
            unmeasured += item.scores is None
            known = [item.known.get(name, "") for name in found.known_names]
            yield [item.path, *[item.region] * found.has_regions, *answer, *known]
    if not count:
        raise InputError("none of the rows could be used")
    if unmeasured:
        log.warning(
            "%s of %s regions are too small to measure, and have no prediction", f"{unmeasured:,}", f"{count:,}"
        )
    if unfamiliar:
        log.warning("%s of %s resemble nothing in training; see the unfamiliar column", f"{unfamiliar:,}", f"{count:,}")


def _answers(model: FeatureModel | PixelModel, rows: list[np.ndarray]) -> Iterable[Sequence[Cell]]:
    if not rows:
        return []
    scores = np.array(rows)
    flags = (scores[:, -1] > MOST_TILES).tolist()
    return zip(*model.answers(scores[:, :-1]), flags, strict=True)
