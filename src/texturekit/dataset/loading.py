"""From a `Dataset` to `Samples`: measure its images or take its features, and find what must stay together."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset.columns import Wanted, any_found
from texturekit.dataset.covariates import find_covariates
from texturekit.dataset.dataset import TEST, Dataset, is_unmeasured
from texturekit.dataset.groups import keep_together
from texturekit.dataset.inference import Task, load_dataset
from texturekit.dataset.numbering import numbered
from texturekit.dataset.running.pieces import Origin
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.samples import Samples
from texturekit.dataset.zoom import zooms_for
from texturekit.features.names import settings_for_columns
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import ORIGINAL, Settings
from texturekit.image.image import Form

log = logging.getLogger("texturekit")

_READING_ALONE = {"volume", "channel_axis", "voxel_size"}  # options that a table's columns cannot show


def load_samples(
    data: Any,
    y: Any = None,
    *,
    task: Task | None = "classes",
    features: str | Sequence[str] | Settings | None = None,
    default_features: str | None = None,
    columns: Sequence[str] | None = None,
    strict: bool = True,
    masks: Any = None,
    regions: Any = None,
    target: str | None = None,
    class_column: str | None = None,
    groups: Any = None,
    group_by: str | None = None,
    covariates: Sequence[str] | str | None = None,
    test: Any = None,
    training: bool = False,
    zoom: bool = False,
    copies: bool = True,
    overlaps: bool = True,
    folder_labels: bool = True,
    runner: Runner | None = None,
    **options: Any,
) -> Samples:
    """Load a dataset as `load_dataset` does, and return its rows of features with their groups and copies.

    A table must hold the `features` named if `strict`, and need not hold the `default_features`. `zoom` adds zoomed
    copies of the training images. The search for `overlaps` is slow, and only splits need it.
    """
    columns = None if columns is None or not len(columns) else list(map(str, columns))
    request = request_for(default_features if features is None else features, columns, options)
    is_named = features is not None or bool(checked_options(options).keys() - _READING_ALONE)
    names = [covariates] if isinstance(covariates, str) else [] if covariates is None else list(covariates)
    dataset = load_dataset(
        data,
        y,
        request=request,
        task=task,
        wanted=Wanted(columns, request if is_named else None, strict),
        masks=masks,
        regions=regions,
        target=target,
        class_column=class_column,
        groups=groups,
        group_by=group_by,
        covariates=names,
        test=test,
        training=training,
        expand=task is None,
        folder_labels=folder_labels,
    )
    joined = find_covariates(names, dataset.notes)
    runner = runner or Runner()
    if dataset.values is None:
        samples = measure_samples(dataset, request, runner).only(columns)
    else:
        samples = _table_samples(dataset)
        if copies:
            samples = replace(samples, thumbnails=_signatures(samples, request, runner))
    if task == "classes":
        _check_classes(samples)
    samples = keep_together(replace(samples, numeric=task == "numbers"), copies, overlaps)
    if zoom and task == "classes":  # zooming would change a target such as a grain size
        samples = with_zoomed_copies(samples, runner)
    return samples.with_covariates(joined)


def request_for(features: Any, columns: Sequence[str] | None, options: dict[str, Any]) -> Request:
    """Return what to measure. Columns that are all ours say so themselves, and then only their families are."""
    if isinstance(features, Settings):
        return Request.for_settings(features, **options)
    settings = None if columns is None else settings_for_columns(columns)
    if settings is None:
        return Request.of(features, **options)
    given = checked_options(options)
    if "filters" in given:  # a wavelet stands for all its bands, and the columns may need only some filters
        asked = replace(settings, filters=given["filters"])
        if any(set(settings.filters or [ORIGINAL]) <= set(asked.for_axes(axes).filters or ()) for axes in (2, 3)):
            del given["filters"]
    for name in given.keys() & settings.options.keys() - {"band"}:
        if given[name] != settings.options[name]:
            raise InputError(f"the columns' names say that {name} is {settings.options[name]}; leave {name} out")
    if settings.bands:  # their names say which
        given.pop("band", None)
    return Request.for_settings(settings, **given)


class _Part(NamedTuple):
    """Some rows of the image at `position`, without their values."""

    position: int
    origins: Sequence[Origin]
    form: Form
    thumbnail: np.ndarray | None


class MeasuredRows(NamedTuple):
    """The features of a dataset's images, and all that is needed to make `Samples` of them later.

    `has_sizes` says whether masks or regions decided how much was measured.
    """

    values: np.ndarray
    parts: list[_Part]
    settings: Settings
    request: Request
    dataset: Dataset
    has_sizes: bool

    @property
    def positions(self) -> list[int]:
        """Each row's place in the dataset."""
        return [part.position for part in self.parts for _ in part.origins]

    @property
    def origins(self) -> list[Origin]:
        return list(chain.from_iterable(part.origins for part in self.parts))

    def without_arrays(self) -> Self:
        return self._replace(dataset=self.dataset.without_arrays())

    def as_dataset(self) -> Dataset:
        """Return the rows as the feature table that they make."""
        return _image_samples(self).as_dataset()


def measure_samples(
    dataset: Dataset, request: Request, runner: Runner, thumbnails: bool = True, keep_empty: bool = False
) -> Samples:
    """Measure a dataset's images, as `measure_rows` does. A row's target is its polygon's class, or its image's."""
    samples = _image_samples(measure_rows(dataset, request, runner, thumbnails, keep_empty))
    return samples if keep_empty else _without_unmeasured(samples, runner)


def measure_rows(
    dataset: Dataset, request: Request, runner: Runner, thumbnails: bool = True, keep_empty: bool = False
) -> MeasuredRows:
    """Measure a dataset's images.

    Unless `keep_empty`, the rows are to learn from: an image with no value at all fails, and a large image gives
    only a sample of its tiles.
    """
    parts: list[_Part] = []
    settings = None
    values = bytearray()  # grows in place, where joining the parts at the end would hold every row twice
    with closing(runner.measure(dataset, request, thumbnails, to_learn=not keep_empty)) as stream:
        for rows in stream:
            is_whole = rows.origins[0].region is None
            if keep_empty or not is_whole or not math.isnan(rows.values[0, 0]) or not is_unmeasured(rows.values).all():
                values += rows.values.data
                parts.append(_Part(rows.position, rows.origins, rows.form, rows.thumbnail))
                settings = rows.settings
            else:
                runner.fail(source_name(rows.source, rows.position), "too few of its pixels count to measure it")
    if settings is None:
        raise InputError("none of the images could be measured")
    has_sizes = dataset.has("mask") or dataset.has("regions") or any(hasattr(each, "mask") for each in dataset["image"])
    table = np.frombuffer(values).reshape(-1, len(settings.columns))
    return MeasuredRows(table, parts, settings, request, dataset, has_sizes)


def region_names(origins: Sequence[Origin]) -> list[Any]:
    """Return the name or the number of each row's region; an empty list if no row has one."""
    if all(origin.region is None for origin in origins):
        return []
    return [origin.name or origin.region or "" for origin in origins]


def _without_unmeasured(samples: Samples, runner: Runner) -> Samples:
    """Drop the rows that have no value. Each region that is left with no row is named, and counts as failed."""
    empty = is_unmeasured(samples.values)
    if not empty.any():
        return samples
    kept = samples.take(~empty)
    items, first_rows = np.unique(samples.item, return_index=True)
    lost = first_rows[~np.isin(items, kept.item)].tolist()
    if not lost:
        return kept
    advice = "--features glcm measures smaller ones"
    if not len(kept):
        raise InputError(f"every region is too small for these features; {advice}")
    names = list(map(samples.name, lost))
    for name in names if runner.on_failure else ():  # in Python, a few tiny cells must not stop a job
        runner.fail(name, "the region is too small for these features")
    log.warning("%s of %s regions are too small to measure: %s; %s", len(lost), len(items), listed(names), advice)
    if samples.target is not None and kept.target is not None and samples.dataset.target_kind == "classes":
        for label in np.setdiff1d(samples.target, kept.target).tolist():
            log.warning("the class %r has no region left, so it is neither learnt nor scored", label)
    left_out = (*samples.dataset.left_out, ("too small to measure", Dataset(len(names), {"image": names})))
    return replace(kept, dataset=replace(samples.dataset, left_out=left_out))


def _image_samples(measured: MeasuredRows) -> Samples:
    values, parts, settings, request, dataset, has_sizes = measured
    counts = [len(part.origins) for part in parts]
    rows = np.array(measured.positions)
    origins = measured.origins
    forms = [part.form for part in parts]
    if request.tile:
        forms = [form._replace(shape=tuple(min(side, request.tile) for side in form.shape)) for form in forms]
    facts = _facts(dataset, rows.tolist())
    # A number, or a class that the caller gave, is that of the whole image.
    if any(origin.label for origin in origins) and not dataset.overrules_polygons:
        labels = dataset.filled("label")
        facts["target"] = np.array([origin.label or labels[row] for origin, row in zip(origins, rows, strict=True)])
        if dataset.target_kind == "classes":
            facts["dataset"] = _with_classes_of_regions(dataset, [origin.label for origin in origins], rows.tolist())
    if has_sizes:
        facts["size"] = np.array([origin.size for origin in origins])
    if facts["paths"]:  # a manifest can list one image many times, each with another mask
        files = numbered(map(os.path.normpath, facts["paths"]))
        facts["copy_of"] = rows[np.unique(files, return_index=True)[1]][files]
    thumbnails = None
    if parts[0].thumbnail is not None:
        thumbnails = np.zeros((len(dataset), *parts[0].thumbnail.shape), parts[0].thumbnail.dtype)
        for part in parts:
            thumbnails[part.position] = part.thumbnail
    return Samples.of(
        values,
        settings.columns,
        rows,
        row=rows,
        item=numbered(zip(rows.tolist(), (origin.region for origin in origins), strict=True)),
        region=region_names(origins),
        tile=[origin.tile for origin in origins] if request.tile else [],
        forms=[form for form, count in zip(forms, counts, strict=True) for _ in range(count)],
        settings=settings,
        request=request,
        thumbnails=thumbnails,
        **facts,
    )


def _with_classes_of_regions(dataset: Dataset, classes: list[str], rows: list[int]) -> Dataset:
    """Note that the regions gave the classes, and say so where that overruled their images' labels."""
    labels = dataset.filled("label")
    source = dataset.inferred.get("target", "the images' labels")
    if any(own and str(labels[row]) not in ("", own) for own, row in zip(classes, rows, strict=True)):
        advice = "; to use that column, name it with --class-column" if dataset["row"] else ""
        names = listed(sorted(set(classes) - {""}))
        log.warning("the classes are the regions' own (%s), not those of %s%s", names, source, advice)
    return dataset.noting(target="the regions" if all(classes) else f"the regions, or else from {source}")


def _table_samples(dataset: Dataset) -> Samples:
    assert dataset.values is not None
    facts = _facts(dataset, None)
    source = numbered(dataset["source"]) if dataset["source"] else np.arange(len(dataset))
    if dataset["size"] and all(dataset["size"]):
        facts["size"] = np.array(dataset["size"])
    if dataset["tile"]:
        facts["item"] = numbered(zip(source.tolist(), dataset.filled("region"), strict=True))
    settings = settings_for_columns([column.name for column in dataset.columns])
    return Samples.of(
        dataset.values,
        dataset.columns,
        source,
        region=dataset["region"],
        tile=dataset["tile"],
        settings=settings,
        **facts,
    )


def _facts(dataset: Dataset, rows: list[int] | None) -> dict[str, Any]:
    """Return what a dataset knows of some of its rows, or of all, under the names that `Samples` has for it."""

    def pick(cells: list[Any]) -> list[Any]:
        return cells if rows is None or not cells else [cells[row] for row in rows]

    facts: dict[str, Any] = {
        "dataset": dataset if dataset.values is None else replace(dataset, values=np.empty((len(dataset), 0))),
        "paths": pick(dataset.paths),
        "group": pick(dataset["group"]),
        "notes": {name: pick(cells) for name, cells in dataset.notes.items()},
    }
    if dataset.has("label"):
        facts["target"] = np.array(pick(dataset["label"]))
    if dataset["split"]:
        facts["in_test"] = np.array(pick(dataset["split"])) == TEST
    return facts


def _signatures(samples: Samples, request: Request, runner: Runner) -> np.ndarray | None:
    """Sign the images behind a table's rows, for the search for copies. None if any of them is gone."""
    dataset = samples.dataset
    if not dataset["source"]:
        return None
    first_rows = np.unique(samples.source, return_index=True)[1].tolist()
    known = [dataset["signature"][row] for row in first_rows] if dataset["signature"] else [None]
    if all(signature is not None for signature in known):
        return np.array(known)
    if len(first_rows) < 2 or not any_found(dataset.paths, dataset.name):
        return None
    signatures, _ = runner.signatures([source for row in first_rows if (source := dataset.source(row))], request)
    return signatures if len(signatures) == len(first_rows) else None


def _check_classes(samples: Samples) -> None:
    """Refuse to go on if a class was lost in measuring, or if only one is left."""
    labels = set() if samples.target is None else set(samples.target.tolist())
    if not labels or "" in labels:
        raise InputError("some regions have no class; give polygons with a column of classes, or class folders")
    dataset = samples.dataset
    if os.path.isdir(dataset.name) and not samples.region:
        for source in dataset:
            if source.label not in labels and source.split != TEST and not source.fault:
                raise InputError(f"the class folder of {source.image} holds no usable image; add some, or move it away")
    if len(labels) == 1:
        raise InputError(f"there is only one class, {labels.pop()!r}; at least two are needed")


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
    with closing(quietly.measure(samples.dataset.take(used), samples.request, zooms=zooms)) as stream:
        for part in stream:
            rows = np.array(
                [row_of.get((used[part.position], o.name or o.region or "", o.tile), -1) for o in part.origins]
            )
            wanted = (rows >= 0) & ~is_unmeasured(part.values)
            originals += rows[wanted].tolist()
            values.append(part.values[wanted])
    if not originals:
        return samples
    copies = replace(samples, values=samples.values[:, :0]).take(np.array(originals))
    copies = replace(copies, values=np.concatenate(values), columns=samples.settings.columns).only(samples.names)
    return samples.followed_by(replace(copies, zoomed=np.ones(len(copies), bool)))
