"""Follow the strokes with a segmentation of the visible part, on a thread of its own.

After a stroke, the last design is trained again, which is quick. When the user pauses, the design is chosen anew, as
`train` does. A newer request ends the work on an older one.
"""

import math
import threading
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError, describe_bug
from texturekit._core.progress import Progress, showing_progress
from texturekit.image.grid import Box, box_shape, box_within, clipped_box, whole_box
from texturekit.io.atomic import PathLike
from texturekit.io.rasters import Raster
from texturekit.segment.model import PixelModel, is_ignored
from texturekit.segment.painted import fit_rasters, open_rasters, refit_rasters
from texturekit.segment.painter.session import Session, Snapshot
from texturekit.segment.pixels import classify_tiles

MOST_PIXELS = 2**22  # in one preview
_LONGEST_SIDE = 4096
_PAUSE = 1.0  # seconds without a request, after which the design is chosen anew


class Preview(NamedTuple):
    """The segmentation of one box of one image.

    `numbers` has the painted number of each pixel's class, and 0 where there is no data. `doubt` runs from 0, where
    the class is certain, to 1, where all are equally likely. `is_final` says that `train` would give the same.
    """

    image_index: int
    box: Box
    numbers: np.ndarray
    doubt: np.ndarray
    shares: dict[int, float]
    description: str
    is_final: bool


def preview_box(shape: tuple[int, ...], visible: Box) -> Box | None:
    """Return what to classify: all of a small image or slice, or else the visible part. None if that is too large."""
    visible = clipped_box(visible, shape)
    for box in (visible[:-2] + whole_box(shape[-2:]), visible):
        sides = box_shape(box)
        if min(sides) > 0 and math.prod(sides) <= MOST_PIXELS and max(sides) <= _LONGEST_SIDE:
            return box
    return None


def failure_line(error: BaseException) -> str:
    """Return an error as one line for the user."""
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    return str(error) if isinstance(error, InputError | OSError) else describe_bug(error)


class _Superseded(Exception):
    """Ends the work on a request, once there is a newer one."""


class _Fitted(NamedTuple):
    key: tuple[Any, ...]
    weights: str | None
    model: PixelModel
    is_final: bool


class Previewer:
    """Trains and classifies in the background. Call its methods from one thread."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._worker = ThreadPoolExecutor(1, "texturekit-preview")
        self._superseded = threading.Event()
        self._answers: list[Preview | str] = []
        # Only the worker uses these.
        self._fitted: _Fitted | None = None
        self._painted: tuple[list[int], list[Raster]] = ([], [])
        self._viewed: tuple[Any, Raster] | None = None

    def request(self, index: int, box: Box) -> None:
        """Ask for a box of an image, with the strokes so far. No answer to an earlier request will be given."""
        self.cancel()
        self._worker.submit(self._answer, self._session.snapshot(), index, box, self._superseded, self._answers)

    def cancel(self) -> None:
        self._superseded.set()
        self._superseded = threading.Event()
        self._answers = []

    def take(self) -> Preview | str | None:
        """Return the next answer to the latest request: a preview, or why there is none. None if there is no news."""
        return self._answers.pop(0) if self._answers else None

    def save_model(self, path: PathLike) -> Future[None]:
        """Start to save the model that `train` would give from the strokes so far."""
        self._session.check_model_path(path)
        snapshot = self._session.snapshot()
        return self._worker.submit(lambda: self._session.save_model(self._fit(snapshot, final=True).model, path))

    def close(self) -> None:
        """Stop previewing, and wait until any model is saved."""
        self.cancel()
        self._worker.shutdown()

    def _answer(
        self, snapshot: Snapshot, index: int, box: Box, superseded: threading.Event, answers: list[Preview | str]
    ) -> None:
        def check(done: int = 0, total: int = 0) -> None:
            if superseded.is_set():
                raise _Superseded

        @contextmanager
        def checking(activity: str) -> Iterator[Progress]:
            yield check

        try:
            with showing_progress(checking):
                check()
                fitted = self._fit(snapshot, final=False)
                answers.append(self._classify(fitted, index, box, check))
                if not fitted.is_final and not superseded.wait(_PAUSE):
                    answers.append(self._classify(self._fit(snapshot, final=True), index, box, check))
        except _Superseded:
            pass
        except Exception as error:
            answers.append(failure_line(error))

    def _fit(self, snapshot: Snapshot, final: bool) -> _Fitted:
        """Return a model of the snapshot. Unless `final`, it may keep the last one's design."""
        last = self._fitted
        if last and last.key == snapshot.key and (last.is_final or not final):
            return last
        if not snapshot.labels:
            raise InputError("paint a stroke of each class")
        indices, earlier = self._painted
        if indices != list(snapshot.labels):
            sources = [self._session.sources[index] for index in snapshot.labels]
            self._painted = list(snapshot.labels), open_rasters(sources, snapshot.options)
        rasters = self._painted[1]
        if earlier and (earlier[0].channels != rasters[0].channels or len(earlier[0].shape) != len(rasters[0].shape)):
            last = self._fitted = None
        labels = list(snapshot.labels.values())
        weights = snapshot.options.weights
        if last and last.weights == weights and not final:
            model = refit_rasters(last.model, rasters, labels, snapshot.names, snapshot.options)
        else:
            model = fit_rasters(rasters, labels, snapshot.names, snapshot.options).model
            final = True
        self._fitted = _Fitted(snapshot.key, weights, model, final)
        return self._fitted

    def _classify(self, fitted: _Fitted, index: int, box: Box, check: Progress) -> Preview:
        model = fitted.model
        if self._viewed is None or self._viewed[0] != (index, model.reading):
            self._viewed = (index, model.reading), self._session.open(index, model.reading)
        raster = self._viewed[1]
        model.check(raster)
        codes = np.empty(box_shape(box), np.int16)
        confidence = np.empty(box_shape(box), np.float32)
        for tile in classify_tiles(model.classifier, raster, box):
            check(0, 0)
            codes[box_within(box, tile.core)] = tile.codes
            confidence[box_within(box, tile.core)] = tile.confidence
        numbers = np.array([*model.values, 0], np.uint8)[codes]  # the code of no data is -1
        doubt = np.nan_to_num((1 - confidence) / (1 - 1 / len(model.classes)), copy=False)
        counted = [value for name, value in zip(model.classes, model.values, strict=True) if not is_ignored(name)]
        counts = np.array([np.count_nonzero(numbers == value) for value in counted])
        shares = dict(zip(counted, (counts / max(counts.sum(), 1)).tolist(), strict=True))
        return Preview(index, box, numbers, doubt, shares, model.classifier.describe(), fitted.is_final)
