"""The select command."""

from typing import Annotated

from texturekit.cli import options as o
from texturekit.cli.console import notice, print_tables, progress
from texturekit.cli.parsing import Option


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
    from texturekit.learn.selection.selector import SearchInterrupted, Selector
    from texturekit.report.tables import selection_table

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
        print_tables([selection_table(selection)])
    status = job.finish(json, {**selection.to_dict(), "interrupted": interrupted, "seed": seed})
    return 130 if interrupted else status
