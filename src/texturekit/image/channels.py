"""What an image's channels are, and the rules that find them in a file."""

from dataclasses import asdict, dataclass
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
        """Return the channels in words, for a message.

        >>> Channels("bands", (1, 2), ("DAPI", "GFP")).describe()
        '2 bands (DAPI, GFP)'
        """
        if not self.numbers:
            return "RGB" if self.kind == "rgb" else "one grey band"
        labels = listed(self.names if any(self.names) else list(map(str, self.numbers)))
        return f"band {labels}" if len(self.numbers) == 1 else f"{len(self.numbers)} bands ({labels})"


GREY = Channels("grey")
RGB = Channels("rgb")


@dataclass(frozen=True)
class ChannelRules:
    """How a file's bands become channels and values. A model keeps the rules of its training.

    Attributes
    ----------
    prefer_rgb : bool
        Take any three bands for RGB, whatever the file calls them. Of four bands tagged as RGB, take the first three.
    apply_display_colours : bool
        Apply a microscopy file's palette, or its white-is-zero, though these only say how it was last displayed.
    trust_alpha_tag : bool
        Take a georeferenced band that is tagged as alpha for alpha, even if its values look like data.
    skip_alpha_in_numbers : bool
        Leave a TIFF's alpha band out when numbering the bands that follow it.
    stored_values : bool
        Read values, channels and pixel sizes as release 0.2 did. Above all, leave out a file's declared scale,
        offset or calibration.
    """

    prefer_rgb: bool = False
    apply_display_colours: bool = False
    trust_alpha_tag: bool = False
    skip_alpha_in_numbers: bool = False
    stored_values: bool = False

    @property
    def names(self) -> list[str]:
        """The rules that apply, as a model file lists them."""
        return [name for name, applies in asdict(self).items() if applies]


DEFAULT_RULES = ChannelRules()
