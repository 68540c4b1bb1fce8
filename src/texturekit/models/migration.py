"""Bring a model file of an earlier format up to the present one. No other module knows of earlier formats."""

from collections.abc import Mapping

import numpy as np

from texturekit.models.archive import Archive

# Format 1 is from before images had channels. These rules read a file as it did.
_FORMAT_1_RULES = ["prefer_rgb", "apply_display_colours", "trust_alpha_tag", "skip_alpha_in_numbers"]
_FORMAT_5_HEATS = 3  # the features of heat that a taught discriminator sees, after those of the broad maps


def migrated(archive: Archive, number: int) -> Archive:
    """Return an archive of the format `number` in the present format."""
    for step in (_from_format_1, _from_format_2, _from_format_3, _from_format_4)[number - 1 :]:
        archive = step(archive)
    return archive


def _from_format_1(archive: Archive) -> Archive:
    """Add the task, which was always classification, and the entries about channels and reading."""
    shape = archive.document["shape"]
    added = {
        "format": 2,
        "task": "classes",
        "weights_sha256": "",
        "channels": None,
        "photographic": True,
        "reading": {"volume": shape is not None and len(shape) == 3},
    }
    arrays = dict(archive.arrays)
    arrays["imputer"] = arrays.pop("filler")
    return Archive(archive.document | added, arrays)


def _from_format_2(archive: Archive) -> Archive:
    """Replace `photographic`, which marks a model that began in format 1, with the rules that it stands for.

    Every model of format 2 learnt from the values that files store, so it goes on reading those.
    """
    rules = ["stored_values"]
    document = archive.document | {"format": 3}
    if "photographic" in document:  # a model of defects has none
        document["covariates"] = {}
        document["pixel_sizes"] = None
        document["value_units"] = []
        document["stacked"] = []
        if document.pop("photographic") is True:
            rules += _FORMAT_1_RULES
    return Archive(document | {"channel_rules": rules}, archive.arrays)


def _from_format_3(archive: Archive) -> Archive:
    """Format 4 adds models of pixels, and changes the files of defect detectors alone."""
    document = archive.document | {"format": 4}
    arrays = dict(archive.arrays)
    if document["task"] == "defects":
        document["twelfths"] = [4, 8]
        weights = {"grain": 0.8, "pattern": 0.2, "tokens": 1.5, "synthetic": 0.6}
        document["blend"] = weights | {"taught": 0, "flawed": 0, "context": 0}
        arrays["threshold"] = _with_unmeasured_strips(arrays["threshold"])
    return Archive(document, arrays)


def _from_format_4(archive: Archive) -> Archive:
    """Format 5 gives a detector an offset, a coarse view and a wider taught discriminator. An earlier one uses none."""
    document = archive.document | {"format": 5}
    arrays = dict(archive.arrays)
    if document["task"] == "defects":
        document |= {"offset": -1.0, "coarse": False, "mirrors_masks": False, "confirms_flaws": False}
        document["blend"] = archive.document["blend"] | {"coarse": 0, "glow": 0}
        if "taught" in arrays:
            n_added = len(arrays["grain"]["mean"]) + len(arrays["pattern"]["mean"]) + _FORMAT_5_HEATS
            weights = np.pad(arrays["taught"]["weights"], ((0, n_added), (0, 0), (0, 0)))
            arrays["taught"] = {**arrays["taught"], "weights": weights}
    return Archive(document, arrays)


def _with_unmeasured_strips(threshold: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Return a detector's threshold with six kinds of narrow strip, which are judged as any other image is."""
    return {
        "peaks": np.append(threshold["peak"], np.zeros(6)),
        "areas": np.append(threshold["area"], np.ones(6)),
        "growth": threshold["tail"],
    }
