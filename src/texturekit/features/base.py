"""What every feature family declares.

The command line reads these declarations to build its help. So a family's file imports NumPy and its kernels only
inside the methods that need them.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from texturekit._core.columns import Column
from texturekit.features.options import changed_options

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image


@dataclass(frozen=True)
class Family:
    """Columns that are measured together.

    A subclass that has options is a frozen dataclass too, with a field from `Option.field` for each.
    """

    name: ClassVar[str]
    sets: ClassVar[tuple[str, ...]]
    """The sets, as users name them, that hold this family."""
    group: ClassVar[str] = ""
    """Families of one group share their work, in `measure_together`."""
    takes_volumes: ClassVar[bool] = False
    takes_flat: ClassVar[bool] = True
    needs_mask: ClassVar[bool] = False
    """Whether it describes a region's form, which a whole frame does not have."""
    takes_thin_regions: ClassVar[bool] = False
    """Whether it measures what it can of a region narrower than `least_side`, and leaves NaN for the rest."""
    sees_colour: ClassVar[bool] = False
    """Whether colour changes all its values, and not only the columns marked as colour."""
    in_pixel_units: ClassVar[bool] = False
    """Whether its values are in the units of the pixels, so that a gain changes them."""
    any_size: ClassVar[bool] = False
    """Whether a crop of a texture gives about the same values as the whole."""
    sees_pixels: ClassVar[bool] = True
    """If not, it describes the region itself. It is measured once, on the unfiltered image with all its bands."""
    view: ClassVar[str] = ""
    """The fixed filter of `image.views` whose response it is given to measure, if any."""
    surroundings: ClassVar[float] = 0.0
    """How far past a region it looks with `Image.around`, in the voxel size's unit, or else in pixels."""
    has_lengths: ClassVar[bool] = False
    """Whether the voxel size changes its values, so that images with and without one cannot be compared."""

    @property
    def least_side(self) -> int:
        return 2

    @property
    def tagged(self) -> bool:
        """Whether its columns' names end in the options that made them."""
        return True

    def tags(self) -> dict[str, Any]:
        """Return the options that join its columns' names."""
        return changed_options(self)

    def columns(self) -> Sequence[Column]:
        """Return the columns, with bare names. `Settings` adds the family, the band and the tags."""
        raise NotImplementedError

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        """Return a row for each grey or RGB image. Each is cropped to its valid pixels, and has at least one."""
        raise NotImplementedError

    @classmethod
    def measure_together(cls, families: Sequence[Any], images: Sequence[Image]) -> list[np.ndarray]:
        """Return the rows of each family of a group."""
        return [family.measure(images) for family in families]

    def relation_columns(self, bands: tuple[int, ...]) -> Sequence[Column]:
        """Return the columns on how two or more bands, which have these numbers, relate."""
        return ()

    def measure_relations(self, images: Sequence[Image]) -> np.ndarray:
        """Return a row of `relation_columns` for each image of several bands."""
        raise NotImplementedError

    def check_pixels(self, image: Image) -> None:
        """Raise `InputError` for a whole image whose values leave nothing to measure. A group is asked once."""

    def notice(self, spacing: tuple[float, ...] | None) -> str:
        """Return a warning about measuring voxels of this size without resampling them, or an empty string."""
        return ""

    def prepare(self) -> None:
        """Fetch whatever measuring needs, or raise `InputError`, once before a job's first image."""

    def fingerprint(self) -> str:
        """Return what its values depend on besides its options and its code, such as a hash of weights."""
        return ""
