"""The defect detector's fast paths, a pixel and a pair at a time."""

import numpy as np

DIRECTIONS = ((0, 1), (1, 1), (1, 0), (1, -1))


def cell_sums(tones, weights, side):
    height, width = tones.shape
    sums = np.zeros((-(-height // side), -(-width // side), 16))
    for y in range(1, height - 1):
        for x in range(1, width - 1):
            centre = float(tones[y, x])
            pairs = [(float(tones[y + dy, x + dx]), float(tones[y - dy, x - dx])) for dy, dx in DIRECTIONS]
            edges = [(a - b) ** 2 for a, b in pairs]
            dark = [max(a + b - 2 * centre, 0) ** 2 for a, b in pairs]
            bright = [min(a + b - 2 * centre, 0) ** 2 for a, b in pairs]
            quantities = [*edges, *dark, *bright, min(dark), min(bright), centre, 1]
            sums[y // side, x // side] += weights[y, x] * np.array(quantities)
    return sums


def edge_depths(valid):
    def run(y, x, dy, dx):
        steps = 0
        y, x = y + dy, x + dx
        while 0 <= y < valid.shape[0] and 0 <= x < valid.shape[1] and valid[y, x]:
            steps += 1
            y, x = y + dy, x + dx
        return steps

    depths = np.zeros((*valid.shape, 2), int)
    for y, x in np.ndindex(valid.shape):
        depths[y, x] = min(run(y, x, 1, 0), run(y, x, -1, 0)), min(run(y, x, 0, 1), run(y, x, 0, -1))
    return depths


def distances(points, bank):
    return np.array([[np.linalg.norm(point - patch) for patch in bank] for point in points.astype(float)])


def coreset(points, count):
    chosen = [0]
    while len(chosen) < min(count, len(points)):
        chosen.append(int(distances(points, points[chosen]).min(axis=1).argmax()))
    return chosen


def cross_entropy(weights, biases, votes, offset, X, y):
    total = 0.0
    for row, label in zip(X, y, strict=True):
        probability = 1 / (1 + np.exp(-(np.maximum(row @ weights + biases, 0) @ votes + offset[0])))
        total -= np.log(probability if label else 1 - probability)
    return total / len(y)


def area_under_roc(good, defective):
    return np.mean([(bad > fine) + 0.5 * (bad == fine) for bad in defective for fine in good])
