"""The predict command."""

from typing import Annotated

from texturekit.cli import options as o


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
    from texturekit.estimators.file import read_model
    from texturekit.io.atomic import check_output
    from texturekit.io.tables.writing import OUTPUT_ENDINGS, write_table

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
