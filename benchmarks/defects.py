"""Finding defects: real ones, synthetic ones, and the time beside anomalib's PatchCore.

`speed` needs anomalib, here or in the Python that TEXTUREKIT_PEER_PYTHON names.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path

import cv2
import numpy as np
import pandas as pd

import texturekit as tk
from harness import VERSUS, data, duration, heading, row, versus
from texturekit.studies.synthetic import FLAWS, paste_flaw

FEATURES = {"default": None, "`deep`": "deep"}
SCORES = ("Image AUROC", "Pixel AUROC", "Found, %", "False alarms, %")
TAUGHT = 30
SAME_PART = 1500  # a defective tile's exposures have numbers that lie closer together than this
SURFACES = {"kylberg_6": "*.png", "kth_tips": "*scale_[3-7]_*.png"}


def percentages(results):
    names = ("image_auroc", "pixel_auroc", "detection_rate", "false_alarm_rate")
    return [f"{100 * np.mean([result[name] for result in results]):.1f}" for name in names]


def taught_split(name, unseen=None):
    """A manifest in which 30 defective images join the training side. None is of the kind `unseen`."""
    folder = data(name)
    paths = sorted(folder.glob("t*/*/*"))
    table = pd.DataFrame({"path": paths, "label": [path.parent.name for path in paths]})
    table["split"] = [path.parent.parent.name for path in paths]
    masks = [folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png" for path in paths]
    table["defect_mask"] = [str(mask) if mask.exists() else "" for mask in masks]
    defective = np.flatnonzero(table["label"] != "good")
    parts = np.arange(len(defective))
    if name == "magnetic_tile":  # a tile's exposures stay on one side
        numbers = np.array([int(paths[index].stem.rpartition("_")[2]) for index in defective])
        defective = defective[np.argsort(numbers)]
        parts = np.cumsum(np.diff(np.sort(numbers), prepend=0) > SAME_PART)
    chosen = []
    for part in np.random.default_rng(1).permutation(np.unique(parts)):
        own = defective[parts == part]
        if len(chosen) + len(own) <= TAUGHT and not (table["label"][own] == unseen).any():
            chosen += own.tolist()
    table.loc[chosen, "split"] = "train"
    return table


def real(features=None):
    heading(f"Real defects, with {features or 'default'} features", "Data", "Defective images learnt", *SCORES)
    for name in ("magnetic_tile", "solar_cells"):
        for source in (data(name), taught_split(name)):
            result = tk.evaluate(source, defects=True, features=features)
            row(f"`{name}`", result.n_train_defective, *percentages([result]))


def deep():
    real("deep")


def unseen():
    heading("Image AUROC of a kind that is not among the 30 learnt", "Kind", "With good images alone", "With the 30")
    for kind, alone in tk.evaluate(data("magnetic_tile"), defects=True).kinds.items():
        taught = tk.evaluate(taught_split("magnetic_tile", kind), defects=True).kinds[kind]
        row(kind, *(f"{100 * each['image_auroc']:.1f}" for each in (alone, taught)))


def write_flawed(paths, folder, rng):
    """24 good images train. The next 16 are tested as they are, and again with 24 pasted flaws."""

    def write(name, image):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(folder / name), image)

    images = [tk.read_image(path) for path in rng.permutation(paths)[:40]]
    for number, image in enumerate(images):
        write(f"{'train' if number < 24 else 'test'}/good/{number}.png", image)
    for number in range(24):
        kind = FLAWS[number % len(FLAWS)]
        image, mask = paste_flaw(images[24 + number % 16], kind, rng)
        write(f"test/{kind}/{number}.png", image)
        write(f"ground_truth/{kind}/{number}_mask.png", mask * np.uint8(255))


def pasted():
    heading("Synthetic flaws, by default: the mean over a detector for each class", "Surfaces", *SCORES)
    for name, pattern in SURFACES.items():
        results = []
        for number, folder in enumerate(sorted(path for path in data(name).iterdir() if path.is_dir())):
            write_flawed(sorted(folder.glob(pattern)), Path(name, folder.name), np.random.default_rng(number))
            results.append(tk.evaluate(Path(name, folder.name), defects=True))
        row(f"`{name}`", *percentages(results))


def seconds_an_image(detector, paths):
    """From its file to its heat map."""
    detector.set_params(jobs=1).heatmap(paths[0])
    start = time.perf_counter()
    for path in paths:
        detector.heatmap(path)
    return (time.perf_counter() - start) / len(paths)


def patchcore(name):
    """The peer's figures. Its coreset takes minutes to choose, and so is kept between runs."""
    python = os.environ.get("TEXTUREKIT_PEER_PYTHON", sys.executable)
    cache = Path.home() / ".cache" / "texturekit-benchmarks"
    return json.loads(subprocess.check_output([python, Path(__file__).with_name("patchcore.py"), data(name), cache]))


def speed(detectors=None):
    peers = {name: patchcore(name) for name in ("magnetic_tile", "solar_cells")}
    heading("anomalib's PatchCore", "Data", *SCORES[:2], "One image, on one core")
    for name, peer in peers.items():
        aurocs = [f"{100 * peer[key]:.1f}" if peer[key] else "" for key in ("image_auroc", "pixel_auroc")]
        row(f"`{name}`", *aurocs, duration(peer["seconds"]))

    heading("One image of magnetic_tile, on one core", *VERSUS)
    folder = data("magnetic_tile")
    paths = sorted(folder.glob("test/*/*"))[::6]
    detectors = detectors or {title: tk.DefectDetector(features).fit(folder) for title, features in FEATURES.items()}
    for title, detector in detectors.items():
        ours = seconds_an_image(detector, paths)
        versus(f"Heat map, {title}", "anomalib's PatchCore", ours, peers["magnetic_tile"]["seconds"])
