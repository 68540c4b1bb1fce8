"""The pyramid's feature maps, written plainly with SciPy in float64."""

import numpy as np
from scipy import ndimage

THREE = np.array([1, 2, 1]) / 4
FIVE = np.array([1, 4, 6, 4, 1]) / 16
FAINT = 0.003


def blurred(plane, taps):
    return ndimage.correlate(plane, np.outer(taps, taps), mode="mirror")


def halved(plane, taps=FIVE):
    return blurred(plane, taps)[::2, ::2]


def derivatives(plane):
    across = np.array([[-1, 0, 1], [-4, 0, 4], [-1, 0, 1]]) / 12
    laplacian = np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]]) / 6
    plus = np.array([[0, -1, 0], [1, 0, 1], [0, -1, 0]])
    cross = np.array([[1, 0, -1], [0, 0, 0], [-1, 0, 1]]) / 2
    return [ndimage.correlate(plane, taps, mode="mirror") for taps in (across, across.T, laplacian, plus, cross)]


def shapes(plane):
    """Without the signed square roots, which would magnify rounding near 0."""
    dx, dy, laplacian, plus, cross = derivatives(plane)
    saddle = np.hypot(plus, cross)
    bend = (plus * (dx**2 - dy**2) + 2 * cross * dx * dy) / (dx**2 + dy**2 + 1e-8)
    return [np.hypot(dx, dy), laplacian + saddle, laplacian - saddle, bend]


def textures(plane, halvings, blur_again):
    """The ten texture maps, and the six direction maps."""
    dx, dy, laplacian, plus, cross = derivatives(plane)

    def pooled(values):
        if np.iscomplexobj(values):
            return pooled(values.real) + 1j * pooled(values.imag)
        values = halved(values, THREE)
        for _ in range(halvings - 1):
            values = halved(values)
        return blurred(values, THREE) if blur_again else values

    gradient = dx + 1j * dy
    saddle = plus + 1j * cross
    high, low = laplacian + abs(saddle), laplacian - abs(saddle)
    sign = laplacian / (abs(laplacian) + 1e-3)
    slope = pooled(abs(gradient)) + FAINT
    valley, ridge = pooled(high.clip(0)), pooled((-low).clip(0))
    curvature = valley + ridge + FAINT
    directions = [
        pooled(gradient**2 / (abs(gradient) + 1e-5)) / slope,
        pooled(saddle**2 / (abs(saddle) + 1e-5)) / (pooled(abs(saddle)) + FAINT),
        pooled(saddle * sign) / curvature,
    ]
    ratios = [each / curvature for each in (valley - ridge, pooled(low.clip(0)), pooled((-high).clip(0)))]
    evenness = pooled(np.sqrt(abs(gradient))) ** 2 / slope
    maps = [np.log(slope), np.log(curvature), *ratios, evenness, pooled(sign), *map(abs, directions)]
    return maps, [part for each in directions for part in (each.real, each.imag)]


def level_maps(plane, level):
    """Each kind's maps on one level up to 4, for one textured plane."""
    pyramid = [plane]
    for _ in range(level):
        pyramid.append(halved(pyramid[-1]))
    smooth = {-1: plane} | {scale: blurred(each, FIVE) for scale, each in enumerate(pyramid)}
    found = {"value": [plane] * (level == 0) + [smooth[level]], "shape": shapes(smooth[level])}
    found |= {"texture": [], "direction": []}
    for scale in range(-1, level if level == 4 else level - 1):
        maps, directions = textures(smooth[scale], level - max(scale, 0), blur_again=level == 4)
        found["texture"] += maps
        found["direction"] += directions if level >= 2 else []
    return found


def at_every_pixel(values, level, shape):
    places = np.indices(shape) / 2**level
    return ndimage.map_coordinates(values.astype(float), places, order=1, mode="nearest")
