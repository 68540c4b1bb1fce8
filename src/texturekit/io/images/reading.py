"""How to read an image: which bands are measured, and whether they are grey, RGB or separate channels."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.columns import listed
from texturekit._core.errors import InputError, check_whole
from texturekit.image.channels import DEFAULT_RULES, GREY, RGB, ChannelRules, Channels
from texturekit.image.image import check_numbers
from texturekit.image.tiling import strips
from texturekit.io.images.stored import ImageHeader, Pixels, StoredImage, either

_COLOUR_NAMES = ("red", "green", "blue")

# Partly transparent pixels for each opaque one. A band of data is seldom saturated so widely.
_NARROW_EDGE = 0.1
_WIDEST_EDGE = 4
# The share of pixels that are above both neighbours in their row. It is 1/3 in noise, and about 0 in a ramp.
_MOST_PEAKS = 0.03


@dataclass(frozen=True)
class Reading:
    """How to read images.

    `band` picks bands by their numbers, from 1, or by their names. `volume` and `channel_axis` say what the axes of an
    array are; a file says so itself. `voxel_size` is x, y and perhaps z, for an image that has none of its own.

    `like` is the channels that a saved model saw in training: an image is read as then, or refused. `rules` are
    those by which it found the channels.
    """

    band: tuple[int | str, ...] | None = None
    volume: bool = False
    channel_axis: int | None = None
    voxel_size: tuple[float, ...] | None = None
    like: Channels | None = None
    rules: ChannelRules = DEFAULT_RULES

    @property
    def chooses_bands(self) -> bool:
        return self.band is not None or (self.like is not None and bool(self.like.numbers))


def as_bands(value: Any) -> tuple[int | str, ...] | None:
    """Return bands as the user gives them, in the form that `Reading` holds.

    >>> as_bands("4, 3,DAPI")
    (4, 3, 'DAPI')
    """
    if value is None:
        return None
    if isinstance(value, str):
        items = [item.strip() for item in value.split(",")]
    else:
        items = list(value) if isinstance(value, Iterable) else [value]
    if not items or "" in items:
        raise InputError(f"band must be numbers from 1 or channel names, with commas between, not {value!r}")
    return tuple(map(_as_band, items))


def _as_band(item: Any) -> int | str:
    if not isinstance(item, str):
        return check_whole("band", item, 1)
    return check_whole("band", int(item), 1) if item.removeprefix("-").isdecimal() else item


class BandSelection(NamedTuple):
    """The `bands` to read and the `alpha` band that hides some pixels, counted from 0, and what they make."""

    bands: tuple[int, ...]
    alpha: int | None
    channels: Channels

    def read(self, stored: StoredImage) -> Pixels:
        """Return the chosen bands. A grey image has no axis for them."""
        values, hidden = stored.read(self.bands)
        check_numbers(values)
        if self.alpha is not None:
            hidden = either(hidden, stored.read([self.alpha]).values[..., 0] == 0)
        return Pixels(values[..., 0] if self.channels.kind == "grey" else values, hidden)


_PLAIN_GREY = BandSelection((0,), None, GREY)
_PLAIN_RGB = BandSelection((0, 1, 2), None, RGB)


def select_bands(stored: StoredImage, reading: Reading) -> BandSelection:
    header = stored.header
    like = reading.like
    rules = reading.rules
    if not reading.chooses_bands:
        if header.band_count == 1:
            return _PLAIN_GREY
        if header.band_count == 3 and header.colours == "rgb" and not header.names:
            return _PLAIN_RGB
    trusts_the_tag = rules.trust_alpha_tag and 0 in header.alpha_values
    alpha = header.alpha if trusts_the_tag or is_true_alpha(stored, soft_edges=not rules.stored_values) else None
    data = tuple(band for band in range(header.band_count) if band != alpha)
    names = _band_names(header, data)
    if like is not None and like.numbers:
        bands = _as_in_training(like, names, header)
        channels = like
    elif reading.band is not None:
        bands = tuple(_find_band(choice, names) for choice in reading.band)
        if len(set(bands)) < len(bands):
            raise InputError(f"a band is chosen twice in {','.join(map(str, reading.band))}")
        channels = _separate(bands, names)
        if rules.skip_alpha_in_numbers and header.is_tiff and header.alpha is not None and bands[0] > header.alpha:
            bands = (_find_band(bands[0] + 2, names),)
    elif len(data) == 1:
        bands, channels = data, GREY
    elif len(data) == 3 and (rules.prefer_rgb or _is_photograph(header, data)):
        bands, channels = data, RGB
    elif len(data) == 4 and rules.prefer_rgb and header.colours == "rgb":
        bands, channels = data[:3], RGB
    elif like is not None:
        bands, channels = _colour_bands(_separate(data, names)), RGB
    else:
        bands, channels = data, _separate(data, names)
    # Asking for the alpha band says that it is data.
    return BandSelection(bands, None if alpha in bands else alpha, channels)


def is_true_alpha(stored: StoredImage, soft_edges: bool = True) -> bool:
    """Return whether the band that is tagged as alpha holds alpha.

    GDAL tags any fourth 8-bit band as alpha, near infrared included, so the tag alone does not always settle it.
    Alpha is transparent or opaque, but for its `soft_edges`. Those are narrow, or else smooth ramps up to opaque.
    """
    header = stored.header
    if header.alpha is None or not header.alpha_values:
        return True
    opaque = partial = peaks = 0
    for strip in strips(header.shape):
        alpha = stored.window(strip.box).read([header.alpha]).values[..., 0]
        is_partial = ~np.isnan(alpha)  # NaN is nodata
        for value in set(header.alpha_values):
            is_partial &= alpha != value
        opaque += int(np.count_nonzero((alpha > 0) & ~is_partial))
        if not is_partial.any():
            continue
        if not soft_edges or 0 not in header.alpha_values:
            return False
        middle = alpha[..., 1:-1]
        is_peak = is_partial[..., 1:-1] & (middle > alpha[..., :-2]) & (middle > alpha[..., 2:])
        if is_peak.mean() > _MOST_PEAKS:  # plainly a texture, so the other strips need not be read
            return False
        partial += int(np.count_nonzero(is_partial))
        peaks += int(np.count_nonzero(is_peak))
    is_narrow = partial <= _NARROW_EDGE * opaque
    return is_narrow or (partial <= _WIDEST_EDGE * opaque and peaks <= _MOST_PEAKS * partial)


def _is_photograph(header: ImageHeader, data: tuple[int, ...]) -> bool:
    """Return whether three bands are RGB.

    They are, unless the file lays them on a channel axis or calls them something else.
    """
    if header.colours == "channels":
        return False
    names = tuple(header.names[band].casefold() for band in data) if header.names else ()
    return not any(names) or names == _COLOUR_NAMES


def _band_names(header: ImageHeader, data: tuple[int, ...]) -> tuple[str, ...]:
    if any(header.names):
        return header.names
    if header.colours == "rgb" and data == (0, 1, 2):
        return (*_COLOUR_NAMES, "alpha")[: header.band_count]
    return ("",) * header.band_count


def _separate(bands: tuple[int, ...], names: tuple[str, ...]) -> Channels:
    numbers = tuple(band + 1 for band in bands)
    return Channels("grey" if len(bands) == 1 else "bands", numbers, tuple(names[band] for band in bands))


def _named(name: str, names: tuple[str, ...]) -> list[int]:
    """Return the bands with this name. Case matters only where it tells two of them apart."""
    exact = [band for band, other in enumerate(names) if other == name]
    return exact or [band for band, other in enumerate(names) if other.casefold() == name.casefold()]


def _find_band(choice: int | str, names: tuple[str, ...]) -> int:
    if isinstance(choice, int) and 1 <= choice <= len(names):
        return choice - 1
    matches = _named(str(choice), names)  # a name may be a number too, such as a wavelength
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"{len(matches)} of its bands are named {choice}; choose by number")
    known = f" ({listed(names)})" if any(names) else ""
    raise InputError(f"there is no band {choice}: it has {len(names)}{known}, counted from 1")


def _as_in_training(like: Channels, names: tuple[str, ...], header: ImageHeader) -> tuple[int, ...]:
    """Find a model's bands: by name where the model and the file both have names, and otherwise by number."""
    own = _separate(tuple(range(len(names))), names)
    is_photograph = names[:3] == _COLOUR_NAMES and not any(header.names)
    has = "it is an RGB image" if is_photograph else f"it has {own.describe()}"
    refusal = InputError(f"the model needs {like.describe()}, and {has}")
    if is_photograph and like.kind == "bands" and like.numbers == (1, 2, 3) and not any(like.names):
        raise refusal  # chosen from a photograph, these three would have had names
    bands = []
    for number, name in zip(like.numbers, like.names or ("",) * len(like.numbers), strict=True):
        candidates = _named(name, names) if name and any(names) else list(range(len(names)))
        if number - 1 in candidates:
            bands.append(number - 1)
        elif name and any(names) and len(candidates) == 1:
            bands.append(candidates[0])
        else:
            raise refusal
    return tuple(bands)


def _colour_bands(own: Channels) -> tuple[int, ...]:
    """Return the red, green and blue among separate bands, for a model that knows only grey and RGB images."""
    matches = [_named(colour, own.names) for colour in _COLOUR_NAMES]
    if all(len(match) == 1 for match in matches):
        return tuple(own.numbers[match[0]] - 1 for match in matches)
    raise InputError(f"the model learnt from grey or RGB images, and it has {own.describe()}")
