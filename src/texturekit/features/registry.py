"""Every feature family, and the sets that users name."""

from texturekit.features import deep, multiscale, papers, radiomics, shape
from texturekit.features.base import Family

# A set's columns come in this order.
_DECLARATIONS = (
    multiscale.Multiscale,
    multiscale.BinaryPatterns,
    papers.OriginalView,
    papers.CannyView,
    papers.MeanView,
    papers.GaussianView,
    papers.Correlative,
    radiomics.Statistics,
    radiomics.Histogram,
    radiomics.Cooccurrence,
    radiomics.RunLength,
    radiomics.SizeZone,
    radiomics.DistanceZone,
    radiomics.ToneDifference,
    radiomics.Dependence,
    shape.Geometry,
    shape.Outline,
    shape.Spatial,
    radiomics.Peaks,
    radiomics.IntensityVolume,
    deep.Deep,
)

FAMILIES: dict[str, type[Family]] = {family.name: family for family in _DECLARATIONS}

SETS: dict[str, tuple[str, ...]] = {
    name: tuple(member.name for member in FAMILIES.values() if name in member.sets)
    for family in FAMILIES.values()
    for name in family.sets
}

DEFAULT_SET = "multiscale"
VOLUME_SET = "radiomics"
