"""Results as small tables of text, which the terminal and the page both show."""

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import TYPE_CHECKING, NamedTuple

from texturekit.learn.evaluation.scores import Evaluation, Summary

if TYPE_CHECKING:
    from texturekit.learn.selection.selector import Selection
    from texturekit.studies.correlative import Experiment, Scored
    from texturekit.studies.spectral import Case, QScore


class TextTable(NamedTuple):
    """A heading that starts with `>` has its column aligned right."""

    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    note: str = ""

    @property
    def headings(self) -> list[str]:
        return [heading.removeprefix(">") for heading in self.header]

    @property
    def right(self) -> list[bool]:
        return [heading.startswith(">") for heading in self.header]


def percent(share: float, digits: int = 2) -> str:
    return "-" if math.isnan(share) else f"{100 * share:.{digits}f}"


def evaluation_tables(result: Evaluation) -> list[TextTable]:
    def row(name: str, score: Summary) -> list[str]:
        spread = [score.std, score.min, score.max] if result.has_spread else [math.nan] * 3
        return [name, *map(percent, (score.mean, *spread))]

    title = (
        f"{result.n_images:,} images, {len(result.classes)} classes, {result.n_features} features; {result.protocol}"
    )
    scores = [row("Accuracy", result.accuracy), row("Balanced accuracy", result.balanced_accuracy)]
    by_class = zip(result.classes, result.recall, result.precision, strict=True)
    pairs = [[str(first), str(second), percent(share, 1)] for first, second, share in result.confused_pairs()]
    return [
        TextTable(title, ["", ">Mean %", ">Deviation", ">Worst", ">Best"], scores),
        TextTable(
            "Classes",
            ["Class", ">Recall %", ">Precision %"],
            [[str(name), percent(recall, 1), percent(precision, 1)] for name, recall, precision in by_class],
        ),
        TextTable(
            "Most confused pairs", ["Class", "With", ">% of errors"], pairs, "" if pairs else "There were no errors."
        ),
    ]


def selection_table(selection: "Selection") -> TextTable:
    rows = [[percent(subset.accuracy), ",".join(subset.features)] for subset in selection.subsets]
    note = "These scores chose the subsets, so they are optimistic."
    if selection.held_out_accuracy is not None:
        note += f" Held-out accuracy of the search: {percent(selection.held_out_accuracy)} %."
    return TextTable(f"Best of {selection.n_subsets:,} subsets", [">Leave-one-out %", "Features"], rows, note)


def spectral_table(cases: Sequence["Case"]) -> TextTable:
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


def pair_table(case: "Case") -> TextTable:
    names, shares = case.result.classes, case.result.pair_shares
    rows = [
        [f"{i + 1} {name}", *(percent(shares[i, j], 1) if j > i else "" for j in range(1, len(names)))]
        for i, name in enumerate(names)
    ]
    return TextTable(
        f"Case {case.recipe.case}: % of errors by pair", ["", *(f">{j + 1}" for j in range(1, len(names)))], rows
    )


def q_table(scores: Sequence["QScore"]) -> TextTable:
    rows = [[f"{s.q:g}", f"{s.spread:.4g}", percent(s.between_classes, 1), percent(s.accuracy)] for s in scores]
    header = [">q", ">Deviation between images", ">% of variance due to class", ">Case 1 accuracy %"]
    return TextTable("Tsallis entropy of the original view", header, rows)


def correlative_tables(experiments: Sequence["Experiment"]) -> list[TextTable]:
    def cells(scored: "Scored | None") -> list[str]:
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
