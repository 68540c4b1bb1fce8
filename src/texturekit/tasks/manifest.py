"""Write a `Dataset` as a table that says all that was inferred, and that reads back as the same dataset."""

import os
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit.dataset.columns import Wanted
from texturekit.dataset.dataset import Dataset, is_empty
from texturekit.dataset.inference import NO_GROUPS, Task, load_dataset
from texturekit.dataset.targets import NoTargets
from texturekit.features.request import Request
from texturekit.io.sources import MaskValue
from texturekit.io.tables.writing import write_table


def write_manifest(
    data: str,
    output: str | None,
    *,
    defects: bool = False,
    target: str | None = None,
    columns: list[str] | None = None,
    group_by: str | None = None,
    volume: bool = False,
    mask_value: MaskValue = None,
    **loading: Any,
) -> Dataset:
    """Write the table to `output`, or to stdout. Rows that a task would leave out are in it, with the reason."""
    if defects and target:
        raise InputError("target does not go with defects; leave one out")
    request = Request.of(volume=volume, mask_value=mask_value)
    task: Task = "defects" if defects else "numbers" if target else "classes"
    loading |= {"request": request, "wanted": Wanted(columns), "target": target, "group_by": group_by}
    try:
        dataset = load_dataset(data, task=task, **loading)
    except NoTargets:  # the table is then one to fill in
        dataset = load_dataset(data, **loading)
        dataset = dataset.with_cells(label=dataset.filled("label"))
    if group_by == NO_GROUPS:  # with no column, they would be inferred again
        dataset = dataset.with_cells(group=[dataset.row_name(row) for row in range(len(dataset))])
        dataset = dataset.noting(groups="the images' names")
    if mask_value is not None:
        mask_values = [mask_value if is_empty(own) else own for own in dataset.filled("mask_value")]
        dataset = dataset.with_cells(mask_value=mask_values)

    rows = dataset.with_left_out()
    table = _columns(rows, target or "label", os.path.dirname(output or ""))
    values = np.empty((len(rows), 0)) if rows.values is None else rows.values
    cells = zip(*table.values(), strict=True) if table else [()] * len(rows)
    write_table(output, list(table), [column.name for column in rows.columns], zip(cells, values, strict=True))
    return dataset


def _columns(dataset: Dataset, target: str, folder: str) -> dict[str, list[Any]]:
    """Return the table's columns. Paths start from its own folder."""

    def relative(path: Any) -> str:
        if is_empty(path):
            return ""
        return str(path) if os.path.isabs(path) else os.path.relpath(path, folder or os.curdir).replace(os.sep, "/")

    table: dict[str, list[Any]] = {}
    if dataset["stack"]:
        table = {name: list(map(relative, paths)) for name, paths in dataset.notes.items() if name.startswith("path:")}
    elif dataset["image"]:
        sources = (dataset.source(row) for row in range(len(dataset)))
        table["path"] = [relative(source and source.image) for source in sources]
    if dataset["label"]:
        table[target] = [None if is_empty(label) else label for label in dataset["label"]]
    for name in ("group", "split", "region", "tile", "mask_value"):
        if dataset.has(name):
            table[name] = ["" if is_empty(cell) else str(cell) for cell in dataset[name]]
    for name in ("mask", "regions", "defect_mask"):
        if dataset.has(name):
            table[name] = list(map(relative, dataset[name]))
    for name, notes in dataset.notes.items():
        if name not in table:
            table[name] = notes
        elif name == "label":  # the classes came from another column
            table["input_label"] = notes
    return table
