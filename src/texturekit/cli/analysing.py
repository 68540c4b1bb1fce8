"""The commands that study a data set: evaluate, select, explore and reproduce."""

from typing import Any

import click

from texturekit._core.errors import InputError, check_choice
from texturekit.cli import parameters
from texturekit.cli.console import notice
from texturekit.cli.help import Command
from texturekit.cli.job import started, write_report

_INTERRUPTED = 130  # the shell's exit status for Ctrl-C


@click.command(
    cls=Command,
    short_help="Score on images held out of training.",
    common="--target --defects --labels --features --group-by --report",
)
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
@parameters.covariates
@click.option("--positive", metavar="CLASS", help="Of two classes, the one to detect.  [default: the rarer]")
@click.option("--learning-curve", is_flag=True, help="Also score with fewer specimens, to show if more would help.")
@click.option("--defects", is_flag=True, help="Score a defect detector, which needs only good images to learn.")
@click.option("--false-alarms", metavar="SHARE", help="With --defects, the share of good images that may be flagged.")
@parameters.labels
@parameters.window
@click.option("--predictions", metavar="TABLE", help="Write each image's held-out answer, most suspect label first.")
@parameters.report
@parameters.measuring()
@parameters.running()
@parameters.seed
@parameters.json
def evaluate(data: str, predictions: str | None, report: str | None, running: dict[str, Any], **options: Any) -> int:
    """Score a model of classes, a number, defects or pixels, on images held out of training.

    DATA: a folder of class folders, a manifest, or a feature table. With --labels, a folder or manifest of images.
    """
    from texturekit.tasks import evaluate as task

    with started(table=predictions, page=report, **running) as job:
        result = task.evaluate(data, **options, **job.options)
        job.show(result.tables)
        if predictions:
            result.write_predictions(predictions)
        write_report(report, result.to_html)
    return job.finish(result.to_dict() if job.json else {})


@click.command(
    cls=Command, short_help="Find the best few features.", common="--size --search --samples --features --top"
)
@parameters.data
@click.option("--size", type=int, required=True, metavar="K", help="Features in a subset.")
@click.option(
    "--search", default="exhaustive", show_default=True, metavar="METHOD", help="exhaustive, random or forward."
)
@click.option("--classifier", default="nearest", show_default=True, metavar="NAME", help="nearest or bayes.")
@click.option("--top", default=10, show_default=True, metavar="N", help="Subsets to show.")
@click.option(
    "--outer-folds", default=5, show_default=True, metavar="K", help="Folds for the held-out accuracy; 0 skips it."
)
@click.option("--samples", default=10_000, show_default=True, metavar="N", help="Subsets that a random search tries.")
@parameters.columns
@parameters.class_column
@click.option("--test", metavar="DATA", help="Score the best subset on this, in place of the outer folds.")
@parameters.group_by
@parameters.regions
@parameters.measuring()
@parameters.running(scheduler=True)
@parameters.seed
@parameters.json
def select(data: str, running: dict[str, Any], **options: Any) -> int:
    """Find the best few features. Ctrl-C prints the best so far.

    DATA: a folder of class folders, a manifest, or a feature table.
    """
    from texturekit.selection import task
    from texturekit.selection.selector import SearchInterrupted

    with started(**running) as job:
        try:
            selection = task.select(data, on_start=notice, **options, **job.options)
        except SearchInterrupted as stop:
            notice("interrupted; these are the best so far")
            selection = stop.selection
    job.show(selection.tables)
    status = job.finish(selection.to_dict())
    return _INTERRUPTED if selection.interrupted else status


@click.command(
    cls=Command,
    short_help="Find clusters, outliers and copies, with no labels.",
    common="--output --labels --clusters --features",
)
@parameters.inputs
@parameters.output("PAGE.html", "One self-contained page.")
@click.option("--clusters", type=int, metavar="K", help="The number of clusters.  [default: chosen from the images]")
@click.option("--labels", metavar="TABLE", help="Resume from these labels, and propose a class for the other images.")
@click.option("--table", metavar="TABLE", help="Also write each image's cluster, to a .csv or .parquet file.")
@parameters.measuring()
@parameters.running(scheduler=True)
@parameters.seed
@parameters.json
def explore(inputs: tuple[str, ...], output: str, table: str | None, running: dict[str, Any], **options: Any) -> int:
    """Write a page with a map of the images, their clusters, outliers and copies. Name the clusters there to train.

    INPUT: image files, folders or manifests; or one feature table.
    """
    from texturekit.clustering import task

    with started(table=table, page=output, **running) as job:
        images = inputs[0] if len(inputs) == 1 else list(inputs)
        result = task.explore(images, **options, **job.options)
        if table:
            result.write_table(table)
        write_report(output, result.to_html)
    job.show(result.tables)
    written = " and ".join(filter(None, (output, table)))
    return job.finish({**result.to_dict(), "output": output, "table": table}, f"Wrote {written}")


@click.command(
    cls=Command,
    short_help="Rerun a paper's experiments on any labelled images.",
    common="--like-matlab --splits --samples --report",
)
@click.argument("study", metavar="spectral|correlative")
@parameters.data
@click.option("--splits", type=int, metavar="N", help="spectral: random splits for each case.  [default: 10000]")
@click.option("--like-matlab", is_flag=True, help="spectral: measure as the paper's authors probably did.")
@click.option("--q-scan", is_flag=True, help="spectral: also try ten orders of Tsallis entropy.")
@click.option("--pairs", is_flag=True, help="spectral: also print each case's pair-confusion table.")
@click.option(
    "--samples", default=1000, show_default=True, metavar="N", help="correlative: subsets for each random search."
)
@click.option("--group-by", metavar="REGEX", help="Keep paths with the same match on one side of every split.")
@parameters.report
@parameters.running()
@parameters.seed
@parameters.json
def reproduce(study: str, data: str, samples: int, report: str | None, running: dict[str, Any], **options: Any) -> int:
    """Rerun a paper's experiments on any labelled images.

    DATA: a folder of class folders, a manifest, or a feature table.
    """
    from texturekit.studies.reproduce import reproduce_correlative, reproduce_spectral

    check_choice("study", study, ("spectral", "correlative"))
    if study == "correlative" and options["like_matlab"]:
        raise InputError("--like-matlab is for the spectral study")
    with started(page=report, **running) as job:
        if study == "spectral":
            result = reproduce_spectral(data, job.runner(), **options)
        else:
            if options["splits"] is not None:
                notice("the correlative study scores by leave-one-out, so --splits has no effect")
            result = reproduce_correlative(data, job.runner(), samples, options["group_by"], options["seed"])
        job.show(lambda: result.tables)
        write_report(report, result.page)
    return job.finish({**result.fields, "seed": options["seed"]})
