"""The command that reruns the two papers' experiments."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

from texturekit._core.errors import check_choice, check_whole
from texturekit.cli import options as o
from texturekit.cli.console import notice, print_tables, progress
from texturekit.cli.parsing import Argument, Option

if TYPE_CHECKING:
    from texturekit.cli.job import Job


def reproduce(
    study: Annotated[str, Argument(metavar="spectral|correlative")],
    data: o.Data,
    running: o.Running,
    splits: Annotated[
        int | None, Option(metavar="N", help="spectral: random splits for each case. [default: 10000]")
    ] = None,
    q_scan: Annotated[bool, Option("--q-scan", help="spectral: also try ten orders of Tsallis entropy.")] = False,
    pairs: Annotated[bool, Option("--pairs", help="spectral: also print each case's pair-confusion table.")] = False,
    samples: Annotated[int, Option(metavar="N", help="correlative: subsets for each random search.")] = 1000,
    group_by: o.GroupBy = None,
    report: o.Report = None,
    seed: o.Seed = 0,
    json: o.Json = False,
) -> int:
    """Rerun a paper's experiments on any labelled images."""
    from texturekit.cli.job import started
    from texturekit.io.atomic import check_output

    check_choice("study", study, ("spectral", "correlative"))
    if report:
        check_output(report, (".html", ".htm"))
    with started(running) as job:
        if study == "spectral":
            result = _spectral(job, data, splits, q_scan, pairs, group_by, report, seed, json)
        else:
            if splits is not None:
                notice("the correlative study scores by leave-one-out, so --splits has no effect")
            result = _correlative(job, data, samples, group_by, report, seed, json)
    return job.finish(json, {**result, "seed": seed})


def _spectral(
    job: "Job",
    data: str,
    splits: int | None,
    q_scan: bool,
    pairs: bool,
    group_by: str | None,
    report: str | None,
    seed: int,
    json: bool,
) -> dict[str, Any]:
    from texturekit.report import tables as sheets
    from texturekit.studies import spectral

    splits = check_whole("splits", spectral.DEFAULT_SPLITS if splits is None else splits, 1)
    table = job.dataset(data, o.Measuring(), group_by, default=spectral.FEATURES)
    with progress("Cases") as advance:
        cases = spectral.reproduce(table, splits, seed, advance)
    tables = [sheets.spectral_table(cases)]
    result: dict[str, Any] = {
        "cases": [case.to_dict() for case in cases[:14]],
        "beyond": [case.to_dict() for case in cases[14:]],
        "classes": cases[0].result.classes,
        "n_images": len(table.labels),
        "note": tables[0].note,
    }
    if q_scan:
        scores = spectral.scan_q(lambda q: job.dataset(data, o.Measuring("haralick", q=q), group_by), splits, seed)
        tables.append(sheets.q_table(scores))
        result["q_scan"] = [score._asdict() for score in scores]
    if not json:
        print_tables([*tables, *map(sheets.pair_table, cases if pairs else ())])
    if report:
        from texturekit.report.page import write_page

        settings = {"Data": data, "Protocol": cases[0].result.protocol, "Groups": group_by or "none", "Seed": seed}
        write_page(
            report,
            f"The spectral study on {data}",
            table,
            cases[13].result,
            settings,
            tables,
            cases,
            "Case 14 in detail",
        )
    return result


def _correlative(
    job: "Job", data: str, samples: int, group_by: str | None, report: str | None, seed: int, json: bool
) -> dict[str, Any]:
    from texturekit.learn.rows import as_training
    from texturekit.report import tables as sheets
    from texturekit.studies import correlative

    table = correlative.own_columns(job.dataset(data, o.Measuring(), group_by, default="correlative"))
    rows, classes = as_training(table.values, table.labels, table.groups, seed, table.names, twins=bool(table.paths))
    with progress("Searches") as advance:
        experiments = correlative.reproduce(rows, samples, advance)
    tables = sheets.correlative_tables(experiments)
    tables[-1] = tables[-1]._replace(note=correlative.CAVEAT)
    if not json:
        print_tables(tables)
    if report:
        from texturekit.learn.evaluation.scoring import score
        from texturekit.learn.pipeline import Learner
        from texturekit.learn.splits import Protocol
        from texturekit.report.page import write_page

        detail = score(rows, classes, Learner("nearest"), Protocol.of(splits=20))
        settings = {"Data": data, "Random subsets": samples, "Groups": group_by or "none", "Seed": seed}
        write_page(
            report,
            f"The correlative study on {data}",
            table,
            detail,
            settings,
            tables,
            subject="All 30 features on random splits",
        )
    found = list(map(asdict, experiments))
    return {"experiments": found, "features": table.names, "n_images": len(table.labels), "note": correlative.CAVEAT}
