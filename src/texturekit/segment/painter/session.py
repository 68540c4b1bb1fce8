"""A painting session: the images, the strokes on them and the names of the classes, saved as they change."""

import logging
import os
import tempfile
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count, pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from texturekit._core import columns
from texturekit._core.errors import InputError
from texturekit.dataset.dataset import TRAIN, joined
from texturekit.dataset.forms import InputReader
from texturekit.features.deep.weights import DEFAULT_WEIGHTS
from texturekit.image.tiling import STRIP_PIXELS, strips
from texturekit.io.atomic import PathLike
from texturekit.io.images.reading import Reading
from texturekit.io.labels.class_names import CLASS_NAMES_FILE, ClassNames, read_class_names
from texturekit.io.rasters import Raster, open_raster
from texturekit.io.sources import Source
from texturekit.models.file import save_model
from texturekit.segment.model import PixelModel
from texturekit.segment.painted import PaintedOptions, open_rasters, open_strokes
from texturekit.segment.painter.folder import LabelFolder, default_folder, label_names
from texturekit.segment.pairing import load_painted, with_sides
from texturekit.segment.sparse_labels import SparseLabels
from texturekit.segment.strokes import MOST_CLASSES, Strokes, read_strokes

log = logging.getLogger("texturekit")

LARGEST_NUMBER = 255  # of a class, as labels are bytes
_MODEL_ENDING = ".tkm"


class Snapshot(NamedTuple):
    """All that a model is trained on, at one moment. `labels` has the painted images, by their positions."""

    labels: dict[int, SparseLabels]
    names: ClassNames
    options: PaintedOptions

    @property
    def key(self) -> tuple[Any, ...]:
        """What equal snapshots of one session share."""
        return {index: own.version for index, own in self.labels.items()}, self.names, self.options


class Session:
    """Some images and their strokes. `files` has each image's label file, and is empty if strokes are not saved."""

    def __init__(
        self,
        sources: Sequence[Source],
        options: PaintedOptions,
        folder: LabelFolder | None = None,
        files: Sequence[Path] = (),
    ) -> None:
        self.sources = sources
        self.options = options
        self.folder = folder or LabelFolder()
        self.files = files
        self.notice = ""  # for the window to show as long as it is open
        self.names: ClassNames = read_class_names(self.folder.path) if files else {}
        self._weights = options.weights or DEFAULT_WEIGHTS
        self._labels: dict[int, SparseLabels] = {}
        self._saved_versions: dict[int, int] = {}
        self._writing = threading.Lock()  # the model is saved from another thread
        for index, path in enumerate(files):
            if path.exists():
                self._labels[index] = SparseLabels.from_tiff(path, self.open(index).shape)
                self._saved_versions[index] = self._labels[index].version

    def open(self, index: int, reading: Reading | None = None) -> Raster:
        """Open an image to show it, or else with a model's `reading`."""
        source = self.sources[index]
        if source.fault:
            raise InputError(f"{source.name}: {source.fault}")
        reading = reading or self.options.request.reading
        return open_raster(source.item, reading, source.mask, source.mask_value, volumes=True)

    def labels(self, index: int, shape: tuple[int, ...]) -> SparseLabels:
        """Return an image's strokes, to be painted on. Call `save_strokes` after each change."""
        return self._labels.setdefault(index, SparseLabels(shape))

    def save_strokes(self) -> None:
        """Write the label files that have changed. Strokes whose file is refused go to a rescue file."""
        faults = []
        for index, labels in self._labels.items():
            if self.files and labels.version != self._saved_versions.get(index, 0):
                try:
                    self._write_labels(self.files[index], labels)
                except InputError as error:
                    place = self.folder.rescue(self.files[index], labels.to_tiff())
                    faults.append(f"{error}. Your strokes are kept in {place}")
                else:
                    self._saved_versions[index] = labels.version
        if faults:
            raise InputError(". ".join(faults))

    def _write_labels(self, path: Path, labels: SparseLabels) -> None:
        """Write one label file. An image with no paint has no file."""
        path.parent.mkdir(parents=True, exist_ok=True)
        with self._writing:
            if labels.is_blank:
                self.folder.remove(path)
            else:
                self.folder.write(path, labels.to_tiff())

    def add_class(self, number: int | None = None) -> int:
        """Add a class with a name of its own, and return its number. By default that is the first free one."""
        if len(self.names) >= MOST_CLASSES:
            raise InputError(f"there are {MOST_CLASSES} classes, which is the limit")
        number = number or next(free for free in count(1) if free not in self.names)
        names = (f"class {suffix}" for suffix in count(number))
        self.name_class(number, next(name for name in names if name not in self.names.values()))
        return number

    def name_class(self, number: int, name: str) -> None:
        name = " ".join(name.split())
        if not name:
            raise InputError("a class needs a name")
        if any(other != number and taken == name for other, taken in self.names.items()):
            raise InputError(f"another class is named {name}; choose another name")
        self._set_names(self.names | {number: name})

    def use_deep(self, is_used: bool) -> None:
        self.options = replace(self.options, weights=self._weights if is_used else None)

    def snapshot(self) -> Snapshot:
        """Return the strokes so far. Of a fixed split, it has only the training side."""
        has_split = any(source.split == TRAIN for source in self.sources)
        labels = {
            index: own.copy()
            for index, own in sorted(self._labels.items())
            if not own.is_blank and (not has_split or self.sources[index].split == TRAIN)
        }
        return Snapshot(labels, dict(self.names), self.options)

    def check_model_path(self, path: PathLike) -> None:
        if not os.fspath(path).lower().endswith(_MODEL_ENDING):
            raise InputError(f"cannot write {path}: a model's name must end in {_MODEL_ENDING}")
        self.folder.check(path)

    def save_model(self, model: PixelModel, path: PathLike) -> None:
        self.check_model_path(path)
        with tempfile.TemporaryDirectory() as scratch, self._writing:
            draft = Path(scratch, "model.tkm")
            save_model(model, draft)
            self.folder.write(path, draft.read_bytes())

    def start_from(self, found: dict[int, Strokes], names: ClassNames) -> None:
        """Copy labels that were made elsewhere. Classes keep their numbers where they have them."""
        kept = {number: name for number, name in names.items() if isinstance(number, int) and number <= LARGEST_NUMBER}
        for own in found.values():
            if not (own.labels.names or own.labels.in_colour or own.labels.palette):
                kept |= {number: str(name) for number, name in own.class_of.items() if number <= LARGEST_NUMBER}
        number_of = {name: number for number, name in sorted(kept.items(), reverse=True)}
        for index, own in found.items():
            shape = own.raster.shape
            labels = self.labels(index, shape)
            for name in map(str, own.class_of.values()):
                number_of.setdefault(name, next(free for free in count(1) if free not in number_of.values()))
            for strip in strips(shape, max(STRIP_PIXELS // int(np.prod(shape[1:])), 1)):
                ids = own.labels.read(strip.box)
                if ids.any():
                    numbers = np.zeros(ids.shape, np.uint8)
                    for painted, class_name in own.class_of.items():
                        numbers[ids == painted] = number_of[str(class_name)]
                    labels.write(strip.box, numbers)
        self.save_strokes()
        if number_of:  # written last, as it shows that the copy is whole
            self._set_names({number: name for name, number in number_of.items()})

    def add_first_classes(self) -> None:
        """Add classes until there are two, which is the fewest that can be learnt."""
        while len(self.names) < 2:
            self.add_class()

    def _set_names(self, names: ClassNames) -> None:
        names = dict(sorted(names.items()))
        with self._writing:
            self.names = self.folder.write_names(names) if self.files else names


def session_on_array(image: np.ndarray, name: str, labels: Any = None, **reading: Any) -> Session:
    """Return a session on one array, whose strokes are not saved. It starts from a copy of `labels`."""
    session = Session([Source(image, name=name)], PaintedOptions.of(**reading))
    rasters = open_rasters(session.sources, session.options)
    if labels is not None:
        session.start_from(dict(enumerate(read_strokes(rasters, [labels], {}, session.options.seed))), {})
    session.add_first_classes()
    return session


@contextmanager
def open_session(images: str, labels: str | None, options: PaintedOptions) -> Iterator[Session]:
    """Start or resume painting on a file, a folder or a manifest.

    If `labels` holds the work of another program, it stays as it is. A copy of it is painted, in a folder beside it.
    """
    folders = [LabelFolder(Path(labels) if labels else default_folder(images))]
    listed = with_sides(joined(InputReader(options.request).read(images))).sources
    while True:
        sources = _outside(listed, images, [folder.path for folder in folders])
        if not folders[-1].holds_other_work(sources):
            break
        folders.append(LabelFolder(_beside(folders[-1].path)))
    if len(sources) == 1:
        Session(sources, options).open(0)  # a bad file is refused before a folder is made for it
    folder = folders[-1]
    names = label_names(images, sources)
    is_copy = len(folders) > 1
    is_new_copy = is_copy and not (folder.path / CLASS_NAMES_FILE).exists()
    start = _other_work(images, folders[-2], sources, options) if is_new_copy else None
    with folder.claimed(names):
        session = Session(sources, options, folder, [folder.path / name for name in names])
        if start:
            folder.note_copied(folders[-2], sources)
            session.start_from(*start)
        if is_copy:
            log.warning(
                "paint did not write all of %s, so that stays as it is. Your strokes go to a copy of it, in %s",
                folders[-2].path,
                folder.path,
            )
        if unused := [path for original, copy in pairwise(folders) for path in copy.not_copied(original, sources)]:
            session.notice = f"not used, as added or changed after the copy was made: {columns.listed(unused)}"
            log.warning("%s", session.notice)
        session.add_first_classes()
        try:
            yield session
        finally:
            session.save_strokes()


def _beside(path: Path) -> Path:
    path = path if path.name not in ("", "..") else path.resolve()
    return path.with_name(f"{path.stem if path.is_file() else path.name}_painted")


def _outside(sources: Sequence[Source], images: str, folders: list[Path]) -> list[Source]:
    """Return the sources without the label files, whose folders may lie among the images."""
    inner = [folder.resolve() for folder in folders if not Path(images).resolve().is_relative_to(folder.resolve())]
    kept = [source for source in sources if not any(map(Path(source.image).resolve().is_relative_to, inner))]
    if not kept:
        raise InputError(f"no images in {images}, apart from the labels")
    return kept


def _other_work(
    images: str, folder: LabelFolder, sources: Sequence[Source], options: PaintedOptions
) -> tuple[dict[int, Strokes], ClassNames]:
    """Read labels as `train` does. Return them by the positions of their images, with the names of the classes."""
    if not folder.path.is_file() and not folder.label_files(sources):
        return {}, read_class_names(folder.path)
    labels = os.fspath(folder.path)
    dataset = load_painted(images, labels, options.request)
    found, names = open_strokes(dataset, labels, options)
    positions = {source.image: index for index, source in enumerate(sources)}
    return {positions[source.image]: own for source, own in zip(dataset.sources, found, strict=True)}, names
