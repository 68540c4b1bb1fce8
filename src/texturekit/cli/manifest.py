"""The manifest command."""

from typing import Any

import click

from texturekit.cli import parameters


@click.command(short_help="Show how the data is understood.")
@parameters.data
@parameters.output("TABLE", "A .csv or .parquet file.  [default: CSV on stdout]", required=False)
@parameters.class_column
@parameters.target
@click.option("--defects", is_flag=True, help="Understand it as good and defective images.")
@click.option("--test", metavar="DATA", help="More data, for the test side of a fixed split.")
@parameters.group_by
@parameters.columns
@parameters.regions
@parameters.measuring(only=("masks", "mask_value", "volume"))
@parameters.json
def manifest(data: str, output: str | None, measuring: dict[str, Any], json: bool, **options: Any) -> int:
    """Write a row for each sample, with its label, group and split. Edit the table, and give it to any command.

    DATA: a folder, a manifest, or a feature table. Nothing is measured.
    """
    from texturekit._core.errors import InputError
    from texturekit.cli.job import started
    from texturekit.io.outputs import claim_output
    from texturekit.io.tables.writing import OUTPUT_ENDINGS
    from texturekit.tasks.manifest import write_manifest

    if json and not output:
        raise InputError("--json needs -o, as the table would go to stdout too")
    read = (data, options["test"], options["regions"], measuring.get("masks"))
    with claim_output(output, OUTPUT_ENDINGS, read), started() as job:
        dataset = write_manifest(data, output, **options, **measuring)
    result = {"output": output, "n_rows": len(dataset), "dataset": dataset.to_dict()}
    return job.finish(json, result, f"Wrote {output}" if output else "")
