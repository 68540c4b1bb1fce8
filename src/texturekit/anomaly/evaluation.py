"""Training a defect detector on some images, and scoring it on others."""

from __future__ import annotations

import logging
import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.anomaly import report
from texturekit.anomaly.good_images import (
    GoodImages,
    ImageSummary,
    Summarising,
    as_samples,
    fold_of_each,
    summarise,
    with_two_groups,
)
from texturekit.anomaly.model import DefectModel, DefectOptions, Scoring
from texturekit.anomaly.report import N_COARSE_LEVELS, N_LEVELS, Judged, area_under_roc, counts_by_level
from texturekit.anomaly.scanning import open_for_scanning
from texturekit.anomaly.training import fit_model
from texturekit.dataset.dataset import GOOD, TEST, Dataset, is_defect_to_learn
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.running.work import Failure
from texturekit.dataset.samples import Samples
from texturekit.features.request import Request
from texturekit.io.labels.masks import Mask
from texturekit.io.sources import Source
from texturekit.learn import intervals
from texturekit.learn.estimates import Estimates
from texturekit.learn.splits import fixed_split
from texturekit.models.methods import describe_options, paragraph
from texturekit.models.results import HeldOutResult, noting_failures
from texturekit.models.study import INTERVAL, interval_text
from texturekit.report.tables import TextTable, percent

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger("texturekit")


@dataclass(frozen=True, repr=False, eq=False)
class DefectEvaluation(HeldOutResult):
    """What `evaluate` gives with ``defects=True``. A figure that the data cannot show is NaN.

    Attributes
    ----------
    image_auroc : float
        The chance that a defective image outscores a good one.
    pixel_auroc : float
        The same for pixels, over all the test images together. It needs the masks of ``ground_truth``.
    false_alarm_rate : float
        The share of the good test images that were called defective.
    detection_rate : float
        The share of the defective ones that were.
    kinds : dict
        For each kind of defect, its `n_images`, `detection_rate` and `image_auroc`.
    n_train, n_train_defective : int
        The good and the defective images that were learnt.
    n_good, n_defective : int
        Those that were tested.
    intervals : dict
        The 95 % interval of each of the first four figures, as ``[low, high]``.
    n_groups, n_copies, kept_together, scope, methods
        As in `Evaluation`.

    Examples
    --------
    >>> import texturekit as tk
    >>> *good, bad = np.random.default_rng(0).normal(100, 5, (5, 48, 48))
    >>> bad[20:28, 20:28] = 30
    >>> result = tk.evaluate([*good, bad], ["good"] * 4 + ["hole"], defects=True)
    >>> result.image_auroc, result.kinds["hole"]["n_images"]
    (1.0, 1)
    """

    _json_keys = (
        *("image_auroc", "pixel_auroc", "false_alarm_rate", "detection_rate", "false_alarms", "kinds"),
        *("n_train", "n_train_defective", "n_good", "n_defective"),
    )

    n_train: int
    n_train_defective: int
    _tested: list[Judged]
    _pixel_counts: np.ndarray
    _model: DefectModel
    _request: Request

    @property
    def image_auroc(self) -> float:
        return area_under_roc(*report.counts_of(self._tested))

    @property
    def pixel_auroc(self) -> float:
        return area_under_roc(*self._pixel_counts)

    @property
    def false_alarm_rate(self) -> float:
        return report.share_flagged([each for each in self._tested if each.kind == GOOD])

    @property
    def detection_rate(self) -> float:
        return report.share_flagged([each for each in self._tested if each.kind != GOOD])

    @property
    def kinds(self) -> dict[str, dict[str, float]]:
        good = [each for each in self._tested if each.kind == GOOD]
        kinds = {}
        for kind in sorted({each.kind for each in self._tested} - {GOOD}):
            own = [each for each in self._tested if each.kind == kind]
            kinds[kind] = {
                "n_images": len(own),
                "detection_rate": report.share_flagged(own),
                "image_auroc": area_under_roc(*report.counts_of(good + own)),
            }
        return kinds

    @property
    def false_alarms(self) -> float:
        return self._model.false_alarms

    @property
    def n_good(self) -> int:
        return sum(each.kind == GOOD for each in self._tested)

    @property
    def n_defective(self) -> int:
        return len(self._tested) - self.n_good

    @cached_property
    def _estimates(self) -> Estimates:
        tested = self._tested
        rows = np.searchsorted(self.samples.source, [each.row for each in tested])
        groups = np.unique(self.samples.units[rows], return_inverse=True)[1]
        is_defective = np.array([each.kind != GOOD for each in tested], bool)
        flagged = np.array([each.flagged for each in tested], bool)
        pixels = np.zeros((groups.max(initial=0) + 1, 2, N_COARSE_LEVELS), np.int64)
        for group, each in zip(groups, tested, strict=True):
            if each.pixels is not None:
                pixels[group] += each.pixels
        found = {
            "image_auroc": intervals.area_under_curve(np.array([each.score for each in tested]), is_defective, groups),
            "pixel_auroc": intervals.binned_area_under_curve(pixels),
            "detection_rate": intervals.ratio(flagged & is_defective, is_defective, groups),
            "false_alarm_rate": intervals.ratio(flagged & ~is_defective, ~is_defective, groups),
        }
        return {key: jackknife._replace(value=self[key]).share() for key, jackknife in found.items()}

    @property
    def _features(self) -> str:
        return "the default filters" + (f", and {self._model.weights}" if self._model.weights else "")

    @property
    def _learnt(self) -> str:
        return _counted(self.n_train, self.n_train_defective)

    @property
    def methods(self) -> str:
        reading = {name: value for name, value in self._model.reading.items() if value}
        own = (
            f"A defect detector learnt from {self._learnt} images, with {self._features}. "
            f"{describe_options(reading)} Its threshold was set on the good training images, for "
            f"{100 * self.false_alarms:g} % false alarms. It was tested once, on {self.n_good:,} good and "
            f"{self.n_defective:,} defective images, with seed {self.seed}."
        )
        return paragraph(self.samples, self.failed, own, [], n_splits=1)

    def __repr__(self) -> str:
        names = ("image_auroc", "pixel_auroc", "false_alarm_rate", "detection_rate")
        return f"DefectEvaluation({', '.join(f'{name}={self[name]:.3f}' for name in names)})"

    def tables(self) -> list[TextTable]:
        title = f"Learnt from {self._learnt}; tested on {self.n_good:,} good and {self.n_defective:,} defective"
        names = {
            "image_auroc": "Image AUROC",
            "pixel_auroc": "Pixel AUROC",
            "detection_rate": "Defective images found",
            "false_alarm_rate": f"False alarms, set to {100 * self.false_alarms:g} %",
        }
        scores = [
            [names[key], percent(each.value, 1), interval_text(key, each)] for key, each in self._estimates.items()
        ]
        note = "The pixel AUROC needs masks, in ground_truth beside test." if math.isnan(self.pixel_auroc) else ""
        kinds = [
            [kind, f"{facts['n_images']:,}", percent(facts["detection_rate"], 1), percent(facts["image_auroc"], 1)]
            for kind, facts in self.kinds.items()
        ]
        return [
            self._opening(),
            TextTable(title, ["", ">%", INTERVAL], scores, note),
            TextTable("Kinds of defect", ["Kind", ">Images", ">Found %", ">AUROC %"], kinds),
        ]

    def _answers(self) -> tuple[list[int], dict[str, list[Any]]]:
        ordered = sorted(self._tested, key=lambda each: each.margin)
        answers = zip(*(self._model.answers(each.score) for each in ordered), strict=True)
        columns = dict(zip(self._model.answer_names, map(list, answers), strict=True))
        rows = np.searchsorted(self.samples.source, [each.row for each in ordered])
        return rows.tolist(), {"label": [each.kind for each in ordered], **columns}

    def _draw(self, figure: Figure) -> None:
        report.draw_roc(figure, self._tested, self._pixel_counts)

    def _page(self) -> str:
        settings = {
            "Features": self._features,
            "False alarms": self.false_alarms,
            **self._model.reading,
        }
        parts = report.page_parts(
            self._tested, self._pixel_counts, partial(report.view_part, self._model, self._request)
        )
        return self._render("defects.html", "Defects", settings, tables=self.tables(), **parts)


def evaluate_defects(dataset: Dataset, options: DefectOptions, runner: Runner) -> DefectEvaluation:
    """Train on the training side, and score the test side.

    With no test side, one fold of the good images is scored, and every defective one. Then none of those is learnt.
    """
    failed: list[dict[str, str]] = []
    runner = replace(runner, on_failure=noting_failures(failed, runner.on_failure))
    sources = dataset.sources
    has_test_side = any(source.split == TEST for source in sources)
    defects = [row for row, source in enumerate(sources) if is_defect_to_learn(source)]
    tests = [row for row, source in enumerate(sources) if source.split == TEST] if has_test_side else defects
    defects = defects if has_test_side else []
    if not tests:
        raise InputError(
            "there are no defective images to score: give test/good and test/KIND beside train/good, as in MVTec AD, "
            "or subfolders of defects beside good, or --test"
        )
    learnable = sorted(set(range(len(sources))) - {*tests, *defects})
    request, found = summarise([sources[row] for row in learnable], options.request, runner)
    summaries = {learnable[position]: summary for position, summary in found.items()}

    good_tests = [row for row in tests if sources[row].label == GOOD]
    searched = tests if defects else good_tests  # for copies. A defective image can only leak if some are learnt
    outcomes = runner.outcomes(Summarising(request), [sources[row] for row in searched])
    # A test image that cannot be read is named when it is scored.
    seen = {row: each for (_, each), row in zip(outcomes, searched, strict=True) if not isinstance(each, Failure)}
    readable = runner.run(Summarising(request), [sources[row] for row in defects]) if defects else ()
    flawed = {defects[position]: summary for position, summary in readable}
    samples = as_samples(dataset, sorted([*summaries, *flawed, *tests]), summaries | flawed | seen)
    learnt, held_out = _split(samples, good_tests, summaries, has_test_side, options.seed)
    learnt_defects = _unrelated(samples, list(flawed), tests)
    unlearnt = sorted({*summaries, *flawed} - {*learnt, *learnt_defects, *held_out})
    untested = sorted(set(good_tests) - set(held_out))
    notes = [_left_out(samples, unlearnt, tests, "training"), _left_out(samples, untested, learnt, "the test")]
    scored = _which_detector((len(learnt), len(learnt_defects)), (len(summaries), len(flawed)), has_test_side)

    good = GoodImages.of(dataset, {row: summaries[row] for row in learnt}, request, options.seed)
    model = fit_model(good, options, runner, defective={row: sources[row] for row in learnt_defects})
    tests = sorted(set(tests) - set(good_tests) | set(held_out))
    tested, pixel_counts = _test(model, request, sources, tests, runner)
    unscored = sorted(set(tests) - {each.row for each in tested})
    samples = samples.take(~np.isin(samples.source, unscored))
    samples = replace(samples, kept_together=" ".join(filter(None, (samples.kept_together, *notes, scored))))
    shared: dict[str, Any] = {"samples": samples, "seed": options.seed, "failed": failed}
    return DefectEvaluation(len(learnt), len(learnt_defects), tested, pixel_counts, model, request, **shared)


def _unrelated(samples: Samples, rows: list[int], tests: list[int]) -> list[int]:
    """Return those of the data's `rows` that are no copy of a test image, and share no group with one."""
    in_test = np.isin(samples.source, tests)
    related = np.isin(samples.units, samples.units[in_test]) | np.isin(samples.copy_of, samples.copy_of[in_test])
    if samples.group:  # the units divide a kind of defect that lies in one group
        test_groups = {group for group, is_test in zip(samples.group, in_test, strict=True) if is_test} - {""}
        related |= [group in test_groups for group in samples.group]
    return sorted(set(rows) - set(samples.source[related].tolist()))


def _left_out(samples: Samples, rows: list[int], other_side: list[int], side: str) -> str:
    """Say how many of the data's rows were left out of a side, and how they are related to the other side."""
    if not rows:
        return ""
    own, others = (samples.copy_of[np.isin(samples.source, each)] for each in (rows, other_side))
    n_copies = np.count_nonzero(np.isin(own, others))
    counts = {"copying": n_copies, "overlapping or sharing a group with": len(rows) - n_copies}
    reasons = ", and ".join(f"{count:,} for {reason}" for reason, count in counts.items() if count)
    images = "1 image was" if len(rows) == 1 else f"{len(rows):,} images were"
    return f"{images} left out of {side}: {reasons} an image of the other side."


def _counted(n_good: int, n_defective: int) -> str:
    return f"{n_good:,} good" + (f" and {n_defective:,} defective" if n_defective else "")


def _which_detector(learnt: tuple[int, int], offered: tuple[int, int], has_test_side: bool) -> str:
    """Say how the scored detector differs from that of `train`. Each pair counts good and defective images."""
    if not has_test_side:
        return "With no test side, only good images were learnt; train would learn the defective ones too."
    if learnt == offered:
        return ""
    return (
        f"The score is for a detector that learnt {_counted(*learnt)} images. "
        f"train would learn all {_counted(*offered)}, and so its detector scores these test images differently."
    )


def _split(
    samples: Samples, good_tests: list[int], learnable: Mapping[int, ImageSummary], has_test_side: bool, seed: int
) -> tuple[list[int], list[int]]:
    """Return the good images to learn and to test, by their rows in the data."""
    good = samples.take(np.isin(samples.source, [*learnable, *good_tests]))
    if not has_test_side:
        good = with_two_groups(good)
        if good.n_groups == 1:
            raise InputError("there is one good image; scoring needs another, which training has not seen")
        folds = fold_of_each(good, seed)
        return good.source[folds < folds.max()].tolist(), good.source[folds == folds.max()].tolist()
    if not good_tests:
        log.warning("no test image is labelled %s, so false alarms and the image AUROC cannot be measured", GOOD)
        return list(learnable), []
    protocol, _ = fixed_split(good.training(seed)[0], np.isin(good.source, good_tests))
    [split] = protocol.given
    return good.source[split.train].tolist(), good.source[split.test].tolist()


class _Testing(Scoring):
    """Score an image. If its argument is true, also count its sound and its defective pixels at each level."""

    def compute(self, source: Source, argument: Any) -> dict[str, np.ndarray]:
        raster = open_for_scanning(source, self.request)
        anomalies = self.model.anomaly_map(raster)
        if not argument:
            return {"score": np.array(anomalies.peak)}
        mask = None if source.defect_mask is None else Mask(source.defect_mask, raster)
        counts = np.zeros((2, N_LEVELS), np.int64)
        for first_row, strip in anomalies.strips(raster):
            valid = ~np.isnan(strip)
            counts[0] += counts_by_level(strip[valid])
            if mask is not None:
                marked = mask.read((slice(first_row, first_row + len(strip)), slice(0, raster.shape[1])))
                counts[1] += counts_by_level(strip[valid & marked])
        levels = np.flatnonzero(counts[0]).astype(np.uint16)  # most levels are empty, and need not be stored
        counts[0] -= counts[1]
        return {"score": np.array(anomalies.peak), "levels": levels, "counts": counts[:, levels]}


def _test(
    model: DefectModel, request: Request, sources: list[Source], rows: list[int], runner: Runner
) -> tuple[list[Judged], np.ndarray]:
    """Return the scores of some rows, and the numbers of their sound and their defective pixels at each level."""
    tests = [sources[row] for row in rows]
    has_truth = any(source.defect_mask is not None for source in tests)
    are_known = [has_truth and (source.label == GOOD or source.defect_mask is not None) for source in tests]
    tested = []
    unmarked = []
    pixel_counts = np.zeros((2, N_LEVELS), np.int64)
    for position, result in runner.run(_Testing(request, model), tests, are_known):
        coarse = None
        if are_known[position]:
            pixel_counts[:, result["levels"]] += result["counts"]
            levels = result["levels"] // (N_LEVELS // N_COARSE_LEVELS)
            coarse = np.array([np.bincount(levels, counts, N_COARSE_LEVELS) for counts in result["counts"]], np.int64)
        elif has_truth:
            unmarked.append(source_name(tests[position], rows[position]))
        tested.append(Judged(rows[position], tests[position], float(result["score"]), coarse))
    if unmarked:
        log.warning("left out of the pixel AUROC, as ground_truth has no mask of them: %s", listed(unmarked))
    return tested, pixel_counts
