"""The papers' other features, in plain loops."""

import numpy as np

from reference.glcm import quantise


def fractal_dimension(image, valid):
    marked = valid & (image > image[valid].mean())
    if not marked.any():
        if not image[valid].any():
            return 0
        marked = valid
    sizes = [2**k for k in range(20) if k < 2 or 2**k <= max(image.shape) / 2]
    boxes = [len(np.unique(np.argwhere(marked) // size, axis=0)) for size in sizes]
    return -np.polyfit(np.log(sizes), np.log(boxes), 1)[0]


def lyapunov_exponent(image, valid):
    levels = quantise(image, 256, valid)
    steps = [(a, b) for a, b in zip(levels[:, :-1].ravel(), levels[:, 1:].ravel(), strict=True) if min(a, b) >= 0]
    terms = []
    for at, (level, after) in enumerate(steps):
        candidates = sorted((abs(other - level), other) for other, _ in steps if abs(other - level) >= 4)
        if candidates:
            gap, partner = candidates[0]
            follower = [b for a, b in steps[at:] + steps[:at] if a == partner][-1]
            terms.append(np.log(max(abs(after - follower), 1) / gap))
    return np.mean(terms) if terms else 0


def correlative(image, valid, max_lag):
    centred = np.where(valid, image - image[valid].mean(), np.nan)
    padded = np.pad(centred, max_lag, constant_values=np.nan)

    def rho(x, y):
        moved = np.roll(padded, (-x, -y), axis=(0, 1))
        return np.nanmean(padded * moved) / np.nanmean(centred**2)

    x, y = np.array([(x, y) for x in range(max_lag + 1) for y in range(max_lag + 1)]).T
    values = np.array(list(map(rho, x, y)))
    logs = np.log(np.maximum(values, 0.01))
    a = np.linalg.lstsq(np.c_[x**2, y**2, x**0], logs)[0]
    b = np.linalg.lstsq(np.c_[np.hypot(x, y), x**0], logs)[0]
    return np.r_[values[1:], rho(-1, 1), a, b]
