"""From a scan and mask in memory to the table: each filter with the six texture families, against pictologics.

One core, 32 levels and voxels of 1 mm. Set PICTOLOGICS_PYTHON to the interpreter of the peer's environment.
"""

import json
import os
from functools import partial
from pathlib import Path

import numpy as np

import texturekit as tk
from harness import command, data, duration, heading, race, ratio, row
from radiomics_speed import FAMILIES, block, lesion

FILTERS = {
    "original": "original",
    "mean": "mean:size=5",
    "log": "log:sigma=1.5",
    "laws": "laws:kernels=L5E5E5,invariant,energy=7",
    "gabor": "gabor:sigma=5,wavelength=2,gamma=1.5,step=22.5",
    "wavelet": "wavelet:name=db3,band=LLH,invariant",
    "simoncelli": "simoncelli:level=1,padding=periodic",
}


def ct_tumour():
    values, mask = (np.asarray(tk.read_image(data(f"ibsi/ct/{name}.nii.gz"))) for name in ("image", "mask"))
    return values, mask > 0


def small_lesion():
    values, _ = ct_tumour()
    mask = np.zeros(values.shape, bool)
    mask[25:35, 95:105, 95:105] = lesion().labels
    return values, mask


def whole_block():
    case = block()
    return case.values, case.labels


CASES = {"A small lesion in the CT": small_lesion, "The CT tumour": ct_tumour, "A 256³ block": whole_block}


def our_time(values, mask, spec):
    options = {"filters": spec, "levels": 32, "names": "ibsi", "volume": True, "voxel_size": 1, "jobs": 1}
    return race(partial(tk.extract, [values], FAMILIES["pictologics"], masks=[mask], **options))[0]


def peer_times(values, mask, kinds):
    np.savez("case.npz", values=values, mask=mask)
    script = Path(__file__).with_name("filtered_features_peer.py")
    python = os.environ["PICTOLOGICS_PYTHON"]
    done = command("env", "PICTOLOGICS_DISABLE_WARMUP=1", python, script, "case.npz", *kinds)()
    return json.loads(done.stdout.splitlines()[-1])


def tables():
    heading("`tk.extract` with a filter, and its ratio to pictologics", "Input", *(f"`{kind}`" for kind in FILTERS))
    for name, make in CASES.items():
        values, mask = make()
        ours = [our_time(values, mask, spec) for spec in FILTERS.values()]
        theirs = peer_times(values, mask, FILTERS)
        row(name, *(f"{duration(us)}, {ratio(them, us)}" for us, them in zip(ours, theirs, strict=True)))
