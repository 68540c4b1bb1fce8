"""One image to measure, and what is known of it before it is opened."""

import os
import stat
from typing import Any, NamedTuple

from texturekit.io.images.failures import failure_reason


class Source(NamedTuple):
    """One image or volume. `image`, `mask` and `regions` are each a path or an array."""

    image: Any
    label: str = ""
    group: str = ""
    mask: Any = None
    regions: Any = None
    slices: tuple[str, ...] = ()  # the files of a volume that is kept as slices; `image` then only names it
    mask_value: int | str | None = None  # the one value, or named structure, of the mask that counts
    name: str = ""  # the path below the data folder, with "/", or as the manifest spells it
    split: str = ""  # its side of a fixed split: "train", "test", or "validation" where there are all three
    notes: dict[str, str] = {}  # noqa: RUF012  # the manifest's other cells, by header; never changed in place
    fault: str = ""  # why it must not be opened, if that is known already

    @property
    def item(self) -> Any:
        """What the readers take."""
        return self.slices or self.image


def file_fault(path: str) -> str:
    """Why `path` cannot be opened as a file or a folder, or nothing if it can."""
    try:
        mode = os.stat(path).st_mode
    except OSError as error:
        return failure_reason(error)
    except ValueError:
        return "no file can have this name"
    if stat.S_ISREG(mode) or stat.S_ISDIR(mode):
        return ""
    return "it is a pipe or a device, not a file"  # opening one can wait for ever
