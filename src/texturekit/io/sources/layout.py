"""What the folders above an image say about it: its side of a fixed split, its class and its group.

[train/ or test/] CLASS/ [GROUP/ ...] image
"""

import os
from collections import defaultdict

from texturekit.io.sources.folders import FolderWalker
from texturekit.io.sources.groups import fixed_split, side_named
from texturekit.io.sources.source import Source


class Layout:
    """The layout of one data folder. Show it every source with `survey` before asking it to `place` any."""

    def __init__(self, root: str, walker: FolderWalker) -> None:
        self._root = root
        top_folders = walker.subfolders(root)
        classes_in = {name: walker.subfolders(os.path.join(root, name)) for name in top_folders if side_named(name)}
        self._sides = _sides(top_folders, classes_in)
        if self._sides:
            self.class_folders = [(side, name) for side in self._sides for name in classes_in[side]]
        else:
            self.class_folders = [("", name) for name in top_folders]
        self._subfolders: dict[str, set[str]] = defaultdict(set)  # by class, those that hold images
        self._any_nested = False

    def survey(self, source: Source) -> tuple[str, str]:
        """Take note of a source's subfolder, and return which of `class_folders` it is in."""
        side_folder, label, below = self._parts(source)
        # Test images are never split, so their folders have no say in whether there are groups.
        if label and not source.fault and self.side(side_folder) in ("", "train"):
            subfolders = self._subfolders[label]
            if _is_in_subfolder(source, below):
                subfolders.add(below[0])
            self._any_nested |= len(below) > 1
        return side_folder, label

    def side(self, side_folder: str) -> str:
        return self._sides.get(side_folder, "")

    @property
    def classes_without_groups(self) -> list[str]:
        return [label for label, subfolders in self._subfolders.items() if len(subfolders) < 2]

    @property
    def has_groups(self) -> bool:
        """Whether every class has two or more subfolders. A folder that is one volume needs no group."""
        return self._any_nested and not self.classes_without_groups

    @property
    def nearly_has_groups(self) -> bool:
        return self._any_nested and 0 < 2 * len(self.classes_without_groups) <= len(self._subfolders)

    def place(self, source: Source, with_group: bool) -> Source:
        """The source with its label, side and group."""
        side_folder, label, below = self._parts(source)
        group = ""
        if with_group and label:
            # An image that lies beside the subfolders is a group of its own.
            group = below[0] if _is_in_subfolder(source, below) else source.name
        return source._replace(label=label, group=group, split=self.side(side_folder))

    def _parts(self, source: Source) -> tuple[str, str, list[str]]:
        """The source's name as the folder of its side, its class folder, and the rest."""
        if source.image == self._root:
            return "", "", []
        parts = source.name.split("/")
        side_folder = ""
        if self._sides:
            if parts[0] not in self._sides:
                return "", "", parts
            side_folder = parts.pop(0)
        is_folder = bool(source.slices or source.fault) and os.path.isdir(source.image)
        if len(parts) > 1 or (parts and is_folder):
            return side_folder, parts[0], parts[1:]
        return side_folder, "", parts


def _is_in_subfolder(source: Source, below_class: list[str]) -> bool:
    is_folder_of_slices = bool(source.slices) and source.image not in source.slices
    return len(below_class) > (0 if is_folder_of_slices else 1)


def _sides(top_folders: list[str], classes_in: dict[str, list[str]]) -> dict[str, str]:
    """The side that each folder of a fixed split is on; nothing if these folders are classes."""
    if not fixed_split(list(classes_in)):
        return {}
    if len(classes_in) < len(top_folders) and not any(classes_in.values()):
        return {}  # flat classes such as bus, train and test
    # A folder with no classes in it, such as a competition's unlabelled `test`, cannot be scored.
    scorable = [name for name, classes in classes_in.items() if classes or side_named(name) == "train"]
    return dict.fromkeys(classes_in, "") | fixed_split(scorable)
