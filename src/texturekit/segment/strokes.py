"""Read what was painted on some images: their classes, and an even sample of each class's pixels.

A stroke is one polygon, or one connected patch of a class in a label image.
"""

import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.image.grid import Box, nested_box
from texturekit.image.image import bounding_box
from texturekit.image.tiling import STRIP_PIXELS, strips
from texturekit.io.images.opening import is_path
from texturekit.io.labels.class_names import CLASS_NAMES_FILE, ClassNames, read_class_names
from texturekit.io.labels.marks import naming_marks
from texturekit.io.labels.regions import Labels, open_labels
from texturekit.io.rasters import Raster
from texturekit.segment.sparse_labels import SparseLabels

log = logging.getLogger("texturekit")

ClassName = int | str

MOST_CLASSES = 100  # a label image with more has been blurred by a soft brush or by compression
MOST_PER_CLASS = 20_000  # pixels of one image. Neighbours are much alike, so more would add little
_MOST_CELLS = 2**22  # strokes are traced on a grid of cells. Past this many pixels the cells grow, and memory does not
# A soft brush leaves bands of other values around a stroke. Nearly every pixel of a narrow band touches another
# value, and so do many of a broad band. For each such share, this many real classes may be as thin.
_MOST_THIN_CLASSES = {0.9: 1, 0.4: 8}
# Strokes cover little of an image, and those of two classes seldom meet. The regions of a full map do both.
_MOST_SHARED_BORDER = 0.05  # of the paint's borders lie between two classes, if the classes are apart
_MOST_COVER_APART = 1 / 3
_MOST_COVER_TOUCHING = 0.1
DENSE = 0.8  # of an image's valid pixels. Labels that cover as much show its borders and its shares
ZERO_IS_NO_CLASS = "0 is never a class in a label image; if it is one of yours, add 1 to the labels"
_HARD_BRUSH = "paint with a hard brush on an empty layer, and save it as PNG or TIFF"


@dataclass(frozen=True)
class Strokes:
    """What was painted on one image.

    Attributes
    ----------
    raster, labels : the image, and all its labels.
    class_of : the class of each id in the labels.
    points : for each class that has valid pixels, a sample of them, with a row of indices for each.
    stroke_numbers : the stroke of each of those pixels, counted from 0 within its class.
    n_painted : how many pixels have a label, valid or not.
    """

    raster: Raster
    labels: Labels
    class_of: dict[int, ClassName]
    points: dict[ClassName, np.ndarray]
    stroke_numbers: dict[ClassName, np.ndarray]
    n_painted: int


def read_strokes(rasters: Sequence[Raster], labels: Sequence[Any], names: ClassNames, seed: int) -> list[Strokes]:
    """Read each raster's labels, which are a path, an array, polygons or `SparseLabels`.

    A class is its polygons' name, its entry in `names`, its number, or its colour as in "#ff0000".
    """
    opened = list(map(_open, labels, rasters))
    in_colour = any(own.in_colour for own in opened)
    opened = _without_white_layer(rasters, opened, names, in_colour)
    found = []
    for raster, item, own in zip(rasters, labels, opened, strict=True):
        name_of = partial(_class_name, own, names, in_colour)
        is_named = partial(_is_named, name_of, names)
        found.append(_sample(raster, item, own, name_of, is_named, seed))
    _check_agreement(found, labels, names)
    return found


def _open(item: Any, raster: Raster) -> Labels:
    return Labels(item.read, {}) if isinstance(item, SparseLabels) else open_labels(item, raster)


def names_in_folders(folders: Sequence[str]) -> ClassNames:
    """Return the names in every `classes.csv` of some folders. They must agree."""
    names: ClassNames = {}
    for folder in dict.fromkeys(folders):
        for value, name in read_class_names(folder).items():
            if names.setdefault(value, name) != name:
                path = os.path.join(folder, CLASS_NAMES_FILE)
                raise InputError(f"{path} calls {value} {name!r}, and another calls it {names[value]!r}; use one name")
    return names


def _class_name(labels: Labels, names: ClassNames, in_colour: bool, number: int) -> ClassName:
    """Return the class of an id. `in_colour` says whether any of the job's label images is."""
    if labels.names:
        return labels.names[number]
    if labels.in_colour:
        value: ClassName = f"#{number:06x}"
    elif labels.is_rgb and in_colour:  # it has only grey strokes
        value = "#" + f"{number:02x}" * 3
    else:
        value = number
    if not names:
        return value
    return names.get(labels.palette.get(number, "")) or names.get(value) or str(value)


def _is_named(name_of: Callable[[int], ClassName], names: ClassNames, number: int) -> bool:
    return name_of(number) in names.values()


def _boxes(raster: Raster) -> Iterator[Box]:
    """Yield strips that are small enough to read with all their bands."""
    values_in_row = math.prod(raster.shape[1:]) * max(len(raster.channels.numbers), 1)
    return (strip.box for strip in strips(raster.shape, max(STRIP_PIXELS // values_in_row, 1)))


def _without_white_layer(
    rasters: Sequence[Raster], opened: list[Labels], names: ClassNames, in_colour: bool
) -> list[Labels]:
    """Return the labels with 0 for white, if they are strokes on a white layer. One answer holds for all the files."""
    unnamed = {
        position: (raster, own)
        for position, (raster, own) in enumerate(zip(rasters, opened, strict=True))
        if not own.names and not _is_named(partial(_class_name, own, names, in_colour), names, _white(own))
    }
    layers = {position: pair for position, pair in unnamed.items() if _is_mostly_white(*pair)}
    if not layers:
        return opened
    white = "white (#ffffff)" if in_colour else "white (255)"
    others = {name for own in opened for name in own.names.values()}
    agree = True
    for position, (raster, own) in unnamed.items():
        present = {number for box in _boxes(raster) for number in np.unique(own.read(box)).tolist()}
        others |= {str(_class_name(own, names, in_colour, number)) for number in present - {0, _white(own)}}
        agree &= position in layers or _white(own) not in present
    if not (agree and len(others) >= 2 and _look_like_strokes(list(layers.values()))):
        log.warning("%s counts as a class, as the labels are not all strokes on white; if it is none, make it 0", white)
        return opened
    log.warning(
        "the labels are mostly white, so %s counts as not painted; if it is a class, name it in %s",
        white,
        CLASS_NAMES_FILE,
    )
    return [
        own._replace(read=partial(_read_without_white, own)) if position in layers else own
        for position, own in enumerate(opened)
    ]


def _white(labels: Labels) -> int:
    return 0xFFFFFF if labels.in_colour else 255


def _read_without_white(labels: Labels, box: Box) -> np.ndarray:
    ids = labels.read(box)
    return np.asarray(ids * (ids != _white(labels)))


def _is_mostly_white(raster: Raster, labels: Labels) -> bool:
    """Return whether no pixel is 0, and over half are white."""
    n_white = 0
    for box in _boxes(raster):
        ids = labels.read(box)
        if not ids.all():
            return False
        n_white += int(np.count_nonzero(ids == _white(labels)))
    return n_white > math.prod(raster.shape) / 2


def _look_like_strokes(layers: list[tuple[Raster, Labels]]) -> bool:
    """Return whether what is not white covers as little as strokes do, and keeps its classes apart as they do."""
    n_pixels = n_painted = n_borders = n_shared = 0
    for raster, labels in layers:
        for box in _boxes(raster):
            ids = _read_without_white(labels, box)
            n_pixels += ids.size
            n_painted += int(np.count_nonzero(ids))
            for one, other in ((ids[..., 1:], ids[..., :-1]), (ids[..., 1:, :], ids[..., :-1, :])):
                is_border = one != other
                n_borders += int(np.count_nonzero(is_border))
                n_shared += int(np.count_nonzero(is_border & (one != 0) & (other != 0)))
    are_apart = n_shared <= _MOST_SHARED_BORDER * n_borders
    return n_painted <= (_MOST_COVER_APART if are_apart else _MOST_COVER_TOUCHING) * n_pixels


def unlabelled_share(found: Sequence[Strokes]) -> float:
    """Return the share of valid pixels that are 0 in the dense label images. It is 0 if none is dense."""
    n_unlabelled = n_labelled = 0
    for own in found:
        size = math.prod(own.raster.shape)
        if own.labels.names or own.n_painted < DENSE * size:
            continue
        n_labelled += own.n_painted
        for box in _boxes(own.raster) if own.n_painted < size else ():
            is_zero = own.labels.read(box) == 0
            valid = own.raster.read(box).valid
            n_unlabelled += int(np.count_nonzero(is_zero if valid is None else is_zero & valid))
    return n_unlabelled / max(n_unlabelled + n_labelled, 1)


class _Reservoir:
    """An even sample of one class's pixels, from one pass: those that drew the lowest random keys."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self.points = np.empty((0, len(shape)), np.int64)
        self.ids = np.empty(0, np.int64)
        self.touches = np.empty(0, bool)  # whether each lies next to another class
        self._keys = np.empty(0)
        self._cell = math.ceil((math.prod(shape) / _MOST_CELLS) ** (1 / len(shape)))
        self._painted_cells = np.zeros([math.ceil(length / self._cell) for length in shape], np.uint8)

    def add(self, ids: np.ndarray, box: Box, positions: np.ndarray, rng: np.random.Generator) -> None:
        """Offer the pixels at some flat `positions` of the `ids` in a box."""
        indices = np.unravel_index(positions, ids.shape)
        in_image = [along + span.start for along, span in zip(indices, box, strict=True)]
        self._painted_cells[tuple(along // self._cell for along in in_image)] = 1

        keys = np.append(self._keys, rng.random(len(positions)))
        kept = np.ones(len(keys), bool)
        if len(keys) > MOST_PER_CLASS:
            kept[np.argpartition(keys, MOST_PER_CLASS)[MOST_PER_CLASS:]] = False
        old, new = np.split(kept, [len(self._keys)])
        chosen = tuple(along[new] for along in indices)
        self._keys = keys[kept]
        self.points = np.vstack([self.points[old], np.column_stack([along[new] for along in in_image])])
        self.ids = np.append(self.ids[old], ids[chosen].astype(np.int64))
        self.touches = np.append(self.touches[old], _touches_another(ids, chosen))

    def patches(self) -> np.ndarray:
        """Return a number for each point, which those in one connected patch share."""
        if self._painted_cells.ndim == 2:
            numbers = cv2.connectedComponents(self._painted_cells)[1]
        else:
            from scipy.ndimage import label

            numbers = label(self._painted_cells, np.ones((3, 3, 3)))[0]
        return np.asarray(numbers)[tuple(self.points.T // self._cell)]


def _touches_another(ids: np.ndarray, pixels: tuple[np.ndarray, ...]) -> np.ndarray:
    """Return whether each pixel has another painted id beside it, in its row or its column."""
    own = ids[pixels]
    touches = np.zeros(len(own), bool)
    for axis in (-2, -1):
        for step in (-1, 1):
            moved = list(pixels)
            moved[axis] = np.clip(pixels[axis] + step, 0, ids.shape[axis] - 1)
            neighbours = ids[tuple(moved)]
            touches |= (neighbours != own) & (neighbours != 0)
    return touches


def _sample(
    raster: Raster,
    item: Any,
    labels: Labels,
    name_of: Callable[[int], ClassName],
    is_named: Callable[[int], bool],
    seed: int,
) -> Strokes:
    """Sample the valid pixels of each class, a strip at a time. `item` is what the labels were opened from."""
    rng = np.random.default_rng(seed)
    class_of: dict[int, ClassName] = dict(labels.names)
    reservoirs: dict[ClassName, _Reservoir] = {}
    n_painted = 0
    for strip in _boxes(raster):
        if isinstance(item, SparseLabels) and not item.may_have_paint(strip):
            continue
        ids = labels.read(strip)
        tight = bounding_box(ids != 0)
        if tight is None:
            continue
        box = nested_box(strip, tight)
        ids = np.ascontiguousarray(ids[tight])
        positions = np.flatnonzero(ids)
        n_painted += len(positions)
        present = np.unique(ids.take(positions)).tolist()
        if not labels.names and len(class_of.keys() | present) > MOST_CLASSES:
            with naming_marks(item, "label image"):
                raise InputError(f"it has more than {MOST_CLASSES} different values, which is the limit; {_HARD_BRUSH}")
        class_of |= {number: name_of(number) for number in present}
        valid = raster.read(box).valid
        if valid is not None:
            positions = positions[valid.take(positions)]
        painted = ids.take(positions)
        for name in dict.fromkeys(class_of[number] for number in present):
            own = positions[np.isin(painted, [number for number in present if class_of[number] == name])]
            if own.size:
                if name not in reservoirs:
                    reservoirs[name] = _Reservoir(raster.shape)
                reservoirs[name].add(ids, box, own, rng)
    if not labels.names:
        with naming_marks(item, "label image"):
            _check_hard_brush([own for own in reservoirs.values() if not is_named(int(own.ids[0]))], len(reservoirs))
    strokes = {name: own.ids if labels.names else own.patches() for name, own in reservoirs.items()}
    return Strokes(
        raster,
        labels,
        class_of,
        points={name: own.points for name, own in reservoirs.items()},
        stroke_numbers={name: np.unique(own, return_inverse=True)[1] for name, own in strokes.items()},
        n_painted=n_painted,
    )


def _check_hard_brush(unnamed: list[_Reservoir], n_values: int) -> None:
    """Refuse a label image whose values include the soft edges of its strokes."""
    touching = np.array([own.touches.mean() for own in unnamed])
    for share, most in _MOST_THIN_CLASSES.items():
        n_thin = np.count_nonzero(touching > share)
        if n_thin > most:
            raise InputError(
                f"{n_thin} of its {n_values} values lie along the edges of others, as a soft brush leaves them; "
                f"{_HARD_BRUSH}. If they are all classes, name them in {CLASS_NAMES_FILE}"
            )


def _check_agreement(found: list[Strokes], items: Sequence[Any], names: ClassNames) -> None:
    """Refuse label files in which one class could go by two names, or two classes by one."""
    first_of_kind: dict[str, str] = {}
    first_colours: dict[int, tuple[str, str]] = {}
    first_numbers: dict[str, tuple[int, str]] = {}
    for position, (strokes, item) in enumerate(zip(found, items, strict=True)):
        file = os.fspath(item) if is_path(item) else f"label image {position}"
        for number, name in strokes.class_of.items():
            if strokes.labels.names or name in names.values():
                first_of_kind.setdefault("names" if strokes.labels.names else "", file)
            else:
                first_of_kind.setdefault("colours" if str(name).startswith("#") else "numbers", file)
            colour = strokes.labels.palette.get(number)
            if colour and colour not in names:
                earlier_colour, earlier = first_colours.setdefault(number, (colour, file))
                earlier_number, other = first_numbers.setdefault(colour, (number, file))
                if earlier_colour != colour or (earlier_number != number and other != file):
                    raise InputError(
                        f"the palettes of {earlier if earlier_colour != colour else other} and {file} number their "
                        "colours differently; save the label images as RGB, or with one palette"
                    )
    kinds = [f"{kind} in {file}" for kind, file in first_of_kind.items() if kind]
    if len(kinds) > 1:
        raise InputError(f"the classes are {listed(kinds)}; use one kind, or name every value in {CLASS_NAMES_FILE}")
