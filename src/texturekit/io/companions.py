"""Pairing each image with its mask or its regions, by name."""

import os
from collections import defaultdict
from collections.abc import Iterable
from functools import cache

from texturekit._core.columns import listed
from texturekit.io.folders import MASK_FOLDERS, FolderWalker
from texturekit.io.images.dicom import SORTING_TAGS, read_dataset
from texturekit.io.images.files import IMAGE_ENDINGS, holds_dicom, is_folder
from texturekit.io.images.series import is_image
from texturekit.io.sources import Source, file_stem, marked_stem

_ROLE_WORDS = {"mask": ("mask", "masks"), "regions": ("labels", "label", "regions", "region")}
_OFTEN_METADATA = (".json", "_seg.npy")  # what converters and Cellpose leave beside a mask


class Companions:
    """A folder of masks or of regions, whose files are named like the images.

    `measured` are the images that the job finds in that same folder, which are nobody's masks.
    """

    def __init__(self, role: str, path: str, series: bool, measured: Iterable[str] = ()) -> None:
        self.role = role
        self.path = path
        self._real_folder = cache(os.path.realpath)
        self._by_name: dict[tuple[str, ...], list[str]] = defaultdict(list)
        self._structures_in: dict[str, list[str]] = defaultdict(list)  # RTSTRUCT and SEG files, by their real folder
        self._subfolders: dict[tuple[str, ...], str] = {}  # those that hold files, by their names below `path`
        self._measured = set(map(self._identity, measured))
        for source in FolderWalker(series=series, keep_marks=True).walk(path):
            if not self._measured or self._identity(source.image) not in self._measured:
                self._index(source)

    def _index(self, companion: Source) -> None:
        path = companion.image
        if path == self.path and companion.slices:  # the folder is itself one volume, which serves every image
            self._by_name[()].append(path)
            return
        *folders, _ = companion.name.split("/")
        if folders:
            self._subfolders[tuple(folders)] = os.path.dirname(path)
        stem = _stem(path)
        image_folders = [MASK_FOLDERS.get(folder, folder) for folder in folders]
        for name in {stem, marked_stem(stem)}:
            for key in {(*folders, name), (*image_folders, name)}:
                self._by_name[key].append(path)
        if not companion.slices and not companion.fault and holds_dicom(path) and _is_dicom_drawing(path):
            self._structures_in[os.path.realpath(os.path.dirname(path))].append(path)

    def find(self, image: str | os.PathLike[str]) -> tuple[str | None, str]:
        """Return the image's companion, or else why it has none."""
        image = os.fspath(image)
        matches = self._named_like(image) or self._structures_beside(image)
        if len(matches) > 1:
            matches = [path for path in matches if not path.lower().endswith(_OFTEN_METADATA)] or matches
            matches = [path for path in matches if _stem(path).lower().endswith(_ROLE_WORDS[self.role])] or matches
        if len(matches) == 1:
            return matches[0], ""
        found = listed(sorted(map(os.path.basename, matches))) or "none"
        if self._measured and not matches:
            found += f"; beside the images, its name must end in _{_ROLE_WORDS[self.role][0]}"
        return None, f"{self.path} must hold one image named like {image}, but holds {found}"

    def find_folder(self, image: str) -> str | None:
        """Return the subfolder that is named like the image, as in MVTec LOCO, which has a mask for each defect."""
        *folders, _ = os.path.abspath(image).split(os.sep)
        parts = (*folders, _stem(image))
        endings = (parts[start:] for start in range(len(parts)))
        return next((self._subfolders[ending] for ending in endings if ending in self._subfolders), None)

    def _named_like(self, image: str) -> list[str]:
        """Where names repeat, the match that shares the most folders above it wins."""
        *folders, _ = os.path.abspath(image).split(os.sep)
        parts = (*folders, _stem(image))
        for start in range(len(parts) + 1):
            if parts[start:] in self._by_name:
                matches = [path for path in self._by_name[parts[start:]] if not self._is_same(path, image)]
                if matches:
                    return matches
        return []

    def _is_same(self, first: str, second: str) -> bool:
        """An image that lies among the masks is not its own mask."""
        return self._identity(first) == self._identity(second)

    def _identity(self, path: str) -> tuple[str, str]:
        folder, name = os.path.split(path.rstrip(os.sep))
        return self._real_folder(folder), name

    def _structures_beside(self, image: str) -> list[str]:
        """Scanners name these files as they please, but keep them with the slices, or next to their folder."""
        if not self._structures_in:
            return []
        real = os.path.realpath(image)
        return self._structures_in.get(real) or self._structures_in.get(os.path.dirname(real), [])


def _is_dicom_drawing(path: str) -> bool:
    """Plans, doses and reports also lie beside the slices, and mark nothing."""
    return not is_image(path) and read_dataset(path, SORTING_TAGS).get("Modality") in ("RTSTRUCT", "SEG")


def _stem(path: str) -> str:
    """A folder has no ending, though its name may have dots."""
    if not path.lower().endswith(IMAGE_ENDINGS) and is_folder(path):
        return os.path.basename(os.path.abspath(path))
    return file_stem(path)
