"""The rows that predict writes for a model of defects, and the heat maps and outlines beside them."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import numpy as np

from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map
from texturekit.anomaly.model import THRESHOLD, DefectModel, Scoring, reading_request
from texturekit.anomaly.outline_files import Outlined, outline_writer
from texturekit.anomaly.outlines import find_defects
from texturekit.anomaly.scanning import AnomalyMap, open_for_scanning
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import Runner
from texturekit.io.atomic import SOFTWARE, PathLike, replacing
from texturekit.io.images.files import GDAL_ENDINGS, TIFF_ENDINGS
from texturekit.io.outputs import Inputs, claim_folder, is_our_image
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source, file_stem
from texturekit.io.tables.writing import Cell
from texturekit.io.writing import map_writer
from texturekit.models.model import Predictions, known_cells, known_columns, with_known_columns


@contextmanager
def defect_predictions(
    model: DefectModel,
    inputs: Sequence[str],
    runner: Runner,
    heatmaps: str | None = None,
    protected: Inputs = (),
    *,
    outlines: str | None = None,
    masks: str | None = None,
    **reading: Any,
) -> Iterator[Predictions]:
    """Yield the table, whose rows are computed as they are read. No heat map replaces a file of `protected`.

    The file of `outlines` appears at the end of the block.
    """
    sources = load_dataset(inputs, request=reading_request(**reading), masks=masks, expand=True).sources
    request = model.request_for(sources, **reading)
    names = []
    if heatmaps is not None:
        sources = _without_earlier_heatmaps(sources, heatmaps)
        names = heatmap_names([source.image for source in sources])
        # An input folder stands for its images here, since earlier heat maps inside it may be replaced.
        folders = set(filter(os.path.isdir, inputs))
        protected = [*(path for path in protected if path not in folders), *(source.image for source in sources)]

    known = known_columns(sources)

    def finish(scored: tuple[int, dict[str, np.ndarray]]) -> tuple[list[Cell], Outlined | None]:
        position, result = scored
        source = sources[position]
        score = float(result["score"])
        needs_outlines = outlines is not None and score > THRESHOLD
        outlined = None
        if heatmaps is not None or needs_outlines:
            heat = AnomalyMap(result["cells"], result["valid"], int(result["area"]))
            raster = open_for_scanning(source, request)
            if heatmaps is not None:
                write_heatmap(Path(heatmaps, names[position]), heat, raster)
            if needs_outlines:
                outlined = Outlined.of(source.image, raster, find_defects(heat, raster, THRESHOLD))
        cells = known_cells(source)
        return [source.image, *model.answers(score), *(cells.get(name, "") for name in known)], outlined

    needs_maps = heatmaps is not None or outlines is not None
    results = runner.run(Scoring(request, model, keeps_maps=needs_maps), sources)
    finished = ordered_map(finish, results) if needs_maps else (finish(scored) for scored in results)
    writing = nullcontext() if outlines is None else outline_writer(outlines)
    with claim_folder(heatmaps, names, protected), writing as add_outlines, closing(results), closing(finished):
        yield Predictions(with_known_columns(["path", *model.answer_names], known), _rows(finished, add_outlines))


def _rows(
    finished: Iterable[tuple[list[Cell], Outlined | None]], add_outlines: Callable[[Outlined], None] | None
) -> Iterator[list[Cell]]:
    """Yield each image's row, and pass its outlines on in the same order."""
    for row, outlined in finished:
        if add_outlines and outlined:
            add_outlines(outlined)
        yield row


def _without_earlier_heatmaps(sources: list[Source], heatmaps: str) -> list[Source]:
    """Leave out earlier heat maps. Their folder may lie inside an input folder, but must hold no input."""
    folder = Path(heatmaps).resolve()
    kept = []
    for source in sources:
        place = Path(source.image).parent.resolve()
        if not place.is_relative_to(folder):
            kept.append(source)
        elif source.fault or not is_our_image(source.image):
            raise InputError(f"{heatmaps} holds the input {source.image}; give --heatmaps a folder of its own")
    if not kept:
        raise InputError(f"{heatmaps} holds the inputs; give --heatmaps a folder of its own")
    return kept


def heatmap_names(images: Sequence[str]) -> list[str]:
    """Name each heat map by its image's path below their common folder: a PNG, or a TIFF for a format of scenes.

    No two names are alike, even to a file system that ignores case.

    >>> heatmap_names(["a.png", "a.jpg", "b.jpg", "c.tiff", "b.jpg"])
    ['a.png.png', 'a.jpg.png', 'b.png', 'c.tif', 'b_2.png']
    """
    paths = [os.path.splitdrive(os.path.abspath(image))[1] for image in images]
    top = os.path.commonpath([os.path.dirname(path) for path in paths])
    whole = [os.path.relpath(path, top) for path in paths]
    stems = {name: os.path.join(os.path.dirname(name), file_stem(name)) for name in whole}
    sharing = Counter(stem.casefold() for stem in stems.values())
    names = []
    taken = set()
    for name in whole:
        stem = stems[name] if sharing[stems[name].casefold()] == 1 else name
        ending = ".tif" if name.lower().endswith(TIFF_ENDINGS + GDAL_ENDINGS) else ".png"
        candidate = stem + ending
        number = 1
        while candidate.casefold() in taken:  # a manifest can list one image with several masks
            number += 1
            candidate = f"{stem}_{number}{ending}"
        taken.add(candidate.casefold())
        names.append(candidate)
    return names


def as_bytes(heat: np.ndarray) -> np.ndarray:
    """Return 1 + 254 h² / (1 + h²), rounded. So 128 is the threshold, and 0 is left for an invalid pixel."""
    squares = np.square(heat)
    levels = 1.5 + 254 * squares / (1 + squares)
    return np.fmax(levels, 0).astype(np.uint8)


def write_heatmap(path: PathLike, heat: AnomalyMap, raster: Raster) -> None:
    """Write an 8-bit grey image of the raster's size. A TIFF goes in strips, and lies where the raster does."""
    if os.fspath(path).endswith(".tif"):
        with map_writer(path, raster, ["heat"], np.uint8) as write:
            for first_row, strip in heat.strips(raster):
                write(first_row, as_bytes(strip)[None])
        return
    from PIL import Image, PngImagePlugin

    pixels = np.concatenate([as_bytes(strip) for _, strip in heat.strips(raster)])
    tags = PngImagePlugin.PngInfo()
    tags.add_text("Software", SOFTWARE)
    with replacing(path) as draft:
        Image.fromarray(pixels).save(draft, "PNG", pnginfo=tags, compress_level=1)
