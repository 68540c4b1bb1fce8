"""Measure the figures in docs/deep.md: how closely `deep` follows transformers' DINOv2, and what it costs.

    TEXTUREKIT_DATA=folder TORCH_PYTHON=python python benchmarks/pretrained.py [PART...]

The parts are exactness, speed, commands, rounding, accuracy and costs. `TORCH_PYTHON` is the interpreter of an
environment with torch and transformers. All six networks are downloaded, which is 3.3 GB.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

import texturekit as tk
from harness import TEXTUREKIT, best, command, data, duration, header, ratio, row, time_and_memory
from texturekit.features.deep.backbone import Backbone, load_backbone
from texturekit.features.deep.measure import views_of
from texturekit.features.deep.weights import DEFAULT_WEIGHTS, find_weights
from texturekit.image.image import as_image

PEER = [os.environ.get("TORCH_PYTHON", sys.executable), Path(__file__).with_name("dinov2_peer.py")]
NETWORKS = [f"facebook/dinov2-{kind}{size}" for size in ("small", "base", "large") for kind in ("", "with-registers-")]
PER_CLASS = 20


def sample(name, count):
    paths = sorted(data(name).glob("*/*"))
    return paths[:: len(paths) // count][:count]


def folder_of(network):
    return find_weights(network).file().parent


def cosine(a, b):
    return (a * b).sum(axis=-1) / np.linalg.norm(a, axis=-1) / np.linalg.norm(b, axis=-1)


def exactness(folder):
    """Compare every token of every layer with transformers', on a grid that is not square."""
    image = tk.read_image(sample("fmd_small", 1)[0])[:168, :238] / np.float32(255)
    np.save(folder / "input.npy", image)
    header(
        "Network",
        "Float32: largest error, over the layer's largest value",
        "8-bit: cosine of the class token",
        "Mean cosine of the patches",
    )
    for name in NETWORKS:
        command(*PEER, "tokens", folder_of(name), folder / "input.npy", folder / "tokens.npy")()
        expected = np.load(folder / "tokens.npy")
        exact = all_tokens(Backbone(find_weights(name), quantised=False), image)
        error = (abs(exact - expected).max(axis=(1, 2)) / abs(expected).max(axis=(1, 2))).max()
        cosines = cosine(all_tokens(load_backbone(name), image), expected)
        row(name, f"{error:.1e}", f"{cosines[-1, 0]:.4f}", f"{cosines[-1, 1:].mean():.4f}")


def all_tokens(network, image):
    layers = range(1, network.depth + 1)
    grids, summaries = network.encode(image, layers, layers)
    return np.array([np.vstack([summaries[layer], *grids[layer]]) for layer in layers])


def speed(folder):
    """Race transformers on one core, turn about. We start from the file, and the peer is handed our views."""
    cases = [("kth_tips", patches) for patches in (256, 196, 144, 121)]
    cases += [(name, 256) for name in ("eurosat_1500", "kather_800", "fmd_small", "kylberg_6")]
    header("Images", "`--patches`", "Views", "texturekit", "transformers", "Ratio")
    serving = [*PEER, "serve", folder_of(DEFAULT_WEIGHTS)]
    with subprocess.Popen(serving, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as peer:
        for name, patches in cases:
            ours, theirs = [], []
            for path in sample(name, 5):
                pixels = tk.read_image(path)
                views = views_of(as_image(pixels), patches)
                np.savez(folder / "views.npz", *(view.pixels for view in views))
                print(folder / "views.npz", file=peer.stdin, flush=True)
                theirs.append(float(peer.stdout.readline()))
                ours.append(best(partial(tk.extract, [path], "deep", patches=patches, jobs=1), budget=0.01))
            ours, theirs = np.median(ours), np.median(theirs)
            size = "×".join(map(str, pixels.shape[:2]))
            row(f"{name}, {size}", patches, len(views), duration(ours), duration(theirs), ratio(theirs, ours))


def commands(folder):
    paths = sample("kth_tips", 4)
    tk.TextureClassifier(features="deep,multiscale").fit(paths, [0, 0, 1, 1]).save(folder / "model.tkm")
    large = folder / "large.npy"
    np.save(large, np.tile(tk.read_image(sample("fmd_small", 1)[0]), (20, 20, 1)))
    header("Command", "Time", "Peak memory")
    extract = ("extract", large, "--features", "deep", "-o", folder / "t.csv")
    for title, arguments in {
        "`predict`, one image of 200×200": ("predict", folder / "model.tkm", paths[0]),
        "`extract`, one colour image of 31 megapixels": extract,
    }.items():
        seconds, megabytes = min(time_and_memory(*TEXTUREKIT, *arguments, "--no-cache") for _ in range(2))
        row(title, duration(seconds), f"{megabytes:,.0f} MB")


def rounding(folder):
    """Measure how far a change that should not matter moves the values, against their spread over the images.

    `OTHER_PYTHON` may be a command that runs this Python on another kind of processor, such as
    `qemu-x86_64 -cpu Haswell /path/to/python`.
    """
    images = [tk.read_image(path) for path in sample("kth_tips", 20)]
    rows = tk.extract(images, "deep").to_numpy()
    header("Change", "Root mean square, in the columns' standard deviations", "Largest", "Least cosine of a row")

    def report(title, changed):
        same = rows[: len(changed)]
        moves = (changed - same) / rows.std(axis=0)
        row(title, f"{np.sqrt(np.mean(moves**2)):.3f}", f"{abs(moves).max():.2f}", f"{cosine(changed, same).min():.4f}")

    for title, change in {
        "Gain 2, in floats": lambda image: image * np.float32(2),
        "Gain 0.7, in floats": lambda image: image * np.float32(0.7),
        "From 8 to 16 bits": lambda image: image * np.uint16(257),
        "Gain 0.7, saved in 8 bits again": lambda image: np.rint(image * 0.7).astype(np.uint8),
    }.items():
        report(title, tk.extract(list(map(change, images)), "deep").to_numpy())
    if "OTHER_PYTHON" in os.environ:
        script = "import sys, numpy, texturekit; numpy.save(sys.argv[1], texturekit.extract(sys.argv[2:], 'deep'))"
        command(*os.environ["OTHER_PYTHON"].split(), "-c", script, folder / "rows.npy", *sample("kth_tips", 20)[:4])()
        report("Another processor", np.load(folder / "rows.npy"))


def accuracy(_):
    """Score each network on 20 images of each class: 5 to train on and 15 to test, in 20 random splits."""
    sets = ("fmd_small", "kather_800", "eurosat_1500")
    header("Network", *sets, "Mean", "Gain on the first ± its standard error over the images")
    first = None
    for network in NETWORKS:
        hits = [few_shot_hits(name, network) for name in sets]
        first = first or hits
        gains = [own - other for own, other in zip(hits, first, strict=True)]
        error = np.sqrt(sum(gain.var(ddof=1) / len(gain) for gain in gains)) / len(sets)
        means = [100 * own.mean() for own in hits]
        gain = 100 * np.mean([gain.mean() for gain in gains])
        row(network, *(f"{mean:.1f}" for mean in [*means, np.mean(means)]), f"{gain:+.1f} ± {100 * error:.1f}")


def few_shot_hits(name, network):
    """Return, for each image, the share of its tests in which it got the right class."""
    rng = np.random.default_rng(0)
    classes = sorted(path for path in data(name).iterdir() if path.is_dir())
    paths = [path for each in classes for path in rng.choice(sorted(each.iterdir()), PER_CLASS, replace=False)]
    labels = np.repeat(range(len(classes)), PER_CLASS)
    table = tk.extract(paths, "deep", weights=network)
    hits, tests = np.zeros((2, len(paths)))
    for _ in range(20):
        train = np.concatenate([rng.permutation(PER_CLASS) < 5 for _ in classes])
        model = tk.TextureClassifier("deep", weights=network).fit(table[train], labels[train])
        hits[~train] += model.predict(table[~train]) == labels[~train]
        tests[~train] += 1
    return hits / tests


def costs(folder):
    """Time each network on one core for an image of 320×240, and then a whole command for one such image."""
    paths = sample("fmd_small", 2)
    header("Network", "Each image", "`extract`, one image", "Its peak memory")
    for network in NETWORKS:
        load_backbone(network)
        each = best(partial(tk.extract, paths, "deep", weights=network, jobs=1)) / len(paths)
        arguments = ("extract", paths[0], "--features", "deep", "--weights", network, "-o", folder / "t.csv")
        seconds, megabytes = time_and_memory(*TEXTUREKIT, *arguments, "--no-cache")
        row(network, duration(each), duration(seconds), f"{megabytes:,.0f} MB")


PARTS = (exactness, speed, commands, rounding, accuracy, costs)

if __name__ == "__main__":
    parts = {part.__name__: part for part in PARTS}
    with tempfile.TemporaryDirectory() as scratch:
        for name in sys.argv[1:] or parts:
            parts[name](Path(scratch))
