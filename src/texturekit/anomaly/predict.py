"""The rows that predict writes for a model of defects, and the heat maps beside them."""

import os
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from texturekit._core.errors import InputError
from texturekit.anomaly.heatmaps import heatmap_names, write_heatmap
from texturekit.anomaly.model import THRESHOLD, DefectModel
from texturekit.anomaly.options import reading_request
from texturekit.anomaly.tiles import each_source
from texturekit.dataset.inference import load_dataset
from texturekit.dataset.running.runner import OnFailure, Runner
from texturekit.io.outputs import Inputs, claim_folder, is_our_image
from texturekit.io.sources import Source
from texturekit.io.tables.writing import Cell
from texturekit.models.model import Predictions, known_cells, known_columns, with_known_columns


@contextmanager
def defect_predictions(
    model: DefectModel,
    inputs: Sequence[str],
    heatmaps: str | None = None,
    protected: Inputs = (),
    *,
    masks: str | None = None,
    on_failure: OnFailure | None = None,
    **reading: Any,
) -> Iterator[Predictions]:
    """The rows are computed as they are read, inside this block. No heat map replaces a file of `protected`."""
    request = reading_request(**reading)
    found = load_dataset(inputs, request=request, masks=masks, expand=True)
    sources = list(found)
    known = known_columns(found)
    opener = model.opener(request, any(source.mask is not None for source in sources))
    names = []
    if heatmaps is not None:
        sources = _without_earlier_heatmaps(sources, heatmaps)
        names = heatmap_names([source.image for source in sources])
        # An input folder stands for its images here, since earlier heat maps inside it may be replaced.
        folders = set(filter(os.path.isdir, inputs))
        protected = [*(path for path in protected if path not in folders), *(source.image for source in sources)]

    def judge(position: int, source: Source) -> list[Cell]:
        raster = opener.open(source)
        heat = model.heat(raster)
        if heatmaps is not None:
            write_heatmap(Path(heatmaps, names[position]), heat, raster)
        cells = known_cells(source)
        return [source.image, round(heat.peak, 6), heat.peak > THRESHOLD, *(cells.get(name, "") for name in known)]

    judged = each_source("Scoring", judge, sources, Runner(on_failure=on_failure))
    with claim_folder(heatmaps, names, protected), closing(judged):
        yield Predictions(with_known_columns(["path", "score", "defective"], known), (row for _, row in judged))


def _without_earlier_heatmaps(sources: list[Source], heatmaps: str) -> list[Source]:
    """The folder of heat maps may lie inside an input folder, but must not mix its files with the images."""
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
