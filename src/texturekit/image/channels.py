"""What an image's channels are."""

from dataclasses import dataclass
from typing import Literal

from texturekit._core.columns import listed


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

    def describe(self) -> str:
        """In words, for a message.

        >>> Channels("bands", (1, 2), ("DAPI", "GFP")).describe()
        '2 bands (DAPI, GFP)'
        """
        if not self.numbers:
            return "RGB" if self.kind == "rgb" else "one grey band"
        labels = listed(self.names if any(self.names) else list(map(str, self.numbers)))
        return f"band {labels}" if len(self.numbers) == 1 else f"{len(self.numbers)} bands ({labels})"


GREY = Channels("grey")
RGB = Channels("rgb")
