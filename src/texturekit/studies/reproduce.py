"""Rerunning the two papers' experiments."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict
from functools import partial
from typing import Any, NamedTuple

from texturekit._core.errors import InputError, check_whole
from texturekit._core.progress import progress
from texturekit.dataset.loading import load_samples
from texturekit.dataset.running.runner import Runner
from texturekit.dataset.samples import Samples
from texturekit.features.papers import CannyView, OriginalView
from texturekit.features.papers.like_matlab import MatlabMean, MatlabOriginal
from texturekit.features.settings import Settings
from texturekit.io.tables.reading import is_table, read_table
from texturekit.learn.evaluation import score
from texturekit.learn.pipeline import Learner
from texturekit.learn.scores import Scores
from texturekit.learn.splits import Protocol
from texturekit.report.tables import TextTable
from texturekit.studies import correlative, spectral

_DETAIL_SPLITS = 20
_LIKE_MATLAB = "The grey views follow three of MATLAB's defaults, which the paper does not state: that is an inference."


class Reproduction(NamedTuple):
    """A study's results. `fields` are those of the JSON, and `page` makes the report."""

    fields: dict[str, Any]
    tables: list[TextTable]
    page: Callable[[], str]


def reproduce_spectral(
    data: str,
    runner: Runner,
    splits: int | None = None,
    q_scan: bool = False,
    pairs: bool = False,
    like_matlab: bool = False,
    group_by: str | None = None,
    seed: int = 0,
) -> Reproduction:
    """Rerun the study of Haralick features on filtered views."""
    splits = check_whole("splits", spectral.DEFAULT_SPLITS if splits is None else splits, 1)
    load = partial(_load, data, runner, group_by)
    if like_matlab:
        if _has_no_images(data):
            raise InputError("--like-matlab changes how images are measured, so it needs images and not their features")
        samples = load(features=Settings((MatlabOriginal(), CannyView(), MatlabMean())))
    else:
        samples = load(default_features=spectral.FEATURES)
    with progress("Cases") as advance:
        cases = spectral.reproduce(samples, splits, seed, advance)
    summary = spectral.spectral_table(cases)
    tables = [summary._replace(note=f"{summary.note} {_LIKE_MATLAB}") if like_matlab else summary]
    of_paper = [case for case in cases if isinstance(case.recipe.case, int)]
    fields: dict[str, Any] = {
        "cases": [case.to_dict() for case in of_paper],
        "beyond": [case.to_dict() for case in cases[len(of_paper) :]],
        "classes": cases[0].result.classes,
        "n_images": len(samples),
        "like_matlab": like_matlab,
        "note": tables[0].note,
    }
    if q_scan:
        first_view = MatlabOriginal if like_matlab else OriginalView
        scores = spectral.scan_q(lambda q: load(features=Settings((first_view(q=q),))), splits, seed)
        tables.append(spectral.q_table(scores))
        fields["q_scan"] = [each._asdict() for each in scores]
    settings = {
        "Data": data,
        "Protocol": cases[0].result.protocol,
        "Groups": samples.grouped_by or "none",
        "Seed": seed,
    }
    title = f"The spectral study on {data}"
    page = partial(_study_page, title, samples, of_paper[-1].result, settings, tables, cases, "Case 14 in detail")
    return Reproduction(fields, [*tables, *map(spectral.pair_table, cases if pairs else ())], page)


def reproduce_correlative(
    data: str, runner: Runner, samples: int = 1000, group_by: str | None = None, seed: int = 0
) -> Reproduction:
    """Rerun the study of autocorrelation features. Each random search tries `samples` subsets."""
    rows = correlative.own_columns(_load(data, runner, group_by, default_features="correlative"))
    training, classes = rows.training(seed)
    with progress("Searches") as advance:
        experiments = correlative.reproduce(training, samples, advance)
    tables = correlative.correlative_tables(experiments)
    tables[-1] = tables[-1]._replace(note=correlative.CAVEAT)

    def page() -> str:
        detail = score(training, classes, Learner("nearest"), Protocol.of(splits=_DETAIL_SPLITS))
        settings = {"Data": data, "Random subsets": samples, "Groups": rows.grouped_by or "none", "Seed": seed}
        title = f"The correlative study on {data}"
        return _study_page(title, rows, detail, settings, tables, subject="All 30 features on random splits")

    found = list(map(asdict, experiments))
    fields = {"experiments": found, "features": rows.names, "n_images": len(rows), "note": correlative.CAVEAT}
    return Reproduction(fields, tables, page)


def _has_no_images(data: str) -> bool:
    return is_table(data) and "path" not in read_table(data).text


def _load(data: str, runner: Runner, group_by: str | None, **what: Any) -> Samples:
    """The papers split images at random, so nothing is kept together but the groups that the user names."""
    if group_by is None and not (is_table(data) and "group" in read_table(data).text):
        group_by = "none"
    return load_samples(data, group_by=group_by, copies=False, runner=runner, **what)


def _study_page(
    title: str,
    samples: Samples,
    scores: Scores,
    settings: Mapping[str, Any],
    tables: Sequence[TextTable],
    cases: Sequence[spectral.Case] = (),
    subject: str = "Accuracy",
) -> str:
    """Return a study's page: its tables, and then `scores` in detail under the heading `subject`."""
    from texturekit.classification.report import accuracy_histogram, page_parts
    from texturekit.report.page import render

    shown = [(spectral.pair_table(c), accuracy_histogram(c.result, c.published and c.published.mean)) for c in cases]
    parts = page_parts(samples, scores)
    return render("studies.html", title=title, settings=settings, study=tables, cases=shown, subject=subject, **parts)
