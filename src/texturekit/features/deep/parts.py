"""Which of the network's tokens become columns."""

from typing import NamedTuple


class Part(NamedTuple):
    tokens: str  # "class", the network's summary of the image; or "patches", the mean of the others
    layer: int  # counted from 1
    prior: float  # see `Column`


# What the network has learnt holds on new specimens, where hand-made features often fail. So beside `multiscale`, the
# network starts with nearly 90 % of the trust, and its patches with most of that.
_OF_TWELVE_LAYERS = (
    Part("class", 12, prior=6.0),
    Part("class", 10, prior=1.0),  # it still knows the size of things, which the last layer has learnt to ignore
    Part("patches", 6, prior=4.0),
    Part("patches", 9, prior=4.0),
    Part("patches", 11, prior=4.0),  # the last layer's do no better, and so need not be computed
)


def parts_of(depth: int) -> list[Part]:
    """Those at the same shares of any network's depth."""
    parts: dict[tuple[str, int], Part] = {}
    for part in _OF_TWELVE_LAYERS:
        layer = max(part.layer * depth // 12, 1)
        parts.setdefault((part.tokens, layer), part._replace(layer=layer))
    return list(parts.values())
