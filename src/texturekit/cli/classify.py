"""The commands that learn: evaluate, select, train and predict."""

from typing import Annotated

from texturekit._errors import InputError
from texturekit.cli import options as o
from texturekit.cli.console import notice, print_sheets, progress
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
    from texturekit.learn.evaluation import score
    from texturekit.learn.pipeline import Learner
    from texturekit.learn.rows import as_training
    from texturekit.learn.splits import Protocol
    from texturekit.report.sheets import evaluation_sheets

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
        print_sheets(evaluation_sheets(result))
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


def select(
    data: o.Data,
    size: Annotated[int, Option(metavar="K", help="Features in a subset.")],
    measuring: o.Measuring,
    running: o.Running,
    search: Annotated[str, Option(metavar="METHOD", help="exhaustive, random or forward.")] = "exhaustive",
    classifier: Annotated[str, Option(metavar="NAME", help="nearest or bayes.")] = "nearest",
    top: Annotated[int, Option(metavar="N", help="Subsets to show.")] = 10,
    outer_folds: Annotated[int, Option(metavar="K", help="Folds for the held-out accuracy; 0 skips it.")] = 5,
    samples: Annotated[int, Option(metavar="N", help="Subsets that a random search tries.")] = 10_000,
    columns: o.Columns = None,
    group_by: o.GroupBy = None,
    scheduler: o.Scheduler = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> int:
    """Find the best few features. Ctrl-C prints the best so far."""
    from texturekit.cli.job import started
    from texturekit.learn.rows import as_training
    from texturekit.learn.selection import SearchInterrupted, Selector
    from texturekit.report.sheets import selection_sheet

    selector, interrupted = Selector(size, search, classifier, top, outer_folds, samples), False
    with started(running, scheduler) as job:
        table = job.dataset(data, measuring, group_by, o.names(columns))
        rows, _ = as_training(table.values, table.labels, table.groups, seed, table.names, twins=bool(table.paths))
        try:
            with progress("Searching") as advance:
                selection = selector.run(rows, job.executor, advance, notice)
        except SearchInterrupted as stop:
            notice("interrupted; these are the best so far")
            selection, interrupted = stop.selection, True
    if not json:
        print_sheets([selection_sheet(selection)])
    status = job.finish(json, {**selection.to_dict(), "interrupted": interrupted, "seed": seed})
    return 130 if interrupted else status


def train(
    data: o.Data,
    output: Annotated[str, o.output("MODEL", "The model file, such as rocks.tkm.")],
    measuring: o.Measuring,
    running: o.Running,
    classifier: o.Classifier = "kernel",
    pca: o.Pca = None,
    columns: o.Columns = None,
    group_by: o.GroupBy = None,
    labels: Annotated[
        str | None,
        Option(metavar="PAINTED", help="DATA is one image, and this label image marks a few places of each class."),
    ] = None,
    window: Annotated[
        int | None, Option(metavar="PIXELS", help="The side of the windows for --labels. [default: 32]")
    ] = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> int:
    """Train a model and save it."""
    from texturekit.cli.job import started
    from texturekit.io.atomic import check_output
    from texturekit.io.images import IMAGE_ENDINGS
    from texturekit.io.tables import TABLE_ENDINGS
    from texturekit.learn.pipeline import Learner
    from texturekit.learn.rows import as_training
    from texturekit.model.file import save_model
    from texturekit.model.trained import Model

    learner = Learner(classifier, o.components(pca))
    check_output(output, inputs=(data, labels))
    if output.lower().endswith(IMAGE_ENDINGS + TABLE_ENDINGS):
        raise InputError(f"{output} is the name of an image or a table; name the model something like model.tkm")
    if window is not None and not labels:
        raise InputError("--window goes with --labels; images in class folders are measured whole")
    with started(running) as job:
        if labels:
            table = job.painted(data, labels, window, measuring, o.names(columns), seed)
        else:
            table = job.dataset(data, measuring, group_by, o.names(columns))
        model = Model.fit(
            *as_training(table.values, table.labels, table.groups, seed, table.names), learner, table.forms
        )
    save_model(model, output)
    count, width = table.values.shape
    result = {
        "output": output,
        "n_images": count,
        "n_features": width,
        "classes": model.classes,
        "classifier": classifier,
    }
    what = f"{count:,} {'windows' if labels else 'images'}, {len(model.classes)} classes and {width} features"
    return job.finish(json, result, f"Trained {classifier} on {what}; wrote {output}")


def predict(
    model: o.ModelFile,
    inputs: o.Inputs,
    running: o.Running,
    output: Annotated[str | None, o.output("TABLE", "A .csv or .parquet file. [default: CSV on stdout]")] = None,
    mask: o.Mask = None,
    scheduler: o.Scheduler = None,
    json: o.Json = False,
) -> int:
    """Label images, or the rows of a feature table, and flag those unlike anything in training."""
    from texturekit.cli.job import started
    from texturekit.cli.predictions import COLUMNS, predictions
    from texturekit.io.atomic import check_output
    from texturekit.io.table_writer import OUTPUT_ENDINGS, write_table
    from texturekit.model.file import read_model

    if output:
        check_output(output, OUTPUT_ENDINGS, (model, *inputs))
    trained = read_model(model)
    with started(running, scheduler) as job, predictions(job, trained, inputs, mask, output) as rows:
        if json and not output:
            result = {"predictions": [dict(zip(COLUMNS, cells, strict=True)) for cells, _ in rows]}
        else:
            write_table(output, COLUMNS, (), rows)
            result = {"output": output}  # type: ignore[dict-item]
    return job.finish(json, result, f"Wrote {output}" if output else "")
