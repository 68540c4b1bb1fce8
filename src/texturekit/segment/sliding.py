"""Segment with a model of whole images: classify sliding windows, a strip of rows at a time, and let them vote."""

from collections.abc import Iterator
from concurrent.futures import Executor
from functools import partial
from math import ceil, prod
from typing import Any, NamedTuple, Protocol

import numpy as np

from texturekit._core.errors import InputError, check_whole
from texturekit._core.parallel import ordered_map, spans
from texturekit.image.image import Image
from texturekit.image.tiling import Cores, Tile, strips
from texturekit.io.rasters import ImageReader, Raster
from texturekit.models.inputs import ModelInputs
from texturekit.segment.voting import REACH, Verdicts, cell_shape, elect
from texturekit.segment.windows import (
    Window,
    all_corners,
    block_cores,
    classify_where_needed,
    clear_false_alarms,
    measure_windows,
    resampling_steps,
    window_averaging,
    window_batches,
    window_starts,
)

AMPLE_WINDOW = 128  # features that suit any size gain little from more, and borders would blur
_STRIP_VALUES = 2**23  # of pixels, or of votes: some tens of megabytes
_SMALLER = 0.8  # of the training images' area; below this, windows raise more false alarms
_GREY = "it is grey, and the model relies on colour; train on grey images to classify grey ones"


class WindowModel(Protocol):
    """What segmentation needs of a trained model."""

    @property
    def classes(self) -> list[Any]: ...
    @property
    def inputs(self) -> ModelInputs: ...
    def probabilities(self, values: np.ndarray) -> np.ndarray: ...
    def unfamiliar(self, values: np.ndarray) -> np.ndarray: ...


class Strip(NamedTuple):
    """Whole rows of a segmentation, or whole slices of a volume's. `codes` index the classes; -1 is no data."""

    rows: slice
    codes: np.ndarray
    confidence: np.ndarray
    unfamiliar: np.ndarray


def check_window_options(model: WindowModel, window: int | None, stride: int | None) -> None:
    """Refuse a model, a window or a stride with which no image could be segmented."""
    inputs = model.inputs
    least_side = inputs.image_settings().least_side
    if inputs.covariates:
        raise InputError("the model needs covariates, which the places in an image lack; train one without them")
    if window is not None:
        check_whole("window", window, least_side)
    elif inputs.shape is None:
        raise InputError("the model learnt from a table, so give the size of its images with --window")
    if stride is not None:
        check_whole("stride", stride, 1, window)


def choose_window(model: WindowModel, raster: Raster, window: int | None = None) -> Window:
    """Return the window, by default of the training size, within the image.

    Refuse an image that the model cannot take.
    """
    inputs = model.inputs
    settings = inputs.image_settings()
    first_pixel = raster.read((slice(0, 1), slice(0, 1)))
    reason = inputs.unfit(first_pixel.form)
    if reason:
        raise InputError(f"cannot segment the image: {reason}")
    if settings.normalise:
        raise InputError("segment cannot use a model that was trained with normalise, which is for whole images")
    if reason := settings.other_lengths(first_pixel.form, "the training images"):
        raise InputError(f"cannot segment the image: {reason}")
    if settings.filters:
        settings.check_filters(first_pixel)
    if inputs.needs_colour and raster.channels.kind == "grey":
        raise InputError(f"cannot segment the image: {_GREY}")
    if min(raster.shape) < settings.least_side:
        raise InputError(f"the image is too small: these features need {settings.least_side} pixels a side")
    if window is not None:
        sides = np.full(2, min(window, max(raster.shape)))
    else:
        assert inputs.shape is not None
        measured = np.minimum(inputs.shape, AMPLE_WINDOW) if settings.any_size else inputs.shape
        sides = np.ceil(measured * resampling_steps(settings, raster)).astype(int)
    height, width = np.minimum(sides, raster.shape).tolist()
    return height, width


def window_strips(
    model: WindowModel, raster: Raster, window: Window, stride: int | None = None, executor: Executor | None = None
) -> Iterator[Strip]:
    """Yield the segmentation, a strip of rows at a time.

    With a `stride`, every window of that grid is classified. The results do not depend on where strips end.
    """
    if stride is None:
        steps = [max(side // 2, 1) for side in window]
    else:
        steps = [check_whole("stride", stride, 1, min(window))] * 2
    tops, lefts = map(window_starts, raster.shape, window, steps)
    cell_height = cell_shape(window)[0]
    # A pixel blends two cells, which hear from windows within reach, whose neighbours decide if they are classified.
    context = cell_height + REACH * window[0] + steps[0]
    blocks = _second_look_blocks(model, raster, window)
    averaging = window_averaging(model.inputs.image_settings(), raster)
    plan = _WindowPlan(model, window, averaging, tops, lefts, stride is not None, context, blocks)
    cores = _strip_cores(_strip_height(model, raster, window, min(*steps, cell_height)), blocks)
    # Whole cells are read, so that they are the same in every strip.
    parts = strips(raster.shape, cores, margin=ceil(context + window[0] / 2), align=cell_height)
    tasks = ((tile, raster.reader(tile.box)) for tile in parts)
    results: Iterator[tuple[Strip, bool]]
    if executor is None:
        results = map(_WindowClassifier(plan).segment, tasks)
    else:
        results = ordered_map(partial(_segment_alone, plan), tasks, executor)
    saw_colour = False
    for strip, has_colour in results:
        saw_colour |= has_colour
        yield strip
    if model.inputs.needs_colour and not saw_colour:  # a blank margin may be grey, so only the end can tell
        raise InputError(f"cannot segment the image: {_GREY}")


def _second_look_blocks(model: WindowModel, raster: Raster, window: Window) -> list[list[slice]]:
    """Divide each axis into blocks of the training size. There are none unless the window is clearly smaller."""
    shape = model.inputs.shape
    settings = model.inputs.image_settings()
    if shape is None or not settings.any_size or settings.spacing or prod(window) > _SMALLER * prod(shape):
        return []
    return list(map(block_cores, raster.shape, shape))


def _is_familiar(model: WindowModel, images: list[Image | None]) -> np.ndarray:
    values = model.inputs.select(model.inputs.image_settings().measure(images))
    return ~np.isnan(values).all(axis=1) & ~model.unfamiliar(values)


def _strip_cores(most_rows: int, blocks: list[list[slice]]) -> Cores:
    """Divide the rows into strips, which hold whole blocks if there are any."""
    if not blocks:
        return most_rows
    down = blocks[0]
    return [slice(down[run][0].start, down[run][-1].stop) for run in spans(len(down), most_rows // down[0].stop)]


def _strip_height(model: WindowModel, raster: Raster, window: Window, least_step: int) -> int:
    """Return as many rows as memory allows, but a window at least, since each strip is read with its context."""
    pixel_values = max(len(raster.channels.numbers), 1)
    vote_values = 4 * (len(model.classes) + 2) / least_step**2  # votes are held in a few copies
    return max(int(_STRIP_VALUES / (raster.shape[1] * max(pixel_values, vote_values))), window[0])


class _WindowPlan(NamedTuple):
    """What all the strips of one image share.

    Windows start at `tops` and `lefts`, and all are classified if `is_dense`. Those whose middles lie within `context`
    rows of a strip bear on it.
    """

    model: WindowModel
    window: Window
    averaging: tuple[float, ...] | None
    tops: np.ndarray
    lefts: np.ndarray
    is_dense: bool
    context: float
    blocks: list[list[slice]]


def _segment_alone(plan: _WindowPlan, task: tuple[Tile, ImageReader]) -> tuple[Strip, bool]:
    """Segment a strip on a worker, which knows nothing of the strip before it."""
    return _WindowClassifier(plan).segment(task)


class _WindowClassifier:
    """A classifier for the windows of one strip after another. Those that two strips share are measured once."""

    def __init__(self, plan: _WindowPlan) -> None:
        self._plan = plan
        self._model = plan.model
        self._settings = plan.model.inputs.image_settings()
        self._settings.prepare()
        # By corner: a window's probabilities, and then 1 if it is unfamiliar.
        self._answers: dict[tuple[int, int], np.ndarray] = {}
        self._earlier_answers: dict[tuple[int, int], np.ndarray] = {}

    def segment(self, task: tuple[Tile, ImageReader]) -> tuple[Strip, bool]:
        """Return a strip's segmentation, and whether its pixels have colour."""
        plan = self._plan
        tile, read = task
        self._image = read()
        self._first_row = tile.box[0].start
        self._earlier_answers = self._answers
        self._answers = {}

        rows = tile.core[0]
        middles = plan.tops + plan.window[0] / 2
        lattice_rows = slice(*np.searchsorted(middles, (rows.start - plan.context, rows.stop + plan.context)))
        if plan.is_dense:
            self.classify(all_corners(plan.tops[lattice_rows], plan.lefts).reshape(-1, 2))
        else:
            classify_where_needed(plan.tops, plan.lefts, lattice_rows, self.classify)
        own_rows = tile.inner[0]
        strip = Strip(rows, *elect(self._image, plan.window, self.verdicts(), own_rows))

        if plan.blocks:
            inside = [block for block in plan.blocks[0] if rows.start <= block.start < rows.stop]
            down = [slice(block.start - rows.start, block.stop - rows.start) for block in inside]
            own_pixels = self._image.crop((own_rows,))
            judge = partial(_is_familiar, plan.model)
            clear_false_alarms(own_pixels, strip.codes, strip.unfamiliar, (down, plan.blocks[1]), judge)
        return strip, self._image.colour

    def classify(self, corners: np.ndarray) -> np.ndarray:
        """Return the probabilities of the windows with these top left corners in the whole image."""
        keys = [(top, left) for top, left in corners.tolist()]
        self._answers |= {key: self._earlier_answers[key] for key in keys if key in self._earlier_answers}
        new = [key for key in keys if key not in self._answers]
        batches = [new[batch] for batch in window_batches(len(new), self._plan.window, self._settings)]
        for batch, answers in zip(batches, ordered_map(self._answer, batches), strict=True):
            self._answers.update(zip(batch, answers, strict=True))
        return self._table(keys)[:, :-1]

    def verdicts(self) -> Verdicts:
        """Return the verdict on every window that this strip asked for, with corners counted from its first row."""
        keys = list(self._answers)
        table = self._table(keys)
        return Verdicts(np.array(keys) - (self._first_row, 0), table[:, :-1].copy(), table[:, -1] > 0)

    def _table(self, keys: list[tuple[int, int]]) -> np.ndarray:
        return np.array([self._answers[key] for key in keys]).reshape(len(keys), len(self._model.classes) + 1)

    def _answer(self, corners: list[tuple[int, int]]) -> np.ndarray:
        in_strip = [(top - self._first_row, left) for top, left in corners]
        rows = measure_windows(self._image, self._plan.window, self._settings, in_strip, self._plan.averaging)
        values = self._model.inputs.select(rows)
        answers = np.zeros((len(corners), len(self._model.classes) + 1))
        measured = ~np.isnan(values).all(axis=1)
        if measured.any():
            answers[measured, :-1] = self._model.probabilities(values[measured])
            answers[measured, -1] = self._model.unfamiliar(values[measured])
        return answers
