"""The peer of defects.py: anomalib's PatchCore (Roth and others, 2022), on one core.

    python patchcore.py FOLDER CACHE

learns FOLDER/train/good and prints JSON: the AUROCs on FOLDER/test, and the seconds from a file to its heat map.
The coreset and the AUROCs are kept in the folder CACHE, so a second run only takes the time. It needs anomalib, and
not texturekit.

The network, its input and the score are anomalib's defaults. The coreset is smaller than its 10 % of every image,
which takes time by the square of the images to choose. A smaller coreset makes PatchCore quicker on each image.
"""

import json
import sys
import time
from pathlib import Path

import anomalib
import numpy as np
import torch
from anomalib.data.utils import read_image, read_mask
from anomalib.models import Patchcore
from sklearn.metrics import roc_auc_score
from torch.nn import functional

BACKBONE = "wide_resnet50_2"
N_TRAIN = 70
CORESET = 0.02
N_TIMED = 7


def run_network(patchcore, path):
    """Return the model's output for a file, and the image's size."""
    image = read_image(path, as_tensor=True)
    return patchcore.model(patchcore.pre_processor.transform(image[None])), image.shape[1:]


def score_and_heat(patchcore, path):
    output, size = run_network(patchcore, path)
    heat = functional.interpolate(output.anomaly_map, size, mode="bilinear")
    return float(output.pred_score), heat[0, 0].numpy()


def fit(patchcore, folder):
    patchcore.model.train()
    patchcore.model.feature_extractor.eval()
    for path in np.random.default_rng(0).permutation(sorted(folder.glob("train/good/*")))[:N_TRAIN]:
        run_network(patchcore, path)
    patchcore.model.subsample_embedding(CORESET)
    patchcore.eval()


def accuracy(patchcore, folder):
    """Pixels count at each image's own size, over all the test images together, as in texturekit's score."""
    paths = sorted(folder.glob("test/*/*"))
    scores, heats = zip(*(score_and_heat(patchcore, path) for path in paths), strict=True)
    figures = {"image_auroc": float(roc_auc_score([path.parent.name != "good" for path in paths], scores))}
    if not (folder / "ground_truth").is_dir():
        return figures | {"pixel_auroc": None}
    marked = []
    for path, heat in zip(paths, heats, strict=True):
        if path.parent.name == "good":
            marked.append(np.zeros(heat.size, bool))
        else:
            mask = read_mask(folder / "ground_truth" / path.parent.name / f"{path.stem}_mask.png", as_tensor=True)
            marked.append(mask.numpy().ravel() > 0)
    pixels = np.concatenate([heat.ravel() for heat in heats])
    return figures | {"pixel_auroc": float(roc_auc_score(np.concatenate(marked), pixels))}


def seconds_an_image(patchcore, folder):
    paths = sorted(folder.glob("test/*/*"))
    times = []
    for path in paths[:: len(paths) // N_TIMED]:
        start = time.perf_counter()
        score_and_heat(patchcore, path)
        times.append(time.perf_counter() - start)
    return float(np.median(times))


@torch.no_grad()
def main(folder, cache):
    torch.set_num_threads(1)
    torch.manual_seed(0)
    patchcore = Patchcore(BACKBONE).eval()
    settings = {"anomalib": anomalib.__version__, "backbone": BACKBONE, "n_train": N_TRAIN, "coreset": CORESET}
    kept = cache / f"patchcore-{folder.name}-{'-'.join(map(str, settings.values()))}.pt"
    if not kept.exists():
        fit(patchcore, folder)
        cache.mkdir(parents=True, exist_ok=True)
        torch.save((patchcore.model.memory_bank, accuracy(patchcore, folder)), kept)
    patchcore.model.memory_bank, figures = torch.load(kept)
    print(json.dumps(settings | figures | {"seconds": seconds_an_image(patchcore, folder)}))


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
