"""Time pictologics from a scan and mask to a table: python filtered_features_peer.py CASE.npz FILTER...

Each FILTER is a key of `STEPS`, or `original` for none. It prints the seconds for each as JSON.
"""

import json
import sys
import warnings
from functools import partial

import numpy as np
from pictologics import RadiomicsPipeline
from pictologics.loader import Image

from radiomics_peer import least_time

INVARIANT = {"rotation_invariant": True}
STEPS = {
    "mean": {"support": 5},
    "log": {"sigma_mm": 1.5, "truncate": 4.0},
    "laws": {"kernel": "L5E5E5", **INVARIANT, "pooling": "max", "compute_energy": True, "energy_distance": 7},
    "gabor": {"sigma_mm": 5.0, "lambda_mm": 2.0, "gamma": 1.5, **INVARIANT, "delta_theta": np.pi / 8},
    "wavelet": {"wavelet": "db3", "level": 1, "decomposition": "LLH", **INVARIANT, "pooling": "average"},
    "simoncelli": {"level": 1},
}


def measure(kind, values, mask):
    """Return the time of one run. The pipeline is built before the clock starts."""
    filtering = [] if kind == "original" else [{"step": "filter", "params": {"type": kind, **STEPS[kind]}}]
    steps = [
        *filtering,
        {"step": "discretise", "params": {"method": "FBN", "n_bins": 32}},
        {"step": "extract_features", "params": {"families": ["texture"]}},
    ]
    pipeline = RadiomicsPipeline(load_standard=False).add_config(kind, steps)

    def run(values, mask):
        images = (Image(array, (1.0, 1.0, 1.0), (0.0, 0.0, 0.0)) for array in (values, mask))
        row = pipeline.run(*images, config_names=[kind])[kind]
        assert row.notna().sum() > 90

    corner = np.ascontiguousarray(values[:48, :48, :48])
    run(corner, np.ones(corner.shape, np.uint8))  # it compiles on its first call
    return min(least_time(partial(run, values, mask), 0.1) for _ in range(2))


def main(case, *kinds):
    """The peer gets its own types, with the axes in its own order: x, y, z."""
    with np.load(case) as stored:
        values = np.ascontiguousarray(stored["values"].T, np.float64)
        mask = np.ascontiguousarray(stored["mask"].T, np.uint8)
    print(json.dumps([measure(kind, values, mask) for kind in kinds]))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(*sys.argv[1:])
