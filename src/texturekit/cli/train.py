"""The train command."""

from typing import Annotated

from texturekit._core.errors import InputError
from texturekit.cli import options as o
from texturekit.cli.parsing import Option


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
    from texturekit.estimators.file import save_model
    from texturekit.estimators.model import Model
    from texturekit.io.atomic import check_output
    from texturekit.io.images.reading import IMAGE_ENDINGS
    from texturekit.io.tables.reading import TABLE_ENDINGS
    from texturekit.learn.pipeline import Learner
    from texturekit.learn.rows import as_training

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
