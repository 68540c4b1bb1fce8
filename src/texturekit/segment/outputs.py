"""The files of a segmentation: what they are called, and that they replace nothing but earlier ones."""

import logging
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import NamedTuple, Self

from texturekit._core.columns import listed
from texturekit._core.errors import InputError
from texturekit.io.atomic import check_writable
from texturekit.io.geojson import is_our_geojson
from texturekit.io.images.files import is_folder
from texturekit.io.images.opening import is_path
from texturekit.io.outputs import claim_folder, claim_output, is_our_image
from texturekit.io.scan_writing import SCAN_OUTPUT_ENDINGS
from texturekit.io.sources import Source, file_stem
from texturekit.io.writing import TIFF_OUTPUT_ENDINGS

log = logging.getLogger("texturekit")

_ENDINGS = TIFF_OUTPUT_ENDINGS + SCAN_OUTPUT_ENDINGS
_COMPANION_STEMS = ("_confidence", "_unfamiliar", "_overlay")


class OutputPaths(NamedTuple):
    """The files of one image. The fields are keys of the command's JSON."""

    output: str
    confidence: str
    unfamiliar_map: str
    overlay: str
    polygons: str | None

    @classmethod
    def beside(cls, output: str, polygons: bool = False) -> Self:
        """Name the files after the class image. Beside a NIfTI or NRRD file, the maps have that format too."""
        scan_ending = next(filter(output.lower().endswith, SCAN_OUTPUT_ENDINGS), "")
        if scan_ending and polygons:
            raise InputError(f"--polygons needs a class image that ends in .tif, and not {output}")
        stem = output[: -len(scan_ending)] if scan_ending else os.path.splitext(output)[0]
        ending = scan_ending or ".tif"
        images = f"{stem}_confidence{ending}", f"{stem}_unfamiliar{ending}", f"{stem}_overlay.png"
        return cls(output, *images, f"{stem}.geojson" if polygons else None)

    @property
    def images(self) -> tuple[str, ...]:
        return self.output, self.confidence, self.unfamiliar_map, self.overlay

    @property
    def files(self) -> list[str]:
        return [path for path in self if path]


def names_a_file(output: str, inputs: Sequence[str], sources: Sequence[Source]) -> bool:
    """Return whether the output is the class image of one input, and not a folder."""
    is_image = output.lower().endswith(_ENDINGS)
    if not Path(output).suffix or os.path.isdir(output) or not os.path.basename(output):
        return False
    if is_image and len(sources) > 1:
        raise InputError(f"there are {len(sources):,} images, so the output must be a folder, and not {output}")
    return is_image or [source.image for source in sources] == list(inputs)


def without_earlier_outputs(sources: Sequence[Source], inputs: Sequence[str], output: str) -> list[Source]:
    """Leave out what `segment` wrote before, unless that is all that there is."""
    folder = Path(output).resolve()
    lies_among_inputs = any(folder.is_relative_to(Path(path).resolve()) for path in inputs)

    def is_earlier(source: Source) -> bool:
        if source.fault:
            return False
        path = source.slices[0] if source.slices else source.image
        is_companion = file_stem(path).endswith(_COMPANION_STEMS)
        has_companion = path.lower().endswith(_ENDINGS) and os.path.exists(OutputPaths.beside(path).overlay)
        is_in_folder = lies_among_inputs and Path(path).resolve().is_relative_to(folder)
        return (is_companion or has_companion or is_in_folder) and is_our_image(path)

    kept = [source for source in sources if not is_earlier(source)] or list(sources)
    if len(kept) < len(sources):
        log.warning("passed over %s files of an earlier segmentation", f"{len(sources) - len(kept):,}")
    return kept


def paths_in_folder(folder: str, inputs: Sequence[str], sources: Sequence[Source], polygons: bool) -> list[OutputPaths]:
    """Name each image's files by its path below the folder that holds all the inputs.

    Refuse two names that are alike, even to a file system that ignores case.
    """
    images = [_rooted(source.image) for source in sources]
    top = os.path.commonpath([*map(os.path.dirname, images), *map(_rooted, filter(is_folder, inputs))])
    named = []
    owners: dict[str, str] = {}
    for source, image in zip(sources, images, strict=True):
        below = os.path.dirname(os.path.relpath(image, top))
        paths = OutputPaths.beside(os.path.join(folder, below, f"{file_stem(image)}.tif"), polygons)
        for path in paths.files:
            if other := owners.get(path.casefold()):
                raise InputError(
                    f"{other} and {source.image} would both give {path}; rename one, or segment them apart"
                )
            owners[path.casefold()] = source.image
        named.append(paths)
    return named


def _rooted(path: str) -> str:
    return os.path.splitdrive(os.path.abspath(path))[1]


def files_read_for(model: str, inputs: Sequence[str], sources: Sequence[Source]) -> list[str]:
    """Return what no output may replace. A folder stands for its images, since earlier outputs may lie in it."""
    paths = [model, *inputs]
    for source in sources:
        paths += [source.image, *source.slices, source.mask]
    return list(dict.fromkeys(path for path in paths if is_path(path) and not is_folder(path)))


@contextmanager
def claim_files(paths: OutputPaths, protected: Sequence[str]) -> Iterator[None]:
    """Claim the class image that the user named, and the files beside it."""
    if not paths.output.lower().endswith(_ENDINGS):
        scans = ", ".join(SCAN_OUTPUT_ENDINGS)
        raise InputError(f"cannot write {paths.output}: its name must end in .tif or .tiff, or for a scan in {scans}")
    with ExitStack() as claims:
        claims.enter_context(claim_output(paths.output, inputs=protected))
        for path in paths.images[1:]:
            claims.enter_context(claim_output(path, inputs=protected, named=False))
        _check_polygon_files([paths], protected)
        yield


@contextmanager
def claim_files_in(folder: str, named: Sequence[OutputPaths], protected: Sequence[str]) -> Iterator[None]:
    """Claim the files of many images, and make their folders."""
    _check_polygon_files(named, protected)
    with claim_folder(folder, [os.path.relpath(path, folder) for paths in named for path in paths.images], protected):
        yield


def remove_stale_polygons(written: Sequence[OutputPaths], protected: Sequence[str]) -> None:
    """Remove our polygons of the class images that were replaced, unless they are an input."""
    tiffs = [paths.output for paths in written if paths.output.lower().endswith(TIFF_OUTPUT_ENDINGS)]
    beside = [OutputPaths.beside(output, polygons=True).polygons for output in tiffs]
    ours = [path for path in beside if path and os.path.isfile(path) and is_our_geojson(path)]
    inputs = set(map(os.path.realpath, protected)) if ours else set()
    stale = [path for path in ours if os.path.realpath(path) not in inputs]
    for path in stale:
        os.remove(path)
    if stale:
        log.warning("removed the polygons of an earlier segmentation, as --polygons was not given: %s", listed(stale))


def _check_polygon_files(named: Sequence[OutputPaths], protected: Sequence[str]) -> None:
    existing = [paths.polygons for paths in named if paths.polygons and os.path.exists(paths.polygons)]
    inputs = set(map(os.path.realpath, protected)) if existing else set()
    for path in existing:
        check_writable(path)
        if os.path.realpath(path) in inputs:
            raise InputError(f"{path} is also an input; choose another name for the output")
        if not is_our_geojson(path):
            raise InputError(f"{path} would be replaced, and is not texturekit's own output; move it elsewhere")
