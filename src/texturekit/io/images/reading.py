"""What the user, or a saved model, says about how to read an image."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from texturekit._core.errors import InputError, check_whole
from texturekit.image.channels import DEFAULT_RULES, ChannelRules, Channels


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
    """Bands as the user gives them, in the form that `Reading` holds.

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
