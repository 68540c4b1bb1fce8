"""The explore command."""

from typing import Any

import click

from texturekit.cli import parameters


@click.command(short_help="Find clusters, outliers and copies, with no labels.")
@parameters.inputs
@parameters.output("PAGE.html", "One self-contained page.")
@click.option("--clusters", type=int, metavar="K", help="The number of clusters.  [default: chosen from the images]")
@click.option("--table", metavar="TABLE", help="Also write each image's cluster, to a .csv or .parquet file.")
@parameters.measuring()
@parameters.running(scheduler=True)
@parameters.seed
@parameters.json
def explore(
    inputs: tuple[str, ...],
    output: str,
    clusters: int | None,
    table: str | None,
    measuring: dict[str, Any],
    running: dict[str, Any],
    seed: int,
    json: bool,
) -> int:
    """Write a page with a map of the images, their clusters, outliers and copies. Name the clusters there to train.

    INPUT: image files, folders or manifests; or one feature table.
    """
    from texturekit.cli.console import print_tables
    from texturekit.cli.job import started
    from texturekit.clustering import task
    from texturekit.io.outputs import claim_output
    from texturekit.io.tables.writing import OUTPUT_ENDINGS
    from texturekit.models.results import PAGE_ENDINGS
    from texturekit.report.page import write_page

    read = (*inputs, measuring.get("masks"))
    with (
        claim_output(output, PAGE_ENDINGS, read),
        claim_output(table, OUTPUT_ENDINGS, read),
        started(**running) as job,
    ):
        images = inputs[0] if len(inputs) == 1 else list(inputs)
        result = task.explore(images, clusters=clusters, seed=seed, **measuring, **job.options)
        if table:
            result.write_table(table)
        write_page(output, result.to_html())
    if not json:
        print_tables(result.tables())
    written = " and ".join(filter(None, (output, table)))
    return job.finish(json, {**result.to_dict(), "output": output, "table": table}, f"Wrote {written}")
