"""The folder in which a painter keeps its label files. It replaces only files that it wrote itself."""

import hashlib
import json
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path

from texturekit._core.errors import InputError
from texturekit.io.atomic import PathLike, check_writable, remove_drafts, replacing
from texturekit.io.folders import FolderWalker
from texturekit.io.images.files import is_folder
from texturekit.io.labels.class_names import CLASS_NAMES_FILE, ClassNames, read_class_names, write_class_names
from texturekit.io.outputs import claim_folder
from texturekit.io.sources import Source, file_stem

_RECORD_FILE = ".written.json"
_COPIED_FILE = ".copied.txt"  # in a copy: the digests of the label files that it was made from
_RESCUE_FOLDER = ".rescued"  # hidden, so that train does not read it


def default_folder(images: str) -> Path:
    """Return where labels go if the user names no folder. It is hidden, so no command takes its files for images."""
    if is_folder(images):
        return Path(images, ".labels")
    return Path(images).with_name(f".{file_stem(images)}_labels")


def label_names(images: str, sources: Sequence[Source]) -> list[str]:
    """Return the name of each image's label file, by which `train --labels` pairs them. Subfolders are kept."""
    paths = [Path(os.path.abspath(source.image)) for source in sources]
    root = os.path.commonpath([path.parent for path in paths])
    if is_folder(images) and len(paths) > 1:
        root = os.path.abspath(images)
    owners: dict[str, str] = {}
    for source, path in zip(sources, paths, strict=True):
        stem = path.name if is_folder(path) else file_stem(path.name)
        name = Path(os.path.relpath(path.parent, root), f"{stem}_labels.tif").as_posix()
        if name in owners:
            raise InputError(f"{owners[name]} and {source.image} would share the label file {name}; rename one")
        owners[name] = source.image
    return list(owners)


class LabelFolder:
    """A folder of labels, with a record of the digests of the files that were written for it.

    With no `path`, the record is kept only in memory.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.path = path or Path()
        self._record_path = path and path / _RECORD_FILE
        self._digests: dict[str, list[str]] = {}
        self._rescues: dict[Path, Path] = {}
        if self._record_path and self._record_path.is_file():
            try:
                self._digests = dict(json.loads(self._record_path.read_bytes()))
            except (ValueError, TypeError) as error:
                raise InputError(f"{self._record_path} is damaged; delete it") from error

    @contextmanager
    def claimed(self, names: Sequence[str]) -> Iterator[None]:
        """Make the folder, keep other painters from it, and delete the drafts that a killed one left."""
        with claim_folder(self.path, ()):
            for name in (*names, CLASS_NAMES_FILE, _RECORD_FILE):
                if (self.path / name).parent.is_dir():
                    remove_drafts(self.path / name)
            yield

    def label_files(self, images: Sequence[Source]) -> list[str]:
        """Return the label images and polygons in the folder. The images themselves may lie there too."""
        if not self.path.is_dir():
            return []
        taken = {os.path.realpath(path) for source in images for path in (source.image, *source.slices)}
        found = FolderWalker(keep_marks=True).walk(os.fspath(self.path))
        return [source.image for source in found if os.path.realpath(source.image) not in taken]

    def holds_other_work(self, images: Sequence[Source]) -> bool:
        """Return whether something else wrote or changed any labels or class names here."""
        paths: list[PathLike] = [*self.label_files(images), self.path / CLASS_NAMES_FILE]
        return self.path.is_file() or not all(map(self._is_replaceable, paths))

    def note_copied(self, original: "LabelFolder", images: Sequence[Source]) -> None:
        """Remember which label files this folder is a copy of."""
        with replacing(self.path / _COPIED_FILE) as draft:
            draft.write_text("\n".join(original._fingerprints(images).values()))

    def not_copied(self, original: "LabelFolder", images: Sequence[Source]) -> list[str]:
        """Return the original's label files that were added or changed after this copy was made."""
        record = self.path / _COPIED_FILE
        copied = set(record.read_text().split()) if record.is_file() else set()
        return [path for path, fingerprint in original._fingerprints(images).items() if fingerprint not in copied]

    def _fingerprints(self, images: Sequence[Source]) -> dict[str, str]:
        """Return a digest of the name and content of each label file."""
        paths = [os.fspath(self.path)] if self.path.is_file() else self.label_files(images)
        fingerprints = {}
        for path in filter(os.path.isfile, paths):
            name = os.fsencode(os.path.relpath(path, self.path))
            with open(path, "rb") as file:
                fingerprints[path] = _digest(name + hashlib.file_digest(file, "sha256").digest())
        return fingerprints

    def rescue(self, path: Path, content: bytes) -> Path:
        """Keep what could not be written to `path`, and return where. Files of earlier runs are not replaced."""
        if path not in self._rescues:
            places = (self.path / _RESCUE_FOLDER / str(number) / path.relative_to(self.path) for number in count(1))
            self._rescues[path] = next(place for place in places if not os.path.lexists(place))
        place = self._rescues[path]
        place.parent.mkdir(parents=True, exist_ok=True)
        with replacing(place) as draft:
            draft.write_bytes(content)
        return place

    def check(self, path: PathLike) -> None:
        """Refuse a file that cannot be written, or that is somebody else's."""
        check_writable(path)
        if self._is_replaceable(path):
            return
        if self._key(path) in self._digests:
            raise InputError(f"{path} has changed since paint wrote it, so it is not replaced; move it away")
        raise InputError(f"{path} would be replaced, and paint did not write it; move it, or choose another name")

    def write(self, path: PathLike, content: bytes) -> None:
        """Replace a file atomically. The record comes first and holds both versions, so a kill can come at any time."""
        self.check(path)
        earlier = [_digest(Path(path).read_bytes())] if os.path.exists(path) else []
        self._digests[self._key(path)] = [*earlier, _digest(content)]
        if self._record_path:
            with replacing(self._record_path) as draft:
                draft.write_text(json.dumps(self._digests))
        with replacing(path) as draft:
            draft.write_bytes(content)

    def remove(self, path: Path) -> None:
        self.check(path)
        path.unlink(missing_ok=True)

    def write_names(self, names: ClassNames) -> ClassNames:
        """Write `classes.csv`, and return the names as `train` will read them."""
        with tempfile.TemporaryDirectory() as scratch:
            write_class_names(scratch, names)
            stored = read_class_names(scratch)
            self.write(self.path / CLASS_NAMES_FILE, Path(scratch, CLASS_NAMES_FILE).read_bytes())
        return stored

    def _is_replaceable(self, path: PathLike) -> bool:
        if not os.path.lexists(path):
            return True
        digests = self._digests.get(self._key(path))
        return digests is not None and os.path.isfile(path) and _digest(Path(path).read_bytes()) in digests

    def _key(self, path: PathLike) -> str:
        """Return a path from the folder if it lies inside, so that the folder can be moved."""
        real, folder = Path(path).resolve(), self.path.resolve()
        return (real.relative_to(folder) if real.is_relative_to(folder) else real).as_posix()


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
