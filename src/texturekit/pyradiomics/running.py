"""Measure sources as a parameter file says, with the runner's threads, cache and journal."""

import logging
import math
import re
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, cast

import numpy as np

from texturekit._core.columns import Column, listed
from texturekit._core.errors import InputError
from texturekit._core.parallel import ordered_map
from texturekit.dataset.running.measuring import Measured, Measuring, mask_value_of
from texturekit.dataset.running.pieces import Origin
from texturekit.dataset.running.runner import Rows, Runner, SourceList, source_name
from texturekit.dataset.running.work import Item, Work
from texturekit.features.request import Request, checked_options
from texturekit.features.settings import Settings
from texturekit.image.channels import GREY
from texturekit.image.grid import Box, whole_box
from texturekit.image.image import Form, bounding_box, make_image
from texturekit.io.labels.regions import Regions, load_regions
from texturekit.io.rasters import Raster
from texturekit.io.sources import Source
from texturekit.io.tables.table import plain_name
from texturekit.pyradiomics.classes import Layout, measure_classes
from texturekit.pyradiomics.image_types import filtered_boxes
from texturekit.pyradiomics.parameters import Parameters, load_parameters
from texturekit.pyradiomics.preparing import UnfitRegion, matched, normalised, prepare
from texturekit.pyradiomics.scans import Scan, read_mask, read_scan, simple_itk
from texturekit.pyradiomics.shapes import shape_features

log = logging.getLogger("texturekit")

_READING_OPTIONS = {"band", "mask_value", "volume", "voxel_size", "channel_axis"}
_EMPTY_CELLS = "some features are empty, as in pyradiomics: the image is too small for a sigma, or the mask too sparse"
_NOT_FINITE = "its NaN and infinite voxels are taken as 0, as pyradiomics reads them from a NIfTI file"


def with_pyradiomics(runner: Runner, given: Any, features: Any, options: Mapping[str, Any]) -> Runner:
    """Return a runner that measures by a parameter file. Our own options of measuring are refused."""
    checked_options(options)
    given_options = {"features": features, **options}
    ours = [name for name, value in given_options.items() if value is not None and name not in _READING_OPTIONS]
    if ours:
        raise InputError(f"{listed(ours)} cannot go with pyradiomics, whose parameters say what to measure")
    simple_itk()
    return _PyradiomicsRunner(**vars(runner), parameters=load_parameters(given))


def measure_region(scan: Scan, mask: Scan, parameters: Parameters) -> list[float]:
    """Return a row of features for the mask of a normalised image, in the order of `Parameters.names`."""
    scan, box, inside, outline = prepare(scan, mask, parameters.setting)
    row = []
    for name, chosen in parameters.shape_classes(inside.ndim).items():
        features = shape_features(name, outline, scan.spacing[::-1], parameters.setting.force2Ddimension)
        row += [features[feature] for feature in chosen]
    classes = parameters.intensity_classes

    def measure(layout: Layout, voxels: np.ndarray | None) -> list[float]:
        if voxels is None:
            return [math.nan] * sum(map(len, classes.values()))
        return measure_classes(voxels, layout, classes)

    for image_type in parameters.image_types if classes else ():
        layout = Layout(inside, scan.spacing, image_type.setting)
        for values in ordered_map(partial(measure, layout), filtered_boxes(image_type, scan, box)):
            row += values
    return row


@dataclass(frozen=True)
class _Translating(Measuring):
    """Measure each source's mask, or each of its regions. An item's argument is its `Label_channel`, as text."""

    parameters: Parameters = field(kw_only=True)

    def fingerprint(self) -> str:
        return repr((self.request, self.parameters))

    def compute_batch(self, items: list[Item]) -> list[Any]:
        return Work.compute_batch(self, items)

    def compute(self, source: Source, argument: str) -> Measured:
        if source.fault:
            raise InputError(source.fault)
        raster = Raster(source.item, self.request.reading)
        scan = read_scan(source.item, raster)
        if not self.parameters.names(scan.voxels.ndim):
            raise InputError(f"the parameters give no feature for an image with {scan.voxels.ndim} axes")
        mask = self._mask(source, raster, scan, argument)
        regions = None if source.regions is None else load_regions(source.regions, raster)
        is_missing = ~np.isfinite(scan.voxels)
        if is_missing.any():  # ITK reads these as 0 from a NIfTI file
            scan = scan.holding(np.where(is_missing, 0, scan.voxels))
        small = self._thumbnail(scan, mask if regions is None else None, raster.shape)
        scan = normalised(scan, self.parameters.setting)
        notices = [_NOT_FINITE] if is_missing.any() else []
        if regions is None:
            origins = [Origin(size=_size(mask))]
            rows = [measure_region(scan, mask, self.parameters)]
        else:
            inside = matched(mask, scan, self.parameters.setting)
            measured = ordered_map(partial(self._region, scan, inside, regions), range(len(regions)))
            origins, rows, reasons = map(list, zip(*measured, strict=True))
            unfit = [reason for reason in reasons if reason]
            if unfit:
                notices.append(f"{len(unfit):,} of its regions got an empty row, such as {unfit[0]}")
            if regions.left_out:
                notices.append(regions.left_out)
        if not notices and np.isnan(rows).any():
            notices.append(_EMPTY_CELLS)
        form = Form(scan.voxels.shape, "", GREY, raster.grid.value_unit)
        return Measured(np.array(rows), origins, form, small, tuple(notices))

    def _mask(self, source: Source, raster: Raster, scan: Scan, channel: str) -> Scan:
        value = mask_value_of(source, self.request)
        if source.mask is None:
            return scan.holding(np.ones(scan.voxels.shape, bool))
        whole = re.fullmatch(r"(\d{1,9})(\.0*)?", channel)
        if channel and not whole:
            raise InputError(f"its Label_channel must be a whole number from 0, not {channel!r}")
        setting = self.parameters.setting
        layer = int(whole[1]) if whole else setting.label_channel
        return read_mask(source.mask, raster, scan, source.item, value, setting.label, layer)

    def _thumbnail(self, scan: Scan, mask: Scan | None, shape: tuple[int, ...]) -> np.ndarray | None:
        if not self.thumbnails:
            return None
        is_on_grid = mask is not None and mask.voxels.shape == scan.voxels.shape
        inside = mask.voxels.reshape(shape) if mask and is_on_grid else np.ones(shape, bool)
        box: Box = bounding_box(inside) or whole_box(shape)
        return self.thumbnail(make_image(scan.voxels.reshape(shape)[box], inside[box], GREY))

    def _region(
        self, scan: Scan, allowed: np.ndarray, regions: Regions, position: int
    ) -> tuple[Origin, Sequence[float], str]:
        """Return a region's origin and row. One that pyradiomics refuses gets an empty row, and the reason."""
        box, marks = regions.cut(position)
        inside = np.zeros(allowed.shape, bool)
        inside.reshape(inside.shape[-len(box) :])[box] = marks  # a volume of one slice has flat regions
        inside &= allowed
        mask = scan.holding(inside)
        number = int(regions.numbers[position])
        origin = Origin(number, regions.names.get(number, ""), regions.classes.get(number, ""), size=_size(mask))
        try:
            return origin, measure_region(scan, mask, self.parameters), ""
        except UnfitRegion as error:
            empty = [math.nan] * len(self.parameters.names(inside.ndim))
            return origin, empty, f"{origin.name or number}: {error}"


def _label_channel(source: Source) -> str:
    notes = {plain_name(name): cell for name, cell in (source.notes or {}).items()}
    return notes.get("labelchannel", "").strip()


def _size(mask: Scan) -> float:
    return float(np.count_nonzero(mask.voxels) * mask.spacing.prod())


class _Header(NamedTuple):
    """A table's columns. That is all that a table needs of `Settings`."""

    names: tuple[str, ...]

    @property
    def columns(self) -> tuple[Column, ...]:
        return tuple(map(Column, self.names))


@dataclass(frozen=True)
class _PyradiomicsRunner(Runner):
    parameters: Parameters = field(kw_only=True)

    def measure(
        self, sources: SourceList, request: Request, thumbnails: bool = False, *_: Any, **__: Any
    ) -> Generator[Rows, None, None]:
        """Yield each source's rows. The first image settles whether the columns are those of volumes."""
        listed_sources = list(sources)
        channels = list(map(_label_channel, listed_sources))
        work = _Translating(request, thumbnails=thumbnails, parameters=self.parameters)
        header = None
        with closing(self.run(work, listed_sources, channels)) as results:
            for position, measured in results:
                assert isinstance(measured, Measured)
                source = listed_sources[position]
                name = source_name(source, position)
                ndim = len(measured.form.shape)
                if header is None:
                    header = _Header(self.parameters.names(ndim))
                    self._name_lost_classes(ndim)
                elif self.parameters.names(ndim) != header.names:
                    self.fail(name, f"it has {ndim} axes, unlike the images before it; measure the two kinds apart")
                    continue
                for notice in measured.notices:
                    log.warning("%s: %s", name, notice)
                values, origins, form, thumbnail = measured[:4]
                yield Rows(position, source, cast(Settings, header), values, origins, form, thumbnail)

    def _name_lost_classes(self, ndim: int) -> None:
        """Warn if the file asks for shape, and gets none."""
        asked = [name for name in ("shape", "shape2D") if name in self.parameters.classes]
        if asked and not self.parameters.shape_classes(ndim):
            log.warning("as in pyradiomics, %s gives no columns for these images with %d axes", listed(asked), ndim)
