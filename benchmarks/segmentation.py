"""The figures of docs/segmentation.md: how right and how quick models of whole images segment.

It uses the public API alone, so that another version of the package can run it for comparison. Name a folder, and the
first run saves its models there for later runs to use.
"""

import sys
from functools import partial
from pathlib import Path

import numpy as np

import texturekit as tk
from harness import best, data, duration, heading, row, synthetic

PATCH_SIDES = (24, 32, 48)


def halves(name, side, rng):
    """The images and labels of a set, in two random halves. Images of another size are left out."""
    paths = rng.permutation(sorted(data(name).glob("*/*.*")))
    pairs = [(tk.read_image(path), path.parent.name) for path in paths]
    pairs = [pair for pair in pairs if pair[0].shape[:2] == (side, side)]
    return pairs[: len(pairs) // 2], pairs[len(pairs) // 2 :]


def crop(image, side, rng):
    top, left = rng.integers(len(image) - side + 1, size=2)
    return image[top : top + side, left : left + side]


def trained(pairs, rng, side=None):
    """On whole images, or on 800 crops of this side."""
    chosen = np.arange(800) % len(pairs) if side else np.arange(len(pairs))
    images = [crop(pairs[i][0], side, rng) if side else pairs[i][0] for i in chosen]
    return tk.TextureClassifier(jobs=1).fit(images, [pairs[i][1] for i in chosen], groups=chosen)


def mosaic(pairs, count):
    """`count` × `count` images, and each pixel's label."""
    images, labels = zip(*pairs[: count**2], strict=True)
    image = np.vstack([np.hstack(images[start : start + count]) for start in range(0, count**2, count)])
    return image, np.reshape(labels, (count, count)).repeat(len(images[0]), 0).repeat(len(images[0]), 1)


def patched(pairs, rng):
    """A mosaic of four images, with small squares of other classes; its labels; and each square's side."""
    image, truth = mosaic(pairs, 2)
    sides = np.zeros(truth.shape, int)
    for number, cell in enumerate(np.ndindex(12, 12)):
        side = PATCH_SIDES[number % len(PATCH_SIDES)]
        top, left = 96 * np.array(cell) + rng.integers(8, 40, 2)
        box = np.s_[top : top + side, left : left + side]
        source, label = next(pairs[i] for i in rng.permutation(len(pairs)) if pairs[i][1] != truth[top, left])
        image[box] = crop(source, side, rng)
        truth[box] = label
        sides[box] = side
    return image, truth, sides


def scenes(rng):
    """Each has a name, a window, a model, an image and its labels."""
    train, test = halves("kth_tips", 200, rng)
    yield "`kth_tips`, trained on windows", 32, trained(train, rng, 32), *mosaic(test, 5)
    model = trained(train, rng)
    for window, count in ((32, 5), (64, 6), (128, 9)):
        yield "`kth_tips`, trained on whole images", window, model, *mosaic(test, count)
    train, test = halves("kather_800", 150, rng)
    yield "`kather_800`, trained on windows", 48, trained(train, rng, 48), *mosaic(test, 6)
    for window, side in ((16, 400), (32, 1000), (128, 2500)):
        model = tk.TextureClassifier(jobs=1).fit(synthetic(120, (window, window)), np.arange(120) % 6)
        yield "One synthetic texture", window, model, synthetic(1, (side, side))[0], 0


def kept(model, folder, name):
    """The model that an earlier run saved in the folder, if there is one."""
    if folder is None:
        return model
    path = Path(folder, f"{name}.tkm")
    if not path.exists():
        model.save(path)
    return tk.load_model(path).set_params(jobs=1)


def accuracy_and_speed(folder=None):
    heading("Segmentation on one core", "Scene", "Size", "Window", "Pixels right", "Marked unfamiliar", "Time")
    for number, (name, window, model, image, truth) in enumerate(scenes(np.random.default_rng(1))):
        model = kept(model, folder, number)
        result = model.segment(image, window)
        right = np.mean(model.classes_[result[0]] == truth)
        seconds = best(partial(model.segment, image, window))
        size = "×".join(map(str, image.shape[:2]))
        unfamiliar = np.mean(getattr(result, "unfamiliar", np.nan))
        row(name, size, window, f"{100 * right:.1f}", f"{100 * unfamiliar:.1f}", duration(seconds))


def small_patches(folder=None):
    heading("Squares of one `kylberg_6` class on another, at window 32", "Side", "Pixels right")
    rng = np.random.default_rng(1)
    train, test = halves("kylberg_6", 576, rng)
    model = kept(trained(train, rng, 32), folder, "patches")
    image, truth, sides = patched(test, rng)
    right = model.classes_[model.segment(image)[0]] == truth
    for side in (*PATCH_SIDES, 0):
        row(side or "The ground", f"{100 * right[sides == side].mean():.1f}")


if __name__ == "__main__":
    accuracy_and_speed(*sys.argv[1:])
    small_patches(*sys.argv[1:])
