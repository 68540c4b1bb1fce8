"""Score a pixel classifier on whole images that it did not learn from."""

from __future__ import annotations

import logging
import math
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError, check_whole
from texturekit._core.progress import progress
from texturekit.dataset.copies.relations import find_relations
from texturekit.dataset.copies.thumbnails import thumbnail
from texturekit.dataset.dataset import TEST, TRAIN
from texturekit.dataset.numbering import count_distinct, merged, numbered, without_gaps
from texturekit.models.results import Result
from texturekit.report.tables import TextTable, percent
from texturekit.segment.model import PixelModel, is_ignored, picture_of
from texturekit.segment.painted import Painting, classes_of, fit_strokes
from texturekit.segment.pixels import classify_tiles
from texturekit.segment.strokes import DENSE, ZERO_IS_NO_CLASS, ClassName, Strokes

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

log = logging.getLogger("texturekit")

_FOLDS = 5
_ON_STROKES = (
    "The labels are strokes, which keep clear of borders and do not show the classes' shares. So this is not the "
    "accuracy of the map, which is usually lower. To measure that, label whole images."
)
_ON_WHOLE_IMAGES = (
    "The labels cover the images, so this is the accuracy of the map. A model that learns from less paint may "
    "score lower."
)
_JSON_KEYS = (
    *("mean_iou", "iou", "intervals", "dense", "coverage", "share_error", "share_errors", "classes", "confusion"),
    *("n_images", "n_groups", "protocol", "kept_together", "scope", "seed", "failed"),
)


@dataclass(frozen=True, repr=False, eq=False, kw_only=True)
class SegmentationEvaluation(Result):
    """How well held-out images were segmented, over all their labelled pixels.

    Attributes
    ----------
    mean_iou : float
        The mean of `iou`.
    iou : dict
        Each class's intersection over union. The class ``ignore`` has none.
    intervals : dict
        The ends of the 95 % intervals of `mean_iou` and `share_error`, from a jackknife over the groups of images.
    dense : bool
        Whether the labels cover every tested image. If not, the scores are on strokes, and are not those of the map.
    coverage : float
        The share of the tested pixels that are labelled.
    share_errors : dict or None
        With dense labels, how far each class's share of an image is from the true one, on average.
    share_error : float or None
        The mean of `share_errors`.
    confusion : numpy.ndarray
        The pixels of each of `classes` (rows) that were given each class (columns).

    Examples
    --------
    >>> import texturekit as tk
    >>> from texturekit.studies.synthetic import examples
    >>> tiles = examples(("pores", "weave"), 2)[0]
    >>> scenes = [np.hstack([tiles[0], tiles[2]]), np.hstack([tiles[1], tiles[3]])]
    >>> halves = np.hstack([np.full(tiles[0].shape, 1), np.full(tiles[0].shape, 2)])
    >>> tk.evaluate(scenes, labels=[halves, halves]).dense
    True
    """

    classes: list[Any]
    protocol: str
    kept_together: str
    seed: int
    paths: list[str]
    _confusions: np.ndarray  # (image, true class, given class)
    _n_valid: np.ndarray
    _groups: np.ndarray

    @property
    def n_images(self) -> int:
        return len(self.paths)

    @property
    def n_groups(self) -> int:
        return count_distinct(self._groups)

    @property
    def confusion(self) -> np.ndarray:
        return np.asarray(self._confusions.sum(axis=0))

    @property
    def coverage(self) -> float:
        return float(self._confusions.sum() / self._n_valid.sum())

    @property
    def dense(self) -> bool:
        return bool((self._confusions.sum(axis=(1, 2)) >= DENSE * self._n_valid).all())

    @property
    def scope(self) -> str:
        """What the score does, and does not, measure."""
        if not self.dense:
            return _ON_STROKES
        if self.coverage == 1:
            return _ON_WHOLE_IMAGES
        return (
            f"{100 * (1 - self.coverage):.2g} % of the pixels have no label and were not scored, so the scores and "
            f"the shares are those of the rest. {ZERO_IS_NO_CLASS}."
        )

    @property
    def iou(self) -> dict[Any, float]:
        return self._by_class(self._ious(self._confusions))

    @property
    def mean_iou(self) -> float:
        return _mean(self._ious(self._confusions))

    @property
    def share_errors(self) -> dict[Any, float] | None:
        return self._by_class(self._share_errors(self._confusions)) if self.dense else None

    @property
    def share_error(self) -> float | None:
        return _mean(self._share_errors(self._confusions)) if self.dense else None

    @property
    def intervals(self) -> dict[str, list[float]]:
        if self.n_groups < 2:
            return {}
        intervals = {"mean_iou": self._interval(self._ious)}
        if self.dense:
            intervals["share_error"] = self._interval(self._share_errors)
        return intervals

    def __repr__(self) -> str:
        return f"<SegmentationEvaluation: mean IoU {percent(self.mean_iou, 1)} % on {self._scored_on}>"

    def to_dict(self) -> dict[str, Any]:
        plain = {key: self[key] for key in _JSON_KEYS}
        for key in ("iou", "share_errors"):
            plain[key] = plain[key] and {str(name): score for name, score in plain[key].items()}
        return plain | {"classes": list(map(str, self.classes)), "confusion": self.confusion.tolist()}

    def tables(self) -> list[TextTable]:
        headline = f"Mean IoU on {self._scored_on}: {percent(self.mean_iou, 1)} %"
        if "mean_iou" in self.intervals:
            low, high = (percent(end, 1) for end in self.intervals["mean_iou"])
            headline += f" (95 % interval {low} to {high})"
        header = ["Class", ">Labelled pixels", ">IoU, %"]
        pixels = dict(zip(self.classes, self.confusion.sum(axis=1).tolist(), strict=True))
        rows = [[str(name), f"{pixels[name]:,}", percent(iou, 1)] for name, iou in self.iou.items()]
        note = ""
        if errors := self.share_errors:
            header.append(">Error of its share, points")
            note = "The error is the mean, over the images, of the distance from the true share."
            for row, name in zip(rows, self.iou, strict=True):
                row.append(percent(errors[name], 1))
        tested = f"Tested {self.n_images:,} image{'s' * (self.n_images != 1)}, by {self.protocol}."
        labelled = f"{percent(self.coverage, 1)} % of the pixels are labelled."
        return [
            TextTable(f"{tested} {labelled}", note=self.kept_together),
            TextTable(headline, note=self.scope),
            TextTable("Classes", header, rows, note),
        ]

    def to_frame(self) -> pd.DataFrame:
        """Give a row for each tested image and class.

        Returns
        -------
        pandas.DataFrame
            `path`, `class`, `pixels` and `iou`; and with dense labels, `true_share` and `share`.

        Examples
        --------
        >>> import texturekit as tk
        >>> from texturekit.studies.synthetic import examples
        >>> tiles = examples(("pores", "weave"), 2)[0]
        >>> scenes = [np.hstack([tiles[0], tiles[2]]), np.hstack([tiles[1], tiles[3]])]
        >>> halves = np.hstack([np.full(tiles[0].shape, 1), np.full(tiles[0].shape, 2)])
        >>> tk.evaluate(scenes, labels=[halves, halves]).to_frame()["true_share"].tolist()
        [0.5, 0.5, 0.5, 0.5]
        """
        import pandas as pd

        return pd.DataFrame(self._prediction_columns())

    def _prediction_columns(self) -> dict[str, list[Any]]:
        scores = {"pixels": self._confusions.sum(axis=2)}
        scores["iou"] = np.array([self._ious(confusion[None]) for confusion in self._confusions])
        if self.dense:
            scores["true_share"], scores["share"] = self._shares(self._confusions)
        names = [name for name in self.classes if not is_ignored(name)]
        columns = {"path": [path for path in self.paths for _ in names], "class": names * self.n_images}
        for heading, table in scores.items():
            columns[heading] = [None if math.isnan(cell) else cell for cell in table[:, self._counted].ravel().tolist()]
        return columns

    @property
    def _scored_on(self) -> str:
        return "whole images" if self.dense else "the strokes alone"

    @property
    def _counted(self) -> np.ndarray:
        return ~np.array(list(map(is_ignored, self.classes)))

    def _by_class(self, scores: np.ndarray) -> dict[Any, float]:
        return {name: score for name, score in zip(self.classes, scores.tolist(), strict=True) if not math.isnan(score)}

    def _ious(self, confusions: np.ndarray) -> np.ndarray:
        """Return each class's IoU over some images. It is NaN for a class that is ignored, or that they never show."""
        confusion = confusions.sum(axis=0)
        right = confusion.diagonal()
        union = confusion.sum(axis=0) + confusion.sum(axis=1) - right
        return np.where(self._counted & (union > 0), right / np.maximum(union, 1), np.nan)

    def _shares(self, confusions: np.ndarray) -> list[np.ndarray]:
        """Return the true shares of each image, and those that were found."""
        counts = [confusions.sum(axis=axis) * self._counted for axis in (2, 1)]
        return [own / np.maximum(own.sum(axis=1, keepdims=True), 1) for own in counts]

    def _share_errors(self, confusions: np.ndarray) -> np.ndarray:
        true, found = self._shares(confusions)
        return np.where(np.isnan(self._ious(confusions)), np.nan, np.abs(found - true).mean(axis=0))

    def _interval(self, scores_of: Callable[[np.ndarray], np.ndarray]) -> list[float]:
        """Return the 95 % interval of a mean score, from a delete-one-group jackknife with Student's t."""
        from scipy.special import stdtrit

        without_each = [_mean(scores_of(self._confusions[self._groups != group])) for group in np.unique(self._groups)]
        freedom = self.n_groups - 1
        reach = stdtrit(freedom, 0.975) * math.sqrt(freedom * np.var(without_each))
        middle = _mean(scores_of(self._confusions))
        return [float(max(middle - reach, 0)), float(min(middle + reach, 1))]

    def _draw(self, figure: Figure) -> None:
        axes = figure.subplots()
        axes.barh(range(len(self.iou)), [100 * iou for iou in self.iou.values()], tick_label=list(map(str, self.iou)))
        axes.invert_yaxis()
        axes.set(xlim=(0, 100), xlabel=f"IoU on {self._scored_on}, %")

    def _page(self) -> str:
        from texturekit.report.figures import drawing, svg_url
        from texturekit.report.page import render

        with drawing(6.4, 1 + 0.35 * len(self.iou)) as figure:
            self._draw(figure)
            chart = svg_url(figure)
        settings = {"Protocol": self.protocol, "Seed": self.seed}
        return render(
            "selection.html",
            "Segmentation of held-out images",
            settings,
            tables=self.tables(),
            chart=chart,
            failed=self.failed,
        )


def _mean(scores: np.ndarray) -> float:
    """Return the mean over the classes that have a score."""
    known = scores[~np.isnan(scores)]
    return float(known.mean()) if known.size else 0.0


def evaluate_painting(
    painting: Painting, folds: int | None = None, executor: Executor | None = None
) -> SegmentationEvaluation:
    """Train without some images, segment those, and compare them with their labels."""
    dataset, strokes, options = painting
    if len(strokes) < 2:
        raise InputError(
            "evaluate leaves out whole images or volumes, and only one has labels; paint a second. "
            "train prints a score on held-out strokes"
        )
    groups, kept_together = _groups(painting)
    splits, protocol = _splits(dataset["split"], groups, folds, options.seed)
    classes = list(classes_of(strokes))
    names = dataset.paths or [f"image {row}" for row in range(len(dataset))]
    counts: dict[int, np.ndarray] = {}
    with progress("Evaluating") as advance:
        for done, (train, test) in enumerate(splits, 1):
            training = [strokes[row] for row in train]
            learnt = classes_of(training)
            left_out = listed([names[row] for row in test])
            if len(learnt) < 2:
                raise InputError(f"without {left_out}, only one class is painted; paint each class in several images")
            if unlearnt := [str(name) for name in classes if name not in learnt]:
                log.warning("only %s has the class %s, so it cannot be found there", left_out, listed(unlearnt))
            model = fit_strokes(training, options).model
            counts |= {row: _confusion(model, strokes[row], classes, executor) for row in test}
            advance(done, len(splits))
    rows = sorted(counts)
    return SegmentationEvaluation(
        classes=classes,
        protocol=protocol,
        kept_together=kept_together,
        seed=options.seed,
        paths=[names[row] for row in rows],
        _confusions=np.array([counts[row][:-1] for row in rows]),
        _n_valid=np.array([counts[row].sum() for row in rows]),
        _groups=groups[rows],
    )


def _groups(painting: Painting) -> tuple[np.ndarray, str]:
    """Return a number for each image, which it shares with its copies and its group, and a sentence that says so."""
    thumbnails = np.array([thumbnail(picture_of(own.raster)) for own in painting.strokes])
    related = find_relations(np.empty((len(thumbnails), 0)), thumbnails).related
    named = numbered(group or (row,) for row, group in enumerate(painting.dataset.filled("group")))
    kept = []
    if count_distinct(named) < len(named):
        kept.append(f"{count_distinct(named):,} groups, from the subfolders or the group column")
    if n_related := len(related) - count_distinct(related):
        kept.append(f"{n_related:,} of the images, with another that it copies or overlaps")
    sentence = f"Kept together: {'; '.join(kept) or 'nothing, as no groups or copies were found'}."
    return without_gaps(merged(named, related)), sentence


def _splits(
    sides: list[str], groups: np.ndarray, folds: int | None, seed: int
) -> tuple[list[tuple[list[int], list[int]]], str]:
    """Return the training rows and the test rows of each split, and the protocol in words."""
    if TRAIN in sides and TEST in sides:
        if folds is not None:
            raise InputError("the data has a fixed split, so folds has no effect; leave it out")
        in_test = np.equal(sides, TEST)
        in_training = np.equal(sides, TRAIN) & ~np.isin(groups, groups[in_test])
        if not in_training.any():
            raise InputError("every training image is a copy of a test image, or is in its group; paint others")
        protocol = "the fixed split"
        if n_dropped := sides.count(TRAIN) - np.count_nonzero(in_training):
            protocol += f", without {n_dropped:,} of the training images, which copy a test image or share its group"
        return [(np.flatnonzero(in_training).tolist(), np.flatnonzero(in_test).tolist())], protocol
    n_groups = count_distinct(groups)
    if n_groups < 2:
        raise InputError("the painted images are all copies of one, or are in one group; paint another to leave out")
    count = min(_FOLDS, n_groups) if folds is None else check_whole("folds", folds, 2, n_groups)
    fold_of = (np.random.default_rng(seed).permutation(n_groups) % count)[groups]
    tests = [fold_of == fold for fold in range(count)]
    splits = [(np.flatnonzero(~test).tolist(), np.flatnonzero(test).tolist()) for test in tests]
    return splits, f"{count} folds of whole images"


def _confusion(model: PixelModel, strokes: Strokes, classes: list[ClassName], executor: Executor | None) -> np.ndarray:
    """Count an image's valid pixels by their true class and their given class. A last row has those with no label."""
    n_classes = len(classes)
    code_of = {0: n_classes} | {number: classes.index(name) for number, name in strokes.class_of.items()}
    ids = np.array(sorted(code_of))
    true_codes = np.array([code_of[number] for number in ids.tolist()])
    given_codes = np.array([classes.index(name) for name in model.classes])
    counts = np.zeros((n_classes + 1) * n_classes, np.int64)
    for tile in classify_tiles(model.classifier, strokes.raster, executor=executor):
        valid = tile.codes >= 0
        true = true_codes[np.searchsorted(ids, strokes.labels.read(tile.core)[valid])]
        counts += np.bincount(true * n_classes + given_codes[tile.codes[valid]], minlength=len(counts))
    return counts.reshape(n_classes + 1, n_classes)
