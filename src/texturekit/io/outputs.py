"""Claiming a command's outputs before its work starts, so that no file is lost and no work is wasted."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from texturekit._core.errors import InputError
from texturekit.io.atomic import SOFTWARE, PathLike, check_writable, hidden_beside, remove_drafts

Inputs = Iterable[PathLike | None]
"""Every path that the user gave a command: files, folders, manifests, a model. None is skipped."""

# How the tables, pages and models that we write begin. No image is made of such a file.
_OUR_DOCUMENTS = {".csv": b"path,", ".parquet": b"PAR1", ".html": b"<!doctype html", ".tkm": b"PK"}

# The name that `replacing` gives a draft.
_DRAFT = re.compile(r"(?P<output>\..+)\.[0-9a-f]{8}\.part", re.DOTALL)
_FOLDER_LOCK = ".texturekit.lock"


@contextmanager
def claim_output(
    path: PathLike | None, endings: Collection[str] = (), inputs: Inputs = (), *, named: bool = True
) -> Iterator[None]:
    """Check that `path` may be written, and keep other commands from it until the block ends.

    Parameters
    ----------
    path : path or None
        The output. None, for an output that was not asked for, does nothing.
    endings : collection of str
        The endings that its name may have; any, if empty.
    inputs : iterable of path or None
        What the job reads. The output may not be one of these, nor a file that they lead to.
    named : bool
        Whether the user typed this name. If not, only our own earlier output is replaced.
    """
    if path is None:
        yield
        return
    check_writable(path, endings)
    _refuse_inputs([path], inputs)
    if not named:
        _refuse_foreign(path)
    with _locked(path, hidden_beside(path, "lock")):
        remove_drafts(path)
        yield


@contextmanager
def claim_folder(folder: PathLike | None, names: Iterable[str], inputs: Inputs = ()) -> Iterator[None]:
    """Like `claim_output`, for files that we name inside a folder. The folder and its subfolders are made."""
    if folder is None:
        yield
        return
    if os.path.lexists(folder) and not os.path.isdir(folder):
        raise InputError(f"{folder} is not a folder; choose another name for the output")
    paths = [Path(folder, name) for name in names]
    existing = [path for path in paths if os.path.lexists(path)]
    for path in existing:
        check_writable(path)
    _refuse_inputs(existing, inputs)
    for path in existing:
        _refuse_foreign(path)
    for parent in {Path(folder), *(path.parent for path in paths)}:
        parent.mkdir(parents=True, exist_ok=True)
    with _locked(folder, Path(folder, _FOLDER_LOCK)):
        if paths:
            _remove_drafts_below(folder)
        yield


def _remove_drafts_below(folder: PathLike) -> None:
    """Delete what killed runs left in a claimed folder, whichever files they were writing.

    A draft may still be in use if its file, or a subfolder on the way to it, has a lock of its own.
    """
    for parent, subfolders, names in os.walk(folder):
        subfolders[:] = [name for name in subfolders if not _is_held(Path(parent, name, _FOLDER_LOCK))]
        for draft in filter(None, map(_DRAFT.fullmatch, names)):
            if not _is_held(Path(parent, f"{draft['output']}.lock")):
                with suppress(OSError):  # it may be another user's
                    os.remove(Path(parent, draft[0]))


def _is_held(lock_file: Path) -> bool:
    """Tell whether a running command holds a lock."""
    if not os.path.exists(lock_file):
        return False
    try:
        with _locked(lock_file, lock_file):
            return False
    except (InputError, OSError):
        return True


def _refuse_inputs(outputs: Sequence[PathLike], inputs: Inputs) -> None:
    """Refuse an output that is also an input. Files are compared by identity, which sees through links."""
    existing = {_identity(path): path for path in outputs if os.path.exists(path)}
    if not existing:
        return
    from texturekit.io.manifests import files_behind  # slow to load, and a new output needs none of it

    # Looking at every image takes time, which a rerun over its own earlier table need not spend.
    look_inside = not all(map(_is_our_document, existing.values()))
    for given in [os.fspath(item) for item in inputs if item]:
        for path in files_behind(given) if look_inside else [given]:
            output = existing.get(_identity(path))
            if output is not None:
                through = "" if path == given else f", through {given}"
                raise InputError(f"{output} is also an input{through}; choose another name for the output")


def _identity(path: PathLike) -> tuple[int, int | str] | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino or os.path.normcase(os.path.realpath(path))  # some network drives say 0


def _is_our_document(path: PathLike) -> bool:
    beginning = _OUR_DOCUMENTS.get(Path(path).suffix.lower())
    if beginning is None or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(beginning)).lower() == beginning.lower()


def _refuse_foreign(path: PathLike) -> None:
    if os.path.exists(path) and not is_our_image(path):
        raise InputError(
            f"{path} would be replaced, and is not texturekit's own output; move it, or choose another name"
        )


def is_our_image(path: PathLike) -> bool:
    """Tell whether texturekit wrote this PNG, TIFF, NIfTI or NRRD file."""
    from texturekit.io.scan_writing import SCAN_OUTPUT_ENDINGS, is_our_scan

    if os.fspath(path).lower().endswith(SCAN_OUTPUT_ENDINGS):
        return is_our_scan(path)
    return _software_tag(path).startswith(SOFTWARE)


def _software_tag(path: PathLike) -> str:
    """Return the Software tag of a PNG or TIFF, or "" if it has none or cannot be read."""
    with suppress(Exception):
        if Path(path).suffix.lower() == ".png":
            from PIL import PngImagePlugin

            with PngImagePlugin.PngImageFile(os.fspath(path)) as png:
                return str(png.info["Software"])
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return str(tiff.pages.first.software)
    return ""


@contextmanager
def _locked(output: PathLike, lock_file: Path) -> Iterator[None]:
    """Hold a lock on an output. The system frees it when a process dies, so a killed run blocks nobody."""
    import filelock

    lock = filelock.FileLock(lock_file, blocking=False)
    try:
        lock.acquire()
    except filelock.Timeout as error:
        raise InputError(f"another command is writing {output}; wait for it, or choose another name") from error
    try:
        yield
    finally:
        # Deleted while still held, so that nobody locks a file that is about to go. On Windows filelock deletes it.
        with suppress(OSError):
            lock_file.unlink()
        lock.release()
