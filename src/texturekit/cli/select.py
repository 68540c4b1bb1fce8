"""The select command."""

from typing import Any

import click

from texturekit.cli import parameters

_INTERRUPTED = 130  # the shell's exit status for Ctrl-C


@click.command(short_help="Find the best few features.")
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
def select(data: str, measuring: dict[str, Any], running: dict[str, Any], json: bool, **options: Any) -> int:
    """Find the best few features. Ctrl-C prints the best so far.

    DATA: a folder of class folders, a manifest, or a feature table.
    """
    from texturekit.cli.console import notice, print_tables
    from texturekit.cli.job import started
    from texturekit.selection import task
    from texturekit.selection.selector import SearchInterrupted

    with started(**running) as job:
        try:
            selection = task.select(data, on_start=notice, **options, **measuring, **job.options)
        except SearchInterrupted as stop:
            notice("interrupted; these are the best so far")
            selection = stop.selection
    if not json:
        print_tables(selection.tables())
    status = job.finish(json, selection.to_dict())
    return _INTERRUPTED if selection.interrupted else status
