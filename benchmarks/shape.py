"""`shape`, `peaks` and `ivh` against pictologics and scikit-image, on one core.

Set PICTOLOGICS_PYTHON to the peer's interpreter. docs/benchmarks.md says how to install it.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np
from skimage.measure import regionprops_table

import texturekit as tk
from harness import best, command, data, duration, heading, ratio, row
from radiomics_speed import Case, block, cells, lesion, lone_lesion, tumour

SETS = ("geometry", "shape", "peaks", "ivh")
SPACING = (3, 0.977, 0.977)  # of IBSI's CT, from slice to column
PROPERTIES = (
    *("area", "perimeter_crofton", "equivalent_diameter_area", "axis_major_length", "axis_minor_length"),
    *("eccentricity", "extent", "solidity", "feret_diameter_max", "euler_number"),
)


def whole_scan():
    values, mask = (np.asarray(tk.read_image(data(f"ibsi/ct/{name}.nii.gz"))) for name in ("image", "mask"))
    return Case("The same, in its whole scan", values, mask > 0)


def compare(case, sets=SETS):
    np.savez("case.npz", values=case.values, mask=case.labels, spacing=SPACING)
    peer = os.environ["PICTOLOGICS_PYTHON"], Path(__file__).with_name("shape_peer.py")
    done = command("env", "PICTOLOGICS_DISABLE_WARMUP=1", *peer, "case.npz", *sets)()
    options = {"masks": [case.labels] * case.copies, "volume": True, "voxel_size": SPACING[::-1], "names": "ibsi"}
    results = []
    for name, theirs in zip(sets, json.loads(done.stdout.splitlines()[-1]), strict=True):
        measure = partial(tk.extract, [case.values] * case.copies, name, jobs=1, **options)
        measure()
        ours = best(measure, 0.2) / case.copies
        results.append(f"{duration(ours)}, {ratio(theirs, ours)}")
    row(case.name, *results)


def volumes():
    heading("`tk.extract`, and its ratio to pictologics", "Input", *SETS)
    for case in (tumour, whole_scan, lesion, lone_lesion, block):
        compare(case())


def flat():
    case = cells()
    heading(f"{case.name}, and the ratio to scikit-image's regionprops", "Set", "Time", "Ratio")
    theirs = best(partial(regionprops_table, case.labels, properties=PROPERTIES))
    for name in ("outline", "shape"):
        measure = partial(tk.extract, [case.values], name, regions=[case.labels], jobs=1)
        measure()
        ours = best(measure)
        row(name, duration(ours), ratio(theirs, ours))
