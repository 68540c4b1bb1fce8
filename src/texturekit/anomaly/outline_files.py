"""The file of outlines that predict writes: a table of boxes, or polygons as GeoJSON."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from texturekit._core.errors import InputError
from texturekit.anomaly.model import SCORE_DECIMALS
from texturekit.anomaly.outlines import Defect
from texturekit.image.grid import Grid
from texturekit.io.areas import PixelArea, pixel_area
from texturekit.io.atomic import replacing
from texturekit.io.geojson import FeatureWriter, check_placeable, geojson_writer
from texturekit.io.rasters import Raster
from texturekit.io.tables.writing import OUTPUT_ENDINGS, Cell, write_table

OUTLINE_ENDINGS = (*OUTPUT_ENDINGS, ".geojson")
_COLUMNS = {"path": str, "x": int, "y": int, "width": int, "height": int, "area": int, "score": float}
_SIZE_COLUMNS = ("physical_area", "unit")  # only where a file gives the size of its pixels


class Outlined(NamedTuple):
    """An image's defects, and the cells that a file holds for each."""

    path: str
    grid: Grid
    defects: list[Defect]
    rows: list[dict[str, Cell]]

    @classmethod
    def of(cls, path: str, raster: Raster, defects: list[Defect]) -> "Outlined":
        size = pixel_area(raster) if defects else None
        name = path.encode(errors="backslashreplace").decode()  # a file's name need not be valid Unicode
        rows = []
        for defect in defects:
            cells: list[Cell] = [name, *defect.box, defect.area, round(defect.score, SCORE_DECIMALS)]
            if size is not None:
                cells += [_physical_area(defect, size, raster.shape), size.unit]
            rows.append(dict(zip([*_COLUMNS, *_SIZE_COLUMNS], cells, strict=False)))
        return cls(path, raster.grid, defects, rows)


def _physical_area(defect: Defect, size: PixelArea, shape: tuple[int, ...]) -> float:
    if not size.varies:
        return defect.area * size.size
    row = defect.y + defect.height // 2
    return defect.area * float(size.in_rows(slice(row, row + 1), shape)[0, defect.x + defect.width // 2])


@contextmanager
def outline_writer(path: str) -> Iterator[Callable[[Outlined], None]]:
    """Yield a function that adds an image's defects to a file, which appears only if the block succeeds."""
    if path.lower().endswith(".geojson"):
        with geojson_writer(path) as writer:
            yield _Polygons(writer).add
        return
    rows: list[dict[str, Cell]] = []
    yield lambda outlined: rows.extend(outlined.rows)
    if not rows:
        _write_empty_table(path)
        return
    fullest = max(rows, key=len)
    header = list(fullest)
    no_features = np.empty(0)
    write_table(path, header, (), (([row.get(name) for name in header], no_features) for row in rows))


def _write_empty_table(path: str) -> None:
    """Write the columns alone, so that a batch with no defect is read like any other."""
    with replacing(path) as draft:
        if Path(path).suffix.lower() == ".csv":
            draft.write_bytes(",".join(_COLUMNS).encode() + b"\n")
            return
        import pyarrow.parquet

        columns: dict[str, np.ndarray] = {name: np.empty(0, kind) for name, kind in _COLUMNS.items()}
        with open(draft, "wb") as file:
            pyarrow.parquet.write_table(pyarrow.table(columns), file)


class _Polygons:
    """Adds polygons to one collection, in which either all lie on a known map or none does."""

    def __init__(self, writer: FeatureWriter) -> None:
        self._writer = writer
        self._first: Outlined | None = None

    def add(self, outlined: Outlined) -> None:
        grid = outlined.grid
        check_placeable(grid, f"{outlined.path}: --outlines as GeoJSON")
        first = self._first = self._first or outlined
        if (grid.is_on_earth, bool(grid.crs)) != (first.grid.is_on_earth, bool(first.grid.crs)):
            raise InputError(
                f"only one of {first.path} and {outlined.path} lies on a known map, so their outlines cannot share a "
                "GeoJSON file; predict them apart, or name a .csv"
            )
        self._writer.write([_geometry(defect, grid) for defect in outlined.defects], outlined.rows, grid.crs)


def _geometry(defect: Defect, grid: Grid) -> dict[str, Any]:
    """Return a defect's polygon in the map's coordinates, or in pixels if the image has no map."""
    ring = np.vstack([defect.polygon, defect.polygon[:1]])
    if grid.space == "map":
        to_map = np.array(grid.affine)[:2]
        ring = (ring - 0.5) @ to_map[:, [2, 1]].T + to_map[:, 3]  # the grid places the centres of pixels
    return {"type": "Polygon", "coordinates": [ring.tolist()]}
