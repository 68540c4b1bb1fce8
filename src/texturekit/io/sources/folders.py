"""Walking a folder for its images, in a stable order, past whatever else it holds."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from texturekit.io.images.medical import dicom_series
from texturekit.io.images.reading import IMAGE_ENDINGS, failure_reason, holds_dicom
from texturekit.io.sources.names import marks_among
from texturekit.io.sources.source import Source, file_fault

_CLUTTER = frozenset(
    (
        *("__macosx", "@eadir", "$recycle.bin", "system volume information", "lost+found"),
        *("thumbs.db", "desktop.ini", "__pycache__"),
    )
)
_TRUTH_FOLDER = "ground_truth"  # where MVTec AD's layout keeps the masks of the defects in `test`


@dataclass
class Listing:
    """The entries of one folder that are not hidden, as paths."""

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
            elif entry.is_file():
                listing.files.append(entry.path)
            elif entry.is_dir():
                listing.folders.append(entry.path)
            else:
                listing.unusable.append(entry.path)
    return listing


def is_image(path: str) -> bool:
    return path.lower().endswith(IMAGE_ENDINGS) or holds_dicom(path)


class FolderWalker:
    """Finds the images below a folder. An entry that cannot be read becomes a source with a `fault`.

    `excluded` are files and folders to leave out. `series` joins slices into volumes.
    `keep_marks` also finds the masks that lie beside their images.
    """

    def __init__(self, excluded: Iterable[str] = (), series: bool = False, keep_marks: bool = False) -> None:
        self._excluded = frozenset(map(os.path.realpath, excluded))
        self._series = series
        self._keep_marks = keep_marks
        self._volumes: dict[tuple[str, ...], list[tuple[str, ...]]] = {}  # finding them opens every slice
        self.passed_over: Counter[str] = Counter()  # the endings of files that are not images

    def walk(self, root: str) -> Iterator[Source]:
        """Each source has its `name` below `root`, and as yet no label."""
        return self._walk(root, "", frozenset())

    def subfolders(self, folder: str) -> list[str]:
        """The names of the folders that a walk would enter."""
        try:
            paths = self._entered(list_folder(folder).folders, {os.path.realpath(folder)})
        except OSError:
            return []
        return sorted(map(os.path.basename, paths))

    def count_marks(self, marks: set[str]) -> None:
        """Masks that the job uses are not passed over."""
        if marks and not self._excluded:
            self.passed_over["named as masks of the images beside them"] += len(marks)

    def _walk(self, folder: str, prefix: str, ancestors: frozenset[str]) -> Iterator[Source]:
        try:
            listing = list_folder(folder)
        except OSError as error:
            yield Source(folder, name=prefix.rstrip("/"), fault=failure_reason(error))
            return
        real_folder = os.path.realpath(folder)
        ancestors |= {real_folder}
        images = self._images(listing.files, real_folder)
        subfolders = self._entered(listing.folders, ancestors)
        faults = self._faults(listing.unusable)
        volumes = self._volumes_by_first_file(images)

        # With its slash, a folder sorts as the paths inside it do.
        entries = [*(volumes or images), *faults, *(path + "/" for path in subfolders)]
        name_start = len(os.path.join(folder, ""))
        for path in sorted(entries):
            name = prefix + path[name_start:]
            if path.endswith("/"):
                yield from self._walk(path[:-1], name, ancestors)
            elif path in faults:
                yield Source(path, name=name, fault=faults[path])
            elif not volumes or (len(volumes[path]) == 1 and not holds_dicom(path)):
                yield Source(path, name=name)
            elif sum(len(files) > 1 or holds_dicom(files[0]) for files in volumes.values()) == 1:
                # The only series in a folder goes by the folder's name.
                own_name = prefix.rstrip("/") or os.path.basename(real_folder)
                yield Source(folder, name=own_name, slices=volumes[path])
            else:
                yield Source(path, name=name, slices=volumes[path])

    def _images(self, files: list[str], real_folder: str) -> list[str]:
        excluded_here = {os.path.basename(path) for path in self._excluded if os.path.dirname(path) == real_folder}
        images = []
        for path in files:
            if excluded_here and os.path.basename(path) in excluded_here:
                continue
            if is_image(path):
                images.append(path)
            else:
                self.passed_over[os.path.splitext(path)[1].lower() or "with no ending"] += 1
        marks = set() if self._keep_marks else marks_among(images)
        self.count_marks(marks)
        return [path for path in images if path not in marks]

    def _entered(self, folders: list[str], ancestors: frozenset[str] | set[str]) -> list[str]:
        """A link back up to one of the `ancestors` would be followed for ever."""
        names = {os.path.basename(path).lower() for path in folders}
        entered = []
        for path in folders:
            real = os.path.realpath(path)
            holds_truth = os.path.basename(path).lower() == _TRUTH_FOLDER and "test" in names
            if real not in ancestors and real not in self._excluded and not holds_truth:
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

    def _volumes_by_first_file(self, images: list[str]) -> dict[str, tuple[str, ...]]:
        if not self._series or not images:
            return {}
        key = tuple(sorted(images))
        if key not in self._volumes:
            slices = list(filter(holds_dicom, key))
            self._volumes[key] = [(path,) for path in key if path not in slices] + (
                dicom_series(slices) if slices else []
            )
        return {files[0]: files for files in self._volumes[key]}
