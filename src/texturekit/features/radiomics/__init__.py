"""The `radiomics` set: eight intensity and texture families, as IBSI defines them [1]_.

References
----------
.. [1] A. Zwanenburg et al., "The Image Biomarker Standardization Initiative", Radiology 295(2), 2020.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from texturekit._core.columns import Column
from texturekit._core.errors import InputError
from texturekit.features.base import Family
from texturekit.features.glcm.offsets import AGGREGATES
from texturekit.features.options import LEVELS, VALUE_RANGE, Option, Q, interval, one_of, positive, several, whole
from texturekit.features.radiomics import catalogue
from texturekit.features.radiomics.catalogue import Definition

if TYPE_CHECKING:
    import numpy as np

    from texturekit.image.image import Image

AGGREGATE = Option("3d-averaged", str, one_of(*AGGREGATES), "METHOD", "How to pool a volume's directions and slices.")
BIN_WIDTH = Option(None, float, positive, "W", "Make grey levels this wide, in place of a number of levels.")
DISTANCES = Option(
    (1,), int, several(whole(1), distinct=True), "1,2,...", "The distances between a pair's pixels.", many=True
)
KEEP_RANGE = Option(None, float, interval, "LOW,HIGH", "Measure only the pixels with these values.", many=True)
DROP_OUTLIERS = Option(None, float, positive, "K", "Leave out values more than K standard deviations from the mean.")
NAMES = Option(
    "readable",
    str,
    one_of("readable", "ibsi"),
    "STYLE",
    "With ibsi, the columns are IBSI's features and tags.",
    tagged=False,
)

_MOST_STRETCH = 1.25  # of a voxel's longest side over its shortest; beyond it, a step's length depends on its direction


@dataclass(frozen=True)
class _Radiomics(Family):
    """The families share their binning and much of their counting, so they are measured together."""

    group = "radiomics"
    takes_volumes = True
    takes_thin_regions = True
    features: ClassVar[tuple[Definition, ...]]
    ibsi_prefix: ClassVar[str]

    keep_range: tuple[float, float] | None = KEEP_RANGE.field()
    drop_outliers: float | None = DROP_OUTLIERS.field()
    aggregate: str = AGGREGATE.field()
    names: str = NAMES.field()

    @property
    def tagged(self) -> bool:
        return self.names != "ibsi"

    @property
    def ibsi_suffix(self) -> str:
        return ""

    def tags(self) -> dict[str, Any]:
        """Every family takes an aggregate, but it changes only those that look at neighbours."""
        return {name: value for name, value in super().tags().items() if name != "aggregate"}

    @property
    def chosen(self) -> Sequence[Definition]:
        """The features that get a column."""
        return [feature for feature in self.features if feature.tag] if self.names == "ibsi" else self.features

    def columns(self) -> list[Column]:
        chosen = self.chosen
        if self.names == "ibsi":
            return [Column(f"{self.ibsi_prefix}_{each.tag}{self.ibsi_suffix}", meaning=each.meaning) for each in chosen]
        return [Column(f"{self.name}_{each.name}", meaning=each.meaning) for each in chosen]

    def check_pixels(self, image: Image) -> None:
        if self.keep_range is not None or self.drop_outliers is not None:
            from texturekit.features.radiomics.intensities import check_some_are_kept

            check_some_are_kept(image, self.keep_range, self.drop_outliers)

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        return self.measure_together([self], images)[0]

    @classmethod
    def measure_together(cls, families: Sequence[Any], images: Sequence[Image]) -> list[np.ndarray]:
        from texturekit.features.radiomics.measure import measure_radiomics

        return measure_radiomics(families, images)


@dataclass(frozen=True)
class _Binned(_Radiomics):
    """A family that measures grey levels."""

    levels: int = LEVELS.field()
    value_range: tuple[float, float] | None = VALUE_RANGE.field()
    bin_width: float | None = BIN_WIDTH.field()

    def __post_init__(self) -> None:
        if self.bin_width is not None and self.levels != LEVELS.default:
            raise InputError("levels and bin_width are two ways to choose the grey levels; give only one")


class _Texture(_Binned):
    """A family that looks at a voxel's neighbours."""

    has_directions: ClassVar[bool] = False

    @property
    def ibsi_suffix(self) -> str:
        aggregate = AGGREGATES[self.aggregate]
        pooling = "_comb" if aggregate.merged else "_avg"
        return f"_{aggregate.dimensions}{pooling if self.has_directions else ''}"

    def tags(self) -> dict[str, Any]:
        pooling = {} if self.aggregate == AGGREGATE.default else {"aggregate": self.aggregate}
        return super().tags() | pooling

    def notice(self, spacing: tuple[float, ...] | None) -> str:
        sides = spacing and (spacing[-2:] if AGGREGATES[self.aggregate].in_plane else spacing)
        if not sides or max(sides) <= _MOST_STRETCH * min(sides):
            return ""
        return (
            "voxels are far from cubes, so texture is measured at unequal steps; give --spacing one size for all axes"
        )


class Statistics(_Radiomics):
    name = "statistics"
    sets = ("statistics", "radiomics")
    features = catalogue.STATISTICS
    ibsi_prefix = "stat"
    in_pixel_units = True


class Histogram(_Binned):
    name = "histogram"
    sets = ("histogram", "radiomics")
    features = catalogue.HISTOGRAM
    ibsi_prefix = "ih"


@dataclass(frozen=True)
class Cooccurrence(_Texture):
    name = "glcm"
    sets = ("glcm", "radiomics")
    features = catalogue.GLCM
    ibsi_prefix = "cm"
    has_directions = True

    q: float = Q.field()
    distances: tuple[int, ...] = DISTANCES.field()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.names == "ibsi" and self.distances != DISTANCES.default:
            raise InputError("IBSI's names are for a distance of 1; leave out either names or distances")

    def columns(self) -> list[Column]:
        if self.names == "ibsi":
            return super().columns()
        return [
            Column(f"glcm_{feature.name}_d{distance}_mean", meaning=f"{feature.meaning}, at distance {distance}")
            for distance in self.distances
            for feature in self.features
        ]


class RunLength(_Texture):
    name = "glrlm"
    sets = ("glrlm", "radiomics")
    features = catalogue.GLRLM
    ibsi_prefix = "rlm"
    has_directions = True


class SizeZone(_Texture):
    name = "glszm"
    sets = ("glszm", "radiomics")
    features = catalogue.GLSZM
    ibsi_prefix = "szm"


class DistanceZone(_Texture):
    name = "gldzm"
    sets = ("gldzm", "radiomics")
    features = catalogue.GLDZM
    ibsi_prefix = "dzm"


class ToneDifference(_Texture):
    name = "ngtdm"
    sets = ("ngtdm", "radiomics")
    features = catalogue.NGTDM
    ibsi_prefix = "ngt"


class Dependence(_Texture):
    name = "ngldm"
    sets = ("ngldm", "radiomics")
    features = catalogue.NGLDM
    ibsi_prefix = "ngl"
