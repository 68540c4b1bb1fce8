"""The evaluate command."""

from typing import Any

import click

from texturekit.cli import parameters


@click.command(short_help="Score on images held out of training.")
@parameters.data
@parameters.classifier
@parameters.pca
@parameters.columns
@click.option("--folds", type=int, metavar="K", help="Use K folds.  [default: 5]")
@click.option("--splits", type=int, metavar="N", help="Use N random splits.")
@click.option("--train", type=float, metavar="SHARE", help="Their share for training.  [default: 0.4]")
@click.option("--leave-one-out", is_flag=True, help="Leave out each image, or group, in turn.")
@click.option("--test", metavar="DATA", help="Train on all of the first DATA, and score on this.")
@parameters.group_by
@parameters.regions
@parameters.class_column
@parameters.zoom
@parameters.target
@click.option("--defects", is_flag=True, help="Score a defect detector that learns from good images alone.")
@click.option("--false-alarms", metavar="SHARE", help="With --defects, the share of good images that may be flagged.")
@click.option("--predictions", metavar="TABLE", help="Write each image's held-out answer, most suspect label first.")
@parameters.report
@parameters.measuring()
@parameters.running()
@parameters.seed
@parameters.json
def evaluate(
    data: str,
    predictions: str | None,
    report: str | None,
    measuring: dict[str, Any],
    running: dict[str, Any],
    json: bool,
    **options: Any,
) -> int:
    """Score how well the classes separate, on images held out of training.

    DATA: a folder of class folders, a manifest, or a feature table.
    """
    from texturekit.cli.console import print_tables
    from texturekit.cli.job import started
    from texturekit.io.outputs import claim_output
    from texturekit.io.tables.writing import OUTPUT_ENDINGS
    from texturekit.models.results import PAGE_ENDINGS
    from texturekit.tasks import evaluate as task

    read = (data, options["test"], options["regions"], measuring.get("masks"))
    with (
        claim_output(predictions, OUTPUT_ENDINGS, read),
        claim_output(report, PAGE_ENDINGS, read),
        started(**running) as job,
    ):
        result = task.evaluate(data, **options, **measuring, **job.options)
        if not json:
            print_tables(result.tables())
        if predictions:
            result.write_predictions(predictions)
        if report:
            from texturekit.report.page import write_page

            write_page(report, result.to_html())
    return job.finish(json, result.to_dict() if json else {})
