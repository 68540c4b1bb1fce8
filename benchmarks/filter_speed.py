"""Each filter against pictologics', on whole volumes and one core. Set PICTOLOGICS_PYTHON to its interpreter."""

import json
import os
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np

import texturekit as tk
from harness import best, command, data, duration, heading, ratio, row
from radiomics_speed import tissue
from texturekit.image.filters.responses import responses
from texturekit.image.filters.spec import parse_filters

FILTERS = (
    "mean:size=5",
    "log:sigma=1.5",
    "laws:kernels=L5E5E5",
    "laws:kernels=L5E5E5,invariant,energy=7",
    "gabor:sigma=5,wavelength=2,gamma=1.5,step=22.5",
    "wavelet:name=coif1",
    "wavelet:name=db3,band=LLH,invariant",
    "wavelet:name=db3,level=2,band=HHH,invariant",
    "simoncelli:padding=periodic",
    "simoncelli:level=2,padding=periodic",
)


def lesion():
    compare("A lesion of 10³ voxels", tissue((10, 10, 10)))


def scan():
    compare("IBSI's CT scan, 60×201×204", tk.read_image(data("ibsi/ct/image.nii.gz")))


def block():
    compare("A 256³ block", tissue((256, 256, 256)))


def compare(title, values):
    values = np.asarray(values, np.float32)
    np.save("volume.npy", values)
    script = Path(__file__).with_name("filters_peer.py")
    done = command("env", "PICTOLOGICS_DISABLE_WARMUP=1", os.environ["PICTOLOGICS_PYTHON"], script, "volume.npy")()
    heading(title, "Filter", "texturekit", "pictologics", "Ratio")
    for spec, peer in zip(FILTERS, json.loads(done.stdout), strict=True):
        ours = best(partial(respond, values, parse_filters(spec)), 0.2)
        row(f"`{spec}`", duration(ours), duration(peer), ratio(peer, ours))


def respond(values, filters):
    deque(responses(values, filters, None), maxlen=0)
