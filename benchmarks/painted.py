"""Painted segmentation, against a random forest on a filter bank, which is the method of ilastik and Weka."""

import time
from functools import partial

import numpy as np
import tifffile
from skimage.feature import multiscale_basic_features
from sklearn.ensemble import RandomForestClassifier

import texturekit as tk
from harness import TEXTUREKIT, VERSUS, data, duration, heading, race, ratio, row, synthetic, time_and_memory, versus

SETS = ("steel", "superalloy", "glands", "sandstone", "mosaics", "neurons_3d")


class Forest:
    """It takes a volume slice by slice, unless `in_3d`."""

    def __init__(self, in_3d=False):
        self.in_3d = in_3d

    def rows(self, image):
        is_rgb = image.ndim == 3 and image.shape[-1] == 3
        if image.ndim == 3 and not (is_rgb or self.in_3d):
            return np.concatenate([self.rows(each) for each in image])
        features = multiscale_basic_features(image, channel_axis=-1 if is_rgb else None, workers=1)
        return features.reshape(-1, features.shape[-1])

    def fit(self, images, labels):
        pairs = list(zip(images, labels, strict=True))
        X = np.concatenate([self.rows(image)[own.ravel() > 0] for image, own in pairs])
        y = np.concatenate([own[own > 0] for _, own in pairs])
        self.forest = RandomForestClassifier(50, max_depth=12, random_state=0).fit(X, y)
        return self

    def classes(self, image):
        return self.forest.predict(self.rows(image))


def jobs_of(name):
    """Yield the training images, their strokes, the test images and their truth. Mosaics are six such jobs."""
    folder = data("painted") / name

    def read(pattern):
        return [tk.read_image(path) for path in sorted(folder.glob(pattern))]

    if name == "mosaics":
        for image, strokes, truth in zip(*map(read, ("images/*", "painted/*", "truth/*")), strict=True):
            yield [image], [strokes], [image], [truth]
    elif name == "neurons_3d":
        (truth,) = read("truth.tif")
        truth[:10] = 0
        yield read("volume.tif"), read("painted.tif"), read("volume.tif"), [truth]
    else:
        yield tuple(map(read, ("train/images/*", "train/painted/*", "test/images/*", "test/truth/*")))


def scores(found, truths):
    """Mean IoU over all the images' pixels, and the mean error of a class's share in an image."""
    size = max(truth.max() for truth in truths) + 1
    pairs = zip(found, truths, strict=True)
    counts = [np.bincount(size * truth.ravel().astype(int) + own.ravel(), minlength=size**2) for own, truth in pairs]
    each = np.reshape(counts, (-1, size, size))[:, 1:, 1:]
    total = each.sum(axis=0)
    iou = total.diagonal() / (total.sum(axis=0) + total.sum(axis=1) - total.diagonal())
    errors = np.abs(each.sum(axis=1) - each.sum(axis=2)) / each.sum(axis=(1, 2))[:, None]
    return 100 * iou.mean(), 100 * errors.mean()


def ours(name, **options):
    """Mean IoU, the error of the shares, and the seconds of training."""
    if name == "neurons_3d":
        options["voxel_size"] = (9.2, 9.2, 50)
    results = []
    for images, strokes, tests, truths in jobs_of(name):
        start = time.perf_counter()
        model = tk.TextureClassifier(jobs=1, **options).fit_painted(images, strokes)
        seconds = time.perf_counter() - start
        results.append([*scores([model.classes_[model.segment(test)[0]] for test in tests], truths), seconds])
    return np.mean(results, axis=0)


def theirs(name):
    results = []
    for images, strokes, tests, truths in jobs_of(name):
        start = time.perf_counter()
        forest = Forest().fit(images, strokes)
        seconds = time.perf_counter() - start
        results.append([*scores(list(map(forest.classes, tests)), truths), seconds])
    return np.mean(results, axis=0)


def accuracy():
    columns = (
        "Mean IoU, %",
        "The forest's",
        "Error of the shares, points",
        "The forest's",
        "Training",
        "Times as fast",
    )
    heading("Painted strokes, on one core; the mean of three seeds", "Set", *columns)
    for name in SETS:
        runs = np.array([ours(name, seed=seed) for seed in range(3)])
        iou, error, _ = runs.mean(axis=0)
        seconds = runs[:, 2].min()  # the first may compile
        peer = theirs(name)
        figures = (f"{iou:.1f}", f"{peer[0]:.1f}", f"{error:.2f}", f"{peer[1]:.2f}")
        row(f"`{name}`", *figures, duration(seconds), ratio(peer[2], seconds))


def deep():
    heading("Painted strokes, with `deep`", "Set", "Mean IoU, %", "Error of the shares, points", "Training")
    for name in SETS[:-1]:
        iou, error, seconds = ours(name, features="deep")
        row(f"`{name}`", f"{iou:.1f}", f"{error:.2f}", duration(seconds))


def speed():
    heading("Segmenting, on one core", *VERSUS)
    for name in ("steel", "glands", "sandstone", "mosaics"):
        images, strokes, tests, _ = next(jobs_of(name))
        image = np.ascontiguousarray(np.tile(tests[0], (4, 4, 1)[: tests[0].ndim])[:1024, :1024])
        model = tk.TextureClassifier(jobs=1).fit_painted(images, strokes)
        times = race(partial(model.segment, image), partial(Forest().fit(images, strokes).classes, image))
        versus(f"1024², a model of `{name}`", "the forest", *times)
    (volume,), strokes, _, _ = next(jobs_of("neurons_3d"))
    cube = np.pad(volume[:, :256, :256], ((0, 236), (0, 0), (0, 0)), "symmetric")
    model = tk.TextureClassifier(jobs=1).fit_painted([volume], strokes)
    # Slice by slice is the quicker way for the forest.
    times = race(partial(model.segment, cube), partial(Forest().fit([volume], strokes).classes, cube))
    versus("256³, a model of `neurons_3d`", "the forest", *times)


def memory():
    heading("The `segment` command, on two threads", "Input", "Time", "Peak memory")
    patch = synthetic(1, (1024, 1024))[0]
    inputs = {
        "steel": ((20_000, 20_000), {"tile": (1024, 1024)}, 20 * 20),
        "neurons_3d": ((1024, 1024, 1024), {}, 1024),
    }
    for name, (shape, layout, count) in inputs.items():
        images, strokes, _, _ = next(jobs_of(name))
        tk.TextureClassifier().fit_painted(images, strokes).save("model.tkm")
        tifffile.imwrite("large.tif", iter([patch] * count), shape=shape, dtype=np.uint8, **layout)
        command = (*TEXTUREKIT, "segment", "model.tkm", "large.tif", "-o", f"{name}.tif", "--jobs", 2)
        seconds, megabytes = time_and_memory(*command)
        row("×".join(f"{side:,}" for side in shape), duration(seconds), f"{megabytes:,.0f} MB")
