"""IBSI's morphological features that depend on the mask alone."""

import math

import numpy as np

from texturekit.features.shape.hull import convex_hull, longest_distance
from texturekit.features.shape.mesh import Scan, mask_and_spacing, scan_mask
from texturekit.image.image import Image

_ROUNDING = 1e-12  # a variance under this share of the greatest is 0
_LAST_DEGREE = 20  # of the series for an ellipsoid's area, as IBSI sets it


def geometry_features(image: Image) -> tuple[float, ...]:
    """Return the features of `GEOMETRY`."""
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
        scan.moments.item(0) * math.prod(spacing),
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
        area / _ellipsoid_area(major / 2, minor / 2, least / 2) if least else math.nan,
        volume / hull.volume,
        area / hull.area,
    )


def _axis_lengths(scan: Scan, spacing: tuple[float, ...]) -> list[float]:
    """Return four standard deviations along each principal axis, longest first. IBSI's covariance divides by n - 1."""
    (count, *sums), *products = scan.moments.tolist()
    scatter = [
        [(products[i][j + 1] - sums[i] * (sums[j] / count)) * (spacing[i] * spacing[j]) for j in range(3)]
        for i in range(3)
    ]
    variances = [each / max(count - 1, 1) for each in reversed(np.linalg.eigvalsh(scatter).tolist())]
    return [4 * math.sqrt(each) if each > _ROUNDING * variances[0] else 0.0 for each in variances]


def _ellipsoid_area(a: float, b: float, c: float) -> float:
    """Return IBSI's series of Legendre polynomials for the ellipsoid with semi-axes a ≥ b ≥ c.

    It is the standard, but not the true area, for which the first eccentricity would be that of b and c.
    """
    first, second = 1 - (b / a) ** 2, 1 - (c / a) ** 2  # the squared eccentricities
    total, term, earlier = 0.0, 1.0, 0.0
    for n in range(_LAST_DEGREE + 1):
        total += term / (1 - 4 * n * n)
        # Bonnet's recursion, with the powers of the eccentricities taken in, so that a ball divides nothing by 0.
        term, earlier = ((2 * n + 1) * (first + second) / 2 * term - n * first * second * earlier) / (n + 1), term
    return 4 * math.pi * a * b * total
