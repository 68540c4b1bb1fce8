"""Tables of features."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import closing
from functools import lru_cache
from itertools import chain
from typing import TYPE_CHECKING, Any, NamedTuple

from texturekit._core.parallel import using_jobs
from texturekit.dataset.dataset import Dataset
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import MeasuredRows, measure_rows, region_names
from texturekit.dataset.origins import attach_origins
from texturekit.dataset.running.runner import OnFailure, Rows, Runner
from texturekit.features.request import Request
from texturekit.features.signatures import takes_options
from texturekit.io.atomic import PathLike
from texturekit.io.images.opening import is_path
from texturekit.io.tables.writing import Cell, Row, write_table

if TYPE_CHECKING:
    import pandas as pd


@takes_options()
def extract(
    images: Any,
    features: str | Sequence[str] | None = None,
    *,
    masks: Any = None,
    regions: Any = None,
    pyradiomics: PathLike | Mapping[str, Any] | None = None,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: bool | int = False,
    on_failure: OnFailure | None = None,
    **options: Any,
) -> "pd.DataFrame":
    """Measure images, and return a table with a named column for each feature.

    Parameters
    ----------
    images : list of arrays or paths, or path
        The images, or one file, folder or manifest of them.
    pyradiomics : path or dict, optional
        A pyradiomics parameter file, or its content. The columns and values are then those of pyradiomics 3.0.1,
        and `features` and the options of measuring are refused.

    Returns
    -------
    pandas.DataFrame
        A row for each image, region or tile. The index holds the image's place in the list, or its path where
        `images` is a path, and then `region` and `tile` where they apply. The table remembers each row's image, so
        that `evaluate` and `select` keep copies and groups together.

    Raises
    ------
    InputError
        If an image cannot be measured, and there is no `on_failure`.

    Examples
    --------
    >>> import numpy as np
    >>> stripes = np.tile([0, 0, 255, 255], (16, 4))
    >>> table = extract([stripes, stripes.T], "haralick", levels=2)
    >>> table["original_contrast_0@levels=2"].round(2).tolist()
    [0.47, 0.0]
    """
    import pandas as pd

    runner = _measuring_by(pyradiomics, Runner(executor, cache, on_failure), features, options)
    request = Request.of(features, **options)
    dataset = load_dataset(images, request=request, masks=masks, regions=regions, batch_file=pyradiomics is not None)
    with using_jobs(jobs):
        rows = measure_rows(dataset, request, runner, keep_empty=True)
    # A view, so that naming one table's columns names no other's.
    columns = _column_index(rows.settings.names).view()
    table = pd.DataFrame(rows.values, _row_index(rows, by_path=is_path(images)), columns, copy=False)
    attach_origins(table, rows.without_arrays().as_dataset)
    return table


def _row_index(rows: MeasuredRows, by_path: bool) -> "pd.Index":
    import pandas as pd

    positions = rows.positions
    origins = rows.origins
    paths = rows.dataset.paths if by_path else []
    levels: dict[str, list[Any]] = (
        {"path": [paths[position] for position in positions]} if by_path else {"image": positions}
    )
    if regions := region_names(origins):
        levels["region"] = regions
    if rows.request.tile:
        levels["tile"] = [origin.tile for origin in origins]
    if len(levels) > 1:
        return pd.MultiIndex.from_arrays(list(levels.values()), names=list(levels))
    if by_path:
        return pd.Index(levels["path"], name="path")
    return (
        pd.RangeIndex.from_range(range(len(positions))) if len(positions) == len(rows.dataset) else pd.Index(positions)
    )


def _measuring_by(pyradiomics: Any, runner: Runner, features: Any, options: Mapping[str, Any]) -> Runner:
    """Return a runner that follows the pyradiomics parameters, if there are any."""
    if pyradiomics is None:
        return runner
    from texturekit.pyradiomics.running import with_pyradiomics

    return with_pyradiomics(runner, pyradiomics, features, options)


@lru_cache(maxsize=16)
def _column_index(names: tuple[str, ...]) -> "pd.Index":
    """Building it takes longer than measuring a small image."""
    import pandas as pd

    return pd.Index(names)


class Written(NamedTuple):
    n_images: int
    n_rows: int
    n_features: int


def write_features(
    inputs: Sequence[PathLike],
    output: PathLike,
    runner: Runner,
    features: str | None = None,
    *,
    masks: PathLike | None = None,
    regions: PathLike | None = None,
    group_by: str | None = None,
    pyradiomics: PathLike | None = None,
    **options: Any,
) -> Written:
    """`extract`, streamed to a CSV or Parquet file in bounded memory. Each row starts with what is known of it."""
    runner = _measuring_by(pyradiomics, runner, features, options)
    request = Request.of(features, **options)
    dataset = load_dataset(
        inputs,
        request=request,
        masks=masks,
        regions=regions,
        group_by=group_by,
        expand=True,
        batch_file=pyradiomics is not None,
    )
    n_images = 0
    n_rows = 0

    def rows(parts: Iterator[Rows]) -> Iterator[Row]:
        nonlocal n_images, n_rows
        latest = -1
        for part in parts:
            n_images += part.position != latest
            n_rows += len(part.values)
            latest = part.position
            yield from zip(_leading_cells(part, leading, named_regions), part.values, strict=True)

    # With thumbnails, what is cached also serves a later `evaluate`.
    with closing(runner.measure(dataset, request, thumbnails=bool(runner.cache))) as stream:
        first = next(stream)
        leading = _leading_names(dataset, first)
        named_regions = any(origin.name for origin in first.origins)
        write_table(output, leading, first.settings.names, rows(chain([first], stream)))
    return Written(n_images, n_rows, len(first.settings.names))


def _leading_names(dataset: Dataset, first: Rows) -> list[str]:
    """A manifest's other columns stand before the features, which is how a reader tells the two apart."""
    present = {
        "path": True,
        "label": dataset.has("label") or any(origin.label for origin in first.origins),
        "group": dataset.has("group"),
        "split": dataset.has("split"),
        "region": first.origins[0].region is not None,
        "tile": bool(first.origins[0].tile),
    }
    own = [name for name, there in present.items() if there]
    taken = {*own, *first.settings.names}
    return own + [name for name in dataset.notes if name.lower() not in taken]


def _leading_cells(part: Rows, names: list[str], named_regions: bool) -> Iterator[list[Cell]]:
    source = part.source
    cells: dict[str, Cell] = {**(source.notes or {}), "path": source.image, "group": source.group}
    cells["split"] = source.split or cells.get("split", "")
    for origin in part.origins:
        cells["label"] = origin.label or source.label
        if origin.region is not None:
            cells["region"] = (origin.name or str(origin.region)) if named_regions else origin.region
        if origin.tile:
            cells["tile"] = origin.tile
        yield [cells.get(name, "") for name in names]
