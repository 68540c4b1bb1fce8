"""What a microscope or a slide scanner recorded in a TIFF: channel names, pixel sizes and ImageJ's calibration."""

import math
import re
from contextlib import suppress
from html import unescape
from typing import Any, NamedTuple
from xml.etree import ElementTree

from texturekit.image.grid import UNKNOWN_GRID, Grid, rounded_spacing
from texturekit.io.images.stored import Calibration

_MICROMETRES = {"m": 1e6, "inch": 25400, "cm": 1e4, "mm": 1e3, "µm": 1, "nm": 1e-3, "Å": 1e-4, "pm": 1e-6}
_SPELLINGS = {
    **dict.fromkeys(("um", "μm", "\\u00b5m", "\\u03bcm", "micron", "micrometer", "micrometre"), "µm"),
    **dict.fromkeys(("a", "å", "\\u00c5", "\\u212b", "angstrom"), "Å"),
    **dict.fromkeys(("nanometer", "nanometre"), "nm"),
    **dict.fromkeys(("millimeter", "millimetre"), "mm"),
    **dict.fromkeys(("centimeter", "centimetre"), "cm"),
    **dict.fromkeys(("meter", "metre"), "m"),
    **dict.fromkeys(("in", "inche"), "inch"),
}
_RESOLUTION_UNITS = {1: math.inf, 2: 25400, 3: 1e4, 4: 1e3, 5: 1}  # in µm, by TIFF's codes: none, inch, cm, mm, µm
# In µm, which is 2,540 dpi. Coarser resolution tags mostly say how large to print or show a picture.
_LARGEST_TRUSTED_PIXEL = 10

# ImageJ's numbers for its calibration functions. 0 to 3 are the polynomials of degree 1 to 4.
_POLYNOMIALS = range(4)
_OTHER_FUNCTIONS = {
    4: "Exponential",
    5: "Power",
    6: "Log",
    7: "Rodbard",
    8: "Gamma Variate",
    9: "y = a+b*ln(x-c)",
    10: "Rodbard (NIH Image)",
    11: "Exponential with Offset",
    12: "Gaussian",
    13: "Exponential Recovery",
    21: "Uncalibrated OD",
}


class Acquisition(NamedTuple):
    """The channel names and the voxel size that a microscope recorded.

    `sizes` are those of a voxel along z, y and x, in `unit`. 0 is not known.
    """

    names: tuple[str, ...] = ()
    sizes: tuple[float, ...] = (0, 0, 0)
    unit: str = ""

    def in_micrometres(self) -> "Acquisition":
        if self.unit not in _MICROMETRES:
            return self
        return Acquisition(self.names, tuple(size * _MICROMETRES[self.unit] for size in self.sizes), "µm")

    def grid(self, axes: int) -> Grid:
        sizes = self.sizes[-axes:]
        if not all(0 < size < math.inf for size in sizes):
            return UNKNOWN_GRID
        return Grid(rounded_spacing(sizes), unit=self.unit if self.unit in _MICROMETRES else "")


def acquisition(tiff: Any, series: Any, stored_values: bool) -> Acquisition:
    """Read a microscope's metadata. Malformed metadata gives nothing, as the pixels can still be measured.

    Under the rule `stored_values`, only OME, ImageJ and LSM files give sizes, and those are not converted.
    """
    found = Acquisition()
    with suppress(ElementTree.ParseError, ValueError, TypeError, KeyError, IndexError, ZeroDivisionError):
        found = _stack(tiff, series, stored_values)
        if stored_values:
            return found
        if not any(found.sizes):
            return _flat(tiff, series.keyframe)._replace(names=found.names)
        # Scans and photographs pass through ImageJ and OME too. They keep their millimetres or inches.
        is_slide = series.is_pyramidal and "Z" not in series.axes
        if is_slide or _MICROMETRES.get(found.unit, 1) < _MICROMETRES["mm"]:
            found = found.in_micrometres()
    return found


def _unit(spelling: object) -> str:
    name = str(spelling).strip().lower().removesuffix("s")
    return _SPELLINGS.get(name, name)


def _ratio(unit: str, other: str) -> float:
    """Return how many of the `other` unit make one `unit`, or 1 if either is unknown."""
    return _MICROMETRES[unit] / _MICROMETRES[other] if unit in _MICROMETRES and other in _MICROMETRES else 1


def _stack(tiff: Any, series: Any, stored_values: bool) -> Acquisition:
    """Read the formats that can hold channels and slices."""
    channels = series.shape[series.axes.index("C")] if "C" in series.axes else 1
    if series.kind == "ome":
        return _ome(tiff.ome_metadata, tiff.series.index(series))
    if tiff.is_imagej:
        return _imagej(tiff.imagej_metadata, series.keyframe, channels, stored_values)
    if series.kind == "lsm":
        return _lsm(tiff.lsm_metadata)
    if series.kind == "qpi":
        return _qptiff(series.pages[:channels])
    return Acquisition()


def _ome(xml: str, position: int) -> Acquisition:
    pixels = ElementTree.fromstring(xml).findall("{*}Image/{*}Pixels")[position]
    names = tuple(channel.get("Name") or channel.get("Fluor") or "" for channel in pixels.findall("{*}Channel"))
    units = [_unit(pixels.get(f"PhysicalSize{axis}Unit", "µm")) for axis in "ZYX"]
    sizes = [float(pixels.get(f"PhysicalSize{axis}", 0)) for axis in "ZYX"]
    in_unit_of_x = tuple(size * _ratio(unit, units[-1]) for size, unit in zip(sizes, units, strict=True))
    return Acquisition(names, in_unit_of_x, units[-1])


def _imagej(metadata: dict[str, Any], page: Any, channels: int, stored_values: bool) -> Acquisition:
    labels = metadata.get("Labels", ())
    names = tuple(label.partition("\n")[0] for label in labels[:channels]) if channels > 1 else ()
    if "unit" not in metadata and "spacing" not in metadata:
        return Acquisition(names)
    unit = _unit(metadata.get("unit", ""))
    across, down = page.resolution  # pixels to one unit
    depth = float(metadata.get("spacing", 1))
    height = 1 / down
    if not stored_values:
        depth *= _ratio(_unit(metadata.get("zunit", unit)), unit)
        height *= _ratio(_unit(metadata.get("yunit", unit)), unit)
    return Acquisition(names, (depth, height, 1 / across), unit)


def _lsm(metadata: dict[str, Any]) -> Acquisition:
    colours = metadata.get("ChannelColors")
    names = tuple(colours["ColorNames"]) if isinstance(colours, dict) else ()
    return Acquisition(names, tuple(metadata[f"VoxelSize{axis}"] for axis in "ZYX"), "m").in_micrometres()


def _qptiff(pages: Any) -> Acquisition:
    """Read a QPTIFF's channel names. Each channel's page names its stain, or at least its filter."""
    names = []
    for page in pages:
        text = page.aspage().description
        match = re.search("<Biomarker>([^<]+)<", text) or re.search("<Name>([^<]+)<", text)
        names.append(unescape(match[1]).strip() if match else "")
    return Acquisition(tuple(names))


def _flat(tiff: Any, page: Any) -> Acquisition:
    """Read the pixel size of a slide or an electron micrograph, or else resolution tags that can be trusted."""
    aperio = page.is_svs and re.search(r"\|\s*MPP\s*=\s*([\d.,]+)", page.description)
    if aperio:
        size = float(aperio[1].replace(",", "."))  # some scanners write their country's decimal comma
        return _pixel(size, size, "µm")
    if page.is_fei:
        scan = tiff.fei_metadata["Scan"]
        return _pixel(scan["PixelHeight"], scan["PixelWidth"], "m")
    if page.is_sem:  # Zeiss
        _, size, unit = tiff.sem_metadata["ap_image_pixel_size"]
        return _pixel(size, size, _unit(unit))
    length = _RESOLUTION_UNITS[page.resolutionunit]
    across, down = (pixels / length for pixels in page.resolution)
    is_trusted = min(across, down) * _LARGEST_TRUSTED_PIXEL >= 1 or page.is_ndpi
    return _pixel(1 / down, 1 / across, "µm") if is_trusted else Acquisition()


def _pixel(height: float, width: float, unit: str) -> Acquisition:
    return Acquisition((), (0, float(height), float(width)), unit).in_micrometres()


def imagej_calibration(tiff: Any, page: Any, band_count: int) -> Calibration | None:
    """Return the function of ImageJ's Analyze > Calibrate. ImageJ applies it only to grey images of 8 or 16 bits."""
    if not page.is_imagej or page.dtype.kind != "u" or page.samplesperpixel != 1:
        return None
    metadata = tiff.imagej_metadata
    function = metadata.get("cf")
    if function in _OTHER_FUNCTIONS:
        advice = "in ImageJ, choose Image > Type > 32-bit to apply it, and save that"
        return Calibration(refusal=f"its ImageJ calibration, {_OTHER_FUNCTIONS[function]}, is not read; {advice}")
    if function not in _POLYNOMIALS or "c0" not in metadata:
        return None
    coefficients = tuple(metadata.get(f"c{power}") for power in range(int(function) + 2))
    if not all(isinstance(number, int | float) and math.isfinite(number) for number in coefficients):
        return Calibration(refusal="its ImageJ calibration lacks a coefficient")
    return Calibration((coefficients,) * band_count, clips_at_zero=metadata.get("zeroclip") is True)
