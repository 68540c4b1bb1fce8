"""The evaluate command."""

from typing import Annotated

from texturekit.cli import options as o
from texturekit.cli.console import print_tables, progress
from texturekit.cli.parsing import Option


def evaluate(
    data: o.Data,
    measuring: o.Measuring,
    running: o.Running,
    classifier: o.Classifier = "kernel",
    pca: o.Pca = None,
    columns: o.Columns = None,
    splits: Annotated[int | None, Option(metavar="N", help="Use N random splits.")] = None,
    train: Annotated[float | None, Option(metavar="SHARE", help="Their share for training. [default: 0.4]")] = None,
    folds: Annotated[int | None, Option(metavar="K", help="Use K folds. [default: 5]")] = None,
    leave_one_out: Annotated[bool, Option("--leave-one-out", help="Leave out each image, or group, in turn.")] = False,
    group_by: o.GroupBy = None,
    report: o.Report = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> int:
    """Score how well the classes separate, on images held out of training."""
    from texturekit.cli.job import started
    from texturekit.io.atomic import check_output
    from texturekit.learn.evaluation.scoring import score
    from texturekit.learn.pipeline import Learner
    from texturekit.learn.rows import as_training
    from texturekit.learn.splits import Protocol
    from texturekit.report.tables import evaluation_tables

    learner, protocol = (Learner(classifier, o.components(pca)), Protocol.of(splits, train, folds, leave_one_out))
    if report:
        check_output(report, (".html", ".htm"))
    with started(running) as job:
        table = job.dataset(data, measuring, group_by, o.names(columns))
        with progress("Scoring") as advance:
            result = score(
                *as_training(table.values, table.labels, table.groups, seed, table.names), learner, protocol, advance
            )
    if not json:
        print_tables(evaluation_tables(result))
    if report:
        from texturekit.report.page import write_page

        features = measuring.features or (measuring.default_set if table.forms else "the table's columns")
        settings = {
            "Data": data,
            "Features": columns or features,
            **measuring.options,
            "Classifier": classifier,
            "PCA": pca or "none",
        }
        settings |= {
            "Protocol": result.protocol,
            "Groups": group_by or ("the group column" if table.groups else "none"),
            "Seed": seed,
        }
        write_page(report, f"Texture classes in {data}", table, result, settings, band=measuring.band)
    return job.finish(json, {**result.to_dict(), "classifier": classifier, "pca": learner.pca, "seed": seed})
