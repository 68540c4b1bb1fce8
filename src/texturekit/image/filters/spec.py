"""What each filter is, and the text that names it, such as `log:sigma=1.5`. The command line loads this, so no NumPy.

References
----------
A. Depeursinge et al. (2020). Standardised convolutional filtering for radiomics. arXiv:2006.05470.
"""

import math
import re
from collections.abc import Callable, Collection, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from difflib import get_close_matches
from functools import partial
from itertools import product
from typing import Any, ClassVar

from texturekit._core.errors import InputError

Spacing = Sequence[float] | None
"""The size of a voxel along each of the array's axes. With None, lengths are in pixels."""

PADDINGS = ("mirror", "zero", "nearest", "periodic")
LAWS_KERNELS = {
    "L3": (1, 2, 1),
    "E3": (-1, 0, 1),
    "S3": (-1, 2, -1),
    "L5": (1, 4, 6, 4, 1),
    "E5": (-1, -2, 0, 2, 1),
    "S5": (-1, 0, 2, 0, -1),
    "W5": (-1, 2, 0, -2, 1),
    "R5": (1, -4, 6, -4, 1),
}
MAX_REACH = 256  # voxels from a kernel's centre to its edge; more is nearly always a length in the wrong unit
MAX_LEVEL = 8  # of a wavelet, whose reach doubles with each level
_LEAST_SIGMA = 0.25  # in voxels; a narrower Gaussian has no weight outside its centre
_LEAST_STEP = 1.0  # in degrees
_GABOR_SIGMAS = 5  # where the envelope is cut off; it has fallen to 4 millionths there


def _choice(what: str, choices: Collection[str], text: str) -> str:
    if text in choices:
        return text
    close = get_close_matches(text.lower(), choices, n=1, cutoff=0.5)
    hint = f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"
    raise InputError(f"unknown {what} {text!r}; {hint}")


def _number(key: str, text: str) -> float:
    try:
        number = float(text)
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{key} must be a number, not {text!r}")
    return number


def _positive(key: str, text: str) -> float:
    number = _number(key, text)
    if number <= 0:
        raise InputError(f"{key} must be above 0, not {text}")
    return number


def _whole(low: int, high: int, key: str, text: str) -> int:
    number = _number(key, text)
    if not (number.is_integer() and low <= number <= high):
        raise InputError(f"{key} must be a whole number from {low} to {high}, not {text}")
    return int(number)


def _padding(key: str, text: str) -> str:
    return _choice(key, PADDINGS, text)


def _laws_kernels(key: str, text: str) -> str:
    if not re.fullmatch(f"({'|'.join(LAWS_KERNELS)}){{2,3}}", text.upper()):
        raise InputError(f"{key} must be one of {', '.join(LAWS_KERNELS)} for each axis, as in L5E5, not {text!r}")
    return text.upper()


def _band(key: str, text: str) -> str | None:
    if text == "all":
        return None
    if not re.fullmatch("[LH]{2,3}", text.upper()):
        raise InputError(f"{key} must be all, or L or H for each axis, as in LH, not {text!r}")
    return text.upper()


def _wavelet_name(key: str, text: str) -> str:
    import pywt

    return _choice("wavelet", pywt.wavelist(kind="discrete"), text)


def _key(read: Callable[[str, str], Any], default: Any = MISSING) -> Any:
    """Declare a key that takes a value, with the function that reads and checks its text. Other fields are flags."""
    return field(default=default, metadata={"read": read})


@dataclass(frozen=True, kw_only=True)
class Filter:
    """A filter with its settings. A `planar` one filters each slice of a volume on its own."""

    kind: ClassVar[str]
    has_lengths: ClassVar[bool] = False  # whether the voxel size changes its kernel

    padding: str = _key(_padding, "mirror")
    planar: bool = False

    @classmethod
    def keys(cls) -> dict[str, Any]:
        """Return the fields that a spec may set, by name: its own first, then those that all filters share."""
        declared = fields(cls)
        shared = len(fields(Filter))
        return {key.name: key for key in declared[shared:] + declared[:shared]}

    @property
    def spec(self) -> str:
        """The one text that names this filter. It leaves out the defaults."""
        parts = []
        for name, key in self.keys().items():
            value = getattr(self, name)
            if value != key.default:
                parts.append(name if value is True else f"{name}={_value_text(value)}")
        return f"{self.kind}:{','.join(parts)}" if parts else self.kind

    @property
    def tag(self) -> str:
        """The spec in a form that suits a column's name, such as `log_sigma-1.5`."""
        return self.spec.replace(":", "_").replace(",", "_").replace("=", "-")

    def n_axes(self, ndim: int) -> int:
        """Return along how many of an image's last axes it filters."""
        return 2 if self.planar else ndim

    def views(self, ndim: int) -> tuple["Filter", ...]:
        """Return the filters that this one stands for, each with one response."""
        return (self,)

    def check(self, ndim: int, spacing: Spacing) -> None:
        """Refuse an image that the filter does not suit."""
        try:
            self._check(ndim, self.voxel(ndim, spacing))
            reach = max(self.radii(ndim, spacing))
            if reach > MAX_REACH:
                raise InputError(f"its kernel reaches more than the limit of {MAX_REACH} voxels; make it smaller")
        except InputError as error:
            raise InputError(f"filter {self.spec}: {error}") from None

    def reach(self, ndim: int, spacing: Spacing) -> tuple[int, ...] | None:
        """Return the margin that a box needs along each array axis, in voxels; None if it needs the whole image."""
        return None if self.padding == "periodic" else self.radii(ndim, spacing)

    def radii(self, ndim: int, spacing: Spacing) -> tuple[int, ...]:
        """Return how many voxels the kernel spans on either side of its centre, along each array axis."""
        sides = self.voxel(ndim, spacing)
        # The cap keeps an absurd length finite, for `check` to refuse.
        radii = tuple(int(min(self._radius(side), MAX_REACH + 1)) for side in sides)
        return (0,) * (ndim - len(sides)) + radii

    def voxel(self, ndim: int, spacing: Spacing) -> tuple[float, ...]:
        """Return the voxel's sides along the axes that it filters."""
        return tuple((1.0,) * ndim if spacing is None else spacing)[-self.n_axes(ndim) :]

    def _radius(self, side: float) -> float:
        return 0

    def _check(self, ndim: int, sides: tuple[float, ...]) -> None:
        pass

    def _check_axes(self, key: str, named: int, ndim: int) -> None:
        needed = self.n_axes(ndim)
        if named != needed:
            hint = ", or add planar to filter each slice" if needed == 3 else ""
            raise InputError(f"{key} names {named} axes, but it filters along {needed}; name {needed}{hint}")


@dataclass(frozen=True, kw_only=True)
class Original(Filter):
    """The image itself."""

    kind = "original"

    @classmethod
    def keys(cls) -> dict[str, Any]:
        return {}


@dataclass(frozen=True, kw_only=True)
class Mean(Filter):
    """The mean of a square or cube that is `size` voxels wide."""

    kind = "mean"

    size: int = _key(partial(_whole, 1, 2 * MAX_REACH + 1))

    def __post_init__(self) -> None:
        if self.size % 2 == 0:
            raise InputError(f"size must be odd, so that the window has a centre, not {self.size}")

    def _radius(self, side: float) -> float:
        return self.size // 2


@dataclass(frozen=True, kw_only=True)
class LaplacianOfGaussian(Filter):
    """The Laplacian of a Gaussian that is cut off at `truncate` times `sigma`."""

    kind = "log"
    has_lengths = True

    sigma: float = _key(_positive)
    truncate: float = _key(_positive, 4.0)

    def _radius(self, side: float) -> float:
        return self.truncate * self.sigma / side + 0.5

    def _check(self, ndim: int, sides: tuple[float, ...]) -> None:
        _check_sigma(self.sigma, sides)
        if self._radius(min(sides)) < 1:
            raise InputError("its kernel is cut off to a single voxel; give a larger truncate")


@dataclass(frozen=True, kw_only=True)
class Laws(Filter):
    """Laws' kernels, named in x, y, z order. `energy` is the radius of the window that averages the response's size."""

    kind = "laws"

    kernels: str = _key(_laws_kernels)
    invariant: bool = False
    energy: int | None = _key(partial(_whole, 0, MAX_REACH), None)

    @property
    def names(self) -> list[str]:
        return re.findall("..", self.kernels)

    def _radius(self, side: float) -> float:
        return max(len(LAWS_KERNELS[name]) for name in self.names) // 2 + (self.energy or 0)

    def _check(self, ndim: int, sides: tuple[float, ...]) -> None:
        self._check_axes("kernels", len(self.names), ndim)


@dataclass(frozen=True, kw_only=True)
class Gabor(Filter):
    """The modulus of a flat Gabor filter: at one angle, or averaged over angles that are `step` degrees apart.

    With `planes`, it is also averaged over a volume's three orthogonal planes.
    """

    kind = "gabor"
    has_lengths = True

    sigma: float = _key(_positive)
    wavelength: float = _key(_positive)
    gamma: float = _key(_positive, 1.0)
    angle: float | None = _key(_number, None)
    step: float | None = _key(_positive, None)
    planes: bool = False

    def __post_init__(self) -> None:
        if (self.angle is None) == (self.step is None):
            raise InputError("give either angle, for one direction, or step, for the mean over directions")
        if self.planes and self.planar:
            raise InputError("planes filters across the slices, and planar forbids that; give one of them")
        if self.step is not None and not (self.step >= _LEAST_STEP and _divides(self.step, 360)):
            raise InputError(f"step must be at least {_LEAST_STEP:g} degree and divide 360, as 22.5 and 45 do")

    @property
    def angles(self) -> list[float]:
        """The directions, in degrees. Opposite ones give the same modulus, so only one of them is listed."""
        if self.step is None:
            return [self.angle or 0.0]
        count = round(360 / self.step)
        return [360 * turn / count for turn in range(count if count % 2 else count // 2)]

    def n_axes(self, ndim: int) -> int:
        return ndim if self.planes else 2

    def _radius(self, side: float) -> float:
        return _GABOR_SIGMAS * self.sigma / min(self.gamma, 1) / side + 0.5

    def _check(self, ndim: int, sides: tuple[float, ...]) -> None:
        _check_sigma(self.sigma, sides)
        if self.planes and ndim == 2:
            raise InputError("planes needs a volume, and this image is flat")


@dataclass(frozen=True, kw_only=True)
class Wavelet(Filter):
    """A band of the undecimated wavelet transform, named in x, y, z order. With no `band`, it stands for all."""

    kind = "wavelet"

    name: str = _key(_wavelet_name)
    level: int = _key(partial(_whole, 1, MAX_LEVEL), 1)
    band: str | None = _key(_band, None)
    invariant: bool = False

    def views(self, ndim: int) -> tuple[Filter, ...]:
        if self.band is not None:
            return (self,)
        bands = ["".join(letters) for letters in product("LH", repeat=self.n_axes(ndim))]
        if self.invariant:  # LLH, LHL and HLL are rotations of each other
            bands = [band for band in bands if "HL" not in band]
        return tuple(replace(self, band=band) for band in bands)

    def _radius(self, side: float) -> float:
        import pywt

        return pywt.Wavelet(self.name).dec_len // 2 * (2**self.level - 1)

    def _check(self, ndim: int, sides: tuple[float, ...]) -> None:
        if self.band is not None:
            self._check_axes("band", len(self.band), ndim)


@dataclass(frozen=True, kw_only=True)
class Simoncelli(Filter):
    """A band of Simoncelli's isotropic wavelet. It is defined on the spectrum of the whole image."""

    kind = "simoncelli"

    level: int = _key(partial(_whole, 1, MAX_LEVEL), 1)

    def reach(self, ndim: int, spacing: Spacing) -> None:
        return None


KINDS: dict[str, type[Filter]] = {
    kind.kind: kind for kind in (Original, Mean, LaplacianOfGaussian, Laws, Gabor, Wavelet, Simoncelli)
}


def parse_filters(specs: str | Sequence[str]) -> tuple[Filter, ...]:
    """Return the filters that one spec or several name. Check all that can be checked without an image."""
    listed = specs if isinstance(specs, Sequence) and not isinstance(specs, str) else [specs]
    filters = tuple(map(parse_filter, listed))
    for position, one in enumerate(filters):
        for earlier in filters[:position]:
            if any(set(one.views(ndim)) & set(earlier.views(ndim)) for ndim in (2, 3)):
                raise InputError(f"filter {one.spec} repeats {earlier.spec}; give each filter once")
    return filters


def parse_filter(spec: object) -> Filter:
    """Return the filter that a text such as `laws:kernels=L5E5,invariant` names."""
    if not isinstance(spec, str):
        raise InputError(f"a filter is a text such as 'log:sigma=1.5', not {type(spec).__name__}")
    name, colon, settings = spec.partition(":")
    kind = KINDS[_choice("filter", KINDS, name.strip())]
    try:
        return kind(**_read_keys(kind, settings.split(",") if colon else []))
    except InputError as error:
        raise InputError(f"filter {spec!r}: {' '.join(str(error).split())}") from None


def filter_from_tag(tag: str) -> Filter:
    """Return the filter that has this `tag`."""
    name, *parts = tag.split("_")
    settings = ",".join(part.replace("-", "=", 1) for part in parts)
    return parse_filter(f"{name}:{settings}" if parts else name)


def _read_keys(kind: type[Filter], parts: list[str]) -> dict[str, Any]:
    keys = kind.keys()
    if parts and not keys:
        raise InputError(f"{kind.kind} takes no keys")
    values: dict[str, Any] = {}
    for part in parts:
        name, equals, text = map(str.strip, part.partition("="))
        if not name:
            raise InputError("a key is empty; write key=value, with one comma between keys")
        read = keys[_choice("key", keys, name)].metadata.get("read")
        if name in values:
            raise InputError(f"{name} is given twice")
        if read is None and equals:
            raise InputError(f"{name} takes no value; write it alone, or leave it out")
        if read is not None and not text:
            raise InputError(f"{name} needs a value, as in {name}=...")
        values[name] = True if read is None else read(name, text)
    missing = [name for name, key in keys.items() if key.default is MISSING and name not in values]
    if missing:
        raise InputError(f"it needs {' and '.join(missing)}, as in {kind.kind}:{missing[0]}=...")
    return values


def _value_text(value: object) -> str:
    if isinstance(value, float):
        return repr(value + 0.0).removesuffix(".0")  # adding 0 turns -0 into 0
    return str(value)


def _divides(step: float, whole: float) -> bool:
    return math.isclose(round(whole / step) * step, whole, rel_tol=1e-4)


def _check_sigma(sigma: float, sides: tuple[float, ...]) -> None:
    if sigma < _LEAST_SIGMA * min(sides):
        raise InputError(f"sigma is under {_LEAST_SIGMA} of a voxel, whose side is {min(sides):g}; give a larger one")
