"""Segment one image or many with a saved model, and write their files and one table of shares."""

import math
import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.progress import progress
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.measuring import mask_value_of
from texturekit.dataset.running.runner import Runner, source_name
from texturekit.dataset.running.work import Failure, Work, failure
from texturekit.features.request import Request
from texturekit.io.atomic import PathLike
from texturekit.io.outputs import claim_output
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.io.tables.writing import OUTPUT_ENDINGS, write_table
from texturekit.models.file import read_model
from texturekit.models.model import known_cells, known_columns, with_known_columns
from texturekit.report.tables import TextTable
from texturekit.segment.outputs import (
    OutputPaths,
    claim_files,
    claim_files_in,
    files_read_for,
    names_a_file,
    paths_in_folder,
    remove_stale_polygons,
    without_earlier_outputs,
)
from texturekit.segment.segmentation import Segmenter
from texturekit.segment.shares import TABLE_COLUMNS, summary_table
from texturekit.segment.writing import WrittenSegmentation, write_image

_MOST_FOR_ONE_THREAD = 2**24  # pixels. The threads share a larger image, so that memory does not grow with them

Segmented = list[tuple[Source, WrittenSegmentation]]


class SegmentationJob(NamedTuple):
    """The images that were segmented. `folder` is None where the user named the class image of one input."""

    images: Segmented
    folder: str | None
    table_path: str | None

    def to_dict(self) -> dict[str, Any]:
        if self.folder is None:
            return {**self.images[0][1].to_dict(), "table": self.table_path}
        images = [{"path": source.image, **written.to_dict()} for source, written in self.images]
        return {"output": self.folder, "table": self.table_path, "images": images}

    def table(self) -> TextTable:
        first = self.images[0][1]
        if len(self.images) == 1:
            return first.table()
        return summary_table([written.shares for _, written in self.images], first.is_volume)

    def summary(self) -> str:
        if len(self.images) == 1:
            written = self.images[0][1].paths.files
        else:
            written = [f"the segmentations of {len(self.images):,} images in {self.folder}"]
        return f"Wrote {', '.join(filter(None, [*written, self.table_path]))}"


def write_segmentation(
    model: PathLike,
    inputs: PathLike | Sequence[PathLike],
    output: PathLike,
    runner: Runner | None = None,
    *,
    table: str | None = None,
    polygons: bool = False,
    window: int | None = None,
    stride: int | None = None,
    masks: str | None = None,
    weights: str | None = None,
    **reading: Any,
) -> SegmentationJob:
    """Segment images, folders or manifests. `output` is the class image of one input, or a folder.

    Every output is checked before the work starts. An image that cannot be used goes to `runner.fail`.
    """
    runner = runner or Runner()
    output = os.fspath(output)
    given = [os.fspath(path) for path in ([inputs] if isinstance(inputs, str | os.PathLike) else inputs)]
    trained = read_model(model, weights)
    if trained.task not in ("classes", "pixels"):
        raise InputError(f"{model} is a model of {trained.task}, and segment needs one of classes")
    segmenter = Segmenter.of(trained, window, stride, **reading)
    if polygons and segmenter.takes_volumes:
        raise InputError("--polygons outlines flat images, and the model segments volumes; leave it out")

    dataset = load_dataset(given, request=Request.of(volume=segmenter.takes_volumes), masks=masks, expand=True)
    sources = without_earlier_outputs(dataset.sources, given, output)
    protected = files_read_for(os.fspath(model), given, sources)
    folder = None if names_a_file(output, given, sources) else output
    sources = _without_faulty(sources, runner)
    if folder is None:
        named = [OutputPaths.beside(output, polygons)]
        claim = claim_files(named[0], protected)
    else:
        named = paths_in_folder(folder, given, sources, polygons)
        claim = claim_files_in(folder, named, protected)

    # The table is claimed last, as it may lie in the new folder.
    with claim, claim_output(table, OUTPUT_ENDINGS, protected):
        if len(sources) == 1:
            images = [(sources[0], _write_by_tiles(segmenter, sources[0], named[0], runner))]
        else:
            images = _write_many(segmenter, sources, named, runner)
        if not polygons:
            remove_stale_polygons([written.paths for _, written in images], protected)
        if table:
            _write_shares(table, images)
    return SegmentationJob(images, folder, table)


def _without_faulty(sources: Sequence[Source], runner: Runner) -> list[Source]:
    """Report the sources that are known to be unusable, such as a missing file, and return the others."""
    for position, source in enumerate(sources):
        if source.fault:
            runner.fail(source_name(source, position), source.fault, alone=len(sources) == 1)
    usable = [source for source in sources if not source.fault]
    if not usable:
        raise InputError("none of the images could be used")
    return usable


def _open(segmenter: Segmenter, source: Source) -> Raster:
    return segmenter.open(source.item, source.mask, mask_value_of(source, segmenter.request))


def _write_by_tiles(segmenter: Segmenter, source: Source, paths: OutputPaths, runner: Runner) -> WrittenSegmentation:
    """Segment one image with all the threads or workers."""
    raster = _open(segmenter, source)
    with progress("Segmenting") as advance:
        return write_image(segmenter, raster, paths, runner.executor, advance)


@dataclass(frozen=True)
class _SegmentingSmall(Work[WrittenSegmentation | None]):
    """Segment an image and write its files, on one thread or worker. A large image gives None, and is left."""

    segmenter: Segmenter

    @property
    def activity(self) -> str:
        return "Segmenting"

    def compute(self, source: Source, argument: OutputPaths) -> WrittenSegmentation | None:
        raster = _open(self.segmenter, source)
        if math.prod(raster.shape) > _MOST_FOR_ONE_THREAD:
            return None
        return write_image(self.segmenter, raster, argument)


def _write_many(segmenter: Segmenter, sources: list[Source], named: list[OutputPaths], runner: Runner) -> Segmented:
    """Segment the small images side by side, and then the large ones in turn."""
    done = {}
    large = []
    # Workers have another working folder.
    absolute = [OutputPaths._make(path and os.path.abspath(path) for path in paths) for paths in named]
    with closing(runner.outcomes(_SegmentingSmall(segmenter), sources, absolute)) as outcomes:
        for position, (source, outcome) in enumerate(outcomes):
            if isinstance(outcome, Failure):
                _fail(runner, source, outcome)
            elif outcome is None:
                large.append(position)
            else:
                done[position] = outcome._replace(paths=named[position])
    for position in large:
        try:
            done[position] = _write_by_tiles(segmenter, sources[position], named[position], runner)
        except ConnectionError:  # the cluster is gone, which is no fault of this image
            raise
        except Exception as error:
            _fail(runner, sources[position], failure(error))
    if not done:
        raise InputError("none of the images could be used")
    return [(sources[position], done[position]) for position in sorted(done)]


def _fail(runner: Runner, source: Source, fault: Failure) -> None:
    """Report an image by the user's path. A worker's reason starts with the absolute one."""
    reason = fault.reason.removeprefix(f"{os.path.abspath(source.image)}: ")
    runner.fail(source.image, fault._replace(reason=reason))


def _write_shares(path: str, images: Segmented) -> None:
    """Write a row for each image and class, and after it what the folders or a manifest say of the image."""
    known = known_columns(source for source, _ in images)
    no_features = np.empty(0)
    rows = []
    for source, written in images:
        cells = known_cells(source)
        notes = [cells.get(name, "") for name in known]
        rows += [([*row, *notes], no_features) for row in written.shares.rows(source.image)]
    write_table(path, with_known_columns(TABLE_COLUMNS, known), (), rows)
