"""Georeferenced rasters, through rasterio: GeoTIFF, JPEG 2000, VRT, ERDAS and ENVI files, and GDAL's sidecars.

GDAL is kept to local, ordinary files: a VRT may name any address, and so may the files that it names.
"""

import os
import re
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio.crs import CRS
from rasterio.enums import ColorInterp, MaskFlags
from rasterio.errors import NodataShadowWarning, NotGeoreferencedWarning
from rasterio.transform import Affine

from texturekit._core.errors import InputError
from texturekit.image.grid import Box, Grid, box_shape, whole_box
from texturekit.image.image import in_any_band
from texturekit.io.images import stored
from texturekit.io.images.failures import check_size, decoding
from texturekit.io.images.files import file_bytes, file_head, gdal_sidecars, is_vrt, unicode_name, vrt_sources
from texturekit.io.images.stored import (
    Calibration,
    Colours,
    ImageHeader,
    InMemory,
    Pixels,
    StoredImage,
    either,
    linear_calibration,
)

_OPTIONS = {
    "GDAL_DISABLE_READDIR_ON_OPEN": "TRUE",  # listing a folder of tiles for each tile takes longer than reading it
    "CPL_VSIL_CURL_ALLOWED_FILENAME": "none",  # the one address that GDAL may fetch
    "GDAL_ERROR_ON_LIBJPEG_WARNING": "TRUE",  # or a cut JPEG is filled with grey
}
_WARNING_FILTERS = threading.Lock()  # they are shared by all threads

warnings.filterwarnings("ignore", category=NodataShadowWarning, module=__name__)  # we heed both nodata and alpha

_ADDRESS = re.compile(rb'(?<=[>":])/vsi\w+[/?][^<"]*|(?<=>)\w+://[^<"]*')
_REMARKS = re.compile(rb'<MDI key="(?![XY]_DATASET)[^"]*">[^<]*</MDI>')  # metadata, such as a licence's address
# GDAL tells these by their text, whatever the file is called: web map services, tile indexes and catalogues.
_SERVICE = re.compile(
    rb"<(GDAL_W|GDALTileIndex|WCS_GDAL|WM[ST]\w*_Cap|WMS_Tile|(\w+:)?Capabilities|TileMap|Services|MRF_META|kml\W)"
    rb'|^\s*(<\?xml|\{\s*")',
    re.IGNORECASE,
)


@contextmanager
def unplaced_is_fine() -> Iterator[None]:
    """Silence rasterio's warning about an image that has no place."""
    with _WARNING_FILTERS, warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
        yield


@contextmanager
def _opened(path: str, driver: str | None, overview: int | None = None) -> Iterator[Any]:
    options = {} if overview is None else {"overview_level": overview}
    with unicode_name(path) as name, rasterio.Env(**_OPTIONS):
        with decoding(), unplaced_is_fine():
            dataset = rasterio.DatasetReader(name, driver=driver, **options)
        with dataset:
            yield dataset


def open_gdal(path: str, driver: str, names: Sequence[str] = ()) -> StoredImage:
    """Open a file with one of GDAL's drivers. `names`, if there is one for each band, replace those of GDAL."""
    check_local(path)
    with _opened(path, driver) as dataset:
        if not dataset.count:
            raise InputError("it holds no raster band of its own")
        header = _header(dataset)
        if len(names) == dataset.count:
            header = header._replace(names=own_names(names))
        image = _GdalBox(header, os.path.abspath(path), driver, whole_box(header.shape))
        if dataset.count * dataset.height * dataset.width > stored.SMALL_SAMPLES or len(set(dataset.dtypes)) > 1:
            return image
        bands = range(dataset.count)
        return InMemory(header, _values(dataset, bands, image.box), _nodata(dataset, bands, image.box), image)


def _header(dataset: Any) -> ImageHeader:
    roles = dataset.colorinterp
    structure = dataset.tags(ns="IMAGE_STRUCTURE")
    dtype = np.dtype(dataset.dtypes[0].replace("complex_int16", "complex64"))
    bits = int(dataset.tags(1, ns="IMAGE_STRUCTURE").get("NBITS", 8 * dtype.itemsize))
    white = 1 if dtype.kind == "f" else 2 ** (bits - (dtype.kind == "i")) - 1
    colours: Colours = "unstated"
    palette = None
    if roles[0] == ColorInterp.palette and dataset.driver != "GTiff":  # tifffile reads the TIFFs that are colours
        table = dataset.colormap(1)
        palette = np.array([table[index][:3] for index in range(len(table))], np.uint8)
        colours = "palette"
    elif roles[:3] == (ColorInterp.red, ColorInterp.green, ColorInterp.blue):
        colours = "rgb"
    grid = _grid(dataset)
    return ImageHeader(
        dataset.shape,
        dataset.count,
        colours,
        own_names(dataset.descriptions),
        alpha=roles.index(ColorInterp.alpha) if ColorInterp.alpha in roles[1:] else None,
        alpha_values=alpha_values(grid, white),
        white=white,
        palette=palette,
        lossy=_lossy_name(structure),
        grid=grid,
        value_names=_legend(dataset),
        is_tiff=dataset.driver == "GTiff",
        calibration=_calibration(dataset),
    )


def _calibration(dataset: Any) -> Calibration | None:
    """Return each band's scale and offset. GDAL finds ENVI's gains and offsets, but not its reflectance factor."""
    declared = linear_calibration(dataset.scales, dataset.offsets)
    if declared or dataset.driver != "ENVI":
        return declared
    with decoding():
        factor = float(dataset.tags(ns="ENVI").get("reflectance_scale_factor", 1)) or 1
    return linear_calibration([1 / factor] * dataset.count, dataset.offsets)


def _legend(dataset: Any) -> tuple[tuple[int, str], ...]:
    """Return the class names that `segment` writes, so that its output can be a mask."""
    lines = [text for key, text in dataset.tags().items() if key.startswith("LEGEND_")]
    entries = [re.fullmatch(r"(\d+): (.+)", line) for line in lines]
    return tuple((int(entry[1]), entry[2]) for entry in entries if entry)


def alpha_values(grid: Grid, white: float) -> tuple[float, ...]:
    """Return the values that a true alpha band may hold, or none if it may hold any.

    In a georeferenced raster, alpha only marks the footprint, but for a soft edge. Opaque may be 255 at any depth.
    """
    return (0, 255, white) if grid.is_on_earth else ()


def own_names(descriptions: Sequence[str | None]) -> tuple[str, ...]:
    """Return band descriptions, but for those that a program made up from the band's number."""
    names = [(description or "").strip() for description in descriptions]
    made_up = [re.fullmatch(f"(band|layer)[ _]?0*{n}", name, re.IGNORECASE) for n, name in enumerate(names, 1)]
    return () if all(made_up) else tuple(names)


def _lossy_name(structure: dict[str, str]) -> str:
    compression = structure.get("COMPRESSION", "").split()
    if "WEBP" in compression and structure.get("COMPRESSION_REVERSIBILITY") == "LOSSY":
        return "lossy WebP"
    return "JPEG" if "JPEG" in compression else ""


def _grid(dataset: Any) -> Grid:
    transform = dataset.transform
    if transform.is_identity:  # GDAL's word for none
        points, crs = dataset.gcps
        return Grid(crs=crs.to_wkt() if crs else "", control_points=tuple(points), rpcs=dataset.rpcs)
    return map_grid(transform, dataset.crs.to_wkt() if dataset.crs else "", dataset.rpcs)


def map_grid(transform: Affine, crs: str, rpcs: Any = None) -> Grid:
    """Return the grid of GDAL's transform, which takes (column, row) to the top left corner of that pixel."""
    a, b, x_corner, d, e, y_corner = transform[:6]
    affine = ((0, b, a, x_corner + (a + b) / 2), (0, e, d, y_corner + (d + e) / 2), (1, 0, 0, 0), (0, 0, 0, 1))
    spacing = (float(np.hypot(b, e)), float(np.hypot(a, d)))
    return Grid(spacing, affine, "map", crs, rpcs=rpcs)


def corner_transform(grid: Grid) -> Affine:
    """Return GDAL's form of a map grid, which takes (column, row) to the top left corner of that pixel."""
    assert grid.affine is not None
    (_, b, a, x_centre), (_, e, d, y_centre) = grid.affine[:2]
    return Affine(a, b, x_centre - (a + b) / 2, d, e, y_centre - (d + e) / 2)


def write_place(path: str, grid: Grid) -> None:
    """Georeference a finished TIFF. With sidecars turned off, all that GDAL has to say goes into the file itself."""
    with unicode_name(path) as name, rasterio.Env(GDAL_PAM_ENABLED="NO", **_OPTIONS):
        with unplaced_is_fine():
            dataset = rasterio.open(name, "r+")
        with dataset:
            crs = CRS.from_wkt(grid.crs) if grid.crs else CRS()
            if grid.space == "map":
                dataset.transform = corner_transform(grid)
                dataset.crs = crs
            elif grid.control_points:
                dataset.gcps = (list(grid.control_points), crs)
            if grid.rpcs:
                dataset.rpcs = grid.rpcs


def _window(box: Box) -> tuple[tuple[int, int], ...]:
    return tuple((int(span.start), int(span.stop)) for span in box)


def _values(dataset: Any, bands: Sequence[int], box: Box) -> np.ndarray:
    types = [dataset.dtypes[band] for band in bands]
    if any("complex" in name for name in types):
        raise InputError("it holds complex numbers; save their amplitude")
    if len(set(types)) > 1:  # a VRT may mix them, and rasterio reads one type at a time
        return np.concatenate([_values(dataset, [band], box) for band in bands], axis=-1)
    values = np.empty((*box_shape(box), len(bands)), types[0])
    with decoding():
        dataset.read([band + 1 for band in bands], out=np.moveaxis(values, -1, 0), window=_window(box))
    return values


def _nodata(dataset: Any, bands: Sequence[int], box: Box) -> np.ndarray | None:
    """Return where GDAL says that there is no data, on a last axis of bands. Alpha is settled later, with the bands."""
    flags = dataset.mask_flag_enums
    if all(MaskFlags.all_valid in flags[band] or MaskFlags.alpha in flags[band] for band in bands):
        return None
    if MaskFlags.per_dataset in flags[bands[0]]:
        bands = bands[:1]
    with decoding():
        masks = dataset.read_masks([band + 1 for band in bands], window=_window(box))
    return np.moveaxis(masks == 0, 0, -1)


class _GdalBox(NamedTuple):
    header: ImageHeader
    path: str
    driver: str | None
    box: Box
    overview: int | None = None

    def read(self, bands: Sequence[int]) -> Pixels:
        check_size(box_shape(self.box), len(bands))
        with _opened(self.path, self.driver, self.overview) as dataset:
            values = _values(dataset, bands, self.box)
            nodata = _nodata(dataset, bands, self.box)
        return Pixels(values, None if nodata is None else in_any_band(nodata))

    def window(self, box: Box) -> "_GdalBox":
        return self._replace(box=box)

    def overviews(self) -> list["_GdalBox"]:
        check_local(self.path, overviews=True)
        with _opened(self.path, self.driver) as dataset, decoding():
            if "OVERVIEW_FILE" in dataset.tags(ns="OVERVIEWS"):  # it may name any address
                return []
            count = len(dataset.overviews(1))
        levels = []
        for overview in range(count):
            with _opened(self.path, self.driver, overview) as dataset:
                header = self.header._replace(shape=dataset.shape)
            levels.append(self._replace(header=header, box=whole_box(header.shape), overview=overview))
        return sorted(levels, key=lambda level: level.header.shape, reverse=True)


def with_gdal_facts(image: StoredImage, path: str, several_pages: bool = False) -> StoredImage:
    """Return an image that another library decodes, with the place, names, scale and nodata that GDAL finds for it.

    So a photograph has the same pixels with or without its sidecars. GDAL sees only the first of `several_pages`.
    """
    check_local(path)
    with _opened(path, None) as dataset:
        seen = _header(dataset)
        nodata = dataset.nodata
    header = image.header._replace(value_names=seen.value_names)
    if seen.grid.is_on_earth and len(header.shape) == 2:
        header = header._replace(grid=seen.grid, alpha_values=header.alpha_values or seen.alpha_values)
    if seen.band_count == header.band_count and any(seen.names):
        header = header._replace(names=seen.names)
    if seen.calibration:
        if seen.band_count == header.band_count:
            header = header._replace(calibration=seen.calibration)
        elif seen.band_count == 1:  # GDAL sees only the first channel's page, or a palette's numbers
            polynomials = seen.calibration.polynomials * header.band_count
            header = header._replace(calibration=seen.calibration._replace(polynomials=polynomials))
    if several_pages:
        return _WithNodataValue(header, image, nodata)
    return _WithGdalMask(header, image, _GdalBox(seen, os.path.abspath(path), None, whole_box(seen.shape)))


class _WithGdalMask(NamedTuple):
    header: ImageHeader
    image: StoredImage
    file: _GdalBox

    def read(self, bands: Sequence[int]) -> Pixels:
        values, hidden = self.image.read(bands)
        same_bands = self.file.header.band_count == self.header.band_count  # not so for a palette's colours
        with _opened(self.file.path, None, self.file.overview) as dataset:
            nodata = _nodata(dataset, bands if same_bands else range(dataset.count), self.file.box)
        return Pixels(values, either(hidden, None if nodata is None else in_any_band(nodata)))

    def window(self, box: Box) -> "_WithGdalMask":
        return _WithGdalMask(self.header, self.image.window(box), self.file.window(box))

    def overviews(self) -> list["_WithGdalMask"]:
        """Return the levels that both libraries find."""
        files = {file.header.shape: file for file in self.file.overviews()}
        levels = [level for level in self.image.overviews() if level.header.shape in files]
        return [
            _WithGdalMask(self.header._replace(shape=level.header.shape), level, files[level.header.shape])
            for level in levels
        ]


class _WithNodataValue(NamedTuple):
    header: ImageHeader
    image: StoredImage
    nodata: float | None

    def read(self, bands: Sequence[int]) -> Pixels:
        values, hidden = self.image.read(bands)
        if self.nodata is None:
            return Pixels(values, hidden)
        return Pixels(values, either(hidden, in_any_band(values == self.nodata)))

    def window(self, box: Box) -> "_WithNodataValue":
        return self._replace(image=self.image.window(box))

    def overviews(self) -> list["_WithNodataValue"]:
        levels = self.image.overviews()
        return [self._replace(header=self.header._replace(shape=level.header.shape), image=level) for level in levels]


def check_local(path: str, within: tuple[str, ...] = (), overviews: bool = False) -> None:
    """Refuse a file that would send GDAL to the network, or to a pipe.

    `within` are the files that led to it. `overviews` says that they will be read, as a VRT does with its sources.
    """
    head = file_head(path)
    others = [name for name in gdal_sidecars(path) if name.endswith(".msk") or not os.path.isfile(name)]
    if within or overviews:
        others += filter(os.path.exists, (f"{path}.ovr", f"{path}.OVR"))
    if is_vrt(head):
        if os.path.realpath(path) in within:
            raise InputError("it is a VRT that is its own source")
        address = _ADDRESS.search(_REMARKS.sub(b"", file_bytes(path)))
        if address:
            raise InputError(f"it reads from {os.fsdecode(address[0])}, and only local files are read")
        others += vrt_sources(path)
    elif within and _SERVICE.search(head.partition(b"\0")[0]):
        raise InputError("it describes a web service or a catalogue, and only local files are read")
    for other in dict.fromkeys(others):
        try:
            check_local(other, (*within, os.path.realpath(path)))
        except InputError as error:
            raise InputError(f"it reads {other}: {error}") from error
