"""The sources of a job's inputs, with everything that their folders and manifests say about them."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.io.atomic import PathLike
from texturekit.io.images.failures import failure_reason
from texturekit.io.sources.companions import Companions
from texturekit.io.sources.folders import FolderWalker
from texturekit.io.sources.groups import NO_GROUPS, match_groups, pattern_words, table_groups
from texturekit.io.sources.layout import Layout
from texturekit.io.sources.manifests import manifest_sources, note_names
from texturekit.io.sources.names import marks_among
from texturekit.io.sources.source import Source, file_fault
from texturekit.io.tables.reading import Table, is_table, read_table

log = logging.getLogger("texturekit")


def checked_input(path: str) -> str | Table:
    """The table that `path` holds, or else the path of an image or a folder that exists."""
    _check_exists(path)
    if path.lower().endswith((".xlsx", ".xls", ".ods")):
        raise InputError(f"{path} is a workbook; save its sheet as 'CSV UTF-8'")
    return read_table(path) if is_table(path) and not os.path.isdir(path) else path


def _check_exists(path: str) -> None:
    try:
        os.lstat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError) as error:
        raise InputError(f"{path} does not exist; check the path") from error
    except OSError as error:
        raise InputError(f"{path}: {failure_reason(error)}") from error


class Sources:
    """The images of some inputs, in a stable order. Folders are walked afresh each time, and not held.

    Parameters
    ----------
    inputs : sequence of path or Table
        Image files, folders and manifests.
    masks, regions : path, optional
        One file for every image, or a folder of files named like the images. They overrule a manifest's.
    series : bool
        Join DICOM series and numbered slices into volumes.
    group_by : str, optional
        A regular expression that finds each source's group in its `name`, or "none". By default, groups come
        from subfolders or from a manifest's `group` column.
    mask_value : int or str, optional
        The value or structure of each mask that counts, where a manifest does not say.
    """

    def __init__(
        self,
        inputs: Sequence[PathLike | Table],
        masks: PathLike | None = None,
        regions: PathLike | None = None,
        series: bool = False,
        group_by: str | None = None,
        mask_value: int | str | None = None,
    ) -> None:
        items = [item if isinstance(item, Table) else checked_input(os.fspath(item)) for item in inputs]
        self._tables = [item for item in items if isinstance(item, Table)]
        self._group_by = group_by
        self._mask_value = mask_value
        given = {role: os.fspath(path) for role, path in (("mask", masks), ("regions", regions)) if path}
        for path in given.values():
            _check_exists(path)
        self._walker = FolderWalker(given.values(), series)
        self._inputs = self._listed_or_folders(items)
        self._companions = [Companions(role, path, series, self._images_in(path)) for role, path in given.items()]
        if given:
            self._walker.passed_over.clear()  # finding the companions may have counted them once already
        self._layouts = {item: Layout(item, self._walker) for item in self._inputs if isinstance(item, str)}

        self.note_names = list(dict.fromkeys(name for table in self._tables for name in note_names(table)))
        self.has_labels = False
        self.has_regions = False
        self._sides: set[str] = set()
        self._count = 0
        self._filled_class_folders: set[tuple[str, str, str]] = set()
        self._survey()
        self._report_other_files([item.path if isinstance(item, Table) else item for item in items])
        self.grouped_by = self._grouping_words()
        self.has_groups = bool(self.grouped_by)
        self.has_split = "test" in self._sides

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Source]:
        for item in self._inputs:
            if isinstance(item, str):
                layout = self._layouts[item]
                with_groups = layout.has_groups
                found: Iterable[Source] = (layout.place(source, with_groups) for source in self._walker.walk(item))
            else:
                found = item
            yield from map(self._completed, found)

    def check_classes(self, measured_labels: Iterable[str] | None = None) -> None:
        """For labelled data: refuse to go on without one of its classes, or with some rows in no group.

        Call it before measuring, and again with the labels of the images that could be measured.
        """
        if measured_labels is not None:
            self._check_class_folders(set(measured_labels))
            return
        self._check_class_folders(None)
        if "validation" in self._sides:
            log.warning("the validation images are not used, as there are test images too")
        if self._group_by is not None:
            return
        for table in self._tables:
            table_groups(table)  # refuses a column that is only partly filled
        for layout in self._layouts.values():
            if layout.nearly_has_groups:
                classes = listed(layout.classes_without_groups)
                log.warning(
                    "subfolders are not kept together, as there are fewer than two in %s; use --group-by", classes
                )

    def _check_class_folders(self, measured_labels: set[str] | None) -> None:
        for root, layout in self._layouts.items():
            for side_folder, label in layout.class_folders:
                folder = os.path.join(root, side_folder, label)
                is_usable = (root, side_folder, label) in self._filled_class_folders
                is_always_measured = layout.side(side_folder) in ("", "train")
                if measured_labels is not None and is_always_measured:
                    is_usable &= label in measured_labels
                # A folder that cannot be read at all is named among the failures.
                if not is_usable and os.access(folder, os.R_OK | os.X_OK):
                    raise InputError(f"the class folder {folder} holds no usable image; add some, or move it away")

    def _listed_or_folders(self, items: Sequence[str | Table]) -> list[str | list[Source]]:
        """Each input as a folder to walk, or as the list of its sources."""
        paths = [item for item in items if isinstance(item, str)]
        marks = marks_among(paths)  # a shell's `*.tif` brings the masks along
        self._walker.pass_over_marks(marks)
        inputs: list[str | list[Source]] = []
        for item in items:
            if isinstance(item, Table):
                inputs.append(manifest_sources(item))
            elif os.path.isdir(item):
                inputs.append(item)
            elif item not in marks:
                inputs.append([Source(item, name=item, fault=file_fault(item))])
        return inputs

    def _images_in(self, folder: str) -> Iterator[str]:
        """The images of those input folders that are this one, or lie inside it."""
        for item in self._inputs:
            if isinstance(item, str) and Path(os.path.realpath(item)).is_relative_to(os.path.realpath(folder)):
                yield from (source.image for source in self._walker.walk(item))

    def _survey(self) -> None:
        """Count the sources and learn the folders' layouts, so that mistakes show before any work is done."""
        any_paired = not self._companions
        first_fault = ""
        for item in self._inputs:
            for source in self._walker.walk(item) if isinstance(item, str) else item:
                if isinstance(item, str):
                    self._survey_in_folder(item, source)
                else:
                    self.has_labels |= bool(source.label)
                    self._sides.add(source.split)
                    self.has_regions |= source.regions is not None
                self._count += 1
                if not source.fault and (not any_paired or self._group_by is not None):
                    fault = self._completed(source).fault
                    any_paired |= not fault
                    first_fault = first_fault or fault
        if first_fault and not any_paired:
            raise InputError(first_fault)
        self.has_regions |= any(companions.role == "regions" for companions in self._companions)

    def _survey_in_folder(self, root: str, source: Source) -> None:
        layout = self._layouts[root]
        side_folder, label = layout.survey(source)
        self.has_labels |= bool(label)
        self._sides.add(layout.side(side_folder))
        if not source.fault:
            self._filled_class_folders.add((root, side_folder, label))

    def _report_other_files(self, names: list[str]) -> None:
        others = listed([f"{count} {kind}" for kind, count in self._walker.passed_over.most_common()])
        if not self._count:
            found = f" (only {others})" if others else ""
            raise InputError(f"no images in {listed(names)}{found}; give PNG, JPEG, TIFF or other image files")
        if others:
            log.warning("passed over files of other kinds: %s", others)

    def _grouping_words(self) -> str:
        if self._group_by is not None:
            return "" if self._group_by == NO_GROUPS else pattern_words(self._group_by)
        if any(any(table.text.get("group", ())) for table in self._tables):
            return "the group column"
        return "subfolders" if any(layout.has_groups for layout in self._layouts.values()) else ""

    def _completed(self, source: Source) -> Source:
        """The source with what the options add: its group, mask and regions."""
        if source.fault:
            return source
        if self._group_by == NO_GROUPS:
            source = source._replace(group="")
        elif self._group_by is not None:
            source = source._replace(group=match_groups([source.name], self._group_by)[0])
        if self._mask_value is not None and source.mask_value is None:
            source = source._replace(mask_value=self._mask_value)
        for companions in self._companions:
            path, fault = companions.find(source)
            if fault:
                return source._replace(fault=fault)
            source = source._replace(mask=path) if companions.role == "mask" else source._replace(regions=path)
        return source
