"""Every feature family, and the sets that users name."""

from pkgutil import resolve_name

from texturekit.features.base import Family

# A set's columns come in this order.
_DECLARATIONS = (
    "texturekit.features.multiscale.family:Multiscale",
    "texturekit.features.multiscale.family:BinaryPatterns",
    "texturekit.features.papers.family:OriginalView",
    "texturekit.features.papers.family:CannyView",
    "texturekit.features.papers.family:MeanView",
    "texturekit.features.papers.family:GaussianView",
    "texturekit.features.papers.family:Correlative",
    "texturekit.features.radiomics.family:Statistics",
    "texturekit.features.radiomics.family:Histogram",
    "texturekit.features.radiomics.family:Cooccurrence",
    "texturekit.features.radiomics.family:RunLength",
    "texturekit.features.radiomics.family:SizeZone",
    "texturekit.features.radiomics.family:DistanceZone",
    "texturekit.features.radiomics.family:ToneDifference",
    "texturekit.features.radiomics.family:Dependence",
    "texturekit.features.deep:Deep",
)

FAMILIES: dict[str, type[Family]] = {family.name: family for family in map(resolve_name, _DECLARATIONS)}

SETS: dict[str, tuple[str, ...]] = {
    name: tuple(member.name for member in FAMILIES.values() if name in member.sets)
    for family in FAMILIES.values()
    for name in family.sets
}

DEFAULT_SET = "multiscale"
VOLUME_SET = "radiomics"
