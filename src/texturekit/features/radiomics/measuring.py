"""The radiomics families of some images, in IBSI's order: re-segment, bin, and measure."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

import numpy as np

from texturekit.features.glcm.aggregates import AGGREGATES
from texturekit.features.radiomics.frames import Region
from texturekit.features.radiomics.intensities import statistics
from texturekit.features.radiomics.matrices import Recipe, Values, measure_matrices
from texturekit.features.radiomics.resegmentation import resegment
from texturekit.image.image import Image
from texturekit.image.levels import Levels, choose_levels, levels_of_width


def measure_radiomics(families: Sequence[Any], images: Sequence[Image]) -> list[np.ndarray]:
    """For each family, a row for each image. The families, of family.py, agree on the options that they share."""
    runs = [_measure_alike(families, list(run)) for _, run in groupby(images, lambda image: len(image.shape))]
    return runs[0] if len(runs) == 1 else [np.concatenate(blocks) for blocks in zip(*runs, strict=True)]


def _measure_alike(families: Sequence[Any], images: list[Image]) -> list[np.ndarray]:
    """The images are all flat, or all volumes."""
    greys = [resegment(image.grey, families[0].keep_range, families[0].drop_outliers) for image in images]
    binned = {family.name: family for family in families if family.name != "statistics"}
    values = {"statistics": statistics(greys)} if len(binned) < len(families) else {}
    if binned:
        options = next(iter(binned.values()))
        regions = [Region(grey, image.valid, _levels(grey, options)) for grey, image in zip(greys, images, strict=True)]
        recipe = Recipe(frozenset(binned), AGGREGATES[options.aggregate])
        if "glcm" in binned:
            values |= _with_cooccurrence(regions, recipe, binned["glcm"])
        else:
            values |= measure_matrices(regions, recipe)
    # Features that a family's columns leave out come last, or were not computed.
    return [values[each.name] if each.name == "glcm" else values[each.name][:, : len(each.chosen)] for each in families]


def _levels(grey: Image, options: Any) -> Levels:
    if options.bin_width is None:
        return choose_levels(grey, options.levels, options.value_range)
    return levels_of_width(grey, options.bin_width, options.value_range or options.keep_range)


def _with_cooccurrence(regions: list[Region], recipe: Recipe, glcm: Any) -> Values:
    """Distance 1 shares the other families' frame. Each further distance needs a wider one."""
    recipe = replace(recipe, statistics=tuple(feature.name for feature in glcm.chosen), q=glcm.q)
    shared = recipe.families if 1 in glcm.distances else recipe.families - {"glcm"}
    values = measure_matrices(regions, replace(recipe, families=shared)) if shared else {}
    alone = replace(recipe, families=frozenset({"glcm"}))
    blocks = [
        values["glcm"] if distance == 1 else measure_matrices(regions, replace(alone, distance=distance))["glcm"]
        for distance in glcm.distances
    ]
    return values | {"glcm": np.hstack(blocks)}
