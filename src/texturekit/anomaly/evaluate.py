"""Training a defect detector on good images, and scoring it on others."""

import logging
import os
from collections.abc import Sequence
from typing import Any

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.anomaly.evaluation import DefectEvaluation
from texturekit.anomaly.heat import Heat
from texturekit.anomaly.model import DefectModel, survey_good
from texturekit.anomaly.options import DefectOptions
from texturekit.anomaly.report import Judged
from texturekit.anomaly.scores import N_LEVELS, counts_by_level
from texturekit.anomaly.survey import Survey
from texturekit.anomaly.tiles import each_source
from texturekit.dataset.dataset import GOOD, TEST
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import OnFailure, Runner, source_name
from texturekit.io.images.opening import is_path
from texturekit.io.labels.masks import Mask
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.models.results import noting_failures

log = logging.getLogger("texturekit")


def evaluate_defects(
    X: Any,
    y: Any,
    features: str | Sequence[str] | None,
    false_alarms: float | str | None,
    seed: int,
    on_failure: OnFailure | None,
    *,
    masks: Any = None,
    test: Any = None,
    groups: Any = None,
    group_by: str | None = None,
    **reading: Any,
) -> DefectEvaluation:
    options = DefectOptions.of(features, false_alarms, seed, **reading)
    failed: list[dict[str, str]] = []
    runner = Runner(on_failure=noting_failures(failed, on_failure))
    dataset = load_dataset(
        X, y, task="defects", request=options.request, masks=masks, groups=groups, group_by=group_by, test=test
    )
    training = [source for source in dataset if source.split != TEST]
    tests = [source for source in dataset if source.split == TEST]
    if tests and not any(map(is_good, tests)):
        log.warning("no test image is labelled %s, so false alarms and the image AUROC cannot be measured", GOOD)
    if tests:
        good = survey_good(training, options, runner, list(filter(is_good, tests)))
    else:
        good, tests = _held_out_quarter(training, options, runner)
    truths = [source.defect_mask for source in tests]
    model = DefectModel.fit(good, options)

    def score(position: int, source: Source) -> tuple[float, np.ndarray | None]:
        raster = good.opener.open(source)
        heat = model.heat(raster)
        is_known = is_good(source) or truths[position] is not None
        return heat.peak, _pixel_counts(heat, raster, truths[position]) if is_known and any(truths) else None

    tested = []
    pixel_counts = np.zeros((2, N_LEVELS), np.int64)
    for position, (peak, counts) in each_source("Scoring", score, tests, runner):
        source = tests[position]
        kind = GOOD if is_good(source) else source.label
        tested.append(Judged(source_name(source, position), kind, peak, source, truths[position]))
        if counts is not None:
            pixel_counts += counts
    unmarked = [each.name for each in tested if each.kind != GOOD and each.truth is None]
    if unmarked and any(truths):
        log.warning("left out of the pixel AUROC, as ground_truth has no mask of them: %s", listed(unmarked))
    title = os.fspath(X) if is_path(X) else ""
    return DefectEvaluation(tested, pixel_counts, model, good, title, failed=failed)


def is_good(source: Source) -> bool:
    return source.label == GOOD


def _held_out_quarter(sources: list[Source], options: DefectOptions, runner: Runner) -> tuple[Survey, list[Source]]:
    """With no test side, one fold of the good images is tested, and every defective one."""
    defective = [source for source in sources if source.label and not is_good(source)]
    if not defective:
        raise InputError(
            "there are no defective images to score: give test/good and test/KIND beside train/good, as in MVTec AD, "
            "or subfolders of defects beside good, or --test"
        )
    pieces = survey_good(list(filter(is_good, sources)), options, runner).pieces
    if pieces[0].quarter is not None:
        raise InputError("there is one good image; scoring needs another, which training has not seen")
    last = max(piece.fold for piece in pieces)
    good = survey_good([piece.source for piece in pieces if piece.fold != last], options, runner)
    return good, [piece.source for piece in pieces if piece.fold == last] + defective


def _pixel_counts(heat: Heat, raster: Raster, truth: str | None) -> np.ndarray:
    """The sound pixels at each level of heat, and then the defective ones."""
    mask = None if truth is None else Mask(truth, raster)
    counts = np.zeros((2, N_LEVELS), np.int64)
    for first_row, strip in heat.strips(raster):
        counted = ~np.isnan(strip)
        counts[0] += counts_by_level(strip[counted])
        if mask is not None:
            marked = mask.read((slice(first_row, first_row + len(strip)), slice(0, raster.shape[1])))
            counts[1] += counts_by_level(strip[counted & marked])
    counts[0] -= counts[1]
    return counts
