"""Training a defect detector by the same steps as the estimator takes, and saying what was learnt."""

from typing import Any

from texturekit.anomaly.model import DefectModel, survey_good
from texturekit.anomaly.options import DefectOptions
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import Runner
from texturekit.models.model import Trained


def train_defects(
    data: str,
    false_alarms: float | str | None,
    seed: int,
    runner: Runner,
    *,
    features: str | None = None,
    masks: str | None = None,
    group_by: str | None = None,
    **reading: Any,
) -> Trained:
    options = DefectOptions.of(features, false_alarms, seed, **reading)
    sources = load_dataset(
        data, task="defects", request=options.request, masks=masks, group_by=group_by, training=True
    ).sources
    good = survey_good(sources.sources, options, runner)
    model = DefectModel.fit(good, options)
    facts = {
        "n_images": good.n_images,
        "n_groups": good.n_groups,
        "n_copies": good.n_copies,
        "false_alarms": options.false_alarms,
    }
    images = "1 good image" if good.n_images == 1 else f"{good.n_images:,} good images"
    summary = f"Learnt from {images}, with a threshold for {100 * options.false_alarms:g} % of false alarms"
    return Trained(model, facts, summary, f"\n{good.kept_together}" if good.n_groups or good.n_copies else "")
