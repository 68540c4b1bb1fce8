"""The table of predictions, streamed from images or from tables of features."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Executor
from contextlib import closing, contextmanager
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.columns import find_columns
from texturekit._core.errors import InputError
from texturekit._core.parallel import batches, using_jobs
from texturekit.dataset.numbering import numbered
from texturekit.dataset.running.runner import OnFailure, Runner
from texturekit.dataset.sources import find_sources
from texturekit.features.names import describe_columns
from texturekit.io.sources import Sources
from texturekit.io.tables.reading import Table, is_table, read_table
from texturekit.io.tables.writing import Cell
from texturekit.learn.base import as_values
from texturekit.models.applying import MOST_TILES, Scored, refused_rows, score_images
from texturekit.models.model import FeatureModel, Predictions, known_cells, known_columns, with_known_columns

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
    model: FeatureModel,
    inputs: Sequence[str],
    *,
    masks: str | None = None,
    regions: str | None = None,
    journal: Path | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: bool | int = False,
    on_failure: OnFailure | None = None,
    **options: Any,
) -> Iterator[Predictions]:
    """The rows are computed as they are read, inside this block. `options` say how to read the images."""
    runner = Runner(executor, cache, on_failure, journal)
    opened = [_opened(path, model) for path in inputs]
    needs_pixels = masks is not None or regions is not None
    tables = [item for item in opened if isinstance(item, Table) and _holds_features(item, model, needs_pixels)]
    with using_jobs(jobs):
        if not tables:
            sources = find_sources(opened, model.inputs.request(**{"mask_value": None, **options}), masks, regions)
            scored = score_images(model.inputs, partial(_scores, model), sources, runner, **options)
            with closing(scored):
                yield _table(model, _image_items(scored, sources, regions is not None))
        elif len(tables) < len(opened):
            raise InputError("give either feature tables or images, not both at once")
        elif needs_pixels:
            raise InputError("masks and regions need images, and this is a table of features")
        else:
            yield _table(model, _table_items(tables, model, runner))


def _opened(path: str, model: FeatureModel) -> str | Table:
    return read_table(path, model.inputs.names) if is_table(path) and os.path.isfile(path) else path


def _holds_features(table: Table, model: FeatureModel, needs_pixels: bool) -> bool:
    """A table that lacks the model's columns can still name images to measure, unless its rows are parts of them."""
    if model.inputs.settings is None or "path" not in table.text:
        return True
    if needs_pixels:
        return False
    has_columns = {name.lower() for name in table.names} >= {name.lower() for name in model.inputs.names}
    return has_columns or "region" in table.text or "tile" in table.others


def _scores(model: FeatureModel, values: np.ndarray) -> np.ndarray:
    return np.column_stack([model.scores(values), model.unfamiliar(values)])


def _image_items(scored: Iterator[Scored], sources: Sources, with_regions: bool) -> _Items:
    first = next(scored, None)
    if first is None:
        raise InputError("none of the images could be used")
    named_regions = bool(first.origin.name)  # a column of a Parquet file cannot mix names and numbers

    def items() -> Iterator[_Item]:
        for source, origin, scores in chain([first], scored):
            region = origin.name or str(origin.region) if named_regions and origin.region else origin.region
            yield _Item(source.image, region, scores, known_cells(source, origin.label))

    return _Items(items(), with_regions or sources.has_regions, known_columns(sources, bool(first.origin.label)))


def _table_items(tables: list[Table], model: FeatureModel, runner: Runner) -> _Items:
    known_names = [_known_names(table, model) for table in tables]
    items = (_items_of(table, names, model, runner) for table, names in zip(tables, known_names, strict=True))
    has_regions = any("region" in table.text for table in tables)
    return _Items(chain.from_iterable(items), has_regions, list(dict.fromkeys(chain.from_iterable(known_names))))


def _known_names(table: Table, model: FeatureModel) -> list[str]:
    """Every column but the features: the model's own, and any others that texturekit measures."""
    features = {table.names[position] for position in find_columns(model.inputs.names, table.names)}
    features |= {column.name for column in describe_columns(table.names) if column.family}
    roles = [role for role in ("label", "group", "split") if role in table.text]
    return roles + [name for name in table.others if name and name != "tile" and name not in features]


def _items_of(table: Table, known_names: list[str], model: FeatureModel, runner: Runner) -> Iterator[_Item]:
    """The rows of one image's tiles get one answer."""
    positions = find_columns(model.inputs.names, table.names)
    table.check_numbers(table.names[position] for position in positions)
    values = as_values(table.values.take(positions, axis=1))
    paths = table.text.get("path") or [f"row {row}" for row in table.rows]
    regions: Sequence[Cell] = table.text.get("region") or [None] * len(paths)
    items = numbered(zip(paths, regions, strict=True)) if "tile" in table.others else np.arange(len(paths))
    refused = refused_rows(model.inputs, values)
    usable = np.ones(len(items), bool)
    usable[list(refused)] = False
    counts = np.bincount(items, usable)
    scores = _scores(model, values)
    totals = np.zeros((len(counts), scores.shape[1]))
    np.add.at(totals, items[usable], scores[usable])
    known = table.notes(known_names)
    for item, row in enumerate(np.unique(items, return_index=True)[1].tolist()):
        if counts[item] or (regions[row] and np.isnan(values[row]).all()):
            pooled = totals[item] / counts[item] if counts[item] else None
            yield _Item(paths[row], regions[row], pooled, {name: cells[row] for name, cells in known.items()})
        else:
            runner.fail(f"{paths[row]}#{regions[row]}" if regions[row] else paths[row], refused[row])


def _table(model: FeatureModel, found: _Items) -> Predictions:
    header = ["path", *["region"] * found.has_regions, *model.answer_names, "unfamiliar"]
    return Predictions(with_known_columns(header, found.known_names), _rows(model, found))


def _rows(model: FeatureModel, found: _Items) -> Iterator[list[Cell]]:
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


def _answers(model: FeatureModel, rows: list[np.ndarray]) -> Iterable[Sequence[Cell]]:
    if not rows:
        return []
    scores = np.array(rows)
    flags = (scores[:, -1] > MOST_TILES).tolist()
    return zip(*model.answers(scores[:, :-1]), flags, strict=True)
