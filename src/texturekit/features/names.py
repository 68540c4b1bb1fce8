"""The one place where a column's name is parsed: from names back to their facts, and to the settings that made them."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache

from texturekit._core.columns import Column
from texturekit.features.deep.weights import source_of_tag
from texturekit.features.radiomics import Catalogued
from texturekit.features.registry import FAMILIES
from texturekit.features.request import OPTIONS
from texturekit.features.settings import ORIGINAL, Settings
from texturekit.image.filters.spec import filter_from_tag
from texturekit.image.limits import PIXELS

_IBSI_ENDING = re.compile(r"(_(2|2_5|3)D(_avg|_comb)?)?(@.*)?$")
_FILTER = "@filter="
_MOST_BANDS = 65_535  # as in a TIFF file


def describe_columns(names: Sequence[str]) -> tuple[Column, ...]:
    """Return each name's `Column`. One that texturekit does not measure has no family."""
    return _described(tuple(names))


@lru_cache(maxsize=8)
def _described(names: tuple[str, ...]) -> tuple[Column, ...]:
    by_tags: dict[str, set[str]] = {}
    for name in names:
        by_tags.setdefault(name.partition("@")[2], set()).add(name)
    known: dict[str, Column] = {}
    for alike in by_tags.values():
        if settings := _least_settings(alike):
            known |= {column.name: column for column in settings.columns if column.name in alike}
    return tuple(known.get(name) or Column(name) for name in names)


def is_ibsi_name(name: str) -> bool:
    """Say whether `--names ibsi` writes this column. Such a name does not tell the settings that made it."""
    return _IBSI_ENDING.sub("", name) in _ibsi_stems()


def is_of_unpublished_weights(name: str) -> bool:
    """Say whether `deep` writes this column for weights in a folder. Their hash does not tell where they are."""
    return name.startswith("deep_") and "@weights=sha256-" in name


@cache
def _ibsi_stems() -> set[str]:
    families = [family for family in FAMILIES.values() if issubclass(family, Catalogued)]
    return {f"{family.ibsi_prefix}_{each.tag}" for family in families for each in family.features if each.tag}


def settings_for_columns(names: Sequence[str]) -> Settings | None:
    """Return the least settings that yield these columns, or None if any is not one of ours."""
    return _settings(tuple(names))


@lru_cache(maxsize=8)
def _settings(names: tuple[str, ...]) -> Settings | None:
    settings = _least_settings(dict.fromkeys(names))
    return settings if settings and set(names) <= set(settings.names) else None


def _least_settings(names: Iterable[str]) -> Settings | None:
    """Return the families that yield any of these names, with the options that their tags give."""
    try:
        options = _tagged_options(names) | _tagged_filters(names)
    except (KeyError, ValueError):
        return None
    missing = {name for name in names if "_" in name}  # ours all have one, and listing them loads their kernels
    needed = []
    for name in FAMILIES:
        if not missing:
            break
        try:
            settings = Settings.of_families([name], options)
            yielded = settings.names  # it fails for weights that are known only by their hash
        except ValueError:
            continue
        if not missing.isdisjoint(yielded):
            missing.difference_update(yielded)
            needed.append(settings)
    if not needed:
        return None
    settings = replace(needed[0], families=tuple(each.families[0] for each in needed))
    if settings.has_lengths and settings.lengths is None:
        settings = replace(settings, lengths="")  # those of a voxel size, in a unit that the names do not give
    if settings.filters and ORIGINAL in settings.filters:
        once = {
            column.name for each in settings.families if not each.sees_pixels for column in settings.columns_of(each)
        }
        if all(_FILTER in name or name in once for name in names):
            settings = replace(settings, filters=tuple(spec for spec in settings.filters if spec != ORIGINAL))
    return settings


def _tagged_filters(names: Iterable[str]) -> dict[str, object]:
    """Return the filters that some names give. A name that gives none is unfiltered."""
    tags = dict.fromkeys(name.partition(_FILTER)[2].partition("@")[0] for name in names)
    if not any(tags):
        return {}
    return {"filters": [filter_from_tag(tag).spec if tag else ORIGINAL for tag in tags]}


def _tagged_options(names: Iterable[str]) -> dict[str, object]:
    options: dict[str, object] = {}
    bands: list[int] = []
    related: list[int] = []
    tags = dict.fromkeys(tag for name in names for tag in name.split("@")[1:])
    for tag in tags:
        option, text = tag.split("=")
        if option == "band":
            bands.append(int(text))
        elif option == "bands":
            related = _parse_runs(text)
        elif option == "lengths":
            options[option] = PIXELS
        elif option == "weights":
            options[option] = source_of_tag(text, by_token="rounding=token" in tags)
        elif option not in ("filter", "rounding"):
            options[option] = OPTIONS[option].parse(text, ":")
    return {**options, "band": related or bands or None}


def _parse_runs(text: str) -> list[int]:
    """Parse runs of numbers: "1-3:8" gives [1, 2, 3, 8]."""
    numbers: list[int] = []
    for run in text.split(":"):
        first, _, last = run.partition("-")
        numbers.extend(range(int(first), min(int(last or first), _MOST_BANDS) + 1))
    return numbers
