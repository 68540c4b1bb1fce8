"""Training a model by the same steps as the estimators take, and saying what was learnt."""

from typing import Any

from texturekit._core.columns import listed
from texturekit.classification.model import ClassModel
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.loading import load_samples
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.samples import Samples
from texturekit.learn.pipeline import Learner
from texturekit.learn.regression import CURVES
from texturekit.models.model import Trained
from texturekit.regression.model import NumberModel

_MOST_NAMED = 12  # classes


def train_model(data: str, runner: Runner, seed: int, **options: Any) -> Trained:
    """Train the kind of model that the ``train`` command's options choose. Those of the other kinds are unset."""
    options = {name: value for name, value in options.items() if value is not None}
    learner = Learner(options.pop("classifier"), options.pop("pca", None))
    zoom = options.pop("zoom") and learner.learns_zooms
    if options.pop("defects"):
        return _train_defects(data, runner, seed, **options)
    if "labels" in options:
        return _train_painted(data, seed, **options)
    if "target" in options:
        return _train_numbers(data, seed, runner=runner, **options)
    samples = load_samples(data, training=True, zoom=zoom, runner=runner, **options)
    return _trained_classes(samples, learner, seed)


def _train_defects(data: str, runner: Runner, seed: int, **options: Any) -> Trained:
    from texturekit.anomaly.model import DefectOptions
    from texturekit.anomaly.training import train_defects

    given = {name: options.pop(name, None) for name in ("masks", "group_by", "class_column")}
    asked = DefectOptions.of(options.pop("features", None), options.pop("false_alarms", None), seed, **options)
    dataset = load_dataset(data, task="defects", request=asked.request, training=True, **given)
    return train_defects(dataset, asked, runner)


def _train_painted(images: str, seed: int, labels: str, masks: str | None = None, **options: Any) -> Trained:
    from texturekit.segment.painted import PaintedOptions, fit_strokes, load_painting

    painting = load_painting(images, labels, PaintedOptions.of(seed=seed, **options), masks, training=True)
    model, score = fit_strokes(painting.strokes, painting.options)
    count = len(painting.strokes)
    facts = {
        "n_images": count,
        "n_features": model.classifier.network.inner.shape[1],
        "classes": list(map(str, model.classes)),
        "values": model.values,
        "classifier": model.task,
        "choices": model.classifier.choices(),
        **score.to_json(),
    }
    noun = "image" if model.axes == 2 else "volume"
    unused = ", ".join(f"{len(part):,} {reason}" for reason, part in painting.dataset.left_out)
    used = f"{count:,} painted {noun}{'s' * (count != 1)}" + (f" (not used: {unused})" if unused else "")
    summary = f"Trained on {used}, with {len(model.classes)} classes: {listed(facts['classes'], _MOST_NAMED)}"
    return Trained(model, facts, summary, f"\n{model.classifier.describe()}\n{score}")


def _train_numbers(data: str, seed: int, target: str, **loading: Any) -> Trained:
    samples = load_samples(data, task="numbers", target=target, training=True, **loading)
    model = NumberModel.fit(samples, seed)
    width = len(samples.columns)
    scale = CURVES[model.regressor.scale.curve]
    facts = {"n_images": _n_images(samples), "n_features": width, "target": target, "scale": scale}
    return Trained(
        model, facts, f"Trained on {_counted(samples)} and {width} features, with {target} on a {scale} scale"
    )


def _trained_classes(samples: Samples, learner: Learner, seed: int) -> Trained:
    model = ClassModel.fit(samples, learner, seed)
    width = len(samples.columns)
    facts = {
        "n_images": _n_images(samples),
        "n_features": width,
        "classes": model.classes,
        "classifier": learner.classifier,
    }
    summary = f"Trained {learner.classifier} on {_counted(samples)}, {len(model.classes)} classes and {width} features"
    return Trained(model, facts, summary)


def _counted(samples: Samples) -> str:
    """Zoomed copies are not counted."""
    items = f"{_n_images(samples):,} {'regions' if samples.region else 'images'}"
    return f"{items} in {int((~samples.zoomed).sum()):,} tiles" if samples.tile else items


def _n_images(samples: Samples) -> int:
    """Or regions. The items of an image that is alone in its class are blocks of its tiles."""
    return len(set(samples.source.tolist())) if samples.tile and not samples.region else samples.n_items
