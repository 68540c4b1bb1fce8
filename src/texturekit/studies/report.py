"""The tables and the page of the papers' experiments."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest
from typing import Any

from texturekit.dataset.samples import Samples
from texturekit.learn.scores import Scores
from texturekit.report.tables import TextTable, percent
from texturekit.studies.correlative import Experiment, Scored
from texturekit.studies.spectral import Case, QScore


def study_page(
    title: str,
    samples: Samples,
    scores: Scores,
    settings: Mapping[str, Any],
    tables: Sequence[TextTable],
    cases: Sequence[Case] = (),
    subject: str = "Accuracy",
) -> str:
    """A study's tables come first, and then `scores` in detail under the heading `subject`."""
    from texturekit.classification.figures import accuracy_histogram
    from texturekit.classification.report import page_parts
    from texturekit.report.page import render

    shown = [(pair_table(c), accuracy_histogram(c.result, c.published and c.published.mean)) for c in cases]
    parts = page_parts(samples, scores)
    return render("studies.html", title=title, settings=settings, study=tables, cases=shown, subject=subject, **parts)


def spectral_table(cases: Sequence[Case]) -> TextTable:
    rows = []
    for case in cases:
        recipe, score = case.recipe, case.result.accuracy
        ours = [*map(percent, (score.mean, score.std, score.max)), str(case.result.n_features)]
        ours += [f"{case.misclassified:.0f}", str(case.confused_pairs)]
        if case.published:
            theirs = [f"{value:.2f}" if isinstance(value, float) else value for value in case.published]
            ours = [f"{mine} ({paper})" for mine, paper in zip(ours, theirs, strict=True)]
        method = "+".join(recipe.views) + ("" if recipe.classifier == "bayes" else f", {recipe.classifier}")
        rows.append([str(recipe.case), method, recipe.pca or "no", f"{len(case.result.accuracies):,}", *ours])
    note = (
        "As in the paper, PCA on all images sees the test images; row C, and every other command, does not. "
        "Lettered rows go beyond the paper."
    )
    if cases[0].published:
        note = f"The paper's figures are in brackets. {note}"
    header = [
        ">Case",
        "Views",
        "PCA on",
        ">Splits",
        ">Mean %",
        ">Deviation",
        ">Best %",
        ">Features",
        ">Errors",
        ">Pairs",
    ]
    return TextTable("Naive Bayes on unstratified splits, 40 % for training", header, rows, note)


def pair_table(case: Case) -> TextTable:
    names, shares = case.result.classes, case.result.pair_shares
    rows = [
        [f"{i + 1} {name}", *(percent(shares[i, j], 1) if j > i else "" for j in range(1, len(names)))]
        for i, name in enumerate(names)
    ]
    return TextTable(
        f"Case {case.recipe.case}: % of errors by pair", ["", *(f">{j + 1}" for j in range(1, len(names)))], rows
    )


def q_table(scores: Sequence[QScore]) -> TextTable:
    rows = [[f"{s.q:g}", f"{s.spread:.4g}", percent(s.between_classes, 1), percent(s.accuracy)] for s in scores]
    header = [">q", ">Deviation between images", ">% of variance due to class", ">Case 1 accuracy %"]
    return TextTable("Tsallis entropy of the original view", header, rows)


def correlative_tables(experiments: Sequence[Experiment]) -> list[TextTable]:
    def cells(scored: Scored | None) -> list[str]:
        if scored is None:
            return ["", ""]
        numbers = scored.features
        return [
            f"{numbers[0]}-{numbers[-1]}" if len(numbers) > 5 else ", ".join(map(str, numbers)),
            percent(scored.accuracy),
        ]

    titles = {2: "groups of features", 3: "single features", 4: "all triples", 5: "four and five features"}
    rows: dict[int, list[list[str]]] = {table: [] for table in titles}
    for one in experiments:
        for rank, (ours, paper) in enumerate(zip_longest(one.best, one.paper)):
            search = ["", "", ""] if rank else [one.search, f"{one.n_subsets:,}", f"{one.seconds:.2f}"]
            rows[one.table].append([*search, *cells(ours), *cells(paper)])
    header = ["Search", ">Subsets", ">Seconds", "Features", ">Leave-one-out %", "Paper's features", ">Paper, Kylberg %"]
    return [TextTable(f"Table {table}: {title}", header, rows[table]) for table, title in titles.items()]
