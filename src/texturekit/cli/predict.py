"""The predict command."""

from contextlib import ExitStack
from typing import Any

import click

from texturekit._core.errors import InputError
from texturekit.cli import parameters


@click.command(short_help="Apply a model to images.")
@parameters.model
@parameters.inputs
@parameters.output("TABLE", "A .csv or .parquet file.  [default: CSV on stdout]", required=False)
@parameters.regions
@click.option("--heatmaps", metavar="FOLDER", help="For a model of defects, write each image's heat map here.")
@parameters.measuring(only=("masks", "mask_value", "volume", "voxel_size", "channel_axis", "weights"))
@parameters.running(scheduler=True)
@parameters.json
def predict(
    model: str,
    inputs: tuple[str, ...],
    output: str | None,
    regions: str | None,
    heatmaps: str | None,
    measuring: dict[str, Any],
    running: dict[str, Any],
    json: bool,
) -> int:
    """Give each image its class, its number or its defect score, and flag those unlike anything in training.

    MODEL: a file that train wrote. It holds its own feature settings.

    INPUT: image files, folders, manifests, or tables of features.
    """
    import numpy as np

    from texturekit.cli.job import started
    from texturekit.dataset.running.runner import Runner
    from texturekit.io.outputs import claim_output
    from texturekit.io.tables.writing import OUTPUT_ENDINGS, write_table
    from texturekit.models.file import read_model
    from texturekit.tasks.predict import predictions

    read = (model, *inputs, measuring.get("masks"), regions)
    with claim_output(output, OUTPUT_ENDINGS, read), started(**running) as job, ExitStack() as stack:
        trained = read_model(model, measuring.pop("weights", None))
        journal = stack.enter_context(job.journal(output))
        if trained.task == "defects":
            from texturekit.anomaly.predict import defect_predictions

            if regions:
                raise InputError("--regions does not go with a model of defects")
            runner = Runner(job.executor, job.cache_mb, job.fail, journal)
            answers = defect_predictions(trained, inputs, runner, heatmaps, read, **measuring)
        elif heatmaps:
            raise InputError(f"--heatmaps needs a model of defects, and {model} is one of {trained.task}")
        else:
            answers = predictions(trained, inputs, regions=regions, journal=journal, **measuring, **job.options)
        with answers as table:
            if json and not output:
                result: dict[str, Any] = {
                    "predictions": [dict(zip(table.header, row, strict=True)) for row in table.rows]
                }
            else:
                no_features = np.empty(0)
                write_table(output, table.header, (), ((row, no_features) for row in table.rows))
                result = {"output": output}
    return job.finish(json, result, f"Wrote {output}" if output else "")
