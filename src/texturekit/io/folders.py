"""Walking a folder for its images, in a stable order, past whatever else it holds."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from texturekit.io.images.failures import failure_reason
from texturekit.io.images.files import (
    IMAGE_ENDINGS,
    POLYGON_ENDINGS,
    SIDECAR_ENDINGS,
    envi_header,
    holds_dicom,
    is_zarr,
)
from texturekit.io.images.series import is_image, join_slices
from texturekit.io.images.unread import unread_by_name
from texturekit.io.sources import Source, file_fault, marks_among

_CLUTTER = frozenset(
    (
        *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
        *("thumbs.db", "desktop.ini", "__pycache__"),
    )
)
MASK_FOLDERS = {"ground_truth": "test", "masks": "images"}
"""Folders that hold masks, if the folder of their images is beside them. The first pair is MVTec AD's."""


@dataclass
class Listing:
    """The entries of one folder that are not hidden, as paths. A Zarr is one image, so it is among the files."""

    files: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    unusable: list[str] = field(default_factory=list)  # pipes, devices, and links that lead nowhere


def list_folder(folder: str) -> Listing:
    listing = Listing()
    with os.scandir(folder) as entries:
        for entry in entries:
            if entry.name.startswith(".") or entry.name.lower() in _CLUTTER:
                continue
            if entry.is_symlink() and file_fault(entry.path):
                listing.unusable.append(entry.path)
            elif entry.is_file() or is_zarr(entry.path):
                listing.files.append(entry.path)
            elif entry.is_dir():
                listing.folders.append(entry.path)
            else:
                listing.unusable.append(entry.path)
    return listing


class FolderWalker:
    """Finds the images below a folder. An entry that cannot be read becomes a source with a `fault`.

    `companions` are the job's files and folders of masks or regions, which are left out. `series` joins slices into
    volumes. `keep_marks` also finds what marks an image: a mask that lies beside it, polygons, or DICOM structures.
    """

    def __init__(self, companions: Iterable[str] = (), series: bool = False, keep_marks: bool = False) -> None:
        self._excluded = frozenset(map(os.path.realpath, companions))
        self._series = series
        self._keep_marks = keep_marks
        self.passed_over: Counter[str] = Counter()  # the files that are not images, by kind

    def walk(self, root: str) -> Iterator[Source]:
        """Each source has its `name` below `root`, and as yet no label."""
        if is_zarr(root):
            return iter([Source(root, name=os.path.basename(os.path.abspath(root)))])
        return self._walk(root, "", frozenset())

    def subfolders(self, folder: str) -> list[str]:
        """The names of the folders that a walk would enter."""
        real = Path(folder).resolve()
        try:
            paths = self._entered(list_folder(folder).folders, frozenset(map(str, (real, *real.parents))))
        except OSError:
            return []
        return sorted(map(os.path.basename, paths))

    def pass_over_marks(self, marks: Iterable[str]) -> None:
        """Count masks and polygons among the files passed over, unless the job is given some to use."""
        if not self._excluded:
            self.passed_over.update("masks or outlines" for _ in marks)

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Source]:
        try:
            listing = list_folder(folder)
        except OSError as error:
            yield Source(folder, name=prefix.rstrip("/"), fault=failure_reason(error))
            return
        real_folder = os.path.realpath(folder)
        ancestors |= {real_folder}
        images, outlines = self._images_and_outlines(listing.files, real_folder)
        volumes = {}  # the slices of each series, by its first file
        if self._series:
            joined = join_slices(tuple(images))
            images = [files[0] for files in joined]
            volumes = {files[0]: files for files in joined if len(files) > 1 or holds_dicom(files[0])}
        faults = self._faults(listing.unusable)
        # With its slash, a folder sorts as the paths inside it do.
        subfolders = [path + "/" for path in self._entered(listing.folders, ancestors)]

        name_start = len(os.path.join(folder, ""))
        for path in sorted([*images, *outlines, *faults, *subfolders]):
            name = prefix + path[name_start:]
            if path.endswith("/"):
                yield from self._walk(path[:-1], name, ancestors)
            elif path in volumes and len(volumes) == 1:  # the only series in a folder goes by the folder's name
                yield Source(folder, name=prefix.rstrip("/") or os.path.basename(real_folder), slices=volumes[path])
            else:
                yield Source(path, name=name, slices=volumes.get(path, ()), fault=faults.get(path, ""))

    def _images_and_outlines(self, files: list[str], real_folder: str) -> tuple[list[str], list[str]]:
        """The images that are wanted, and the files of polygons or DICOM structures that are."""
        excluded_here = {os.path.basename(path) for path in self._excluded if os.path.dirname(path) == real_folder}
        images: list[str] = []
        outlines: list[str] = []
        for path in sorted(files):
            lower = path.lower()
            is_sidecar = lower.endswith(SIDECAR_ENDINGS) and not envi_header(path)
            if is_sidecar or (excluded_here and os.path.basename(path) in excluded_here):
                continue
            is_dicom = holds_dicom(path)
            if is_image(path) if is_dicom else lower.endswith(IMAGE_ENDINGS) or envi_header(path) or is_zarr(path):
                images.append(path)
            elif is_dicom or lower.endswith(POLYGON_ENDINGS):
                outlines.append(path)
            else:
                self.passed_over[_kind(path)] += 1
        if self._keep_marks:
            return images, outlines
        marks = marks_among(images)
        self.pass_over_marks([*marks, *outlines])
        return [path for path in images if path not in marks], []

    def _entered(self, folders: list[str], ancestors: frozenset[str]) -> list[str]:
        """A link back up to one of the `ancestors` would be followed for ever."""
        names = {os.path.basename(path).lower() for path in folders}
        entered = []
        for path in folders:
            real = os.path.realpath(path)
            holds_masks = MASK_FOLDERS.get(os.path.basename(path).lower()) in names
            if real not in ancestors and real not in self._excluded and (self._keep_marks or not holds_masks):
                entered.append(path)
        return entered

    def _faults(self, unusable: list[str]) -> dict[str, str]:
        """An entry with no ending may have been meant as a folder of images, so it is named too."""
        faults = {}
        for path in unusable:
            ending = os.path.splitext(path)[1].lower()
            if not ending or path.lower().endswith(IMAGE_ENDINGS):
                faults[path] = file_fault(path)
            else:
                self.passed_over[ending] += 1
        return faults


def _kind(path: str) -> str:
    """Return a file's ending, with how to convert it if it is that of a format that is not read."""
    ending = os.path.splitext(path)[1].lower() or "with no ending"
    unread = unread_by_name(path)
    return f"{ending} ({unread})" if unread else ending
