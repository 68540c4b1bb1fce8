"""Channel names and pixel sizes, as OME, ImageJ, Zeiss LSM and Akoya QPTIFF files keep them."""

import re
from contextlib import suppress
from html import unescape
from typing import Any, NamedTuple
from xml.etree import ElementTree

_METRES = {"m": 1, "cm": 1e-2, "mm": 1e-3, "µm": 1e-6, "μm": 1e-6, "um": 1e-6, "nm": 1e-9, "Å": 1e-10}


class Acquisition(NamedTuple):
    """`sizes` are those of a voxel along z, y and x, in the unit that the file uses for x. 0 is not known."""

    names: tuple[str, ...] = ()
    sizes: tuple[float, ...] = (0, 0, 0)


def acquisition(tiff: Any, series: Any) -> Acquisition:
    """Nothing where the metadata is malformed: the pixels can still be measured."""
    channels = series.shape[series.axes.index("C")] if "C" in series.axes else 1
    with suppress(ElementTree.ParseError, ValueError, KeyError, IndexError, ZeroDivisionError):
        if series.kind == "ome":
            return _ome(tiff.ome_metadata, tiff.series.index(series))
        if tiff.is_imagej:
            return _imagej(tiff.imagej_metadata, series.keyframe, channels)
        if series.kind == "lsm":
            return _lsm(tiff.lsm_metadata)
        if series.kind == "qpi":
            return _qptiff(series.pages[:channels])
    return Acquisition()


def _ome(xml: str, position: int) -> Acquisition:
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[position]
    names = tuple(channel.get("Name") or channel.get("Fluor") or "" for channel in pixels.findall("{*}Channel"))
    units = [_METRES.get(pixels.get(f"PhysicalSize{axis}Unit", "µm"), 1) for axis in "ZYX"]
    sizes = [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
    return Acquisition(names, tuple(size * (unit / units[-1]) for size, unit in zip(sizes, units, strict=True)))


def _imagej(metadata: dict[str, Any], page: Any, channels: int) -> Acquisition:
    labels = metadata.get("Labels", ())
    names = tuple(label.partition("\n")[0] for label in labels[:channels]) if channels > 1 else ()
    if "unit" not in metadata and "spacing" not in metadata:
        return Acquisition(names)
    across, down = page.resolution  # pixels to one unit
    return Acquisition(names, (float(metadata.get("spacing", 1)), 1 / down, 1 / across))


def _lsm(metadata: dict[str, Any]) -> Acquisition:
    colours = metadata.get("ChannelColors")
    names = tuple(colours["ColorNames"]) if isinstance(colours, dict) else ()
    return Acquisition(names, tuple(metadata[f"VoxelSize{axis}"] / _METRES["µm"] for axis in "ZYX"))


def _qptiff(pages: Any) -> Acquisition:
    """Each channel's page names its stain, or at least its filter."""
    names = []
    for page in pages:
        text = page.aspage().description
        match = re.search("<Biomarker>([^<]+)<", text) or re.search("<Name>([^<]+)<", text)
        names.append(unescape(match[1]).strip() if match else "")
    return Acquisition(tuple(names))
