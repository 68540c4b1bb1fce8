"""The `radiomics` set: eight intensity and texture families, as IBSI defines them [1]_. Also `peaks` and `ivh`.

References
----------
.. [1] A. Zwanenburg et al., "The Image Biomarker Standardization Initiative", Radiology 295(2), 2020.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

from texturekit._core.columns import Column
from texturekit._core.errors import InputError
from texturekit.features.base import Family
from texturekit.features.glcm.offsets import AGGREGATES
from texturekit.features.options import (
    LEVELS,
    VALUE_RANGE,
    Option,
    Q,
    interval,
    one_of,
    positive,
    several,
    spell,
    whole,
)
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


def _bins(name: str, value: Any) -> str:
    kind, _, text = str(value).partition(":")
    try:
        number = whole(2, _MOST_BINS)(name, int(text)) if kind == "count" else positive(name, float(text))
        one_of("count", "width")(name, kind)
    except ValueError:
        raise InputError(f"{name} must be like width:2.5 or count:1000, not {value!r}") from None
    return f"{kind}:{spell(number, '')}"


IVH_BINS = Option(None, str, _bins, "width:W|count:N", "Bin the values of the intensity-volume histogram.")

_MOST_BINS = 10**9
_MOST_STRETCH = 1.25  # of a voxel's longest side over its shortest; beyond it, a step's length depends on its direction


@dataclass(frozen=True)
class Catalogued(Family):
    """A family whose columns have readable names, or else IBSI's tags."""

    takes_volumes = True
    takes_thin_regions = True
    features: ClassVar[tuple[Definition, ...]]
    ibsi_prefix: ClassVar[str]

    names: str = NAMES.field()

    @property
    def tagged(self) -> bool:
        return self.names != "ibsi"

    @property
    def ibsi_suffix(self) -> str:
        return ""

    @property
    def chosen(self) -> Sequence[Definition]:
        """The features that get a column."""
        return [feature for feature in self.features if feature.tag] if self.names == "ibsi" else self.features

    def columns(self) -> list[Column]:
        chosen = self.chosen
        if self.names == "ibsi":
            return [Column(f"{self.ibsi_prefix}_{each.tag}{self.ibsi_suffix}", meaning=each.meaning) for each in chosen]
        return [Column(f"{self.name}_{each.name}", meaning=each.meaning) for each in chosen]


@dataclass(frozen=True)
class Resegmented(Catalogued):
    """A family that measures IBSI's intensity mask: the valid pixels whose values are kept."""

    keep_range: tuple[float, float] | None = KEEP_RANGE.field()
    drop_outliers: float | None = DROP_OUTLIERS.field()

    def kept(self, image: Image) -> Image:
        """Return the image in grey, valid only at the kept pixels."""
        from texturekit.features.radiomics.intensities import resegment

        return resegment(image.grey, self.keep_range, self.drop_outliers)

    def check_pixels(self, image: Image) -> None:
        if self.keep_range is not None or self.drop_outliers is not None:
            from texturekit.features.radiomics.intensities import check_some_are_kept

            check_some_are_kept(image, self.keep_range, self.drop_outliers)


@dataclass(frozen=True)
class _Radiomics(Resegmented):
    """The families share their binning and much of their counting, so they are measured together."""

    group = "radiomics"

    aggregate: str = AGGREGATE.field()

    def tags(self) -> dict[str, Any]:
        """Every family takes an aggregate, but it changes only those that look at neighbours."""
        return {name: value for name, value in super().tags().items() if name != "aggregate"}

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


class Peaks(Resegmented):
    name = "peaks"
    sets = ("peaks",)
    features = catalogue.PEAKS
    ibsi_prefix = "loc"
    in_pixel_units = True
    has_lengths = True
    surroundings = 10 * math.cbrt(3 / (4 * math.pi))  # the radius of a ball of 1 cm³, in mm

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        import numpy as np

        from texturekit.features.radiomics.peaks import intensity_peaks

        return np.array([intensity_peaks(image.grey, self.kept(image), self.surroundings) for image in images])


@dataclass(frozen=True)
class IntensityVolume(Resegmented):
    name = "ivh"
    sets = ("ivh",)
    features = catalogue.IVH
    ibsi_prefix = "ivh"
    in_pixel_units = True

    ivh_bins: str | None = IVH_BINS.field()

    def measure(self, images: Sequence[Image]) -> np.ndarray:
        import numpy as np

        from texturekit.features.radiomics.ivh import ivh_features

        # The kept range does not bound a filter's response.
        spans = [None if image.unfiltered else self.keep_range for image in images]
        pairs = zip(images, spans, strict=True)
        return np.array([ivh_features(self.kept(image), span, self.ivh_bins) for image, span in pairs])
