"""The radiomics families against pictologics and pyradiomics, on one core.

Each peer lives in an environment of its own. Set PICTOLOGICS_PYTHON and PYRADIOMICS_PYTHON to their interpreters; a
peer that is not named is left out. docs/benchmarks.md says how to install them.
"""

import json
import os
import shutil
import sys
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy import ndimage

import texturekit as tk
from harness import TEXTUREKIT, best, command, data, duration, heading, race, ratio, row, synthetic, time_and_memory

LEVELS = (8, 32, 64, 256)
FAMILIES = {"pictologics": "glcm,glrlm,glszm,gldzm,ngtdm,ngldm", "pyradiomics": "glcm,glrlm,glszm,ngtdm,ngldm"}
SETTING_C = ("--features", "radiomics", "--spacing", 2, "--keep-range", "-1000,400", "--bin-width", 25)


class Case(NamedTuple):
    """`labels` marks one region, or numbers many. One call measures so many `copies`, and the time is for one."""

    name: str
    values: np.ndarray
    labels: np.ndarray
    copies: int = 1


def tissue(shape, seed=5):
    """Smooth structure under noise, in whole numbers like a scan's."""
    rng = np.random.default_rng(seed)
    structure = ndimage.gaussian_filter(rng.standard_normal(shape, np.float32), 1.5)
    return (100 * structure / structure.std() + 20 * rng.standard_normal(shape, np.float32)).astype(np.int16)


def tumour():
    values, mask = (np.asarray(tk.read_image(data(f"ibsi/ct/{name}.nii.gz"))) for name in ("image", "mask"))
    (box,) = ndimage.find_objects((mask > 0).astype(int))
    return Case("IBSI's CT tumour, 125,256 voxels", values[box].copy(), mask[box] > 0)


def lesion():
    ball = np.linalg.norm(np.indices((10, 10, 10)) - 4.5, axis=0) < 4.9
    return Case(f"A lesion of {ball.sum()} voxels, 100 to a call", tissue(ball.shape), ball, copies=100)


def lone_lesion():
    return lesion()._replace(name="The same, one to a call", copies=1)


def block():
    return Case("A 256³ block", tissue((256, 256, 256)), np.ones((256, 256, 256), bool))


def cells():
    y, x = np.indices((1200, 2400))
    discs = np.hypot(y % 24 - 11.5, x % 24 - 11.5) < 11
    return Case("5,000 cells in 2-D", synthetic(1, y.shape, "16-bit")[0], (1 + y // 24 * 100 + x // 24) * discs)


def peer_times(peer, *arguments):
    python = os.environ[f"{peer.upper()}_PYTHON"]
    script = Path(__file__).with_name("radiomics_peer.py")
    done = command("env", "PICTOLOGICS_DISABLE_WARMUP=1", python, script, peer, *arguments)()
    return json.loads(done.stdout.splitlines()[-1])


def installed_peers():
    return [peer for peer in FAMILIES if f"{peer.upper()}_PYTHON" in os.environ]


def save_regions(case, path, most):
    """Save at most so many regions, evenly spread. Returns the share of all that they are."""
    boxes = list(enumerate(ndimage.find_objects(case.labels.astype(np.int32)), 1))
    chosen = boxes[:: max(len(boxes) // most, 1)]
    arrays = {}
    for k, (number, box) in enumerate(chosen):
        arrays[f"values_{k}"] = case.values[box]
        arrays[f"mask_{k}"] = case.labels[box] == number
    np.savez(path, **arrays)
    return len(chosen) / len(boxes)


def our_times(peer, case, **options):
    marks = {"masks" if case.labels.dtype == bool else "regions": [case.labels] * case.copies}
    images = [case.values] * case.copies
    measure = partial(tk.extract, images, FAMILIES[peer], volume=case.values.ndim == 3, jobs=1, **marks, **options)
    measure(levels=LEVELS[0])
    return [best(partial(measure, levels=levels), 0.2) / case.copies for levels in LEVELS]


def compare(peer, case):
    """pictologics lacks the two features that IBSI does, so for it both sides compute IBSI's 95."""
    share = save_regions(case, "case.npz", most=100 if peer == "pictologics" else 10)
    theirs = [seconds / share for seconds in peer_times(peer, "arrays", "case.npz", *LEVELS)]
    ours = our_times(peer, case, names="ibsi" if peer == "pictologics" else "readable")
    cells = [f"{duration(us)}, {ratio(them, us)}" for us, them in zip(ours, theirs, strict=True)]
    if peer == "pictologics":
        every_column = our_times(peer, case)
        cells = [f"{cell} ({ratio(them, us)})" for cell, us, them in zip(cells, every_column, theirs, strict=True)]
    row(case.name, *cells)


def arrays():
    for peer in installed_peers():
        title = f"`tk.extract` of {FAMILIES[peer].replace(',', ', ')}, and its ratio to {peer}"
        heading(title, "Input", *(f"{levels} levels" for levels in LEVELS))
        for case in (tumour, lesion, lone_lesion, block, cells):
            compare(peer, case())


def write_cases(path, count):
    for number in range(count):
        for name in ("image", "mask"):
            shutil.copy(data(f"ibsi/ct/{name}.nii.gz"), f"{name}_{number}.nii.gz")
    lines = [f"image_{number}.nii.gz,mask_{number}.nii.gz\n" for number in range(count)]
    Path(path).write_text("path,mask\n" + "".join(lines))


def files():
    """Our time includes starting up. The peers' does not, and is scaled up from 20 cases."""
    heading("Setting C, 100 cases, from NIfTI files to a table", "Program", "Time", "Ratio")
    write_cases("all.csv", 100)
    write_cases("some.csv", 20)
    extract = partial(command, *TEXTUREKIT, "extract", *SETTING_C, "-o", "ours.csv", "--jobs", 1, "--no-cache")
    extract("some.csv")()
    ours = best(extract("all.csv"))
    row("`texturekit extract`", duration(ours), "")
    for peer in installed_peers():
        theirs = 5 * peer_times(peer, "files", "some.csv", "theirs.csv")[0]
        row(peer, duration(theirs), ratio(theirs, ours))


def large():
    heading("`radiomics` of a 512³ volume of int16, on two threads", "Volume", "Time", "Peak memory")
    volumes = {
        "Tissue": lambda: np.tile(tissue((128, 128, 128)), (4, 4, 4)),
        "One zone": lambda: np.full((512, 512, 512), 7, np.int16),
        "Noise": lambda: np.random.default_rng(5).integers(0, 4000, (512, 512, 512), np.int16),
    }
    script = "import numpy, texturekit; texturekit.extract([numpy.load('volume.npy')], volume=True, jobs=2)"
    for name, make in volumes.items():
        np.save("volume.npy", make())
        seconds, megabytes = time_and_memory(sys.executable, "-c", script)
        row(name, duration(seconds), f"{megabytes:,.0f} MB")


def threads():
    heading("Two threads against one", "Work", "One", "Two", "Ratio")
    measure = partial(tk.extract, [block().values], "radiomics", volume=True)
    one, two = race(partial(measure, jobs=1), partial(measure, jobs=2), budget=2)
    row("`radiomics`, one 256³ block", duration(one), duration(two), f"{one / two:.2f}×")
