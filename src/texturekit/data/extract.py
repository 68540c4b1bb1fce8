"""Feature tables from images, in Python."""

import os
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from contextlib import closing
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import using_jobs
from texturekit.data.cache import DEFAULT_CACHE_MB
from texturekit.data.measure import Measured, is_path
from texturekit.data.runner import Runner
from texturekit.features.settings import Settings
from texturekit.io.sources import Source, Sources

if TYPE_CHECKING:
    import pandas as pd


def extract(
    images: Any,
    features: str | Sequence[str] = "multiscale",
    *,
    masks: Any = None,
    regions: Any = None,
    volume: bool = False,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: bool = False,
    **options: Any,
) -> "pd.DataFrame":
    """Measure images, and return a table with a row for each and a named column for each feature.

    `images` is a list of arrays or paths. It can also be the path of one file, folder or manifest, and
    then the index holds the paths. `masks` and `regions` match it: a list with one for each image, or the
    path of one image or a folder of them. With `regions`, which are label images, there is a row for each
    region, indexed by (image, region). `options` are `levels`, `value_range`, `q`, `max_lag`, `distances`,
    `aggregate` and `band`. An image that cannot be measured raises `InputError`.
    """
    import pandas as pd

    settings = Settings.of(features, **options)
    sources = as_sources(images, masks, regions, volume)
    with using_jobs(jobs):
        measured = measure_all(sources, settings, Runner(executor, DEFAULT_CACHE_MB * cache, volume=volume))
    names = [source.image for source in sources] if is_path(images) else range(len(sources))
    index = pd.Index(names, name="path" if is_path(images) else None)
    if regions is not None:
        pairs = [(name, region) for name, one in zip(names, measured, strict=True) for region in one.regions]
        index = pd.MultiIndex.from_tuples(pairs, names=[index.name or "image", "region"])
    return pd.DataFrame(np.concatenate([one.values for one in measured]), index, list(settings.names), copy=False)


def as_sources(images: Any, masks: Any = None, regions: Any = None, volume: bool = False) -> list[Source]:
    if is_path(images):
        if not all(item is None or is_path(item) for item in (masks, regions)):
            raise InputError("when images is one path, masks and regions must be paths too; or pass lists")
        return list(Sources([images], masks, regions, series=volume))
    items = _as_list(images, volume)
    if not items:
        raise InputError("there are no images: the list is empty")
    companions = []
    for name, given in (("masks", masks), ("regions", regions)):
        companions.append([given] * len(items) if given is None or is_path(given) else _as_list(given, volume))
        if len(companions[-1]) != len(items):
            raise InputError(f"there are {len(items)} images but {len(companions[-1])} {name}; give one for each")
    return [Source(image, mask=mask, regions=ids) for image, mask, ids in zip(items, *companions, strict=True)]


def _as_list(images: Any, volume: bool) -> list[Any]:
    """A list, a column of paths, a stack of arrays, or one array."""
    if hasattr(images, "columns"):
        images = images["path"] if "path" in images.columns else images.to_numpy()
    if isinstance(images, np.ndarray):
        if images.dtype.kind in "OU" and images.shape[1:] == (1,):
            return list(images[:, 0])
        axes = 2 + volume
        if images.dtype.kind not in "OU" and (images.ndim == axes or images.shape[axes:] in ((3,), (4,))):
            return [images]
    if not isinstance(images, Iterable):
        raise InputError(f"images must be a list of arrays or paths, not {type(images).__name__}")
    return list(images)


def measure_all(sources: list[Source], settings: Settings, runner: Runner) -> list[Measured]:
    """Raise at the first image that cannot be measured."""
    measured = []
    with closing(runner.measure(sources, settings)) as outcomes:
        for position, (source, outcome) in enumerate(outcomes):
            if isinstance(outcome, str):
                raise InputError(f"{source_name(source, position)}: {outcome}")
            measured.append(outcome)
    return measured


def source_name(source: Source, position: int) -> str:
    return os.fspath(source.image) if is_path(source.image) else f"image {position}"
