"""The rows that predict writes, for images or for feature tables."""

import os
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager

import numpy as np

from texturekit._core.columns import find_columns
from texturekit._core.errors import InputError
from texturekit._core.parallel import batches
from texturekit.cli.console import notice
from texturekit.cli.job import Job
from texturekit.data.dataset import table_features
from texturekit.estimators.model import Model
from texturekit.image.image import Form
from texturekit.io.sources import Sources
from texturekit.io.tables.reading import Table, is_table, read_table
from texturekit.io.tables.writing import Row
from texturekit.learn.rows import as_values

COLUMNS = ("path", "prediction", "probability", "unfamiliar")
_Input = tuple[str, np.ndarray, Form | None]
"""A name, the model's columns, and the image's form if there is an image."""


@contextmanager
def predictions(
    job: Job, model: Model, inputs: Sequence[str], mask: str | None, output: str | None
) -> Iterator[Iterator[Row]]:
    items = [read_table(path, model.columns) if is_table(path) and os.path.isfile(path) else path for path in inputs]
    tables = [item for item in items if isinstance(item, Table) and _stands_in_for_images(item, model)]
    if tables:
        if len(tables) < len(items):
            raise InputError("give either feature tables or images, not both at once")
        yield _classify(job, model, _table_rows(tables, model), alone=False)
        return
    settings = model.image_settings()
    sources = Sources(items, mask, series=len(model.shape or ()) == 3)
    with job.measured(sources, settings, output) as measured:
        rows = ((source.image, model.inputs(one.values)[0], one.form) for source, one in measured)
        yield _classify(job, model, rows, alone=len(sources) == 1)


def _stands_in_for_images(table: Table, model: Model) -> bool:
    has_columns = {name.lower() for name in table.names} >= {name.lower() for name in model.columns}
    return has_columns or model.settings is None or "path" not in table.text or "region" in table.text


def _table_rows(tables: Iterable[Table], model: Model) -> Iterator[_Input]:
    for table in tables:
        values, names = table_features(table)
        paths = table.text.get("path") or [f"row {row}" for row in table.rows]
        if "region" in table.text:
            paths = [f"{path}#{region}" for path, region in zip(paths, table.text["region"], strict=True)]
        for path, row in zip(paths, as_values(values[:, find_columns(model.columns, names)]), strict=True):
            yield path, row, None


def _classify(job: Job, model: Model, inputs: Iterable[_Input], alone: bool) -> Iterator[Row]:
    count = flagged = 0
    for batch in batches(inputs, 512):
        names, values, forms = zip(*batch, strict=True)
        rows = np.stack(values)
        refused = model.refusals(rows, forms if forms[0] else None)
        for row, (chances, flag) in enumerate(
            zip(model.probabilities(rows), model.unfamiliar(rows).tolist(), strict=True)
        ):
            if row in refused:
                job.fail(names[row], refused[row], alone)
            else:
                count, flagged = count + 1, flagged + flag
                yield (names[row], model.classes[chances.argmax()], round(float(chances.max()), 6), flag), np.empty(0)
    if not count:
        raise InputError("none of the images could be used")
    if flagged:
        notice(f"{flagged:,} of {count:,} resemble nothing in training; see the unfamiliar column")
