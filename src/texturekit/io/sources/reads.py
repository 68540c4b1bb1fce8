"""Every file that an input leads to, for keeping outputs away from them."""

import os
from collections.abc import Iterator

from texturekit._core.errors import InputError
from texturekit.io.images.files import files_read
from texturekit.io.sources.folders import FolderWalker
from texturekit.io.sources.manifests import files_listed
from texturekit.io.sources.source import file_fault
from texturekit.io.tables.reading import is_table, read_table


def files_behind(path: str) -> Iterator[str]:
    """`path` itself, the images and masks of a folder or a manifest, and the other files that each is read from.

    What cannot be read is left for the job itself to report.
    """
    yield path
    if file_fault(path):
        return
    if os.path.isdir(path) or not is_table(path):
        yield from _image_files(path)
        return
    try:
        table = read_table(path)
    except InputError:
        return
    for listed_path in files_listed(table):
        yield from _image_files(listed_path)


def _image_files(path: str) -> Iterator[str]:
    if not os.path.isdir(path):
        yield from files_read(path)
        return
    for source in FolderWalker(keep_marks=True).walk(path):
        if not source.fault:
            yield from files_read(source.image)
