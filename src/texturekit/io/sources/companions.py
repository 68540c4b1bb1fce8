"""Pairing each image with its mask or its regions, by name."""

import os
from collections import defaultdict

from texturekit._core.columns import listed
from texturekit.io.sources.folders import FolderWalker
from texturekit.io.sources.names import file_stem, marked_stem
from texturekit.io.sources.source import Source

_ROLE_WORDS = {"mask": ("mask", "masks"), "regions": ("label", "labels", "region", "regions")}


class Companions:
    """The masks or the regions of a job: one file for every image, or a folder of files named like the images."""

    def __init__(self, role: str, path: str, series: bool) -> None:
        self.role = role
        self.path = path
        self._is_folder = os.path.isdir(path)
        self._by_name: dict[tuple[str, ...], list[str]] = defaultdict(list)
        if not self._is_folder:
            return
        for source in FolderWalker(series=series, keep_marks=True).walk(path):
            if source.image == path and source.slices:
                self._by_name[()].append(path)  # the folder is itself one volume
                continue
            *folders, _ = source.name.split("/")
            stem = _stem(source.image)
            for name in {stem, marked_stem(stem)}:
                self._by_name[*folders, name].append(source.image)

    def find(self, source: Source) -> tuple[str | None, str]:
        """The source's companion, or else why it has none."""
        if not self._is_folder:
            return self.path, ""
        matches = self._named_like(source.image)
        if len(matches) > 1:
            matches = [path for path in matches if _stem(path).lower().endswith(_ROLE_WORDS[self.role])] or matches
        if len(matches) == 1:
            return matches[0], ""
        found = listed(sorted(map(os.path.basename, matches))) or "none"
        return None, f"{self.path} must hold one image named like {source.image}, but holds {found}"

    def _named_like(self, image: str) -> list[str]:
        """Where names repeat, the match that shares the most folders above it wins."""
        *folders, _ = os.path.abspath(image).split(os.sep)
        parts = (*folders, _stem(image))
        for start in range(len(parts) + 1):
            matches = [path for path in self._by_name.get(parts[start:], ()) if not _is_same(path, image)]
            if matches:
                return matches
        return []


def _stem(path: str) -> str:
    """A folder has no ending, though its name may have dots."""
    return os.path.basename(os.path.abspath(path)) if os.path.isdir(path) else file_stem(path)


def _is_same(first: str, second: str) -> bool:
    return os.path.basename(first) == os.path.basename(second) and os.path.realpath(first) == os.path.realpath(second)
