"""Time a radiomics peer in its own environment: python radiomics_peer.py PEER arrays CASE.npz LEVELS...

Or, for IBSI's setting C from files to a table: python radiomics_peer.py PEER files MANIFEST.csv TABLE.csv

It prints the seconds as JSON. pyradiomics needs Python 3.9, so this file imports nothing of ours.
"""

import csv
import json
import logging
import sys
import time
import warnings
from functools import partial

import numpy as np


def pictologics_arrays(values, mask, levels):
    from pictologics.features.texture import calculate_all_texture_features
    from pictologics.preprocessing import discretise_image

    binned = discretise_image(values, "FBN", roi_mask=mask, n_bins=levels)
    return calculate_all_texture_features(binned, mask, levels)


def pyradiomics_arrays(values, mask, levels):
    import SimpleITK
    from radiomics import getFeatureClasses

    image = SimpleITK.GetImageFromArray(values)
    marks = SimpleITK.GetImageFromArray(mask)
    classes = getFeatureClasses()
    names = ("glcm", "glrlm", "glszm", "ngtdm", "gldm")
    return [classes[name](image, marks, binCount=levels).execute() for name in names]


def pictologics_files():
    from pictologics import RadiomicsPipeline

    steps = [
        {"step": "resample", "params": {"new_spacing": (2.0, 2.0, 2.0), "round_intensities": True}},
        {"step": "resegment", "params": {"range_min": -1000, "range_max": 400, "apply_to": "intensity"}},
        {"step": "extract_features", "params": {"families": ["intensity"]}},
        {"step": "discretise", "params": {"method": "FBS", "bin_width": 25, "min_val": -1000}},
        {"step": "extract_features", "params": {"families": ["histogram", "texture"]}},
    ]
    pipeline = RadiomicsPipeline(load_standard=False).add_config("C", steps)
    return lambda image, mask: pipeline.run(image, mask, config_names=["C"])["C"].to_dict()


def pyradiomics_files():
    from radiomics.featureextractor import RadiomicsFeatureExtractor

    extractor = RadiomicsFeatureExtractor(
        resampledPixelSpacing=[2, 2, 2],
        interpolator="sitkLinear",
        resegmentRange=[-1000, 400],
        binWidth=25,
        additionalInfo=False,
    )
    extractor.enableFeatureClassByName("shape", False)
    return extractor.execute


def least_time(call, budget=0.3):
    times = []
    while sum(times) < budget:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return min(times)


def time_arrays(peer, case, *all_levels):
    """The regions are cut out, and put in the peer's own form, before the clock starts."""
    measure = {"pictologics": pictologics_arrays, "pyradiomics": pyradiomics_arrays}[peer]
    with np.load(case) as stored:
        regions = [(stored[f"values_{k}"], stored[f"mask_{k}"]) for k in range(len(stored.files) // 2)]
    regions = [(values.astype(float), mask.astype(np.uint8)) for values, mask in regions]
    if peer == "pictologics":
        regions = [(np.atleast_3d(values), np.atleast_3d(mask)) for values, mask in regions]

    def measure_all(levels):
        return [measure(values, mask, levels) for values, mask in regions]

    if peer == "pictologics":  # it compiles on its first call
        measure(*regions[0], int(all_levels[0]))
    else:
        measure(np.arange(27.0).reshape(3, 3, 3), np.ones((3, 3, 3), np.uint8), 8)
    return [least_time(partial(measure_all, int(levels))) for levels in all_levels]


def time_files(peer, manifest, table):
    """Imports and the first case, which may compile, are not timed."""
    measure = {"pictologics": pictologics_files, "pyradiomics": pyradiomics_files}[peer]()
    with open(manifest) as file:
        cases = [(row["path"], row["mask"]) for row in csv.DictReader(file)]
    measure(*cases[0])
    start = time.perf_counter()
    rows = [measure(*case) for case in cases]
    with open(table, "w") as file:
        writer = csv.DictWriter(file, rows[0])
        writer.writeheader()
        writer.writerows(rows)
    return [time.perf_counter() - start]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    peer, work, *arguments = sys.argv[1:]
    print(json.dumps({"arrays": time_arrays, "files": time_files}[work](peer, *arguments)))
