"""The peer of pretrained.py: DINOv2-small through transformers, on one core. It needs no texturekit.

    python dinov2_peer.py INPUT.npy OUTPUT.npy IMAGE...

saves the tokens of every layer for an RGB array from 0 to 1, and prints the seconds that each image file takes.
"""

import sys
import time

import cv2
import numpy as np
import torch
from transformers import AutoModel

SIDE = 224
IMAGENET_MEAN = np.float32([0.485, 0.456, 0.406])
IMAGENET_SPREAD = np.float32([0.229, 0.224, 0.225])


def as_batch(image):
    return torch.from_numpy((image - IMAGENET_MEAN) / IMAGENET_SPREAD).permute(2, 0, 1)[None]


def seconds(network, path):
    start = time.perf_counter()
    image = cv2.resize(cv2.imread(path, cv2.IMREAD_COLOR_RGB), (SIDE, SIDE), interpolation=cv2.INTER_CUBIC)
    network(as_batch(image / np.float32(255)))
    return time.perf_counter() - start


@torch.inference_mode()
def main(source, output, *paths):
    torch.set_num_threads(1)
    network = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    outputs = []
    for layer in network.encoder.layer:
        layer.register_forward_hook(lambda _, __, tokens: outputs.append(tokens[0].numpy().squeeze()))
    network(as_batch(np.load(source)))
    np.save(output, outputs)
    print(*(seconds(network, path) for path in paths))


if __name__ == "__main__":
    main(*sys.argv[1:])
