"""What an image's channels are."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Channels:
    """Grey, the red, green and blue of a photograph, or separate bands that are each measured.

    `numbers` and `names` have an entry for each band on the image's last axis. A number is the band's place in its
    file, counted from 1. A name is empty where the file gives none. A grey image that is one chosen band of a file
    has one entry.
    """

    kind: Literal["grey", "rgb", "bands"] = "grey"
    numbers: tuple[int, ...] = ()
    names: tuple[str, ...] = ()


GREY = Channels("grey")
RGB = Channels("rgb")
