"""An image's channels, from a model file's document. `dataclasses.asdict` writes them."""

from typing import Any

from texturekit._core.errors import InputError, check_choice, check_whole
from texturekit.image.channels import Channels

_BAND_COUNTS = {"grey": range(2), "rgb": range(1), "bands": range(2, 2**16)}


def channels_from_document(document: dict[str, Any]) -> Channels:
    kind = document["kind"]
    check_choice("kind of channels", kind, _BAND_COUNTS)
    numbers = tuple(check_whole("a band", number, 1) for number in document["numbers"])
    names = tuple(document["names"])
    are_text = all(isinstance(name, str) for name in names)
    if len(numbers) not in _BAND_COUNTS[kind] or len(names) not in (0, len(numbers)) or not are_text:
        raise InputError("its channels are malformed")
    return Channels(kind, numbers, names)
