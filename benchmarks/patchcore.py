"""The peer of defects.py: PatchCore's method (Roth and others, 2022) on ResNet-50, timed on one core.

    python patchcore.py N_GOOD IMAGE...

prints the seconds that an image takes, from its file to its heat map. It needs torch, transformers and OpenCV, and
not texturekit. The bank has the size of a 5 % coreset of N_GOOD images. Its values are random, as they do not change
the time.
"""

import sys
import time

import cv2
import numpy as np
import torch
from torch.nn import functional
from transformers import AutoModel

SIDE = 224
CORESET = 0.05
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_SPREAD = np.float32([0.229, 0.224, 0.225])


def patches(network, image):
    """The second and third stages, each averaged over 3×3, on the grid of the second. The fourth is not run."""
    resized = cv2.resize(image, (SIDE, SIDE), interpolation=cv2.INTER_AREA)
    pixels = torch.from_numpy((resized / np.float32(255) - IMAGENET_MEAN) / IMAGENET_SPREAD).permute(2, 0, 1)[None]
    stages = network.encoder.stages
    second = stages[1](stages[0](network.embedder(pixels)))
    third = stages[2](second)
    second, third = (functional.avg_pool2d(stage, 3, 1, 1) for stage in (second, third))
    third = functional.interpolate(third, second.shape[-2:], mode="bilinear")
    return torch.cat([second, third], 1)[0].permute(1, 2, 0)


def heat_map(network, bank, lengths, path):
    image = cv2.imread(path, cv2.IMREAD_COLOR_RGB)
    grid = patches(network, image)
    rows = grid.reshape(-1, grid.shape[-1])
    squares = torch.addmm(lengths, rows, bank.T, alpha=-2).amin(1) + rows.square().sum(1)
    distances = squares.sqrt().reshape(grid.shape[:2]).numpy()
    return cv2.GaussianBlur(cv2.resize(distances, image.shape[1::-1]), (0, 0), 4)


@torch.inference_mode()
def main(n_good, *paths):
    torch.set_num_threads(1)
    cv2.setNumThreads(0)
    network = AutoModel.from_pretrained("microsoft/resnet-50").eval()
    height, width, depth = patches(network, cv2.imread(paths[0])).shape
    bank = torch.rand(round(CORESET * int(n_good) * height * width), depth)
    lengths = bank.square().sum(1)
    times = []
    for path in paths:
        start = time.perf_counter()
        heat_map(network, bank, lengths, path)
        times.append(time.perf_counter() - start)
    print(np.median(times))


if __name__ == "__main__":
    main(*sys.argv[1:])
