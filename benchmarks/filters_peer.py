"""Time pictologics' filters in its own environment: python filters_peer.py VOLUME.npy

It prints the seconds for each filter as JSON, in the order of `filter_speed.FILTERS`.
"""

import json
import sys
from itertools import product

import numpy as np
from pictologics import filters

from radiomics_peer import least_time

BANDS = ["".join(letters) for letters in product("LH", repeat=3)]
GABOR = {"rotation_invariant": True, "delta_theta": np.pi / 8, "boundary": "mirror"}
CALLS = (
    lambda image: filters.mean_filter(image, 5, "mirror"),
    lambda image: filters.laplacian_of_gaussian(image, 1.5, boundary="mirror"),
    lambda image: filters.laws_filter(image, "L5E5E5", "mirror"),
    lambda image: filters.laws_filter(image, "L5E5E5", "mirror", True, "max", True, 7),
    lambda image: filters.gabor_filter(image, 5, 2, 1.5, **GABOR),
    lambda image: [filters.wavelet_transform(image, "coif1", 1, band, "mirror").shape for band in BANDS],
    lambda image: filters.wavelet_transform(image, "db3", 1, "LLH", "mirror", True),
    lambda image: filters.wavelet_transform(image, "db3", 2, "HHH", "mirror", True),
    lambda image: filters.simoncelli_wavelet(image, 1),
    lambda image: filters.simoncelli_wavelet(image, 2),
)


def main(case):
    """The peer gets float32, its faster type, with the axes in its own order: x, y, z."""
    image = np.ascontiguousarray(np.load(case).T, np.float32)
    times = []
    for call in CALLS:
        call(image[:40, :40, :40].copy())  # it compiles on its first call
        times.append(min(least_time(lambda call=call: call(image), 0.1) for _ in range(2)))
    print(json.dumps(times))


if __name__ == "__main__":
    main(sys.argv[1])
