"""The extract command."""

from typing import Any

import click

from texturekit.cli import parameters


@click.command(short_help="Write a table of features.")
@parameters.inputs
@parameters.output("TABLE", "A .csv or .parquet file.")
@parameters.regions
@parameters.group_by
@parameters.measuring()
@parameters.running(scheduler=True)
@parameters.json
def extract(
    inputs: tuple[str, ...],
    output: str,
    regions: str | None,
    group_by: str | None,
    measuring: dict[str, Any],
    running: dict[str, Any],
    json: bool,
) -> int:
    """Write a table of features. After an interruption, the same command resumes.

    INPUT: image files, folders or manifests.
    """
    from texturekit.cli.job import started
    from texturekit.io.outputs import claim_output
    from texturekit.io.tables.writing import OUTPUT_ENDINGS
    from texturekit.tasks.extract import write_features

    read = (*inputs, measuring.get("masks"), regions)
    with claim_output(output, OUTPUT_ENDINGS, read), started(**running) as job, job.journal(output) as journal:
        written = write_features(
            inputs, output, regions=regions, group_by=group_by, journal=journal, **measuring, **job.options
        )
    summary = f"Wrote {written.n_rows:,} × {written.n_features} features to {output}"
    return job.finish(json, {"output": output, **written._asdict()}, summary)
