"""The figures of docs/multiscale.md: speed, what the relations between bands earn, and what a black level costs."""

from functools import partial

import numpy as np

import texturekit as tk
from harness import best, data, heading, row, synthetic


def speed():
    heading("Milliseconds for each image, on one core", "Image", "One at a time", "In stacks")
    for side in (16, 32, 64, 200):
        for kind in ("grey", "colour", "13 bands"):
            if kind == "13 bands":
                images = [np.stack(synthetic(13, (side, side)))] * 8
            else:
                images = synthetic(64, (side, side), "8-bit" if kind == "grey" else "colour")
            measure = tk.TextureFeatures(channel_axis=0 if kind == "13 bands" else None, jobs=1).transform
            measure(images[:1])
            alone = best(partial(measure, images[:1]), 0.1)
            stacked = best(partial(measure, images), 0.1) / len(images)
            row(f"{side}×{side} {kind}", f"{1000 * alone:.2f}", f"{1000 * stacked:.2f}")


def bands():
    heading("Percent right over 20 splits with 40 % for training", "Bands", "Each band's own", "Relations", "Both")
    for name, band in (("eurosat_13band", None), ("eurosat_13band", (2, 3, 4, 8)), ("kather_800", (1, 2, 3))):
        paths = sorted(data(name).glob("*/*.tif"))
        labels = [path.parent.name for path in paths]
        table = tk.extract(paths, band=band)
        parts = [table.filter(like=tag) for tag in ("@band=", "@bands=", "@band")]
        scores = [tk.evaluate(part, labels, splits=20, train=0.4).accuracy.mean for part in parts]
        row(f"`{name}`, {', '.join(map(str, band or ['all']))}", *(f"{100 * score:.1f}" for score in scores))


def black_level():
    heading("`kth_tips`, trained on a random half as it is", "Test images", "`multiscale`", "`lbp`")
    paths = np.random.default_rng(0).permutation(sorted(data("kth_tips").glob("*/*.png")))
    images = [tk.read_image(path).astype(np.uint16) for path in paths]
    labels = [path.parent.name for path in paths]
    half = len(paths) // 2
    models = [tk.TextureClassifier(features).fit(images[:half], labels[:half]) for features in ("multiscale", "lbp")]
    for name, gain, offset in (
        ("As they are", 1, 0),
        ("Times 16", 16, 0),
        ("Plus 100", 1, 100),
        ("Plus 1000", 1, 1000),
    ):
        changed = [image * gain + offset for image in images[half:]]
        row(name, *(f"{100 * model.score(changed, labels[half:]):.1f}" for model in models))
    lifted = [image + 1000 for image in images]
    scores = [model.fit(lifted[:half], labels[:half]).score(lifted[half:], labels[half:]) for model in models]
    row("Plus 1000, in training too", *(f"{100 * score:.1f}" for score in scores))


if __name__ == "__main__":
    speed()
    bands()
    black_level()
