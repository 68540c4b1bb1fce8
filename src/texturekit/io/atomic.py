"""Outputs that appear whole or not at all."""

import glob
import os
import secrets
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from texturekit._core.errors import InputError

PathLike = str | os.PathLike[str]


def check_output(path: PathLike, endings: Collection[str] = (), inputs: Iterable[PathLike | None] = ()) -> None:
    """Refuse, before any work is done, an output that cannot be written or would replace an input."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"{target} is a folder; give the output a file name")
    if endings and target.suffix.lower() not in endings:
        raise InputError(f"cannot write {target}: its name must end in {' or '.join(endings)}")
    if not target.parent.is_dir():
        raise InputError(f"cannot write {target}: the folder {target.parent} does not exist")
    if not os.access(target.parent, os.W_OK):
        raise InputError(f"cannot write {target}: the folder {target.parent} is read-only")
    if target.exists() and any(source and os.path.exists(source) and target.samefile(source) for source in inputs):
        raise InputError(f"{target} is also an input; choose another name for the output")


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a draft's path. It takes the place of `path` only if the block succeeds."""
    check_output(path)
    target = Path(path).resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        yield draft
        with open(draft, "rb+") as file:
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def remove_drafts(path: PathLike) -> None:
    """Delete what killed runs left beside `path`."""
    target = Path(path).resolve()
    for draft in target.parent.glob(f".{glob.escape(target.name)}.????????.part"):
        draft.unlink(missing_ok=True)
