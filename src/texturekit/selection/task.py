"""The best few features."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

from texturekit._core.parallel import using_jobs
from texturekit._core.progress import progress
from texturekit.dataset.loading import load_samples
from texturekit.dataset.running.runner import OnFailure, Runner
from texturekit.features.signatures import takes_options
from texturekit.learn.evaluation import baseline, check_classes
from texturekit.models.protocols import Splitting
from texturekit.models.results import Result, noting_failures
from texturekit.report.tables import TextTable, percent
from texturekit.selection.selector import SEARCH_PARAMETERS, Ranking, SearchInterrupted, Selector, Subset

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

_DRAWN_SUBSETS = 20


@dataclass(frozen=True, repr=False)
class Selection(Result):
    """The best subsets of the features, and what the search is worth on images that it has not seen.

    `select` makes it. Each field of the command's JSON is an attribute, and can also be read by key.

    Attributes
    ----------
    subsets : list of Subset
        Best first. Each has `features` and a leave-one-out `accuracy`, which chose it and so is optimistic.
    n_subsets : int
        How many were scored.
    held_out_accuracy : float or None
        The score of the whole search on held-out images. This is the one to quote.
    baseline : float
        The accuracy of always naming the largest class.
    n_groups, n_copies, kept_together
        As in `Evaluation`.
    interrupted : bool
        Whether Ctrl-C stopped the search. The `KeyboardInterrupt` then holds this result as `selection`.

    Examples
    --------
    >>> result = select([[0.5, 0.1], [0.1, 0.2], [0.4, 0.8], [0.2, 0.9]], list("aabb"), size=1)
    >>> result.subsets[0]
    Subset(features=['x1'], accuracy=1.0)
    """

    subsets: list[Subset]
    n_subsets: int
    held_out_accuracy: float | None
    baseline: float
    n_groups: int
    n_copies: int
    kept_together: str
    interrupted: bool
    seed: int

    def to_dict(self) -> dict[str, Any]:
        return asdict(self)

    def tables(self) -> list[TextTable]:
        rows = [[percent(subset.accuracy), ",".join(subset.features)] for subset in self.subsets]
        note = "These scores chose the subsets, so they are optimistic."
        if self.held_out_accuracy is not None:
            note += f" Held-out accuracy of the search: {percent(self.held_out_accuracy)} %."
        note += f" Baseline: {percent(self.baseline)} %."
        best = TextTable(f"Best of {self.n_subsets:,} subsets", [">Leave-one-out %", "Features"], rows, note)
        return [TextTable(self.kept_together), best]

    def to_frame(self) -> pd.DataFrame:
        """Give the subsets as a table.

        Returns
        -------
        pandas.DataFrame
            Each subset's list of `features` and its `accuracy`, best first.

        Examples
        --------
        >>> select([[0.5, 0.1], [0.1, 0.2], [0.4, 0.8], [0.2, 0.9]], list("aabb"), size=1).to_frame()
          features  accuracy
        0     [x1]       1.0
        1     [x0]       0.0
        """
        import pandas as pd

        return pd.DataFrame(list(map(asdict, self.subsets)), columns=["features", "accuracy"])

    def _draw(self, figure: Figure) -> None:
        from texturekit.report.figures import short

        shown = self.subsets[:_DRAWN_SUBSETS]
        figure.set_size_inches(8, 1.4 + 0.25 * len(shown))
        axes = figure.subplots()
        axes.barh(range(len(shown)), [100 * subset.accuracy for subset in shown], color="lightsteelblue")
        axes.set_yticks(range(len(shown)), [short(", ".join(subset.features), 60) for subset in shown])
        axes.invert_yaxis()
        axes.set(xlabel="Leave-one-out accuracy, %", xlim=(0, 100))
        if self.held_out_accuracy is not None:
            axes.axvline(100 * self.held_out_accuracy, color="black", label="held out")
        axes.axvline(100 * self.baseline, color="C3", linestyle="--", label="baseline")
        figure.legend(loc="outside upper right", ncols=2, frameon=False)

    def _page(self) -> str:
        from texturekit.report.figures import drawing, svg_url
        from texturekit.report.page import render

        with drawing(1, 1) as figure:
            self._draw(figure)
            chart = svg_url(figure)
        return render(
            "selection.html",
            "The best few features",
            {"Seed": self.seed},
            tables=self.tables(),
            chart=chart,
            failed=self.failed,
        )

    def __repr__(self) -> str:
        best = f"{', '.join(self.subsets[0].features)} at {self.subsets[0].accuracy:.2%}" if self.subsets else "nothing"
        held_out = "" if self.held_out_accuracy is None else f", held out {self.held_out_accuracy:.2%}"
        return f"<Selection: {best}{held_out}; best of {self.n_subsets:,} subsets>"


@takes_options(entries=SEARCH_PARAMETERS)
def select(
    X: Any,
    y: Any = None,
    *,
    size: int,
    search: str = "exhaustive",
    classifier: str = "nearest",
    top: int = 10,
    outer_folds: int = 5,
    samples: int = 10_000,
    features: str | Sequence[str] | None = None,
    masks: Any = None,
    regions: Any = None,
    columns: Sequence[str] | None = None,
    class_column: str | None = None,
    test: Any = None,
    groups: Any = None,
    group_by: str | None = None,
    seed: int = 0,
    jobs: int | None = None,
    executor: Executor | None = None,
    cache: bool | int = False,
    on_failure: OnFailure | None = None,
    on_start: Callable[[str], None] | None = None,
    **options: Any,
) -> Selection:
    """Find the few features that classify best.

    Subsets are ranked by leave-one-out accuracy, in which an image leaves with its tiles, its copies and its group.
    Of subsets that tie, the one with the lowest columns comes first.

    Parameters
    ----------
    size : int
        The number of features in a subset.
    outer_folds : int, default 5
        The search is repeated inside this many folds, for the held-out accuracy. 0 skips that.
    test : path, DataFrame, or pair of data and labels, optional
        The search never sees this, and the held-out accuracy is that of the best subset on it. A test side in `X`
        serves likewise.
    on_start : callable, optional
        Called before the search, with a line on its size and about how long it will take.

    Returns
    -------
    Selection
        It has the fields of the command's JSON, `to_frame`, `plot` and `report`.

    Raises
    ------
    InputError
        If the data or the options cannot be used, or there are over 100 million subsets to try.

    Examples
    --------
    >>> from texturekit.studies.synthetic import examples
    >>> images, labels = examples(("pores", "weave"), 10)
    >>> result = select(images, labels, size=2, features="correlative")
    >>> result.n_subsets, len(result.subsets[0].features)
    (435, 2)
    """
    selector = Selector(size, search, classifier, top, outer_folds, samples)
    failed: list[dict[str, str]] = []
    runner = Runner(executor, cache, noting_failures(failed, on_failure))
    with using_jobs(jobs):
        rows = load_samples(
            X,
            y,
            features=features,
            masks=masks,
            regions=regions,
            columns=columns,
            class_column=class_column,
            groups=groups,
            group_by=group_by,
            test=test,
            runner=runner,
            **options,
        )
        rows, protocol = Splitting().apply(rows, seed)
        data, classes = rows.training(seed)
        check_classes(data, classes, protocol)

        def result(ranking: Ranking, interrupted: bool) -> Selection:
            return Selection(
                **ranking._asdict(),
                baseline=baseline(data, protocol),
                n_groups=rows.n_groups,
                n_copies=rows.n_copies,
                kept_together=rows.kept_together,
                interrupted=interrupted,
                seed=data.seed,
                failed=failed,
            )

        try:
            with progress("Searching") as advance:
                ranking = selector.run(data, executor, advance, on_start, next(iter(protocol.given), None))
        except SearchInterrupted as stop:
            stop.selection = result(stop.selection, interrupted=True)
            raise
    return result(ranking, interrupted=False)
