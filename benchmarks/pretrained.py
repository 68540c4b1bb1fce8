"""Measure the figures in docs/deep.md: how closely `deep` follows transformers' DINOv2, and what it costs.

    TEXTUREKIT_DATA=folder TORCH_PYTHON=python python benchmarks/pretrained.py

`TORCH_PYTHON` is the interpreter of an environment with torch, transformers and OpenCV.
"""

import os
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import texturekit as tk
from harness import TEXTUREKIT, best, command, data, duration, header, ratio, row, time_and_memory
from texturekit.features.deep.backbone import Backbone, load_backbone

PEER = [os.environ.get("TORCH_PYTHON", sys.executable), Path(__file__).with_name("dinov2_peer.py")]
COUNT = 4  # images of each data set


def sample(name):
    paths = sorted(data(name).glob("*/*"))
    return paths[:: len(paths) // COUNT][:COUNT]


def against_transformers(folder):
    image = tk.read_image(sample("fmd_small")[0])[:168, :238] / np.float32(255)
    np.save(folder / "input.npy", image)
    printed = command(*PEER, folder / "input.npy", folder / "tokens.npy", *sample("kth_tips"))().stdout
    peer = min(map(float, printed.split()))  # it resizes every image to 224×224, so all take as long
    expected = np.load(folder / "tokens.npy")

    header("Graph", "Largest error in any layer, over that layer's largest value", "Cosine of the class token")
    for title, network in (("float32", Backbone(load_backbone().weights, quantised=False)), ("8-bit", load_backbone())):
        layers = range(1, network.depth + 1)
        grids, summaries = network.encode(image, layers, layers)
        tokens = np.array([np.vstack([summaries[layer], *grids[layer]]) for layer in layers])
        error = (abs(tokens - expected).max(axis=(1, 2)) / abs(expected).max(axis=(1, 2))).max()
        ours, theirs = tokens[-1, 0], expected[-1, 0]
        row(title, f"{error:.1e}", f"{ours @ theirs / np.linalg.norm(ours) / np.linalg.norm(theirs):.4f}")

    header("Images", "`--patches`", "Each, on one core", f"Ratio to transformers' {duration(peer)}")
    cases = [("kth_tips", patches) for patches in (256, 196, 144, 121)]
    cases += [(name, 256) for name in ("eurosat_1500", "kather_800", "fmd_small", "kylberg_6")]
    for name, patches in cases:
        seconds = best(partial(tk.extract, sample(name), "deep", patches=patches, jobs=1)) / COUNT
        row(
            f"{name}, {'×'.join(map(str, tk.read_image(sample(name)[0]).shape[:2]))}",
            patches,
            duration(seconds),
            ratio(peer, seconds),
        )


def commands(folder):
    paths = sample("kth_tips")
    tk.TextureClassifier(features="deep,multiscale").fit(paths, [0, 0, 1, 1]).save(folder / "model.tkm")
    large = folder / "large.npy"
    np.save(large, np.tile(tk.read_image(sample("fmd_small")[0]), (20, 20, 1)))
    header("Command", "Time", "Peak memory")
    for title, arguments in {
        "`predict`, one image of 200×200": ("predict", folder / "model.tkm", paths[0]),
        "`extract`, one colour image of 31 megapixels": (
            "extract",
            large,
            "--features",
            "deep",
            "-o",
            folder / "t.csv",
        ),
    }.items():
        seconds, megabytes = min(time_and_memory(*TEXTUREKIT, *arguments, "--no-cache") for _ in range(2))
        row(title, duration(seconds), f"{megabytes:,.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        against_transformers(Path(scratch))
        commands(Path(scratch))
