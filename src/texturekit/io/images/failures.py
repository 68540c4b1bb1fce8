"""Saying in one line why a file cannot be used. A fault of our own is never blamed on the file."""

import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from texturekit._core.errors import InputError

MAX_PIXELS = 500_000_000  # as float64, one grey image of this size takes 4 GB


class decoding:  # a class, as it is entered for each small tile and a generator is slower
    """Turn any error into an `InputError`.

    Put it around a library's call alone: decoders raise every kind of error at a bad file.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if isinstance(error, Exception) and not isinstance(error, InputError | MemoryError):
            raise InputError(failure_reason(error)) from error


@contextmanager
def naming(name: str | os.PathLike[str] | None) -> Iterator[None]:
    """Put a file's name before the reason why it cannot be used. An array has no name, and gives None."""
    try:
        yield
    except (InputError, OSError, MemoryError) as error:
        if name is None:
            raise
        raise InputError(f"{os.fspath(name)}: {failure_reason(error)}") from error


def failure_reason(error: BaseException) -> str:
    if isinstance(error, InputError):
        return str(error)
    if isinstance(error, OSError) and error.strerror:
        return error.strerror.lower()
    if isinstance(error, MemoryError):
        return "there is not enough memory for it"
    while error.__cause__ is not None:  # rasterio's own message only points to GDAL's
        error = error.__cause__
    detail = " ".join(str(error).split()) or type(error).__name__
    return f"it is damaged or of an unsupported kind ({detail})"


def check_size(shape: Sequence[int], bands: int = 1) -> None:
    """Refuse from the header what would not fit in memory. Up to four bands, as in RGBA, count as one pixel."""
    lengths = [*shape, bands] if bands > 4 else shape
    if math.prod(lengths) > MAX_PIXELS:
        raise InputError(
            f"it has {'×'.join(map(str, lengths))} pixels, past the limit of {MAX_PIXELS:,} decoded at once; "
            "save it as a tiled TIFF, and measure it with --tile, --regions or --mask"
        )
