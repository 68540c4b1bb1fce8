"""Nearest-neighbour resampling, a voxel at a time."""

import numpy as np


def take_nearest(source, mapping, shape):
    result = np.zeros(shape, source.dtype)
    for index in np.ndindex(*shape):
        nearest = np.rint(mapping @ (*index, 1))[:3].astype(int)
        if (nearest >= 0).all() and (nearest < source.shape).all():
            result[index] = source[tuple(nearest)]
    return result
