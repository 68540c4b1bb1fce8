"""Read and check a pyradiomics parameter file, and list the columns that it gives."""

import json
import logging
import math
import os
import reprlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field, fields, replace
from itertools import product
from numbers import Real
from pathlib import Path
from typing import Any, NamedTuple

from texturekit._core.errors import InputError, check_whole, import_extra
from texturekit.io.images.failures import failure_reason
from texturekit.io.sources import file_fault
from texturekit.pyradiomics.names import CLASSES, ONLY_BY_NAME, WITHDRAWN

log = logging.getLogger("texturekit")

IMAGE_TYPES = ("Original", "LoG", "Wavelet", "Square", "SquareRoot", "Logarithm", "Exponential", "Gradient")
_INTERPOLATORS = (
    "sitkNearestNeighbor",
    "sitkLinear",
    "sitkBSpline",
    "sitkGaussian",
    "sitkLabelGaussian",
    "sitkHammingWindowedSinc",
    "sitkCosineWindowedSinc",
    "sitkWelchWindowedSinc",
    "sitkLanczosWindowedSinc",
    "sitkBlackmanWindowedSinc",
)
_LACKING = {
    "LBP2D": "the image type LBP2D",
    "LBP3D": "the image type LBP3D",
    "voxelSetting": "voxelSetting, which is for voxel-based maps,",
}
_INERT = (  # these change no value, as the image types that read them are refused
    "additionalInfo",
    "lbp2DRadius",
    "lbp2DSamples",
    "lbp2DMethod",
    "lbp3DLevels",
    "lbp3DIcosphereRadius",
    "lbp3DIcosphereSubdivision",
)
_MOST_FILE_BYTES = 2**20
_MOST_DISTANCE = 32  # which has 12,289 directions
_MOST_WAVELET_LEVELS = 32
_MOST_WHOLE = 2**32 - 1

Check = Callable[[str, Any], Any]


def _number(name: str, value: Any) -> float:
    """Check a number. A whole one stays whole, since a sigma of 1 and one of 1.0 name different columns."""
    if isinstance(value, bool) or not isinstance(value, Real) or not -math.inf <= float(value) <= math.inf:
        raise InputError(f"{name} must be a number, not {reprlib.repr(value)}")
    return value if isinstance(value, int) else float(value)


def _positive(name: str, value: Any) -> float:
    number = _number(name, value)
    if not 0 < number < math.inf:
        raise InputError(f"{name} must be above 0 and finite, not {number}")
    return number


def _size(name: str, value: Any) -> float:
    return _number(name, value) and _positive(name, value)


def _whole(low: int, high: int = _MOST_WHOLE) -> Check:
    return lambda name, value: check_whole(name, value if isinstance(value, Real) else reprlib.repr(value), low, high)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool):
        raise InputError(f"{name} must be true or false, not {reprlib.repr(value)}")
    return value


def _choice(what: str, value: Any, choices: Collection[str]) -> str:
    if isinstance(value, str) and value in _LACKING:
        raise InputError(f"{_LACKING[value]} is not supported; leave it out")
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"unknown {what} {reprlib.repr(value)}; choose from {', '.join(choices)}")
    return value


def _one_of(*choices: str) -> Check:
    return lambda name, value: _choice(name, value, choices)


def _list_of(check: Check, least: int = 0, most: int = 100) -> Check:
    def check_all(name: str, value: Any) -> tuple[Any, ...]:
        if not isinstance(value, list | tuple) or not least <= len(value) <= most:
            raise InputError(f"{name} must be a list of {least} to {most} numbers, not {reprlib.repr(value)}")
        return tuple(check(name, each) for each in value)

    return check_all


def _interpolator(name: str, value: Any) -> str:
    if isinstance(value, int):  # as SimpleITK 1 numbered them
        return _INTERPOLATORS[check_whole(name, value, 1, len(_INTERPOLATORS)) - 1]
    return _choice(name, value, _INTERPOLATORS)


def _wavelet(name: str, value: Any) -> str:
    import pywt

    return _choice(name, value, pywt.wavelist(kind="discrete"))


def _setting(default: Any, check: Check, per_type: bool = False) -> Any:
    """Declare a setting. One that is `per_type` may differ between image types; the others act before any filter."""
    return field(default=default, metadata={"check": check, "per_type": per_type})


@dataclass(frozen=True)
class Setting:
    """The `setting` section, under pyradiomics' own names and with its defaults."""

    label: int = _setting(1, _whole(1))
    label_channel: int = _setting(0, _whole(0))
    correctMask: bool = _setting(False, _flag)
    geometryTolerance: float = _setting(1e-6, _positive)
    minimumROIDimensions: int = _setting(2, _whole(1, 3))
    minimumROISize: int = _setting(0, _whole(1))
    normalize: bool = _setting(False, _flag)
    normalizeScale: float = _setting(1, _positive)
    removeOutliers: float | None = _setting(None, _positive)
    resampledPixelSpacing: tuple[float, ...] | None = _setting(None, _list_of(_size, 2, 3))
    interpolator: str | None = _setting("sitkBSpline", _interpolator)
    padDistance: int = _setting(5, _whole(0))
    preCrop: bool = _setting(False, _flag)
    resegmentRange: tuple[float, ...] | None = _setting(None, _list_of(_number, 1, 2))
    resegmentMode: str = _setting("absolute", _one_of("absolute", "relative", "sigma"))
    resegmentShape: bool = _setting(False, _flag)
    binWidth: float = _setting(25, _positive, per_type=True)
    binCount: int | None = _setting(None, _whole(1), per_type=True)
    force2D: bool = _setting(False, _flag, per_type=True)
    force2Ddimension: int = _setting(0, _whole(0, 2), per_type=True)
    distances: tuple[int, ...] = _setting((1,), _list_of(_whole(1, _MOST_DISTANCE), 1), per_type=True)
    symmetricalGLCM: bool = _setting(True, _flag, per_type=True)
    weightingNorm: str | None = _setting(
        None, _one_of("manhattan", "euclidean", "infinity", "no_weighting"), per_type=True
    )
    gldm_a: int = _setting(0, _whole(0), per_type=True)
    voxelArrayShift: int = _setting(0, _whole(-_MOST_WHOLE), per_type=True)
    sigma: tuple[float, ...] = _setting((), _list_of(_positive), per_type=True)
    wavelet: str = _setting("coif1", _wavelet, per_type=True)
    level: int = _setting(1, _whole(1, _MOST_WAVELET_LEVELS), per_type=True)
    start_level: int = _setting(0, _whole(0, _MOST_WAVELET_LEVELS), per_type=True)
    gradientUseSpacing: bool = _setting(True, _flag, per_type=True)

    def texture_axes(self, ndim: int) -> list[int]:
        """Return the array's axes along which voxels are neighbours."""
        return [axis for axis in range(ndim) if not (self.force2D and axis == self.force2Ddimension)]


_SETTINGS = {each.name: each for each in fields(Setting)}


class ImageType(NamedTuple):
    """An entry of the `imageType` section, with the settings that hold for it."""

    name: str
    setting: Setting

    def prefixes(self, ndim: int) -> list[str]:
        """Return how the columns of each of its images start."""
        if self.name == "LoG":
            return [f"log-sigma-{str(sigma).replace('.', '-')}-mm-3D" for sigma in self.setting.sigma]
        if self.name != "Wavelet":
            return [self.name.lower()]
        smooth, *details = map("".join, product("LH", repeat=len(self.setting.texture_axes(ndim))))
        levels = ["wavelet", *(f"wavelet{level}" for level in range(2, self.setting.level + 1))]
        return [f"{level}-{band}" for level in levels for band in details] + [f"{levels[-1]}-{smooth}"]


@dataclass(frozen=True)
class Parameters:
    """A checked parameter file. `classes` holds the chosen features of each class, in the file's order."""

    setting: Setting
    image_types: tuple[ImageType, ...]
    classes: dict[str, tuple[str, ...]]

    @property
    def intensity_classes(self) -> dict[str, tuple[str, ...]]:
        """The classes that are measured on each image type."""
        return {name: features for name, features in self.classes.items() if name not in ("shape", "shape2D")}

    def shape_classes(self, ndim: int) -> dict[str, tuple[str, ...]]:
        """Return the shape classes that apply to an image with so many axes."""
        # Pyradiomics gives no shape2D for planes along a volume's middle axis.
        has_planes = self.setting.force2D and self.setting.force2Ddimension != 1
        applies = {"shape": ndim == 3, "shape2D": ndim == 2 or has_planes}
        return {name: self.classes[name] for name in applies if applies[name] and name in self.classes}

    def names(self, ndim: int) -> tuple[str, ...]:
        """Return the columns for an image with so many axes."""
        blocks = [("original", self.shape_classes(ndim))]
        blocks += [(prefix, self.intensity_classes) for each in self.image_types for prefix in each.prefixes(ndim)]
        return tuple(
            f"{prefix}_{name}_{feature}" for prefix, classes in blocks for name in classes for feature in classes[name]
        )


def load_parameters(given: str | os.PathLike[str] | Mapping[str, Any]) -> Parameters:
    """Return the parameters in a YAML or JSON file, or in a dict of the same form."""
    if isinstance(given, Mapping):
        return _parameters(given)
    if not isinstance(given, str | os.PathLike):
        raise InputError(f"pyradiomics must be the path of a parameter file, or a dict, not {reprlib.repr(given)}")
    try:
        return _parameters(_read(Path(given)))
    except InputError as error:
        raise InputError(f"{os.fspath(given)}: {error}") from error


def _read(path: Path) -> Any:
    yaml = import_extra("ruamel.yaml", "medical")
    if fault := file_fault(str(path)):
        raise InputError(fault)
    try:
        if path.stat().st_size > _MOST_FILE_BYTES:
            raise InputError("it is too large to be a parameter file")
        content = path.read_bytes()
    except OSError as error:
        raise InputError(failure_reason(error)) from error
    try:
        if path.suffix.lower() == ".json":
            return json.loads(content)
        return yaml.YAML(typ="safe", pure=True).load(content)  # YAML 1.2, as pyradiomics reads it: 010 is ten
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"it is not plain YAML or JSON: {' '.join(str(error).split())}") from error


def _section(what: str, content: Any, keys: Collection[str]) -> dict[str, Any]:
    """Return a mapping whose keys are all known. An empty entry is an empty mapping."""
    if content is not None and not isinstance(content, Mapping):
        raise InputError(f"each {what} must be given as 'name: value', not as {reprlib.repr(content)}")
    return {_choice(what, key, keys): value for key, value in (content or {}).items()}


def _parameters(content: Any) -> Parameters:
    if content is None:
        raise InputError("it is empty; for pyradiomics' defaults, write 'setting: {}'")
    sections = _section("section", content, ("setting", "imageType", "featureClass"))
    setting = Setting(**_settings(sections.get("setting")))
    image_types = _section("image type", sections.get("imageType"), IMAGE_TYPES) or {"Original": None}
    chosen = _section("feature class", sections.get("featureClass"), CLASSES) or dict.fromkeys(CLASSES)
    classes = {name: features for name, listed in chosen.items() if (features := _features(name, listed))}
    parameters = Parameters(setting, tuple(_image_type(*entry, setting) for entry in image_types.items()), classes)
    if not (parameters.names(2) or parameters.names(3)):
        raise InputError("these parameters give no feature")
    return parameters


def _settings(content: Any) -> dict[str, Any]:
    given = _section("setting", content, (*_SETTINGS, *_INERT))
    checked = {}
    for name, value in given.items():
        if name in _INERT:
            continue
        if value is not None:
            checked[name] = _SETTINGS[name].metadata["check"](name, value)
        else:  # an empty interpolator turns resampling off
            checked[name] = None if name == "interpolator" else _SETTINGS[name].default
    return checked


def _image_type(name: str, content: Any, setting: Setting) -> ImageType:
    custom = _settings(content)
    for key, value in custom.items():
        if _SETTINGS[key].metadata["per_type"] or value == getattr(setting, key):
            continue
        if key == "label":
            raise InputError(f"a label of its own for the image type {name} is not supported; move it to 'setting'")
        log.warning("%s has no effect under the image type %s, as in pyradiomics; it belongs in 'setting'", key, name)
    own = replace(setting, **custom)
    if name == "LoG" and not own.sigma:
        log.warning("the image type LoG has no sigma, so it gives no columns, as in pyradiomics")
    return ImageType(name, replace(own, sigma=tuple({str(sigma): sigma for sigma in own.sigma}.values())))


def _features(name: str, listed: Any) -> tuple[str, ...]:
    if listed is not None and not isinstance(listed, list | tuple):
        raise InputError(f"the features of {name} must be a list, or empty for all, not {reprlib.repr(listed)}")
    if not listed:
        return tuple(feature for feature in CLASSES[name] if feature not in ONLY_BY_NAME)
    withdrawn = WITHDRAWN.get(name, ())
    features = dict.fromkeys(_choice(f"{name} feature", each, CLASSES[name] + withdrawn) for each in listed)
    if dropped := [feature for feature in features if feature in withdrawn]:
        log.warning("as in pyradiomics, there is no column for %s's %s", name, ", ".join(dropped))
    return tuple(feature for feature in features if feature not in withdrawn)
