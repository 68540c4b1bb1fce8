"""The commands that make and apply a model: train and predict."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, nullcontext
from typing import TYPE_CHECKING, Any

import click
from click.core import ParameterSource

from texturekit._core.errors import InputError
from texturekit.cli import parameters
from texturekit.cli.help import Command
from texturekit.cli.job import claimed, input_paths, started

if TYPE_CHECKING:
    from texturekit.anomaly.model import DefectModel
    from texturekit.dataset.running.runner import Runner
    from texturekit.models.model import Predictions

# Each option on the left chooses a kind of training, in which those on the right would have no effect.
_EXCLUDED = {
    "defects": ("target", "labels", "classifier", "pca", "columns", "covariates", "regions", "zoom"),
    "target": ("labels", "classifier", "pca", "class_column", "zoom"),
    "labels": ("classifier", "pca", "columns", "regions", "covariates", "group_by", "class_column", "zoom"),
}
_NEEDED = {"window": "labels", "false_alarms": "defects"}


@click.command(
    cls=Command, short_help="Train a model and save it.", common="--output --target --defects --labels --features"
)
@parameters.data
@parameters.output("MODEL", "The model file, such as rocks.tkm.")
@parameters.class_column
@parameters.zoom
@parameters.target
@click.option("--defects", is_flag=True, help="Learn to find defects, from good images and any defective ones.")
@click.option("--false-alarms", metavar="SHARE", help="For --defects, the share of good images to flag.  [default: 5%]")
@parameters.labels
@parameters.window
@parameters.classifier
@parameters.pca
@parameters.columns
@parameters.covariates
@parameters.regions
@parameters.group_by
@parameters.measuring()
@parameters.running()
@parameters.seed
@parameters.json
def train(data: str, output: str, running: dict[str, Any], **options: Any) -> int:
    """Train a model of classes, of a number or of defects, and save it.

    DATA: a folder of class folders, a manifest, or a table of features. Of a fixed split, only train/ is used.
    With --labels, it is an image, a volume, or a folder or manifest of them.
    """
    from texturekit.models.file import save_model
    from texturekit.tasks.train import train_model

    _check_combination(click.get_current_context())
    _check_name(output)
    with claimed(output), started(**running) as job:
        trained = train_model(data, job.runner(), **options)
        save_model(trained.model, output)
    return job.finish({"output": output, **trained.facts}, f"{trained.summary}; wrote {output}{trained.remark}")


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


@click.command(cls=Command, short_help="Apply a model to images.", common="--output --heatmaps --outlines")
@parameters.model
@parameters.inputs
@parameters.output("TABLE", "A .csv or .parquet file.  [default: CSV on stdout]", required=False)
@parameters.regions
@click.option("--heatmaps", metavar="FOLDER", help="For a model of defects, write each image's heat map here.")
@click.option("--outlines", metavar="FILE", help="For a model of defects, list each in a .csv, .parquet or .geojson.")
@click.option("--false-alarms", metavar="SHARE", help="For a model of defects, flag another share of good images.")
@parameters.measuring(only=("masks", "mask_value", "volume", "voxel_size", "channel_axis", "weights"))
@parameters.running(scheduler=True)
@parameters.json
def predict(model: str, inputs: tuple[str, ...], output: str | None, running: dict[str, Any], **options: Any) -> int:
    """Give each image its class, its number or its defect score, and flag those unlike anything in training.

    MODEL: a file that train wrote. It holds its own feature settings.

    INPUT: image files, folders, manifests, or tables of features.
    """
    import numpy as np

    from texturekit.io.tables.writing import write_table
    from texturekit.models.file import read_model
    from texturekit.tasks.predict import predictions

    of_defects = {name: options.pop(name) for name in ("heatmaps", "outlines", "false_alarms")}
    outlines = of_defects["outlines"]
    if output and outlines and os.path.realpath(output) == os.path.realpath(outlines):
        raise InputError(f"--outlines and -o both name {output}; give each a file of its own")
    with started(table=output, **running) as job, ExitStack() as stack:
        trained = read_model(model, options.pop("weights", None))
        runner = stack.enter_context(job.resuming(output))
        if trained.task == "defects":
            answers = _defect_answers(trained, inputs, runner, **of_defects, **options)
        else:
            for name, value in of_defects.items():
                if value is not None:
                    raise InputError(f"{_flag(name)} needs a model of defects, and {model} is one of {trained.task}")
            answers = predictions(trained, inputs, runner, **options)
        result: dict[str, Any] = {"output": output}
        with answers as table:
            if job.json and not output:
                result = {"predictions": [dict(zip(table.header, row, strict=True)) for row in table.rows]}
            else:
                no_features = np.empty(0)
                write_table(output, table.header, (), ((row, no_features) for row in table.rows))
    written = " and ".join(filter(None, (output, outlines)))
    return job.finish(result, f"Wrote {written}" if output else "")


@contextmanager
def _defect_answers(
    model: "DefectModel",
    inputs: tuple[str, ...],
    runner: "Runner",
    *,
    false_alarms: str | None,
    outlines: str | None,
    regions: str | None,
    **options: Any,
) -> Iterator["Predictions"]:
    """Claim the file of outlines, and yield the table of a model of defects."""
    from texturekit.anomaly.outline_files import OUTLINE_ENDINGS
    from texturekit.anomaly.predict import defect_predictions

    if regions:
        raise InputError("--regions does not go with a model of defects")
    if false_alarms is not None:
        model = model.with_false_alarms(false_alarms)
    with (
        nullcontext() if outlines is None else claimed(outlines, OUTLINE_ENDINGS),
        defect_predictions(model, inputs, runner, protected=input_paths(), outlines=outlines, **options) as table,
    ):
        yield table
