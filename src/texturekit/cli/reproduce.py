"""The reproduce command."""

from typing import Any

import click

from texturekit._core.errors import InputError, check_choice
from texturekit.cli import parameters


@click.command(short_help="Rerun a paper's experiments on any labelled images.")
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
def reproduce(
    study: str,
    data: str,
    samples: int,
    group_by: str | None,
    report: str | None,
    running: dict[str, Any],
    seed: int,
    json: bool,
    **spectral: Any,
) -> int:
    """Rerun a paper's experiments on any labelled images.

    DATA: a folder of class folders, a manifest, or a feature table.
    """
    from texturekit.cli.console import notice, print_tables
    from texturekit.cli.job import started
    from texturekit.dataset.running.runner import Runner
    from texturekit.io.outputs import claim_output
    from texturekit.models.results import PAGE_ENDINGS
    from texturekit.studies.reproduce import reproduce_correlative, reproduce_spectral

    check_choice("study", study, ("spectral", "correlative"))
    if study == "correlative" and spectral["like_matlab"]:
        raise InputError("--like-matlab is for the spectral study")
    with claim_output(report, PAGE_ENDINGS, [data]), started(**running) as job:
        runner = Runner(cache=job.options["cache"], on_failure=job.options["on_failure"])
        if study == "spectral":
            result = reproduce_spectral(data, runner, group_by=group_by, seed=seed, **spectral)
        else:
            if spectral["splits"] is not None:
                notice("the correlative study scores by leave-one-out, so --splits has no effect")
            result = reproduce_correlative(data, runner, samples, group_by, seed)
        if not json:
            print_tables(result.tables)
        if report:
            from texturekit.report.page import write_page

            write_page(report, result.page())
    return job.finish(json, {**result.fields, "seed": seed})
