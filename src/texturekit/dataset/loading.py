"""The one way from a user's data to samples, for every task, in commands and in Python alike."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import takewhile
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.dataset.feature_tables import array_samples, frame_samples, is_feature_table, table_samples
from texturekit.dataset.image_samples import measure_samples, with_zoomed_copies
from texturekit.dataset.labels import as_classes, as_numbers, one_for_each
from texturekit.dataset.numbering import numbered
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.samples import Samples
from texturekit.dataset.sources import as_sources, find_sources
from texturekit.dataset.units import keep_together
from texturekit.features.names import settings_for_columns
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import Settings
from texturekit.io.images.opening import is_path
from texturekit.io.sources import Source, checked_input, match_groups, table_splits
from texturekit.io.tables.reading import Table, is_table, read_table

log = logging.getLogger("texturekit")


def load_samples(
    data: Any,
    y: Any = None,
    *,
    features: str | Sequence[str] | Settings | None = None,
    default_features: str | None = None,
    masks: Any = None,
    regions: Any = None,
    columns: Sequence[str] | None = None,
    groups: Any = None,
    group_by: str | None = None,
    target: str | None = None,
    numeric: bool = False,
    labelled: bool = True,
    test: Any = None,
    with_test: bool = True,
    zoom: bool = False,
    copies: bool = True,
    runner: Runner | None = None,
    **options: Any,
) -> Samples:
    """Measure or read `data`, and work out which of its rows must stay together.

    `data` is a folder, a manifest, a feature table (a file, a DataFrame or an array), or a list of images. Its targets
    are `y`; or else the column `target`, which holds numbers; or else its labels. `numeric` says that `y` holds
    numbers, and `labelled=False` that no target is needed. `test` is more data, or a pair of it and its `y`, for the
    test side of a fixed split. `with_test=False` leaves that side out. `zoom` adds zoomed copies to train on.
    A table must hold the `features` named, and need not hold the `default_features`.
    """
    columns = None if columns is None or not len(columns) else list(map(str, columns))
    request = request_for(default_features if features is None else features, columns, options)
    named = features is not None or bool(checked_options(options).keys() - {"volume", "channel_axis", "voxel_size"})
    loader = _Loader(request, named, columns, target, labelled, group_by, with_test, runner or Runner())
    samples = loader.load(data, y, masks, regions, groups)
    if test is not None:
        test_data, test_y = test if isinstance(test, tuple) else (test, None)
        samples = _with_test_side(samples, loader.load(test_data, test_y, *_paths(masks, regions)))
    if labelled:
        given = np.asarray(samples.target)
        if numeric or target:
            samples = replace(samples, target=as_numbers(given), numeric=True)
        else:
            in_folders = is_path(data) and os.path.isdir(data)
            samples = replace(samples, target=as_classes(given, typed=not in_folders))
    samples = keep_together(samples, copies)
    return with_zoomed_copies(samples, loader.runner) if zoom and loader.measured and not samples.numeric else samples


def request_for(features: Any, columns: Sequence[str] | None, options: dict[str, Any]) -> Request:
    """Columns that are all ours say themselves what to measure, and then only their families are."""
    if isinstance(features, Settings):
        return Request.for_settings(features, **options)
    settings = None if columns is None else settings_for_columns(columns)
    if settings is None:
        return Request.of(features, **options)
    given = checked_options(options)
    for name in given.keys() & settings.options.keys() - {"band"}:
        if given[name] != settings.options[name]:
            raise InputError(f"the columns' names say that {name} is {settings.options[name]}; leave {name} out")
    if settings.bands:  # their names say which
        given.pop("band", None)
    return Request.for_settings(settings, **given)


def _paths(*companions: Any) -> list[Any]:
    """A file or folder of masks serves the test side too. A list has one for each training image alone."""
    if any(item is not None and not is_path(item) for item in companions):
        raise InputError("lists of masks or regions cover only the training images; give manifests that name them")
    return list(companions)


@dataclass
class _Loader:
    """`named` says that the user named sets or options, which a table must then match."""

    request: Request
    named: bool
    columns: Sequence[str] | None
    target: str | None
    labelled: bool
    group_by: str | None
    with_test: bool
    runner: Runner
    measured: bool = False

    def load(self, data: Any, y: Any, masks: Any = None, regions: Any = None, groups: Any = None) -> Samples:
        if is_path(data):
            data = self._opened(os.fspath(data))
        asked = self.request if self.named else None
        needs_pixels = masks is not None or regions is not None
        if hasattr(data, "columns"):
            y = self._frame_target(data) if y is None else y
            groups = data["group"] if groups is None and "group" in data.columns and self.group_by is None else groups
        if not is_path(data) and is_feature_table(data, asked, self.target) and not (needs_pixels and _has_paths(data)):
            if needs_pixels:
                raise InputError("masks and regions need images, and this is a table of features")
            samples = self._from_table(data, asked, y is None)
            count = len(samples)
            rows = np.arange(count)
        else:
            samples = self._from_images(data, masks, regions, y is None)
            count = len(samples.sources)  # `y` and `groups` have an entry for each image, which its pieces share
            rows = samples.source
        if y is not None:
            samples = replace(samples, target=one_for_each(y, "labels", count)[rows])
        if groups is not None:
            names = one_for_each(groups, "groups", count)[rows].tolist()
            samples = replace(samples, group=names, grouped_by="the groups given")
        elif not isinstance(data, Table | str):
            samples = self._grouped_by_path(samples)
        if self.labelled and samples.target is None:
            raise InputError("there is nothing to predict: give y, or data that has labels")
        if not self.with_test and samples.in_test.any() and y is None:
            samples = samples.take(~samples.in_test)
        return _one_source_a_file(samples)

    def _opened(self, path: str) -> str | Table:
        if self.target and is_table(path) and os.path.isfile(path):
            return read_table(path, [self.target])
        return checked_input(path)

    def _frame_target(self, frame: Any) -> Any:
        if self.target and self.target not in frame.columns:
            raise InputError(f"no column is named {self.target!r}; there are {listed(list(map(str, frame.columns)))}")
        return frame.get(self.target or "label")

    def _from_table(self, data: Any, asked: Request | None, own_target: bool) -> Samples:
        if hasattr(data, "columns"):
            samples = frame_samples(data, self.columns, asked, self.target)
            if "split" in data.columns:
                return replace(samples, in_test=(data["split"] == "test").to_numpy())
            return samples
        if not isinstance(data, Table):
            return array_samples(data).only(self.columns)
        samples = table_samples(data, self.columns, asked, self.target, self.group_by)
        if own_target:
            samples = replace(samples, target=self._table_target(data))
        splits = table_splits(data)
        if not splits:
            return samples
        samples = replace(samples, in_test=np.array(splits) == "test")
        return samples.take(np.array(list(map(self._wants, splits)))) if own_target else samples

    def _wants(self, split: str) -> bool:
        """Beside both a training and a test side, a validation side is neither learnt nor scored."""
        return not self.labelled or (split != "validation" and (self.with_test or split != "test"))

    def _table_target(self, table: Table) -> np.ndarray | None:
        if self.target:
            return np.asarray(table.numbers(self.target))
        if self.labelled:
            return np.array(table.filled("label"))
        return np.array(table.text["label"]) if "label" in table.text else None

    def _from_images(self, data: Any, masks: Any, regions: Any, own_target: bool) -> Samples:
        self.measured = True
        if not isinstance(data, Table | str):
            return self._measure(as_sources(data, self.request, masks, regions, expand=not self.labelled))
        if self.target and not isinstance(data, Table):
            raise InputError(f"--target names a column, and {data} is no table; give a manifest with path and numbers")
        found = find_sources([data], self.request, masks, regions, self.group_by)
        sources = list(found)
        needs_labels = self.labelled and own_target and not self.target
        numbers = self._table_target(data) if isinstance(data, Table) and self.target and own_target else None
        if needs_labels and not any(source.regions for source in sources):
            if isinstance(data, Table):
                data.filled("label")
            sources = _in_class_folders(sources, data)
            found.check_classes()
        wanted = [not own_target or self._wants(source.split) for source in sources]
        samples = self._measure([source for source, keep in zip(sources, wanted, strict=True) if keep])
        if numbers is not None:
            samples = replace(samples, target=numbers[wanted][samples.source])
        elif needs_labels:
            if samples.target is None or "" in samples.target:
                raise InputError("some regions have no class; give polygons with a column of classes, or class folders")
            if not samples.region:
                found.check_classes(samples.target.tolist())
        return replace(samples, grouped_by=found.grouped_by)

    def _measure(self, sources: list[Source]) -> Samples:
        return measure_samples(sources, self.request, self.runner).only(self.columns)

    def _grouped_by_path(self, samples: Samples) -> Samples:
        """Paths in a list or a DataFrame are grouped as those of a folder are."""
        if self.group_by == "none":
            return replace(samples, group=[])
        if self.group_by is not None:
            if not samples.paths:
                raise InputError("group_by matches paths, and these rows have none; give groups instead")
            return replace(samples, group=match_groups(samples.paths, self.group_by), grouped_by="group_by")
        if samples.group or not samples.paths or samples.target is None:
            return samples
        return replace(samples, group=_subfolders(samples.paths, samples.target.tolist()), grouped_by="subfolders")


def _has_paths(data: Any) -> bool:
    return "path" in (data.text if isinstance(data, Table) else getattr(data, "columns", ()))


def _in_class_folders(sources: list[Source], data: str | Table) -> list[Source]:
    if isinstance(data, str) and not os.path.isdir(data):
        raise InputError(f"{data} is one file; give a folder with a subfolder for each class, a manifest or a table")
    if not any(source.label for source in sources):
        raise InputError(f"{data} has no class folders; put each class's images in a subfolder named after it")
    if loose := [source.image for source in sources if not source.label and not source.fault]:
        log.warning("passed over images outside any class folder: %s", listed(loose))
    return [source for source in sources if source.label or source.fault]


def _subfolders(paths: list[str], labels: list[Any]) -> list[str]:
    """Each path's subfolder, if they lie in a folder for each class and each of those has two or more."""
    folders = [os.path.dirname(os.path.abspath(path)) for path in paths]
    parts = {folder: folder.split(os.sep) for folder in folders}
    depth = sum(1 for _ in takewhile(lambda names: len(set(names)) == 1, zip(*parts.values(), strict=False)))
    below = [tuple(parts[folder][depth : depth + 2]) for folder in folders]
    if min(map(len, below)) < 2:
        return []
    tops = [top for top, _ in set(below)]
    by_class = len({(top, label) for (top, _), label in zip(below, labels, strict=True)}) == len(set(tops))
    return [name for _, name in below] if by_class and min(map(tops.count, set(tops))) > 1 else []


def _one_source_a_file(samples: Samples) -> Samples:
    """A manifest can list one image many times, each with another mask. Its rows are then copies of each other."""
    if not samples.paths or not samples.sources:
        return samples
    files = numbered(map(os.path.normpath, samples.paths))
    first_rows = np.unique(files, return_index=True)[1]
    return replace(samples, copy_of=samples.source[first_rows][files])


def _with_test_side(training: Samples, test: Samples) -> Samples:
    if training.in_test.any():
        raise InputError("the data has a test side of its own; give only its training part, or leave test out")
    test = test.only(training.names)
    offset = int(training.source.max()) + 1 if training.thumbnails is None else len(training.thumbnails)
    shifted = replace(
        test,
        source=test.source + offset,
        copy_of=test.copy_of + offset,
        item=test.item + training.item.max() + 1,
        in_test=np.ones(len(test), bool),
    )
    both = replace(training.followed_by(shifted), grouped_by=training.grouped_by or test.grouped_by)
    if training.thumbnails is None or test.thumbnails is None:
        return replace(both, thumbnails=None)
    sources = [*training.sources, *test.sources] if training.sources and test.sources else training.sources
    return replace(both, thumbnails=np.concatenate([training.thumbnails, test.thumbnails]), sources=sources)
