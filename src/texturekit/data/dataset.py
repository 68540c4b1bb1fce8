"""Labelled rows of features, from a folder of classes, a manifest or a feature table."""

import logging
import os
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from texturekit._core.columns import feature_columns, find_columns, groups_of_regions, listed
from texturekit._core.errors import InputError
from texturekit.data.measure import Measured
from texturekit.data.runner import Runner
from texturekit.features.names import settings_for_columns
from texturekit.features.settings import Settings
from texturekit.image.image import Form
from texturekit.io.sources import Source, Sources, checked_input, locate
from texturekit.io.tables.reading import Table

log = logging.getLogger("texturekit")

OnFailure = Callable[[str, str], None]
"""Called with the path of an image that cannot be measured, and the reason."""

_MOST_NOTES = 7  # a table of paths with more numeric columns than this is taken for features


@dataclass(frozen=True)
class Dataset:
    """`paths` is empty for a table without them, and `forms` for any table."""

    values: np.ndarray
    names: tuple[str, ...]
    labels: list[str]
    groups: list[str] | None = None
    paths: list[str] = field(default_factory=list)
    forms: list[Form] = field(default_factory=list)
    table_path: str | None = None

    def image_path(self, row: int) -> str:
        """A table's paths are looked for on disk only when one is wanted."""
        return locate(self.paths[row], self.table_path) if self.table_path else self.paths[row]

    def only(self, columns: Sequence[str]) -> Self:
        """With no columns named, all of them."""
        if not columns:
            return self
        at = list(dict.fromkeys(find_columns(columns, self.names)))
        return replace(self, values=self.values[:, at], names=tuple(self.names[i] for i in at))


@dataclass(frozen=True)
class Request:
    """What the user asked to have measured. `features` is None if they named no set."""

    features: str | None = None
    options: dict[str, Any] = field(default_factory=dict)
    columns: Sequence[str] = ()
    masks: str | None = None
    group_by: str | None = None
    default: str = "multiscale"

    def settings(self) -> Settings:
        return settings_for_columns(self.columns) or Settings.of(self.features or self.default, **self.options)


def load_dataset(path: str, request: Request, runner: Runner, on_failure: OnFailure) -> Dataset:
    settings = request.settings()
    data = checked_input(path)
    if isinstance(data, Table) and _holds_features(data, request, settings):
        dataset = _from_table(data, request)
        if request.features or request.options:
            dataset = dataset.only(settings.names)
    else:
        dataset = _from_images(data, request, settings, runner, on_failure)
    return dataset.only(request.columns)


def _holds_features(table: Table, request: Request, settings: Settings) -> bool:
    """A manifest may carry numeric notes, and a feature table may carry paths."""
    if "path" not in table.text:
        return True
    names = [name.lower() for name in table.names]
    if request.features or request.options or request.masks:
        return not request.masks and set(settings.names) <= set(names)
    if len(names) > _MOST_NOTES or any(settings_for_columns([name]) for name in names):
        return True
    if not any(names) or any(os.path.exists(locate(cell, table.path)) for cell in table.text["path"] if cell):
        if named := [repr(name) for name in table.names if name]:
            log.warning("measuring the images of %s; not using its column %s", table.path, listed(named))
        return False
    log.warning("no image in %s was found, so its numeric columns are the features", table.path)
    return True


def table_features(table: Table) -> tuple[np.ndarray, tuple[str, ...]]:
    if table.fault:
        raise InputError(f"{table.path}: {table.fault}")
    return table.values, tuple(table.names)


def _from_table(table: Table, request: Request) -> Dataset:
    labels = _checked_labels(table.filled("label"))
    values, names = table_features(table)
    if table.words:
        log.warning("not used as features, as they hold text: %s", listed(list(map(repr, table.words))))
    lowered = tuple(name.lower() for name in names)
    ours = bool(settings_for_columns(lowered))
    kept = list(range(len(names))) if ours or request.columns else feature_columns(names, values)
    if not kept:
        raise InputError(f"{table.path} has no numeric feature column, and no 'path' column of images")
    names = tuple(names[i] for i in kept)
    if settings_for_columns(lowered := tuple(name.lower() for name in names)):
        names = lowered
    paths = table.text.get("path", [])
    groups = _groups(paths, request.group_by, table)
    if groups is None and paths and "region" in table.text:
        groups = groups_of_regions(paths, labels)
    values = values if len(kept) == values.shape[1] else values[:, kept]
    return Dataset(values, names, labels, groups, paths, table_path=table.path)


def _from_images(
    data: str | Table, request: Request, settings: Settings, runner: Runner, on_failure: OnFailure
) -> Dataset:
    if isinstance(data, Table):
        data.filled("label")
    elif not os.path.isdir(data):
        raise InputError(f"{data} is one file; give a folder with a subfolder for each class, a manifest or a table")
    found = list(Sources([data], request.masks, series=runner.volume))
    sources = [source for source in found if source.label]
    if not sources:
        raise InputError(f"{data} has no class folders; put each class's images in a subfolder named after it")
    if loose := [source.image for source in found if not source.label]:
        log.warning("passed over images outside any class folder: %s", listed(loose))
    labels = _checked_labels([source.label for source in sources])
    sources = [source._replace(label=label) for source, label in zip(sources, labels, strict=True)]
    if isinstance(data, Table):
        groups = _groups(data.text["path"], request.group_by, data)
    else:  # the folders above the data must not match
        groups = _groups([os.path.relpath(source.image, data) for source in sources], request.group_by)
    if groups:
        sources = [source._replace(group=group) for source, group in zip(sources, groups, strict=True)]
    values = np.empty((len(sources), len(settings.names)))
    kept: list[tuple[Source, Form]] = []
    for source, outcome in runner.measure(sources, settings):
        if isinstance(outcome, Measured) and np.isnan(outcome.values).all():
            outcome = "too few of its pixels count to measure it"
        if isinstance(outcome, str):
            on_failure(source.image, outcome)
        else:
            values[len(kept)] = outcome.values
            kept.append((source, outcome.form))
    if not kept:
        raise InputError("none of the images could be measured")
    labels, paths = [source.label for source, _ in kept], [source.image for source, _ in kept]
    groups = groups and [source.group for source, _ in kept]
    return Dataset(values[: len(kept)], settings.names, labels, groups, paths, [form for _, form in kept])


def _checked_labels(labels: list[str]) -> list[str]:
    """An accent can be typed as part of its letter or after it. Such labels look alike, and take one spelling."""
    forms: dict[str, str] = {}
    merged = {name: forms.setdefault(unicodedata.normalize("NFC", name), name) for name in dict.fromkeys(labels)}
    classes = sorted(forms.values())
    if len(classes) < 2:
        raise InputError(f"there is only one class, {classes[0]!r}; at least two are needed")
    spelling: dict[str, str] = {}
    for name in classes:
        if (twin := spelling.setdefault(name.casefold(), name)) != name:
            log.warning("the labels %r and %r differ only in case, and count as two classes", twin, name)
    return [merged[name] for name in labels]


def _groups(paths: Sequence[str], pattern: str | None, table: Table | None = None) -> list[str] | None:
    if pattern is None:
        return table.filled("group") if table and any(table.text.get("group", ())) else None
    if not paths:
        raise InputError("--group-by matches paths, and this table has no 'path' column; add a 'group' column")
    try:
        matches = list(map(re.compile(pattern).search, (path.replace("\\", "/") for path in paths)))
    except re.error as error:
        raise InputError(f"--group-by {pattern!r} is not a regular expression: {error}") from error
    if None in matches:
        raise InputError(
            f"--group-by {pattern!r} does not match {paths[matches.index(None)]}; it must match every path"
        )
    return ["/".join(match.groups("")) or match[0] for match in matches if match]
