"""What `train` needs, besides the labels, to measure the images as `explore` did."""

import os
import re
import shlex
import subprocess
from collections.abc import Mapping
from typing import Any

from texturekit.dataset.samples import Samples
from texturekit.dataset.specimens import SUBFOLDERS
from texturekit.features.options import spell
from texturekit.features.request import checked_options
from texturekit.io.images.opening import is_path

_SURROGATE = re.compile(r"[\ud800-\udfff]")  # how Python holds a byte of a file name that it cannot decode


def train_command(samples: Samples, options: Mapping[str, Any], seed: int) -> str:
    """Return the command that trains on the saved manifest with these options, quoted for this system's shell."""
    if samples.request is None and samples.settings is not None:  # a table's columns say how they were measured
        options = {"features": samples.settings.sets, **checked_options(samples.settings.options)}
    words = ["texturekit", "train", "labels.csv", "-o", "model.tkm"]
    for name, value in options.items():
        if name == "masks":  # the manifest names each image's mask
            continue
        words.append(f"--{name.replace('_', '-')}")
        if value is not True:
            words.append(spell(tuple(value) if isinstance(value, list) else value, ","))
    if seed:
        words += ["--seed", str(seed)]
    return subprocess.list2cmdline(words) if os.name == "nt" else shlex.join(words)


def why_no_manifest(samples: Samples) -> str:
    """Return the reason why a manifest cannot hold the labels of these rows, or "" if it can."""
    if not samples.paths:
        return "A manifest needs files, and these images have no paths."
    if any(region != "" for region in samples.region):
        return "A manifest labels whole images, and these are regions of images."
    return ""


def unsavable_paths(samples: Samples) -> list[str]:
    """Return the paths that a manifest cannot hold because they are not UTF-8, with the odd bytes spelt out."""
    paths = dict.fromkeys(map(os.path.abspath, samples.paths))
    return [os.fsencode(path).decode(errors="backslashreplace") for path in paths if _SURROGATE.search(path)]


def manifest_columns(samples: Samples, given: Mapping[str, list[str]]) -> dict[str, list[str]]:
    """Return the columns that the manifest needs besides `path` and `label`, with a cell for each row.

    Paths are absolute, since the browser chooses where the manifest is saved. `given` has the other columns of
    the table of labels. Its groups come first, but the masks and channels are those that were measured.
    """
    dataset = samples.dataset
    columns: dict[str, list[str]] = {}
    if dataset.has("mask"):
        columns["mask"] = [os.path.abspath(mask) if is_path(mask) and mask else "" for mask in dataset["mask"]]
    if dataset.has("mask_value"):
        columns["mask_value"] = ["" if value is None else str(value) for value in dataset["mask_value"]]
    if dataset.has("group") and dataset.inferred.get("groups") != SUBFOLDERS:  # the paths still show the subfolders
        columns["group"] = list(map(str, dataset["group"]))
    for channel, name in enumerate(dataset.stacked if dataset.has("stack") else ()):
        columns[f"path:{name}"] = [os.path.abspath(stack.items[channel]) for stack in dataset["stack"]]
    own = {header: [cells[row] for row in samples.row.tolist()] for header, cells in columns.items() if any(cells)}
    if "group" in own and "group" in given:
        own["group"] = [stated or known for stated, known in zip(given["group"], own["group"], strict=True)]
    return {header: cells for header, cells in given.items() if any(cells)} | own
