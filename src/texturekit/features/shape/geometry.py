"""IBSI's morphological features that depend on the mask alone."""

import math

import numpy as np

from texturekit.features.shape.catalogue import GEOMETRY
from texturekit.features.shape.hull import convex_hull, longest_distance
from texturekit.features.shape.mesh import Scan, mask_and_spacing, scan_mask
from texturekit.image.image import Image

_ROUNDING = 1e-12  # a variance under this share of the greatest is 0
_DUPLICATIONS = 30  # each quarters the spread of Carlson's arguments


def geometry_features(image: Image) -> tuple[float, ...]:
    """Return the features of `GEOMETRY`. They are NaN for a flat image, which has no thickness."""
    if len(image.shape) == 2:
        return (math.nan,) * len(GEOMETRY)
    mask, spacing = mask_and_spacing(image)
    scan = scan_mask(mask)
    volume = scan.volume(spacing)
    area = scan.area(spacing)
    hull = convex_hull(scan, spacing)
    sphericity = math.cbrt(36 * math.pi * volume**2) / area
    major, minor, least = _axis_lengths(scan, spacing)
    depth, height, width = (length * side for length, side in zip(mask.shape, spacing, strict=True))
    return (
        volume,
        scan.moments[0, 0] * math.prod(spacing),
        area,
        area / volume,
        volume / math.sqrt(math.pi * area**3),
        sphericity**3,
        1 / sphericity,
        sphericity,
        1 / sphericity - 1,
        longest_distance(hull.vertices),
        major,
        minor,
        least,
        minor / major if major else math.nan,
        least / major if major else math.nan,
        volume / (depth * height * width),
        area / (2 * (depth * height + height * width + width * depth)),
        volume / (math.pi / 6 * major * minor * least) if least else math.nan,
        area / ellipsoid_area(major / 2, minor / 2, least / 2) if least else math.nan,
        volume / hull.volume,
        area / hull.area,
    )


def _axis_lengths(scan: Scan, spacing: tuple[float, ...]) -> list[float]:
    """Return four standard deviations along each principal axis, longest first. IBSI's covariance divides by n - 1."""
    count = scan.moments[0, 0]
    sums = scan.moments[0, 1:]
    scatter = (scan.moments[1:, 1:] - sums[:, None] * (sums / count)) * np.multiply.outer(spacing, spacing)
    variances = np.linalg.eigvalsh(scatter / max(count - 1, 1))[::-1].tolist()
    return [4 * math.sqrt(each) if each > _ROUNDING * variances[0] else 0.0 for each in variances]


def ellipsoid_area(a: float, b: float, c: float) -> float:
    """Return the area of the ellipsoid with semi-axes a ≥ b ≥ c > 0, from Carlson's elliptic integrals [1]_.

    IBSI's series tends to the same value, but slowly for a thin ellipsoid. SciPy's integrals take long to import.

    References
    ----------
    .. [1] B. C. Carlson, "Numerical computation of real or complex elliptic integrals", Numerical Algorithms 10, 1995.
    """
    first_x, first_y, first_z = (b * c) ** 2, (a * b) ** 2, (a * c) ** 2
    x, y, z = first_x, first_y, first_z
    second_kind = 0.0
    for step in range(_DUPLICATIONS):
        shift = math.sqrt(x * y) + math.sqrt(y * z) + math.sqrt(z * x)
        second_kind += 3 / (4**step * math.sqrt(z) * (z + shift))
        x, y, z = (x + shift) / 4, (y + shift) / 4, (z + shift) / 4
    first_kind = 1 / math.sqrt(z)
    return 2 * math.pi * (first_z * first_kind - (first_x - first_z) * (first_y - first_z) * second_kind / 3 + b * b)
