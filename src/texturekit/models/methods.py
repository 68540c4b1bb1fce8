"""A methods paragraph that an author can paste into a paper."""

import re
from collections import Counter
from typing import Any

from texturekit import __version__
from texturekit._core.columns import listed
from texturekit.dataset.samples import Samples
from texturekit.features.options import spell
from texturekit.features.request import OPTIONS

_MOST_NAMES = 12
_BASELINES = {"size": "the size of the mask or region alone", "covariate": "the covariates alone"}


def measuring_settings(samples: Samples) -> dict[str, Any]:
    """Return how the rows were made, for the foot of a page."""
    if samples.settings is None:
        return {"Features": "the table's columns"}
    settings = samples.settings
    is_whole = {column.name for column in settings.columns} <= set(samples.names)
    facts: dict[str, Any] = {"Features": ", ".join(settings.sets) if is_whole else listed(samples.names, _MOST_NAMES)}
    facts |= {name: value for name, value in settings.options.items() if value != OPTIONS[name].default}
    for name in ("band", "mask_value", "tile"):
        if samples.request and getattr(samples.request, name) is not None:
            facts[name] = getattr(samples.request, name)
    return facts


def describe_features(samples: Samples) -> str:
    """Say what was measured, and how the images and the values were processed."""
    options = measuring_settings(samples)
    features = options.pop("Features")
    covariates = [covariate.name for covariate in samples.covariates]
    count = len(samples.columns) - sum(len(covariate.columns) for covariate in samples.covariates)
    joined = f", and by the covariates {listed(covariates, len(covariates))}" if covariates else ""
    sentences = [f"The {samples.noun} were described by {count:,} feature{'s' * (count != 1)} ({features}){joined}."]
    if samples.settings is not None:
        sentences.append(describe_options(options))
    if samples.zoomed.any():
        sentences.append("Zoomed copies of the training images were also learnt, and never tested.")
    sentences.append("The filling of missing values, any scaling and all tuning used training data alone.")
    return " ".join(sentences)


def describe_options(options: dict[str, Any]) -> str:
    changed = "; ".join(f"{name} {spell(value, ', ')}" for name, value in options.items())
    return f"Processing used the default settings{f', except for: {changed}' if changed else ''}."


def paragraph(samples: Samples, failed: list[dict[str, str]], own: str, baselines: list[str], n_splits: int) -> str:
    """Put a task's `own` sentences among those that every task has: data, groups, exclusions and intervals."""
    grouped = (
        f"Each of {samples.n_groups:,} groups stayed on one side of every split; an ungrouped image counts as one."
    )
    sentences = [
        f"Textures were analysed with texturekit {__version__}.",
        f"The data were {samples.dataset.summary()}.",
        _exclusions(samples, failed),
        own,
        grouped if samples.n_groups < len(samples) else "",
        samples.kept_together,
        re.split(r"(?<=\.) ", samples.scope)[0],  # what follows is advice to the user
    ]
    if baselines:
        simpler = ", and of ".join(_BASELINES[name] for name in baselines)
        sentences.append(f"Models of {simpler} were scored on the same splits.")
    scale = "on a logarithmic scale" if samples.numeric else "as Wilson intervals at the effective sample size"
    sentences.append(
        "The 95 % confidence intervals come from a delete-one-group jackknife of the held-out predictions with "
        f"Student's t, {scale}."
    )
    if n_splits > 1:
        sentences.append("Their variance was multiplied by up to 2, as the splits share training data.")
    return " ".join(filter(None, sentences))


def _exclusions(samples: Samples, failed: list[dict[str, str]]) -> str:
    counts: Counter[str] = Counter()
    for reason, rows in samples.dataset.left_out:
        counts[reason] += len(rows)
    if failed:
        counts["could not be read or measured"] = len(failed)
    if not counts:
        return "All inputs were read and measured."
    return f"Excluded: {'; '.join(f'{count:,} ({reason})' for reason, count in counts.items())}."
