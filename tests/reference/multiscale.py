"""The multiscale features of one tile without holes, written plainly in float64."""

import itertools

import numpy as np
from scipy import ndimage

FLOOR, FLAT, TIE = 1e-5, 1e-6, 1e-3
RING = ((0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1), (1, 0), (1, 1))


def moved(plane, rows, columns):
    """The plane's values at an offset from each pixel, mirrored past the borders."""
    height, width = plane.shape
    return np.pad(plane, 16, "symmetric")[16 + rows : 16 + rows + height, 16 + columns : 16 + columns + width]


def correlated(plane, stencil, step):
    middle = len(stencil) // 2
    taps = np.ndenumerate(np.asarray(stencil))
    return sum(weight * moved(plane, (y - middle) * step, (x - middle) * step) for (y, x), weight in taps)


def levels(plane):
    binomial = np.array([1, 4, 6, 4, 1]) / 16
    out = [plane]
    for step in (1, 2, 4):
        out.append(correlated(out[-1], np.outer(binomial, binomial), step))
    return out


def jets(plane):
    slope = np.array([[-1, 0, 1], [-4, 0, 4], [-1, 0, 1]]) / 12
    laplacian = np.array([[1, 4, 1], [4, -20, 4], [1, 4, 1]]) / 6
    plus = [[0, -1, 0], [1, 0, 1], [0, -1, 0]]
    cross = np.array([[1, 0, -1], [0, 0, 0], [-1, 0, 1]]) / 2
    stencils = (slope, slope.T, laplacian, plus, cross)
    return [[correlated(level, s, 2**k) for s in stencils] for k, level in enumerate(levels(plane)[:3])]


def standardised(grey):
    """The plane, its root mean square, and its contrast."""
    brightness = np.sqrt(np.mean(grey**2))
    spread = grey.std() + 1e-6 * brightness
    return (grey - grey.mean()) / spread, brightness, spread / brightness


def root(values):
    return np.sign(values) * np.sqrt(np.abs(values))


def described(planes):
    """Moments and the log covariance of named planes."""
    names, rows = list(planes), np.array([plane.ravel() for plane in planes.values()])
    covariance = np.cov(rows, bias=True)
    axes, sizes, _ = np.linalg.svd(np.eye(len(rows)) + covariance / FLOOR)
    logarithm = axes @ np.diag(np.log(sizes)) @ axes.T
    out = {}
    for a, name in enumerate(names):
        scores = (rows[a] - rows[a].mean()) / np.sqrt(covariance[a, a] + FLOOR)
        out[f"{name}_mean"] = rows[a].mean()
        out[f"{name}_skew"] = np.arcsinh(np.mean(scores**3))
        out[f"{name}_kurtosis"] = np.log1p(np.mean(scores**4))
        out[f"{name}_variance"] = logarithm[a, a]
        out |= {f"{name}_with_{other}": logarithm[a, b] for b, other in enumerate(names)}
    return out


def shape_responses(plane, contrast):
    out = {"grey": plane}
    for k, (dx, dy, spot, plus, cross) in enumerate(jets(plane)):
        hessian = np.array([[spot + plus, cross], [cross, spot - plus]]).transpose(2, 3, 0, 1)
        least, most = np.linalg.eigvalsh(hessian).transpose(2, 0, 1)
        steepness = dx**2 + dy**2
        twice = 2 * np.arctan2(dy, dx)
        bend = (plus * np.cos(twice) + cross * np.sin(twice)) * steepness / (steepness + FLAT)
        kinds = {"slope": np.sqrt(steepness), "valley": most, "ridge": least, "bend": bend, "spot": abs(spot)}
        out |= {f"{kind}{2**k}": root(values) for kind, values in kinds.items()}
    return {name: np.sqrt(contrast + 0.003) * values for name, values in out.items()}


def shrunk(plane):
    for _ in range(2):
        short = round(len(plane) / np.sqrt(2))
        plane = plane.repeat(short, axis=0).reshape(short, len(plane), -1).mean(axis=1).T
    return plane


def shape(plane, contrast):
    full, small = (described(shape_responses(p, contrast)) for p in (plane, shrunk(plane)))
    return {f"shape_{name}": (full[name] + small[name]) / 2 for name in full}


def lbp(plane):
    out = {}
    for k, level in enumerate(levels(plane)):
        radius, padded, places = 2**k, np.pad(level, 16, "symmetric"), np.indices(level.shape)
        differences = []
        for y, x in RING:
            # Bilinear between the pixels that lie one radius apart.
            corners = [
                [padded[tuple(places + 16 + radius * np.array([a, b])[:, None, None])] for b in (0, x)] for a in (0, y)
            ]
            share = 1 / np.hypot(y, x)
            differences.append(np.einsum("a,b,ab...", [1 - share, share], [1 - share, share], corners) - level)
        differences = np.array(differences)
        mean = np.abs(differences[::2]).mean()
        for kind, bits in (("sign", differences > TIE), ("magnitude", np.abs(differences) > mean + TIE)):
            uniform = (bits != np.roll(bits, 1, axis=0)).sum(axis=0) <= 2
            patterns = {f"arc{ones}": uniform & (bits.sum(axis=0) == ones) for ones in range(9)} | {"mixed": ~uniform}
            for centre, where in (("dark", level <= TIE), ("bright", level > TIE)):
                for name, found in patterns.items():
                    out[f"lbp_r{radius}_{kind}_{centre}_{name}"] = np.sqrt(np.mean(found & where))
    return out


def windows(length, side):
    """Half-overlapping spans on a grid of 4 pixels, of which the last ends at the border."""
    last = max(-(-length // 4) * 4 - side, 0)
    return [slice(start, start + side) for start in sorted({*range(0, last, max(side // 2, 4)), last})]


def orientation(plane):
    out = {}
    for k, (dx, dy, *_) in enumerate(jets(plane)):
        slope = np.sqrt(dx**2 + dy**2 + FLAT)
        twice = (dx + 1j * dy) ** 2 / slope**2
        for side in (4, 8, 16, 32, 64):
            boxes = [(rows, columns) for rows in windows(len(plane), side) for columns in windows(plane.shape[1], side)]
            areas = [slope[box].size for box in boxes]
            parallel, square = (
                np.array([abs(np.average(harmonic[box], weights=slope[box])) for box in boxes])
                for harmonic in (twice, twice**2)
            )
            name, mean = f"orientation_step{2**k}_window{side}", np.average(parallel, weights=areas)
            out[f"{name}_parallel"], out[f"{name}_square"] = mean, np.average(square, weights=areas)
            out[f"{name}_parallel_spread"] = np.sqrt(np.average((parallel - mean) ** 2, weights=areas))
    return out


def quantile_means(plane):
    percentiles = np.sort(plane, axis=None).repeat(100).reshape(100, -1)
    return {f"{low}to{high}": percentiles[low:high].mean() for low, high in itertools.pairwise((0, 4, 20, 80, 96, 100))}


def colour(rgb, grey_responses):
    """`rgb` is in units of the grey plane's root mean square."""
    red, green, blue = rgb.transpose(2, 0, 1)
    opponents = {"redness": red - green, "yellowness": (red + green) / 2 - blue}
    chroma = {name: 3 * plane / (np.abs(rgb).sum(axis=2) + 0.05) for name, plane in opponents.items()}
    saturation = np.hypot(*chroma.values())
    planes = chroma | {name: grey_responses[name] for name in ("grey", "slope1", "valley1", "ridge1")}
    planes["saturation"] = np.sqrt(saturation)
    planes["hue_cos"], planes["hue_sin"] = (plane / (saturation + 0.02) for plane in chroma.values())
    for name, plane in opponents.items():
        for k, (dx, dy, spot, *_) in enumerate(jets(plane)[:2]):
            planes[f"{name}_slope{2**k}"], planes[f"{name}_spot{2**k}"] = np.sqrt(np.hypot(dx, dy)), root(spot)
    out = {f"colour_{name}": value for name, value in described(planes).items()}
    for k in range(3):
        spots = {"red": jets(red)[k][2], "green": jets(green)[k][2], "blue": jets(blue)[k][2]}
        out |= {f"detail_colour_step{2**k}_{name}": value for name, value in described(spots).items()}
    for name, plane in chroma.items():
        out |= {f"chroma_colour_{name}_{span}": value for span, value in quantile_means(plane).items()}
    return out


def multiscale(image):
    """{column: value}, with more columns than the package keeps; those of colour only for colour."""
    image = np.asarray(image, float)
    plane, brightness, contrast = standardised(image if image.ndim == 2 else image @ [0.299, 0.587, 0.114])
    out = shape(plane, contrast) | lbp(plane) | orientation(plane)
    if image.ndim == 3:
        out |= colour(image / brightness, shape_responses(plane, contrast))
    return {f"ms_{name}": value for name, value in out.items()}


def texture(seed, shape, grain=1.0):
    """Blurred noise over 20 to 235 in uint8. A third axis of 3 makes it colour."""
    noise = np.random.default_rng(seed).normal(size=shape)
    smooth = ndimage.gaussian_filter(noise, (grain, grain, 0)[: len(shape)], mode="wrap")
    return np.clip(128 + 35 * smooth / smooth.std(), 20, 235).astype(np.uint8)


def relations(image):
    """{column: value} for bands on the last axis, numbered from 1. The package keeps only some pairs."""
    bands = dict(enumerate(np.moveaxis(np.asarray(image, float), -1, 0), 1))
    sizes = {n: np.sqrt(np.mean(band**2)) for n, band in bands.items()}
    levels = {n: size / max(sizes.values()) + 1e-6 for n, size in sizes.items()}
    planes = {n: band / (sizes[n] or 1) for n, band in bands.items()}
    out = {f"level_b{n}": np.log(level) - np.mean(np.log(list(levels.values()))) for n, level in levels.items()}
    for a, b in itertools.combinations(bands, 2):
        out[f"level_b{a}_over_b{b}"] = np.log(levels[a] / levels[b])
        first, second = planes[a] * levels[a], planes[b] * levels[b]
        ratio = (first - second) / (abs(first) + abs(second) + 1e-3 * (levels[a] + levels[b]))
        out |= {f"ratio_b{a}_b{b}_{name}": value for name, value in quantile_means(ratio).items()}
        for k, (dx, dy, *_) in enumerate(jets(ratio)):
            out[f"ratio_b{a}_b{b}_slope{2**k}"] = np.log(np.sqrt(np.hypot(dx, dy)).mean() + 1e-3)
    for kind, response in (("value", lambda plane: plane), ("detail", lambda plane: jets(plane)[0][2])):
        values = described({f"b{n}": response(plane) for n, plane in planes.items()})
        out |= {f"coupling_{kind}_{name}": value for name, value in values.items()}
    return {f"ms_{name}": value for name, value in out.items()}
