"""Time pictologics in its own environment: python shape_peer.py CASE.npz SET... It prints the seconds as JSON."""

import json
import sys
from functools import partial

import numpy as np
from pictologics.features import intensity, morphology
from pictologics.loader import Image

from radiomics_peer import least_time


def main(case, *sets):
    with np.load(case) as stored:
        place = {"spacing": tuple(stored["spacing"].tolist()), "origin": (0.0, 0.0, 0.0)}
        scan = Image(array=stored["values"].astype(float), **place)
        mask = Image(array=stored["mask"].astype(np.uint8), **place)
    geometry = partial(morphology.calculate_morphology_features, mask)
    calls = {
        "geometry": geometry,
        "shape": lambda: (geometry(scan), intensity.calculate_spatial_intensity_features(scan, mask)),
        "peaks": partial(intensity.calculate_local_intensity_features, scan, mask),
        "ivh": lambda: intensity.calculate_ivh_features(scan.array[mask.array > 0]),
    }
    times = []
    for name in sets:
        calls[name]()  # it compiles on its first call
        times.append(least_time(calls[name]))
    print(json.dumps(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
