"""IBSI's families, straight from their definitions. Levels count from 1, and 0 is outside the mask.

Each function gives its features by IBSI's tags, less the family's prefix and the aggregate's suffix.
"""

from collections import Counter
from itertools import product

import numpy as np
from scipy import ndimage

from reference import glcm

EMPHASIS_TAGS = {
    "rlm": "sre lre lgre hgre srlge srhge lrlge lrhge glnu glnu_norm rlnu rlnu_norm r_perc gl_var rl_var rl_entr",
    "szm": "sze lze lgze hgze szlge szhge lzlge lzhge glnu glnu_norm zsnu zsnu_norm z_perc gl_var zs_var zs_entr",
    "dzm": "sde lde lgze hgze sdlge sdhge ldlge ldhge glnu glnu_norm zdnu zdnu_norm z_perc gl_var zd_var zd_entr",
    "ngl": "lde hde lgce hgce ldlge ldhge hdlge hdhge glnu glnu_norm dcnu dcnu_norm dc_perc gl_var dc_var dc_entr "
    "dc_energy",
}


def describe(x):
    x = np.asarray(x, float)
    p10, p25, median, p75, p90 = np.percentile(x, [10, 25, 50, 75, 90])
    varies = x.min() < x.max()
    central = x[(x >= p10) & (x <= p90)]
    return {
        "mean": x.mean(),
        "var": x.var(),
        "skew": np.mean((x - x.mean()) ** 3) / x.std() ** 3 if varies else 0,
        "kurt": np.mean((x - x.mean()) ** 4) / x.var() ** 2 - 3 if varies else 0,
        "median": median,
        "min": x.min(),
        "p10": p10,
        "p90": p90,
        "max": x.max(),
        "iqr": p75 - p25,
        "range": np.ptp(x),
        "mad": np.abs(x - x.mean()).mean(),
        "rmad": np.abs(central - central.mean()).mean() if central.size else 0,
        "medad": np.abs(x - median).mean(),
        "cov": x.std() / x.mean() if varies else 0,
        "qcod": (p75 - p25) / (p75 + p25) if p75 > p25 else 0,
    }


def statistics(x):
    x = np.asarray(x, float)
    return describe(x) | {"energy": np.sum(x**2), "rms": np.sqrt(np.mean(x**2))}


def histogram(levels, n_levels):
    counts = np.bincount(levels, minlength=n_levels + 1)[1:]
    p = counts / counts.sum()
    gradient = np.gradient(counts) if n_levels > 1 else np.zeros(1)
    commonest = np.flatnonzero(counts == counts.max()) + 1
    return describe(levels) | {
        "mode": min(commonest, key=lambda level: round(abs(level - levels.mean()), 9)),
        "entropy": glcm.entropy(p),
        "uniformity": np.sum(p**2),
        "max_grad": gradient.max(),
        "max_grad_g": gradient.argmax() + 1,
        "min_grad": gradient.min(),
        "min_grad_g": gradient.argmin() + 1,
    }


def emphases(things, voxels, prefix):
    """`things` lists the (level, size) of each run, zone or voxel."""
    if not things:
        return None
    i, j = np.array(things, float).T
    n = len(things)
    by_level = sum(count**2 for count in Counter(i).values())
    by_size = sum(count**2 for count in Counter(j).values())
    p = np.array(list(Counter(things).values())) / n
    means = [j**-2, j**2, i**-2, i**2, (i * j) ** -2, (i / j) ** 2, (j / i) ** 2, (i * j) ** 2]
    values = [*map(np.mean, means), by_level / n, by_level / n**2, by_size / n, by_size / n**2, n / voxels]
    values += [i.var(), j.var(), glcm.entropy(p), np.sum(p**2)]
    return dict(zip(EMPHASIS_TAGS[prefix].split(), values, strict=False))


def steps_of(axes):
    return [step for step in product((-1, 0, 1), repeat=axes) if any(step)]


def directions_of(axes):
    return [step for step in steps_of(axes) if step > (0,) * axes]


def voxels_of(levels):
    return {tuple(place): int(levels[tuple(place)]) for place in np.argwhere(levels).tolist()}


def moved(place, step, times=1):
    return tuple(part + times * by for part, by in zip(place, step, strict=True))


def runs(levels, step):
    voxels = voxels_of(levels)
    found = []
    for place, level in voxels.items():
        if voxels.get(moved(place, step, -1)) != level:
            length = 1
            while voxels.get(moved(place, step, length)) == level:
                length += 1
            found.append((level, length))
    return found


def zones(levels, outline):
    """The (level, size, distance) of each."""
    distances = ndimage.distance_transform_cdt(np.pad(outline, 1), "taxicab")[(slice(1, -1),) * levels.ndim]
    found = []
    for level in np.unique(levels[levels > 0]).tolist():
        labels, count = ndimage.label(levels == level, np.ones((3,) * levels.ndim))
        nearest = np.full(count + 1, levels.size)
        np.minimum.at(nearest, labels[labels > 0], distances[labels > 0])
        sizes = np.bincount(labels.ravel())
        found += [(level, size, distance) for size, distance in zip(sizes[1:], nearest[1:], strict=True)]
    return found


def neighbourhoods(levels):
    """Each voxel's level, and the levels of its neighbours."""
    voxels = voxels_of(levels)
    steps = steps_of(levels.ndim)
    around = {place: [voxels.get(moved(place, step)) for step in steps] for place in voxels}
    return [(level, [other for other in around[place] if other]) for place, level in voxels.items()]


def tone_differences(voxels):
    voxels = [(level, abs(level * len(around) - sum(around)) / len(around)) for level, around in voxels if around]
    if not voxels:
        return None
    own, differences = np.array(voxels).T
    i = np.unique(own)
    n = len(own)
    counts = np.array([np.sum(own == level) for level in i])
    p = counts / n
    s = np.array([differences[own == level].sum() for level in i])
    gap = np.abs(i[:, None] - i)
    imbalance = np.abs((i * counts)[:, None] - i * counts).sum() / n
    return {
        "coarseness": 1 / (p @ s) if p @ s else 1e6,
        "contrast": (np.outer(p, p) * gap**2).sum() / (len(i) * (len(i) - 1)) * s.sum() / n if len(i) > 1 else 0,
        "busyness": p @ s / imbalance if imbalance else 0,
        "complexity": (gap * ((p * s)[:, None] + p * s) / (p[:, None] + p)).sum() / n,
        "strength": ((p[:, None] + p) * gap**2).sum() / s.sum() if s.sum() else 0,
    }


def mean_of(results):
    results = [each for each in results if each]
    return {name: np.mean([each[name] for each in results]) for name in results[0]} if results else {}


def pools(levels, outline, aggregate):
    """Lists of the (levels, outline) whose matrices are added up."""
    if levels.ndim == 2 or aggregate.startswith("3d"):
        return [[(levels, outline)]]
    slices = list(zip(levels, outline, strict=True))
    return [[each] for each in slices] if aggregate.startswith("2d") else [slices]


def direction_groups(axes, aggregate):
    merged = aggregate in ("2d-slice-merged", "2.5d-merged", "3d-merged")
    return [directions_of(axes)] if merged else [[step] for step in directions_of(axes)]


def cooccurrence(levels, n_levels, aggregate, distance=1):
    """By our own names, since IBSI lacks two of them."""
    results = []
    for pool in pools(levels, levels, aggregate):
        for steps in direction_groups(pool[0][0].ndim, aggregate):
            offsets = np.multiply(steps, distance)
            matrix = sum(glcm.count(part - 1, n_levels, offset) for part, _ in pool for offset in offsets)
            results.append(glcm.statistics(matrix) if matrix.any() else None)
    return mean_of(results)


def textures(levels, outline, aggregate):
    """The five other texture families, by prefix. A family with no matrix to measure is empty."""
    results = {prefix: [] for prefix in ("rlm", "szm", "dzm", "ngt", "ngl")}
    for pool in pools(levels, outline, aggregate):
        voxels = sum(np.count_nonzero(part) for part, _ in pool)
        for steps in direction_groups(pool[0][0].ndim, aggregate):
            found = [run for part, _ in pool for step in steps for run in runs(part, step)]
            results["rlm"].append(emphases(found, voxels * len(steps), "rlm"))
        found = [zone for part in pool for zone in zones(*part)]
        results["szm"].append(emphases([(level, size) for level, size, _ in found], voxels, "szm"))
        results["dzm"].append(emphases([(level, distance) for level, _, distance in found], voxels, "dzm"))
        found = [voxel for part, _ in pool for voxel in neighbourhoods(part)]
        results["ngt"].append(tone_differences(found))
        results["ngl"].append(emphases([(level, 1 + around.count(level)) for level, around in found], voxels, "ngl"))
    return {prefix: mean_of(each) for prefix, each in results.items()}
