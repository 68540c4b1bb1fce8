"""Options that several commands share."""

from dataclasses import dataclass
from typing import Annotated, Any, TypeVar

from texturekit._core.errors import InputError
from texturekit.cli.parsing import Argument, Option

Number = TypeVar("Number", int, float)

Data = Annotated[str, Argument(metavar="DATA", help="A folder of class folders, a manifest, or a feature table.")]
Inputs = Annotated[list[str], Argument(metavar="INPUT...", help="Image files, folders or manifests.")]
Image = Annotated[str, Argument(metavar="IMAGE")]
ModelFile = Annotated[str, Argument(metavar="MODEL", help="A file that train wrote.")]
Json = Annotated[bool, Option("--json", help="Print one JSON object.")]
Seed = Annotated[int, Option(help="Seeds everything random.")]
Jobs = Annotated[int | None, Option(metavar="N", help="Threads. [default: every core]")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler's workers.")]
Report = Annotated[str | None, Option(metavar="PAGE.html", help="Also write a self-contained page.")]
Classifier = Annotated[str, Option(metavar="NAME", help="kernel, bayes, nearest or mlp.")]
Pca = Annotated[str | None, Option(metavar="N|auto", help="Keep this many principal components.")]
Columns = Annotated[str | None, Option(metavar="NAMES", help="Use only these features, with commas between.")]
GroupBy = Annotated[
    str | None, Option(metavar="REGEX", help="Keep paths with the same match on one side of every split.")
]
Mask = Annotated[
    str | None,
    Option(metavar="PATH", help="Count only pixels where this image, or its namesake in this folder, is not 0."),
]
Volume = Annotated[bool, Option("--volume", help="Join DICOM slices into volumes, and default to the glcm set.")]
Levels = Annotated[int | None, Option(metavar="N", help="Grey levels for co-occurrence. [default: 64]")]
ValueRange = Annotated[
    str | None, Option(metavar="LOW,HIGH", help="Values that the levels span. [default: each image's own]")
]
Q = Annotated[float | None, Option("--q", metavar="Q", help="The order of Tsallis entropy. [default: 0.1]")]
MaxLag = Annotated[int | None, Option(metavar="N", help="The largest autocorrelation lag. [default: 4]")]
Distances = Annotated[str | None, Option(metavar="1,2,...", help="Pixel distances for glcm and maps. [default: 1]")]
Band = Annotated[int | None, Option(metavar="N", help="Use one band or channel, counted from 1.")]


def output(metavar: str, help: str) -> Any:
    return Option("--output", "-o", metavar=metavar, help=help)


def numbers(option: str, text: str, kind: type[Number]) -> list[Number]:
    try:
        return [kind(part) for part in text.split(",")]
    except ValueError as error:
        raise InputError(
            f"{option} takes {'whole ' * (kind is int)}numbers with commas between, not {text!r}"
        ) from error


def names(text: str | None) -> list[str]:
    return [name.strip() for name in (text or "").split(",") if name.strip()]


def components(pca: str | None) -> int | str | None:
    return int(pca) if pca and pca.isdecimal() else pca


def feature_options(**given: Any) -> dict[str, Any]:
    """Those that the user set, parsed."""
    options = {name: value for name, value in given.items() if value is not None}
    for name, kind in (("value_range", float), ("distances", int)):
        if name in options:
            options[name] = tuple(numbers(f"--{name.replace('_', '-')}", options[name], kind))  # type: ignore[type-var]
    return options


@dataclass(frozen=True)
class Measuring:
    features: Annotated[
        str | None,
        Option(
            metavar="SETS",
            help="multiscale (the default), haralick, spectral, gaussian, correlative, glcm, lbp; join with commas.",
        ),
    ] = None
    mask: Mask = None
    band: Band = None
    levels: Levels = None
    value_range: ValueRange = None
    q: Q = None
    max_lag: MaxLag = None
    distances: Distances = None
    volume: Volume = False
    aggregate: Annotated[
        str | None,
        Option(metavar="METHOD", help="How glcm pools a volume, such as 2.5d-merged. [default: 3d-averaged]"),
    ] = None

    @property
    def options(self) -> dict[str, Any]:
        return feature_options(
            **{name: value for name, value in vars(self).items() if name not in ("features", "mask", "volume")}
        )

    @property
    def default_set(self) -> str:
        return "glcm" if self.volume or self.aggregate else "multiscale"


@dataclass(frozen=True)
class Running:
    jobs: Jobs = None
    cache: Annotated[bool, Option(help="Keep features on disk for the next command. [default: on]")] = True
    cache_size: Annotated[int, Option(metavar="MB", envvar="TEXTUREKIT_CACHE_SIZE", help="The cache's limit.")] = 2048
