"""The train command."""

from typing import Any

import click
from click.core import ParameterSource

from texturekit._core.errors import InputError
from texturekit.cli import parameters

# Each option on the left chooses a kind of training, in which those on the right would have no effect.
_EXCLUDED = {
    "defects": ("target", "labels", "classifier", "pca", "columns", "regions", "zoom"),
    "target": ("labels", "classifier", "pca", "class_column", "zoom"),
    "labels": ("regions", "group_by", "class_column", "zoom"),
}
_NEEDED = {"window": "labels", "false_alarms": "defects"}


@click.command(short_help="Train a model and save it.")
@parameters.data
@parameters.output("MODEL", "The model file, such as rocks.tkm.")
@parameters.class_column
@parameters.zoom
@parameters.target
@click.option("--defects", is_flag=True, help="DATA holds only good images; learn to find defects in others.")
@click.option("--false-alarms", metavar="SHARE", help="For --defects, the share of good images to flag.  [default: 5%]")
@click.option(
    "--labels", metavar="PAINTED", help="DATA is one image, and this label image or these polygons mark each class."
)
@click.option("--window", type=int, metavar="PIXELS", help="The side of the windows for --labels.  [default: 32]")
@parameters.classifier
@parameters.pca
@parameters.columns
@parameters.regions
@parameters.group_by
@parameters.measuring()
@parameters.running()
@parameters.seed
@parameters.json
def train(
    data: str,
    output: str,
    class_column: str | None,
    zoom: bool,
    target: str | None,
    defects: bool,
    false_alarms: str | None,
    labels: str | None,
    window: int | None,
    classifier: str,
    pca: int | str | None,
    columns: list[str] | None,
    regions: str | None,
    group_by: str | None,
    measuring: dict[str, Any],
    running: dict[str, Any],
    seed: int,
    json: bool,
) -> int:
    """Train a model of classes, of a number or of defects, and save it.

    DATA: a folder of class folders, a manifest, or a table of features. Of a fixed split, only train/ is used.
    """
    from texturekit.cli.job import started
    from texturekit.dataset.running.runner import Runner
    from texturekit.io.outputs import claim_output
    from texturekit.learn.pipeline import Learner
    from texturekit.models.file import save_model
    from texturekit.tasks.train import train_classes, train_numbers, train_painted

    _check_combination(click.get_current_context())
    _check_name(output)
    learner = Learner(classifier, pca)
    read = (data, labels, measuring.get("masks"), regions)
    with claim_output(output, inputs=read), started(**running) as job:
        runner = Runner(job.executor, job.cache_mb, job.fail)
        loading = {"columns": columns, "regions": regions, "group_by": group_by, "runner": runner, **measuring}
        if defects:
            from texturekit.anomaly.model import DefectOptions
            from texturekit.anomaly.training import train_defects
            from texturekit.dataset.inference import load_dataset

            masks = measuring.pop("masks", None)
            options = DefectOptions.of(measuring.pop("features", None), false_alarms, seed, **measuring)
            given: dict[str, Any] = {"masks": masks, "group_by": group_by, "class_column": class_column}
            good = load_dataset(data, task="defects", request=options.request, training=True, **given)
            trained = train_defects(good, options, runner)
        elif labels:
            trained = train_painted(data, labels, learner, window, seed, columns=columns, **measuring)
        elif target:
            trained = train_numbers(data, target, seed, **loading)
        else:
            trained = train_classes(data, learner, seed, zoom, class_column=class_column, **loading)
        save_model(trained.model, output)
    return job.finish(json, {"output": output, **trained.facts}, f"{trained.summary}; wrote {output}{trained.remark}")


def _check_combination(context: click.Context) -> None:
    given = {name for name in context.params if context.get_parameter_source(name) == ParameterSource.COMMANDLINE}
    for kind, excluded in _EXCLUDED.items():
        for name in excluded:
            if {kind, name} <= given:
                raise InputError(f"{_flag(name)} does not go with {_flag(kind)}; leave one out")
    for name, kind in _NEEDED.items():
        if name in given and kind not in given:
            raise InputError(f"{_flag(name)} goes with {_flag(kind)}, and has no effect without it")


def _flag(name: str) -> str:
    return f"--{name.replace('_', '-')}"


def _check_name(output: str) -> None:
    """A slip such as `-o labels.csv` must not replace a table or an image."""
    from texturekit.io.images.files import IMAGE_ENDINGS
    from texturekit.io.tables.reading import TABLE_ENDINGS

    if output.lower().endswith((*IMAGE_ENDINGS, *TABLE_ENDINGS)):
        raise InputError(f"{output} is the name of an image or a table; name the model something like model.tkm")
