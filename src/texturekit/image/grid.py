"""Where an image's pixels lie."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Grid:
    """`spacing` is the size of a pixel along each of the array's spatial axes, or None where it is not known."""

    spacing: tuple[float, ...] | None = None
