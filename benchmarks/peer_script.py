"""The peers as whole programs, from files to a file, to set beside our commands."""

import pickle
import sys
from itertools import combinations, islice
from pathlib import Path

import numpy as np

import peers


def extract(features, folder, output, mask=None):
    inside = peers.read(mask) > 0 if mask else None
    np.savetxt(
        output, [peers.FEATURES[features][1](peers.read(path), inside) for path in sorted(Path(folder).rglob("*.*"))]
    )


def bands(features, folder, output):
    import tifffile

    np.savetxt(output, [peers.by_band(features, tifffile.imread(path)) for path in sorted(Path(folder).iterdir())])


def task(name, folder):
    getattr(peers, name)([peers.read(path) for path in sorted(Path(folder).rglob("*.png"))])


def table(path):
    import pandas as pd

    frame = pd.read_csv(path)
    return frame.drop(columns="label").to_numpy(), frame["label"].to_numpy()


def evaluate(name, path):
    print(peers.half_split_accuracy(name, *table(path)))


def select(name, path, size, count):
    X, y = table(path)
    subsets = islice(combinations(range(X.shape[1]), int(size)), int(count))
    print(max(peers.subset_accuracy(name, X / X.std(axis=0), y, list(subset)) for subset in subsets))


def texture_map(path, output):
    import tifffile

    tifffile.imwrite(output, peers.xrspatial_maps(peers.read(path), 15).astype(np.float32))


def segment(model, path, window, output):
    np.save(output, peers.window_loop(peers.read(path), int(window), pickle.loads(Path(model).read_bytes())))


if __name__ == "__main__":
    globals()[sys.argv[1]](*sys.argv[2:])
