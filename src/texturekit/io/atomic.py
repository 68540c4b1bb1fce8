"""Outputs that appear whole or not at all."""

import errno
import glob
import hashlib
import os
import secrets
import stat
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from texturekit._core.errors import InputError

PathLike = str | os.PathLike[str]

SOFTWARE = "texturekit"
"""The Software tag of each PNG and TIFF that we write, by which we know our own earlier output."""

_LONGEST_NAME = 220  # bytes; file systems allow 255, and our hidden files add up to 20


def hidden_beside(path: PathLike, ending: str) -> Path:
    """Return the hidden file `.NAME.ending` that belongs to an output, wherever links lead."""
    target = Path(os.path.realpath(path))
    name = target.name
    if len(os.fsencode(name)) > _LONGEST_NAME:
        name = hashlib.sha256(os.fsencode(name)).hexdigest()
    return target.with_name(f".{name}.{ending}")


def check_writable(path: PathLike, endings: Collection[str] = ()) -> None:
    """Refuse an output that cannot be written, or that its owner has protected."""
    try:
        mode = os.stat(path).st_mode
    except (FileNotFoundError, NotADirectoryError):
        mode = None
    except OSError as error:
        reason = "it is a link that leads back to itself" if error.errno == errno.ELOOP else str(error.strerror).lower()
        raise InputError(f"cannot write {path}: {reason}") from error
    if not os.path.basename(path) or (mode is not None and stat.S_ISDIR(mode)):
        raise InputError(f"{path} is a folder; give the output a file name")
    if endings and Path(path).suffix.lower() not in endings:
        raise InputError(f"cannot write {path}: its name must end in {' or '.join(endings)}")
    folder = Path(os.path.realpath(path) if os.path.islink(path) else path).parent
    if not folder.is_dir():
        raise InputError(f"cannot write {path}: the folder {folder} does not exist")
    if not os.access(folder, os.W_OK):
        raise InputError(f"cannot write {path}: the folder {folder} is read-only")
    if mode is not None:
        _check_replaceable(path, mode)


def _check_replaceable(path: PathLike, mode: int) -> None:
    """Refuse to replace a protected file. Renaming a draft over it would succeed whatever its mode."""
    if not stat.S_ISREG(mode):
        raise InputError(f"cannot write {path}: it is a pipe or a device, not a file")
    anyone_writes = mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)  # `access` says yes to root regardless
    if not anyone_writes or not os.access(path, os.W_OK):
        raise InputError(f"cannot write {path}: it is read-only; make it writable, or choose another name")
    try:
        os.close(os.open(path, os.O_RDWR if os.access(path, os.R_OK) else os.O_WRONLY))
    except PermissionError as error:  # on Windows, Excel lets nobody write to a file that it shows
        raise InputError(f"cannot write {path}: another program has it open; close it there") from error


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a draft's path. The draft takes the place, mode and group of `path` only if the block succeeds."""
    check_writable(path)
    target = Path(os.path.realpath(path))
    draft = hidden_beside(target, f"{secrets.token_hex(4)}.part")
    try:
        if target.exists():
            draft.touch(mode=0o600)  # what replaces a private file is never open to others
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        _copy_permissions(target, draft)
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _copy_permissions(earlier: Path, draft: Path) -> None:
    """Give the draft the earlier file's mode and group, if there is such a file and it has them."""
    with suppress(OSError):
        status = earlier.stat()
        draft.chmod(stat.S_IMODE(status.st_mode))
        if hasattr(os, "chown"):
            os.chown(draft, -1, status.st_gid)


def remove_drafts(path: PathLike) -> None:
    """Delete what killed runs left beside `path`. Only the holder of its lock may."""
    any_draft = hidden_beside(path, "")
    for draft in any_draft.parent.glob(f"{glob.escape(any_draft.name)}????????.part"):
        draft.unlink(missing_ok=True)
