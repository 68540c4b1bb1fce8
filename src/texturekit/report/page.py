"""One self-contained HTML page for an evaluation or a study."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import cv2
import jinja2
import numpy as np

from texturekit import __version__
from texturekit._core.errors import InputError
from texturekit.data.dataset import Dataset
from texturekit.io.atomic import PathLike, replacing
from texturekit.io.images.reading import naming, read_scan
from texturekit.learn.evaluation.scores import Evaluation
from texturekit.report import figures
from texturekit.report.tables import TextTable, evaluation_tables, pair_table
from texturekit.studies.spectral import Case

_THUMBNAILS = 24
_THUMBNAIL_SIDE = 160


class Mistake(NamedTuple):
    name: str
    label: str
    called: str
    errors: int
    tests: int
    thumbnail: str | None


def write_page(
    path: PathLike,
    title: str,
    dataset: Dataset,
    result: Evaluation,
    settings: Mapping[str, Any],
    study: Sequence[TextTable] = (),
    cases: Sequence[Case] = (),
    subject: str = "",
    band: int | None = None,
) -> None:
    """A study's tables come first, and then `result` in detail under the heading `subject`."""
    codes = np.unique(dataset.labels, return_inverse=True)[1]
    histograms = [
        figures.accuracy_histogram(c.result.accuracies, c.published.mean if c.published else None) for c in cases
    ]
    facts = [[name, str(value)] for name, value in {**settings, "Version": f"texturekit {__version__}"}.items()]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("texturekit.report", "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    html = environment.get_template("page.html").render(
        title=title,
        study=study,
        cases=list(zip(map(pair_table, cases), histograms, strict=True)),
        subject=subject,
        sheets=evaluation_tables(result),
        histogram=figures.accuracy_histogram(result.accuracies) if result.has_spread else None,
        classes=result.classes,
        confusion=(result.confusion / np.maximum(result.confusion.sum(axis=1, keepdims=True), 1)).tolist(),
        counts=result.confusion.tolist(),
        scatter=figures.pca_scatter(dataset.values, codes, result.classes),
        mistakes=_mistakes(dataset, result, band),
        settings=TextTable("Settings", ["", ""], facts),
    )
    with replacing(path) as draft:
        draft.write_text(html, encoding="utf-8", errors="backslashreplace")


def _mistakes(dataset: Dataset, result: Evaluation, band: int | None) -> list[Mistake]:
    worst = np.argsort(-result.errors / np.maximum(result.tests, 1), kind="stable")[:_THUMBNAILS]
    return [
        Mistake(
            dataset.image_path(row) if dataset.paths else f"data row {row + 1}",
            dataset.labels[row],
            result.classes[result.mistakes[row].argmax()],
            int(result.errors[row]),
            int(result.tests[row]),
            _thumbnail(dataset.image_path(row), band) if dataset.paths else None,
        )
        for row in worst
        if result.errors[row]
    ]


def _thumbnail(path: str, band: int | None) -> str | None:
    try:
        with naming(path):
            scan = read_scan(path, band)
            picture = scan._replace(pixels=scan.pixels[len(scan.pixels) // 2], volume=False) if scan.volume else scan
            step = max(max(picture.pixels.shape[:2]) // (4 * _THUMBNAIL_SIDE), 1)
            shown = figures.displayable(picture._replace(pixels=picture.pixels[::step, ::step]).picture())
    except InputError:  # a table can outlive its images
        return None
    zoom = min(_THUMBNAIL_SIDE / max(shown.shape[:2]), 1)
    size = [max(round(side * zoom), 1) for side in shown.shape[1::-1]]
    small = cv2.resize(np.rint(255 * shown[..., ::-1]).astype(np.uint8), size, interpolation=cv2.INTER_AREA)
    return figures.data_url("jpeg", cv2.imencode(".jpg", small)[1].tobytes())
